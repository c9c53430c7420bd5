use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation};

pub const PLACEMENT: Operation<SiteChoice, Nothing, SiteList> = Operation::new(
    "placement",
    Method::GET,
    "/v1/placement",
    Access::Node,
    "Each site's placement, and the one that its balancer is to follow",
);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SiteChoice {
    /// By default every site that has a gate with a placement.
    pub site: Option<String>,
    /// Leaves out the placements of a site whose steering has this serial number.
    pub known: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SiteList {
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub site: String,
    /// The newest placement, or null.
    pub placement: serde_json::Value,
    /// The newest that the gates have installed, or null.
    pub steering: serde_json::Value,
    pub gates: Vec<PlacedGate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PlacedGate {
    pub name: String,
    /// The serial number of its placement.
    pub installed: u64,
    /// Those in its classifier.
    pub rules: u64,
    pub load_bps: u64,
    /// Packets outside its cells since it started, without those in a grace period.
    pub missteered: u64,
}
