//! The server, the client, the store and the dashboards, on temporary sockets, files and loopback.

mod attested;
mod dashboard;
mod grafana;
mod limits;
mod remote;
mod rig;
mod socket;
mod store;
