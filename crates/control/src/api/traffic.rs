use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation};

pub const METRICS: Operation<Nothing, Nothing, Text> =
    Operation::new("metrics", Method::GET, "/metrics", Access::Tenant, "Metrics in Prometheus's text format");
pub const WHY: Operation<Complaint, Nothing, Drops> = Operation::new(
    "why",
    Method::GET,
    "/v1/drops",
    Access::Tenant,
    "Sampled drops of packets from or to an address",
);
pub const TOP: Operation<TopChoice, Nothing, Talkers> =
    Operation::new("top", Method::GET, "/v1/top", Access::Tenant, "Who has sent most in the last seconds");
pub const SAMPLES: Operation<SampleChoice, Nothing, Samples> = Operation::new(
    "samples",
    Method::GET,
    "/v1/samples",
    Access::Tenant,
    "The latest sampled packets, with their verdicts",
);

/// An answer that is plain text, and not JSON.
#[derive(Clone, Debug)]
pub struct Text(pub String);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Complaint {
    /// An address or a prefix.
    pub address: String,
    /// How far back to look, such as `24h`. By default `1h`.
    pub since: Option<String>,
    /// By default the token's tenant, or else all.
    pub tenant: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drops {
    /// The 1,000 with the most packets, in that order.
    pub causes: Vec<Cause>,
    pub warnings: Vec<String>,
}

/// The sampled drops for one tenant, reason and rule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub tenant: String,
    pub reason: String,
    pub meaning: String,
    /// True if monitor mode forwarded the packets instead.
    pub monitored: bool,
    /// The line of the tenant's rules file that matched, as the file was then.
    pub rule: Option<u32>,
    /// The number of the added rule that matched.
    pub added_rule: Option<u32>,
    /// Since 1970, in UTC.
    pub first_ms: u64,
    pub last_ms: u64,
    /// An estimate. For a source it is too low if many flows were dropped at the time.
    pub packets: u64,
    /// Up to five flows, as `weir ctl explain` takes them.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopChoice {
    /// By default the token's tenant, or else all.
    pub tenant: Option<String>,
    /// `src` (the default), `net` (a source's /24 or /48), `dst`, `sport`, `dport` or `tenant`.
    pub by: Option<String>,
    /// How many. By default 10.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Talkers {
    /// The time that the rates are averages of.
    pub window_ms: u64,
    /// By falling bit rate.
    pub talkers: Vec<Talker>,
}

/// Its rates are estimated from samples, and count IP packets.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Talker {
    pub name: String,
    pub bps: u64,
    pub pps: u64,
    pub dropped_bps: u64,
    /// What monitor mode forwarded instead.
    pub would_drop_bps: u64,
    /// The reason for most of both.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SampleChoice {
    /// By default the token's tenant, or else all.
    pub tenant: Option<String>,
    /// The `next` of the answer before. Without it the answer has only a `next`.
    pub after: Option<u64>,
    /// Only the packets that match this, such as `proto udp dport 53`.
    #[serde(rename = "match")]
    pub matches: Option<String>,
    /// Only those that were dropped, or would have been.
    #[serde(default)]
    pub dropped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Samples {
    pub samples: Vec<Sample>,
    pub next: u64,
    /// True if some were gone before this request came.
    pub missed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// Since 1970, in UTC.
    pub time_us: u64,
    pub tenant: String,
    /// `forwarded`, `dropped`, or `would_drop` for what monitor mode forwarded instead.
    pub outcome: String,
    pub reason: Option<String>,
    /// The line of the tenant's rules file that matched.
    pub rule: Option<u32>,
    /// The number of the added rule that matched.
    pub added_rule: Option<u32>,
    /// How many packets it stands for. Null if it was taken only as its flow's first drop in a while.
    pub weight: Option<u32>,
    /// Of the whole IP packet.
    pub length: u32,
    /// Its first 512 bytes, in base64.
    pub packet: String,
}
