//! Every operation, with what it takes and gives. The comments on the types become the OpenAPI description's.

mod admin;
mod bgp;
mod caller;
mod cluster;
mod code;
mod contracts;
mod feeds;
mod gate;
mod incidents;
mod measures;
mod node;
mod placement;
mod roster;
mod rules;
mod traffic;
mod undo;

use std::marker::PhantomData;

use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use admin::*;
pub use bgp::*;
pub use caller::*;
pub use cluster::*;
pub use code::*;
pub use contracts::*;
pub use feeds::*;
pub use gate::*;
pub use incidents::*;
pub use measures::*;
pub use node::*;
pub use placement::*;
pub use roster::*;
pub use rules::*;
pub use traffic::*;
pub use undo::*;

/// The most entries of a list in one answer.
pub const PAGE: usize = 10_000;

pub const DESCRIBE: Operation<Nothing, Nothing, serde_json::Value> =
    Operation::new("describe", Method::GET, "/v1/openapi.json", Access::Tenant, "This description");

/// An operation with the types of its query, its body and its answer.
pub struct Operation<Q, B, A> {
    pub(crate) route: Route,
    types: PhantomData<fn(Q, B) -> A>,
}

/// Who may call an operation. A read-only token may also only `GET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Every caller. The handler confines a tenant's token with [`crate::Caller::tenant`].
    Tenant,
    /// No tenant's token.
    Node,
    /// No token at all.
    Operator,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub id: &'static str,
    pub method: Method,
    /// May hold one [`Self::NAME`].
    pub path: &'static str,
    pub access: Access,
    pub summary: &'static str,
}

impl<Q, B, A> Operation<Q, B, A> {
    const fn new(
        id: &'static str,
        method: Method,
        path: &'static str,
        access: Access,
        summary: &'static str,
    ) -> Self {
        Self { route: Route { id, method, path, access, summary }, types: PhantomData }
    }
}

impl Route {
    pub(crate) const NAME: &str = "{name}";
}
