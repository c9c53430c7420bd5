//! A seeded packet-level simulator around the real engine. `docs/simulator.md` is the reference.
//!
//! A [`Scenario`] lists topologies, workloads, attacks and defences. Each combination is a [`Run`], which
//! [`play`] turns into an [`Outcome`]. A run depends on nothing but its scenario and the seed.
//! The flood of [`assayer`] is too large for that, and has a model of its own.
#![forbid(unsafe_code)]

mod addresses;
mod agenda;
pub mod assayer;
mod attacker;
mod link;
mod machine;
mod outcome;
mod plots;
mod reassembly;
mod recovery;
mod report;
pub mod scenario;
mod sender;
mod study;
mod tcp;
mod world;

pub use outcome::{Outcome, Second, Site, Transfers};
pub use report::Report;
pub use scenario::{Run, Scenario};
pub use study::play_all;
pub use world::play;

/// The longest IP packet on a link.
const MTU: usize = 1500;
const TUNNEL_BYTES: usize = 20 + weir_wire::tunnel::OVERHEAD;
/// The longest IP packet that a host sends.
const INNER_MTU: usize = MTU - TUNNEL_BYTES;
const ETHERNET_BYTES: usize = 14;

/// The time between full packets that take this rate of a link.
fn gap(rate_bps: f64) -> std::time::Duration {
    std::time::Duration::from_secs_f64(MTU as f64 * 8.0 / rate_bps.max(1.0))
}
