//! Packet views and message formats.
#![forbid(unsafe_code)]

mod address;
mod challenge;
pub mod checksum;
pub mod cmac_batch;
mod decision;
pub mod ecn;
mod frame;
mod headers;
pub mod icmp;
pub mod ip;
mod parse;
mod rank;
pub mod shim;
mod split;
mod terms;
mod time;
pub mod tunnel;

pub use address::{Address, Family, Flow, Prefix, PrefixError};
pub use challenge::Challenge;
pub use decision::{Basis, Decision, Grant};
pub use frame::Frame;
pub use headers::{Headers, Transport, fragment, proto, tcp};
pub use parse::{Link, Malformed, parse, parse_captured, parse_into, parse_usual};
pub use rank::{DscpError, DscpMap, Label, Priority, Rank, Standing};
pub use split::Fragments;
pub use terms::{ProgramId, Terms};
pub use time::Time;
