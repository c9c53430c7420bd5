//! The end host's part: the shim header, tags, puzzles and their seeds. `docs/agent.md` has the protocol.
//!
//! An [`Agent`] takes packets and the time, and acts through a [`Host`]. It does no I/O and reads no clock. [`run`]
//! drives one on a TUN device.
#![forbid(unsafe_code)]

mod config;
mod daemon;
mod machine;
pub mod seeds;

pub use config::{Config, Service};
pub use daemon::{Summary, run};
pub use machine::{Agent, Counters, Host, Settings};
