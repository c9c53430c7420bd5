use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Changed, Changing, Confirming, Nothing, Operation, Owner};

pub const LIST_POLICIES: Operation<Owner, Nothing, PolicyList> = Operation::new(
    "listPolicies",
    Method::GET,
    "/v1/policies",
    Access::Tenant,
    "What decides for each tenant",
);
pub const READ_POLICY: Operation<Owner, Nothing, Lua> =
    Operation::new("readPolicy", Method::GET, "/v1/policy", Access::Tenant, "A tenant's uploaded policy");
pub const SET_POLICY: Operation<Changing, Lua, Changed> = Operation::new(
    "setPolicy",
    Method::PUT,
    "/v1/policy",
    Access::Tenant,
    "Upload a Lua policy, which takes the place of the tenant's configured one",
);
pub const RESET_POLICY: Operation<Changing, Nothing, Changed> = Operation::new(
    "resetPolicy",
    Method::DELETE,
    "/v1/policy",
    Access::Tenant,
    "Go back to the tenant's configured policy",
);
pub const LIST_PROGRAMS: Operation<Nothing, Nothing, ProgramList> = Operation::new(
    "listPrograms",
    Method::GET,
    "/v1/programs",
    Access::Tenant,
    "The enforcement programs that a policy can name",
);
pub const LOAD_PROGRAM: Operation<Confirming, Object, Changed> = Operation::new(
    "loadProgram",
    Method::PUT,
    "/v1/programs/{name}",
    Access::Operator,
    "Verify a program, and load it beside the others or in place of its namesake",
);
pub const REMOVE_PROGRAM: Operation<Confirming, Nothing, Changed> = Operation::new(
    "removeProgram",
    Method::DELETE,
    "/v1/programs/{name}",
    Access::Operator,
    "Remove an uploaded program that no policy names",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lua {
    /// The lists that it names are the tenant's stored lists.
    pub lua: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyList {
    pub policies: Vec<Policy>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub tenant: String,
    /// `entries`, `built-in`, `file`, `uploaded`, or `grantor` if another node decides.
    pub source: String,
    /// Null unless it is a `file`, and for a tenant's token.
    pub file: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Object {
    /// The compiled file, in base64.
    pub object: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProgramList {
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Program {
    pub name: String,
    /// `shipped`, `file` or `uploaded`.
    pub source: String,
}
