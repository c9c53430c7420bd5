//! The hub of managed endpoints. `docs/hub.md` is the manual, and `docs/endpoints.md` has the protocol.
//!
//! A [`Switch`] moves packets between clients and the network, and does no I/O. [`run`] drives one, enrols agents and
//! publishes chains. Agents use the same [`link`], [`ports`] and [`protocol`].
#![forbid(unsafe_code)]

mod config;
mod daemon;
mod editions;
pub mod link;
pub mod marks;
pub mod offline;
mod pool;
pub mod ports;
pub mod protocol;
pub mod status;
mod switch;

pub use config::{Config, Stock};
pub use daemon::run;
pub use editions::Editions;
pub use pool::Pool;
pub use switch::{Moment, Record, Settings, Switch};
