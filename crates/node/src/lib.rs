//! The daemon, its configuration, replay and the benchmarks.
#![forbid(unsafe_code)]

mod added;
pub mod bench;
pub mod bgp;
pub mod config;
pub mod control;
pub mod daemon;
pub mod doctor;
pub mod lookout;
mod measures;
mod memory;
mod prefixes;
mod programs;
pub mod protect;
pub mod replay;
pub mod router;
mod runtime;
pub mod scripts;
mod service;
pub mod steering;
mod tally;
pub mod trial;
mod watch;

pub use tally::{FailsafeCounts, Tally};
use weir_setup::{files, keys};
