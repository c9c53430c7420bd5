//! Admission: flows, budgets, pressure, proof of source and the channels of a link.
//!
//! Each worker owns a [`FlowTable`], and a [`Meter`] and a [`Scheduler`] for each link. Only what must add up
//! over all workers is shared: a link's [`Channels`], its [`Quotas`] and its [`Pressure`].
#![forbid(unsafe_code)]

mod bucket;
mod flow;
mod limits;
mod pressure;
mod proof;
mod schedule;
mod table;

pub use bucket::{Bucket, KeyedBuckets, Pace};
pub use flow::{Admission, Charge, Conditions, FlowEntry, FlowState, MAX_LIFETIME, Phase};
pub use limits::Limits;
pub use pressure::{Bins, Change, Governor, Meter, Pressure, Trigger};
pub use proof::{Cookies, Quotas, Repeats, Trace, Trust};
pub use schedule::{Backlog, Channels, Queued, Scheduler, Shares, Shed};
pub use table::{FlowTable, Probe};
