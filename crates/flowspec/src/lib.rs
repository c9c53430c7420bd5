//! BGP FlowSpec (RFC 8955 and 8956) through BIRD 2: rules as routes, and routes as rules.
//!
//! Both ways go through regions, which are sets of packets that can be subtracted exactly. What the other
//! language cannot say of a region is left out and named in a [`Report`].
#![forbid(unsafe_code)]

mod bits;
pub mod export;
pub mod import;
mod region;
pub mod route;
mod set;
mod watch;

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;
use weir_control::Client;
use weir_control::api::{self, Nothing};
use weir_filter::PrefixSet;
use weir_text::{printable, quote};

pub use watch::Teller;

/// The comment that marks an added rule as the importer's.
const IMPORTED: &str = "flowspec";
const NOTHING: &Nothing = &Nothing {};

/// A rule or a route that does less on the other side, or nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Report {
    pub place: String,
    pub cause: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&printable(format_args!("{}: {}", self.place, self.cause)))
    }
}

fn comment(rule: &str) -> &str {
    rule.split_once('#').map_or("", |(_, comment)| comment.trim())
}

fn tenants(gate: &Client) -> Result<Vec<api::Tenant>> {
    Ok(gate.call(&api::LIST_TENANTS, "", NOTHING, NOTHING)?.tenants)
}

fn find<'a>(tenants: &'a [api::Tenant], name: &str) -> Result<&'a api::Tenant> {
    let found = tenants.iter().find(|tenant| tenant.name.eq_ignore_ascii_case(name));
    found.with_context(|| format!("the gate has no tenant {}", quote(name)))
}

fn prefix_set<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<PrefixSet> {
    let read = |text: &String| text.parse().with_context(|| format!("the gate's prefix {}", quote(text)));
    Ok(PrefixSet::new(texts.into_iter().map(read).collect::<Result<_>>()?))
}
