use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation};

pub const STATUS: Operation<Nothing, Nothing, Status> =
    Operation::new("status", Method::GET, "/v1/status", Access::Node, "What the daemon is, and how it fares");
pub const LIST_TENANTS: Operation<Nothing, Nothing, TenantList> = Operation::new(
    "listTenants",
    Method::GET,
    "/v1/tenants",
    Access::Tenant,
    "The tenants that the caller may see",
);
pub const LIST_ROUTES: Operation<Overlapping, Nothing, RouteList> = Operation::new(
    "listRoutes",
    Method::GET,
    "/v1/routes",
    Access::Node,
    "The daemon's copy of the kernel's routes",
);
pub const LIST_NEIGHBOURS: Operation<Overlapping, Nothing, NeighbourList> = Operation::new(
    "listNeighbours",
    Method::GET,
    "/v1/neighbours",
    Access::Node,
    "The resolved neighbours on the daemon's interfaces",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    /// `gate` or `grantor`.
    pub role: String,
    pub uptime_ms: u64,
    /// `af_xdp` or `af_packet`.
    pub io: String,
    pub workers: usize,
    pub tenants: usize,
    /// The tenants whose admission is engaged.
    pub engaged: Vec<String>,
    pub feed_items: usize,
    /// The file that changes are stored in.
    pub state: String,
    /// Null unless this is a gate with `[bgp]`.
    pub bgp: Option<super::BgpStatus>,
    /// The changes that will undo themselves unless they are confirmed.
    pub unconfirmed: usize,
    /// Empty if all is well.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantList {
    pub tenants: Vec<Tenant>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tenant {
    pub name: String,
    pub prefixes: Vec<String>,
    pub link_bps: u64,
    /// `pressure`, `always` or `off`.
    pub admission: String,
    /// Whether this node enforces admission now, for the link or for a capacity. A grantor never does.
    pub engaged: bool,
    /// What happens when an attack is noticed: `off`, `suggest` or `enforce`.
    pub detection: String,
    /// Whether it is in monitor mode.
    pub monitor: bool,
    /// The far end of its tunnel, or null for direct delivery.
    pub grantor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Overlapping {
    /// Only the entries that overlap this address or prefix.
    pub prefix: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteList {
    /// The first 10,000.
    pub routes: Vec<KernelRoute>,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KernelRoute {
    pub prefix: String,
    pub metric: u32,
    /// Empty for a route that discards.
    pub hops: Vec<Hop>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    pub interface: String,
    /// Null if the destination is itself a neighbour.
    pub gateway: Option<String>,
    pub weight: u16,
    /// Whether the interface is up, and one that the daemon can send on.
    pub usable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeighbourList {
    /// The first 10,000.
    pub neighbours: Vec<Neighbour>,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Neighbour {
    pub address: String,
    pub interface: String,
    pub mac: String,
    /// The kernel has not confirmed it lately. It is still used.
    pub stale: bool,
}
