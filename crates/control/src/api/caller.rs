use hyper::Method;

use super::{Access, Nothing, Operation, Scope};

pub const CALLER: Operation<Nothing, Nothing, Scope> = Operation::new(
    "caller",
    Method::GET,
    "/v1/caller",
    Access::Tenant,
    "What the caller's token may do. An operator has no tenant, and is not read-only",
);
