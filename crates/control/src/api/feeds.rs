use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Nothing, Operation};

pub const LIST_FEEDS: Operation<Owner, Nothing, FeedList> = Operation::new(
    "listFeeds",
    Method::GET,
    "/v1/feeds",
    Access::Tenant,
    "The feeds that hold items: a tenant's, or else those of the node and of every tenant",
);
pub const READ_FEED: Operation<FeedPlace, Nothing, FeedPage> =
    Operation::new("readFeed", Method::GET, "/v1/feeds/{name}", Access::Tenant, "A page of a feed's items");
pub const ADD_TO_FEED: Operation<Owner, Addition, FeedChanged> = Operation::new(
    "addToFeed",
    Method::POST,
    "/v1/feeds/{name}/add",
    Access::Tenant,
    "Add items or set their expiry anew, all or none",
);
pub const REMOVE_FROM_FEED: Operation<Owner, Removal, FeedChanged> = Operation::new(
    "removeFromFeed",
    Method::POST,
    "/v1/feeds/{name}/remove",
    Access::Tenant,
    "Remove items, all or none",
);
pub const CLEAR_FEED: Operation<Owner, Nothing, FeedChanged> = Operation::new(
    "clearFeed",
    Method::DELETE,
    "/v1/feeds/{name}",
    Access::Tenant,
    "Remove all of a feed's items",
);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    /// By default the token's tenant, or else the whole node.
    pub tenant: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FeedPlace {
    /// By default the token's tenant, or else the whole node.
    pub tenant: Option<String>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Addition {
    /// Addresses, prefixes, and signatures such as `proto udp sport 123`.
    pub items: Vec<String>,
    /// How long they last, such as `30s`, `10m` or `7d`. By default `1h`.
    #[serde(rename = "for")]
    pub lifetime: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    pub items: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FeedChanged {
    pub added: usize,
    /// Items that were there already, and have the new expiry.
    pub renewed: usize,
    pub removed: usize,
    /// Items to remove that were not there.
    pub absent: usize,
    /// What the feed holds now.
    pub items: usize,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FeedList {
    pub feeds: Vec<Feed>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Feed {
    pub name: String,
    /// Null for the whole node.
    pub tenant: Option<String>,
    pub items: usize,
    /// What reads it on this node: `gate`, `policy`, both or neither.
    pub read_by: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FeedPage {
    pub items: Vec<FeedItem>,
    /// Null on the last page.
    pub next: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FeedItem {
    pub item: String,
    pub expires_in_ms: u64,
}
