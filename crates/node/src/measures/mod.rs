//! Measures are what a gate announces for a time: diversions, and the steps of escalation. This is when they begin
//! and end. It does no I/O and reads no clock. `docs/diversion.md` and `docs/escalation.md` are the reference.

mod book;
mod gauge;
mod ladder;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use book::{Book, Key, MAX_MEASURES, Measure};
pub(crate) use gauge::Gauge;
pub(crate) use ladder::{Claim, Climber, Ladder};
pub(crate) use weir_control::api::MeasureKind as Kind;

/// A flood that pauses for less does not start the wait for the next step anew.
const LULL: Duration = Duration::from_secs(5);

/// Those of one kind of measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// How long an uplink must have stayed full since the step before.
    pub after: Duration,
    /// How long a measure outlasts its cause.
    pub hold: Duration,
    /// At once: diversions for each tenant, and steps for the whole gate.
    pub max: usize,
}
