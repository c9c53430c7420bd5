use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Changed, Confirming, Nothing, Operation};

pub const CLUSTER: Operation<Nothing, Nothing, Cluster> =
    Operation::new("cluster", Method::GET, "/v1/cluster", Access::Node, "The cluster's members, and etcd's");
pub const SET_TENANTS: Operation<Confirming, TenantFiles, Changed> = Operation::new(
    "setTenants",
    Method::PUT,
    "/v1/tenants",
    Access::Operator,
    "Replace the cluster's tenants",
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    /// The member that answers.
    pub name: String,
    /// If false, the members and the placer are the last ones known.
    pub reachable: bool,
    /// The number of the latest shared change.
    pub change: u64,
    pub etcd: Vec<EtcdMember>,
    pub members: Vec<ClusterMember>,
    pub placer: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EtcdMember {
    pub url: String,
    pub leader: bool,
    /// The size of its database.
    pub bytes: u64,
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterMember {
    pub name: String,
    pub site: String,
    /// `gate` or `grantor`.
    pub role: String,
    #[serde(flatten)]
    pub state: MemberState,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MemberState {
    /// The number of the last shared change that it has applied.
    pub applied: u64,
    /// The first 100 tenants whose admission is engaged there.
    pub engaged: Vec<String>,
    /// The first 100.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantFiles {
    /// `tenants.toml`, and the rules, lists, policies and programs that it names.
    pub files: Vec<TenantFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantFile {
    /// Relative to `tenants.toml`.
    pub name: String,
    pub content: String,
    /// The content is in base64, since it is not UTF-8.
    #[serde(default)]
    pub base64: bool,
}
