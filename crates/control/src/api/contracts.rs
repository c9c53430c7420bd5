use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation, Owner};

pub const LIST_CONTRACTS: Operation<Owner, Nothing, ContractList> = Operation::new(
    "listContracts",
    Method::GET,
    "/v1/contracts",
    Access::Tenant,
    "Each tenant's latest contract with this gate",
);
pub const END_CONTRACT: Operation<Nothing, Nothing, Contract> = Operation::new(
    "endContract",
    Method::DELETE,
    "/v1/contracts/{name}",
    Access::Node,
    "End a tenant's contract. Its last report says so, and that version cannot be submitted again",
);
pub const LIST_FINDINGS: Operation<Owner, Nothing, FindingList> = Operation::new(
    "listFindings",
    Method::GET,
    "/v1/audit",
    Access::Tenant,
    "What a grantor's audits have found in the latest rounds",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContractList {
    pub contracts: Vec<Contract>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Contract {
    pub tenant: String,
    /// `in_force`, `awaits_tenant` if this gate has yet to be given its secrets, `aborted_by_tenant`, `ended_by_host` or `proof_lapsed`.
    pub state: String,
    pub rules_version: u64,
    /// The SHA-256 of the signed terms.
    pub digest: String,
    /// Since 1970.
    pub since_ms: Option<u64>,
    pub stateless: bool,
    /// Those that audit their part of the tenant's traffic.
    pub neighbours: Vec<String>,
    /// The text of the rules, if the query names the tenant.
    pub rules: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FindingList {
    /// The oldest first, as `weir audit watch` writes them.
    pub findings: Vec<serde_json::Value>,
}
