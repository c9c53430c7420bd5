//! The server, the client and the store, on temporary sockets, files and loopback.

mod attested;
mod limits;
mod remote;
mod rig;
mod socket;
mod store;
