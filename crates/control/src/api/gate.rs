use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation, Owner};

pub const EXPLAIN: Operation<Described, Nothing, Explanation> = Operation::new(
    "explain",
    Method::GET,
    "/v1/explain",
    Access::Tenant,
    "What would become of a packet if it came now, and why",
);
pub const LIST_FLOWS: Operation<FlowChoice, Nothing, FlowList> =
    Operation::new("listFlows", Method::GET, "/v1/flows", Access::Tenant, "Flows in the gate's table");
pub const FLUSH_FLOWS: Operation<FlowChoice, Nothing, Flushed> = Operation::new(
    "flushFlows",
    Method::DELETE,
    "/v1/flows",
    Access::Tenant,
    "Forget flows, with their decisions, debt and trust",
);
pub const COUNTERS: Operation<Owner, Nothing, CounterList> = Operation::new(
    "counters",
    Method::GET,
    "/v1/counters",
    Access::Tenant,
    "Where each tenant's packets have ended since the daemon started",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Described {
    /// Such as `src 192.0.2.1 dst 203.0.113.5 proto tcp dport 443`.
    pub packet: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FlowChoice {
    /// By default the token's tenant, or else all.
    pub tenant: Option<String>,
    /// Only the flows from or to this address or prefix.
    pub prefix: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub tenant: String,
    /// `forward`, `drop`, `request` if it would have to pass the request channel and the policy, or `secret` if a
    /// contract's fractional rule decides.
    pub verdict: String,
    /// The reason for a drop, also one that monitor mode would only count.
    pub reason: Option<String>,
    /// The line of the tenant's rules file that matches.
    pub rule: Option<u32>,
    /// The number of the added rule that matches.
    pub added_rule: Option<u32>,
    pub flow: Option<Flow>,
    /// Each step of the way, in words.
    pub steps: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FlowList {
    /// The first 10,000 that were found.
    pub flows: Vec<Flow>,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    /// In IPv6, the first address of the source's prefix.
    pub src: String,
    pub dst: String,
    /// `undecided`, `declined`, `banned`, `granted`, `reply` or `solicited`.
    pub state: String,
    /// `unproven`, `reachable`, `repeated`, `retried`, `confirmed`, `recent` or `established`.
    pub trust: String,
    /// Null while it is undecided.
    pub expires_in_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Flushed {
    pub flows: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CounterList {
    /// Those that are not zero.
    pub counters: Vec<Counter>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Counter {
    pub tenant: String,
    /// `forwarded`, `dropped`, or `would_drop` for what monitor mode forwarded instead.
    pub outcome: String,
    pub reason: Option<String>,
    pub packets: u64,
    /// Of IP packets.
    pub bytes: u64,
}
