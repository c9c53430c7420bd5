//! The trusted part of an attested sender. `docs/attested.md` has the protocol.
//!
//! A module holds one tenant's key, and decides which packets get a mark. It runs in a process or a measured VM of its
//! own, where [`serve`] answers the agent's [`Line`].
#![forbid(unsafe_code)]

mod frames;
mod grant;
mod line;
mod monitor;
mod platform;
mod server;

pub use grant::{Grant, Kind, Rules};
pub use line::{Line, Rest, Seal};
pub use monitor::{Origin, Spent};
pub use platform::{Platform, Proof, claim};
pub use server::{Home, Saved, Start, serve};
