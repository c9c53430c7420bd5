//! Packet logs, and what the difference of two says. `docs/audits.md` has the formats and the reasoning.
//!
//! A gate keeps a [`Log`] of a round's packets, and a party keeps another with its [`Observer`]. A [`Comparison`]
//! takes one from the other, and an [`Auditor`] turns the rounds' comparisons into an [`Estimate`] for each.
#![forbid(unsafe_code)]

mod auditor;
mod connection;
mod difference;
mod edges;
mod key;
mod log;
mod observer;
mod rounds;
mod sketch;

pub use auditor::{Allowance, Auditor, Comparison, Differing, Estimate, Side};
pub use connection::Connection;
pub use key::{Cover, Key};
pub use log::Log;
pub use observer::{Observer, Page, Seen};
pub use rounds::Rounds;
pub use sketch::Sketch;
