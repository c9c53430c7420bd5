use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation, Owner};

pub const LIST_ANNOUNCEMENTS: Operation<Owner, Nothing, Announcements> = Operation::new(
    "listAnnouncements",
    Method::GET,
    "/v1/announcements",
    Access::Node,
    "The prefixes that the gate gives BIRD to announce, and why it holds others back",
);
pub const DRAIN: Operation<Owner, Nothing, BgpStatus> = Operation::new(
    "drain",
    Method::PUT,
    "/v1/drain",
    Access::Operator,
    "Withdraws the prefixes of one tenant or of all, and goes on serving what still arrives",
);
pub const UNDRAIN: Operation<Owner, Nothing, BgpStatus> = Operation::new(
    "undrain",
    Method::DELETE,
    "/v1/drain",
    Access::Operator,
    "Ends the drain of one tenant, or that of the whole gate",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BgpStatus {
    /// Those that the configuration wants announced.
    pub prefixes: usize,
    pub announced: usize,
    /// Whether the whole gate is.
    pub drained: bool,
    /// The tenants that are drained by name, in lower case.
    pub drained_tenants: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Announcements {
    /// Of the whole gate.
    pub summary: BgpStatus,
    pub problems: Vec<String>,
    /// The first 10,000.
    pub prefixes: Vec<Announcement>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Announcement {
    pub prefix: String,
    pub tenant: String,
    /// `announced`, `drained`, `front_down`, `no_route`, `no_tunnel`, `scrubbed` or `waiting`.
    pub state: String,
}
