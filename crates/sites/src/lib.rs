//! Where gates should go: which attack traffic crosses which internet exchange, and what gates there cost.
#![forbid(unsafe_code)]

mod columns;
mod cost;
mod crossings;
mod exchanges;
mod graph;
mod input;
mod origins;
mod plan;
mod routes;
mod search;
mod sources;
mod study;

pub use cost::{Bill, Prices, own_prices};
pub use crossings::{Counts, Crossings, Survey};
pub use exchanges::{Exchange, Exchanges, Region};
pub use graph::{Graph, asn};
pub use input::{Input, is_capture};
pub use origins::{Origins, Tally};
pub use plan::{Alternative, Plan, Site, TooDear, Wishes};
pub use routes::Router;
pub use sources::Sources;
pub use study::{Study, stubs};

/// The first few of many, for a warning.
fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let more = names.len().saturating_sub(SHOWN);
    let shown = Vec::from_iter(names.take(SHOWN)).join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
