//! Congestion accountability: tags, loss, windows and puzzles. `docs/police.md` has the method.
//!
//! Each worker owns a [`ShareTable`], and fills a [`Tally`] for each tenant. A tenant's [`Commons`] add those up.
#![forbid(unsafe_code)]

mod commons;
mod parameters;
pub mod puzzle;
mod share;
mod steward;
mod table;
mod tag;
mod tally;

pub use commons::{Change, Commons, Report};
pub use parameters::{Parameters, Tuning};
pub use share::{Beat, Share, Standing, Verdict};
pub use table::{Probe, ShareTable};
pub use tag::{Tag, TagKey};
pub use tally::{Counts, Tally};

/// Volumes are counted in eight bytes, so that 32 bits hold a second at 270 Gbit/s.
const UNIT_BYTES: u32 = 8;
const FULL_PACKET_UNITS: u32 = 1504 / UNIT_BYTES;

/// The clock in steps of 1.05 ms. It comes round after 52 days.
#[inline(always)]
fn tick(now: weir_wire::Time) -> u32 {
    (now.0 >> 20) as u32
}
