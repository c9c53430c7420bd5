mod alarms;
mod decoding;
mod exporters;
mod limits;
mod quiet;
mod rig;
mod router;
