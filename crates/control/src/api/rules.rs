use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Changed, Changing, Nothing, Operation, Owner};

pub const LIST_RULES: Operation<Owner, Nothing, RuleList> = Operation::new(
    "listRules",
    Method::GET,
    "/v1/rules",
    Access::Tenant,
    "The added rules in the order in which they apply: a tenant's, or else those of the node and of every tenant",
);
pub const LIST_FILE_RULES: Operation<Owner, Nothing, FileRuleList> = Operation::new(
    "listFileRules",
    Method::GET,
    "/v1/file-rules",
    Access::Tenant,
    "The rules in the tenants' files, in their order",
);
pub const ADD_RULES: Operation<Changing, NewRules, Changed> =
    Operation::new("addRules", Method::POST, "/v1/rules", Access::Tenant, "Add rules, all or none");
pub const REMOVE_RULES: Operation<Changing, Nothing, Changed> = Operation::new(
    "removeRules",
    Method::DELETE,
    "/v1/rules/{name}",
    Access::Tenant,
    "Remove added rules by their numbers, which commas join",
);
pub const LIST_LISTS: Operation<Owner, Nothing, ListList> = Operation::new(
    "listLists",
    Method::GET,
    "/v1/lists",
    Access::Tenant,
    "The stored prefix lists, and the list files that the daemon follows",
);
pub const READ_LIST: Operation<Owner, Nothing, Prefixes> =
    Operation::new("readList", Method::GET, "/v1/lists/{name}", Access::Tenant, "A stored list's prefixes");
pub const SET_LIST: Operation<Changing, Prefixes, Changed> =
    Operation::new("setList", Method::PUT, "/v1/lists/{name}", Access::Tenant, "Make or replace a list");
pub const ADD_TO_LIST: Operation<Changing, Prefixes, Changed> = Operation::new(
    "addToList",
    Method::POST,
    "/v1/lists/{name}/add",
    Access::Tenant,
    "Add prefixes to a list",
);
pub const REMOVE_FROM_LIST: Operation<Changing, Prefixes, Changed> = Operation::new(
    "removeFromList",
    Method::POST,
    "/v1/lists/{name}/remove",
    Access::Tenant,
    "Remove prefixes that a list holds",
);
pub const DELETE_LIST: Operation<Changing, Nothing, Changed> = Operation::new(
    "deleteList",
    Method::DELETE,
    "/v1/lists/{name}",
    Access::Tenant,
    "Delete a list that nothing names",
);
pub const LIST_EXEMPTIONS: Operation<Owner, Nothing, ExemptionList> =
    Operation::new("listExemptions", Method::GET, "/v1/exemptions", Access::Tenant, "The exempt addresses");
pub const EXEMPT: Operation<Changing, NewExemptions, Changed> = Operation::new(
    "exempt",
    Method::POST,
    "/v1/exemptions/add",
    Access::Tenant,
    "Let packets from or to these addresses pass rules and admission for a while",
);
pub const END_EXEMPTIONS: Operation<Changing, Prefixes, Changed> = Operation::new(
    "endExemptions",
    Method::POST,
    "/v1/exemptions/remove",
    Access::Tenant,
    "End exemptions early",
);
pub const SET_MONITOR: Operation<Changing, Monitor, Changed> = Operation::new(
    "setMonitor",
    Method::PUT,
    "/v1/monitor",
    Access::Operator,
    "Switch monitor mode for a tenant, or for each, whatever the configuration says",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRules {
    /// One rule each, such as `drop proto udp sport 123`. `@NAME` is a stored list of the same owner.
    pub rules: Vec<String>,
    /// How long they last, such as `10m`. By default until they are removed.
    #[serde(rename = "for")]
    pub lifetime: Option<String>,
    /// Puts them before the owner's other added rules, and not after.
    #[serde(default)]
    pub first: bool,
    /// Puts them after the tenant's rules file, which they then cannot overrule.
    #[serde(default)]
    pub last: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleList {
    /// The first 10,000.
    pub rules: Vec<AddedRule>,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddedRule {
    pub id: u32,
    /// Null for a rule for all tenants.
    pub tenant: Option<String>,
    pub rule: String,
    /// Whether it comes after the tenant's rules file.
    pub last: bool,
    pub expires_in_ms: Option<u64>,
    /// Those that it has matched since the daemon started.
    pub packets: u64,
    /// It is not in force: this is a grantor, its tenant is under contract or not configured here, or the status
    /// says why.
    #[serde(default)]
    pub left_out: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileRuleList {
    /// The first 10,000.
    pub rules: Vec<FileRule>,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileRule {
    pub tenant: String,
    pub line: u32,
    /// As it is written, with its comment. `@NAME` is a file on the gate.
    pub rule: String,
    /// Those that it has matched since the file was last compiled.
    pub packets: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prefixes {
    /// Addresses, prefixes or ranges.
    pub prefixes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListList {
    pub lists: Vec<StoredList>,
    /// Empty if the request is about one tenant.
    pub files: Vec<ListFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoredList {
    pub name: String,
    /// Null for the whole node.
    pub tenant: Option<String>,
    pub prefixes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListFile {
    pub file: String,
    /// When the contents in use were written. Since 1970, in UTC.
    pub modified_ms: u64,
    /// Why its present contents are not in use.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewExemptions {
    /// Addresses, prefixes or ranges.
    pub prefixes: Vec<String>,
    /// How long they last. By default `1h`.
    #[serde(rename = "for")]
    pub lifetime: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExemptionList {
    /// The first 10,000.
    pub exemptions: Vec<Exemption>,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Exemption {
    pub prefix: String,
    /// Null if it holds for all tenants.
    pub tenant: Option<String>,
    pub expires_in_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Monitor {
    /// Null goes back to what the configuration says.
    pub on: Option<bool>,
    /// How long until it does so by itself. By default never.
    #[serde(rename = "for")]
    pub lifetime: Option<String>,
}
