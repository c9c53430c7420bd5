use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation, Owner, Recent, Sample};

pub const LIST_INCIDENTS: Operation<Recent, Nothing, IncidentList> = Operation::new(
    "listIncidents",
    Method::GET,
    "/v1/incidents",
    Access::Tenant,
    "The attacks that this gate has noticed, without their samples and courses",
);
pub const READ_INCIDENT: Operation<Nothing, Nothing, Incident> =
    Operation::new("readIncident", Method::GET, "/v1/incidents/{name}", Access::Tenant, "One of them, whole");
pub const APPROVE: Operation<Nothing, Approval, Incident> = Operation::new(
    "approve",
    Method::POST,
    "/v1/incidents/{name}/approve",
    Access::Tenant,
    "Put an open incident's suggested rules in force, until they no longer match an attack",
);
pub const UNDO_INCIDENT: Operation<Nothing, Nothing, Incident> = Operation::new(
    "undoIncident",
    Method::POST,
    "/v1/incidents/{name}/undo",
    Access::Tenant,
    "Remove an incident's rules. It then only suggests others",
);
pub const RELEARN: Operation<Owner, Nothing, Nothing> = Operation::new(
    "relearn",
    Method::POST,
    "/v1/relearn",
    Access::Tenant,
    "End a tenant's incidents, remove their rules, and learn its usual traffic anew",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IncidentList {
    /// The open ones first, and then the latest.
    pub incidents: Vec<Incident>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub id: u64,
    pub tenant: String,
    /// An address, a prefix, or `the whole tenant`.
    pub victim: String,
    /// Since 1970, in UTC.
    pub started_ms: u64,
    /// When its last alarm came. Null while it is open.
    pub ended_ms: Option<u64>,
    /// The wider incident as part of which it goes on.
    pub merged_into: Option<u64>,
    /// The first alarm, in words.
    pub cause: String,
    /// Of all traffic to the victim, before any is dropped.
    pub rate: Load,
    pub peak: Load,
    /// The largest first.
    pub vectors: Vec<VectorLoad>,
    pub actions: Vec<Action>,
    /// For what no stateless rule can stop.
    pub defences: Vec<Defence>,
    /// Why suggested rules could not be put in force.
    pub problem: Option<String>,
    /// The command that removes the rules in force, if there are any.
    pub undo: Option<String>,
    /// Up to 600 readings, evenly spread.
    pub course: Vec<Reading>,
    /// Up to 100 packets to the victim, harmless ones too.
    pub sample: Vec<IncidentPacket>,
}

/// Estimated from samples, and in IP packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub bps: u64,
    pub pps: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VectorLoad {
    /// Such as `ntp`, `syn` or `fragment`.
    pub vector: String,
    pub peak: Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub time_ms: u64,
    #[serde(flatten)]
    pub load: Load,
}

/// One rule against the attack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    /// From 1, within the incident.
    pub number: u32,
    pub state: ActionState,
    /// When it came into that state.
    pub since_ms: u64,
    /// The last is a `drop` rule, and any before it are `allow` rules.
    pub rules: Vec<String>,
    /// Their numbers as added rules, once they have been in force.
    pub ids: Vec<u32>,
    /// What the `drop` rule has matched.
    pub packets: u64,
    /// The estimated parts of the attack and of normal traffic that it drops.
    pub attack: Part,
    pub normal: Part,
    pub explanation: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActionState {
    Suggested,
    Enforced,
    /// It no longer matched an attack.
    Expired,
    /// Someone has removed it, and it does not come back during this incident.
    Removed,
    /// The incident ended before it was approved.
    Lapsed,
}

/// Fractions of one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub packets: f64,
    pub bytes: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Defence {
    pub vector: String,
    /// `challenges`, `reply_budget` or `admission`.
    pub defence: String,
    pub explanation: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IncidentPacket {
    /// As `weir ctl explain` takes it.
    pub summary: String,
    #[serde(flatten)]
    pub sample: Sample,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// The numbers of the actions. By default all that are suggested.
    pub actions: Option<Vec<u32>>,
}
