use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation, Owner};

pub const LIST_UNDOABLE: Operation<Owner, Nothing, UndoableList> = Operation::new(
    "listUndoable",
    Method::GET,
    "/v1/undoable",
    Access::Tenant,
    "The changes that can be rolled back",
);
pub const ROLL_BACK: Operation<ChangeChoice, Nothing, UndoableList> = Operation::new(
    "rollBack",
    Method::POST,
    "/v1/rollback",
    Access::Tenant,
    "Undo a change: by default the latest that an operator made, or for a token, that its tenant's tokens made",
);
pub const CONFIRM: Operation<ChangeChoice, Nothing, UndoableList> = Operation::new(
    "confirm",
    Method::POST,
    "/v1/confirm",
    Access::Tenant,
    "Keep a change that would undo itself: by default all that operators made, or for a token, its tenant's tokens",
);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Changing {
    /// By default the token's tenant, or else the whole node.
    pub tenant: Option<String>,
    /// The change undoes itself unless it is confirmed within this time, such as `2m`.
    pub confirm_within: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Confirming {
    /// The change undoes itself unless it is confirmed within this time, such as `2m`.
    pub confirm_within: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// Its number in the history.
    pub change: u64,
    /// Of the rules that it added.
    pub ids: Vec<u32>,
    /// The time left to confirm it, if it needs that.
    pub undo_in_ms: Option<u64>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeChoice {
    /// Only a change of this tenant.
    pub tenant: Option<String>,
    /// Its number in the history.
    pub change: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UndoableList {
    /// The oldest first, and at most the latest 10,000.
    pub changes: Vec<Undoable>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Undoable {
    /// In the history.
    pub number: u64,
    /// Null for a change to the whole node.
    pub tenant: Option<String>,
    /// For people to read.
    pub what: String,
    /// The time left to confirm it, if it needs that.
    pub undo_in_ms: Option<u64>,
}
