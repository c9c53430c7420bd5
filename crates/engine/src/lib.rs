//! The gate and the grantor: the stages in order.
//!
//! A [`Worker`] takes frames, the time and messages from other workers, and acts through [`Outside`]. It does
//! no I/O and reads no clock. All workers share one [`Plan`], and each owns everything else that it touches.
#![forbid(unsafe_code)]

mod batch;
mod books;
mod courier;
mod gate;
mod grantor;
mod listed;
mod logs;
mod network;
mod outbound;
mod outcome;
mod outside;
mod packet;
mod plan;
mod policy;
mod programs;
mod reassembly;
mod settings;

mod worker;

pub use batch::Batch;
pub use books::{Fate, Sample, TenantCounters, Volume};
pub use gate::{Exit, Explanation, FlowReport, Gate, Governors, MarkCounts, SavedFlow};
pub use listed::Listed;
pub use logs::{Logs, Outcomes, RoundLogs, Senders};
pub use network::{Interface, Neighbour, Network, NextHop, Route, Routes};
pub use outbound::{Invitation, Outbound};
pub use outcome::{ByReason, Counters, DecisionCounts, Reason};
pub use outside::{Event, HOST_PORT, Handoff, LOCAL_PORT, Outside};
pub use packet::{Note, Packet};
pub use plan::{
    Agreed, Amendment, Assaying, Cells, Destination, Holder, NeedsRestart, Plan, Rulebook, Target,
    TenantStatus,
};
pub use policy::{Answer, Policy, Question};
pub use programs::Programs;
pub use reassembly::{Case, Reassembly};
pub use settings::{
    AssaySettings, Capacity, Delivery, Enforcement, PoliceSettings, Proof, Receipts, Residence, Role,
    Settings, TenantSettings, TunnelSettings, WeightedTunnel,
};
pub use weir_admit::{Change, FlowState, FlowTable, MAX_LIFETIME, Shares, Trigger, Trust};
pub use worker::Worker;

/// Keys that come from the network reach these maps only after they were authenticated or routed.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
