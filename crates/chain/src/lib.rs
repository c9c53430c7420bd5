//! Network functions for one host's traffic, after EndBox. `docs/chain.md` is the reference.
//!
//! [`Sources`] are the operator's files, which travel in a signed [`Bundle`] and compile to a [`Plan`]. A [`Chain`]
//! holds one host's state, and outlasts plans. Nothing here does I/O or reads a clock.
#![forbid(unsafe_code)]

mod balance;
mod bundle;
mod chain;
mod file;
mod limit;
mod plan;
mod rewrite;

pub use bundle::{Bundle, Edition, MAX_BUNDLE_BYTES};
pub use chain::{Chain, Direction, Duty, Findings, Reason};
pub use file::{ReadFile, Sources};
pub use plan::{Outline, Plan};
pub use weir_decrypt::KeyStore;
pub use weir_inspect::Alert;
