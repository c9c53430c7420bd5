//! Turns sFlow v5, NetFlow v9 and IPFIX into draws for a [`weir_detect::Judge`]. It does no I/O and reads no clock.
//!
//! Give each datagram to [`Collector::receive`]. Just before each tick of the judge, call [`Collector::release`]
//! and [tell](weir_detect::Judge::tell) the judge what it yields.
//!
//! Records come late and in bursts, so they are not judged as they come. Each is put where it belongs on its
//! exporter's timeline, and that is played back as far behind the present as the records are late.
#![forbid(unsafe_code)]

mod clock;
mod collector;
mod counts;
mod ledger;
mod netflow;
mod reader;
mod record;
mod sflow;
mod stream;
mod thin;
mod timeline;

pub use collector::{Collector, Exporter, MAX_DRAWS, MAX_EXPORTERS};
pub use counts::{Counts, ExporterCounts, Reason};
pub use timeline::MAX_DELAY;
