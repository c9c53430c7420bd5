//! Attested senders, after Assayer. `docs/attested.md` has the protocol.
//!
//! A verifier's [`Authority`] gives a client a [`Token`] and its key. The client's [`Marker`] ends each packet in a
//! mark. A gate's [`Checker`] holds marks against the tenant's [`Roster`], and all its workers share one [`Ledger`].
#![forbid(unsafe_code)]

mod authority;
mod check;
mod leads;
mod ledger;
pub mod mark;
mod marker;
pub mod probe;
mod roster;
mod token;

pub use authority::{Authority, Public, Scheme};
pub use check::{Budget, Checker, Desk, Fault, Finding};
pub use ledger::Ledger;
pub use marker::{Badge, Marker};
pub use roster::Roster;
pub use token::{ClientId, Limit, Token};

/// The marks that a [`Checker`] takes at a time.
pub const BATCH: usize = 64;
