//! The daemon's side of the control API. `docs/control.md` is the reference.
//!
//! A change is checked, stored, and only then applied. Each kind of change keeps its own records in the store.

mod admin;
mod audits;
mod changes;
mod cluster;
mod code;
mod contracts;
mod counters;
mod drain;
mod duties;
mod exemptions;
mod explain;
mod feeds;
mod flows;
mod incidents;
mod input;
mod interfaces;
mod items;
mod list_files;
mod lists;
mod measures;
mod metrics;
mod network;
mod placement;
mod reload;
mod rosters;
mod routes;
mod rules;
mod sensors;
mod standby;
mod tenants;
mod traffic;
mod undo;

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use tracing::level_filters::LevelFilter;
use weir_control::store::Store;
use weir_control::{Refusal, Tokens};
use weir_engine::Role;

use crate::runtime::{Inspector, Policies, Shared};
use crate::watch::Watch;
use audits::Audits;
use changes::Changes;
pub use cluster::{Imported, import, load_with_tenants, read_tenants};
use contracts::Contracts;
pub(crate) use duties::DUTIES;
use feeds::Feeds;
use incidents::Incidents;
pub use items::{read_items, read_prefixes, read_rules};
use list_files::ListFiles;
use measures::Measures;
pub(crate) use measures::inspect_uplinks;
use placement::{Door, Placing};
pub(crate) use reload::Start;
use rosters::Rosters;
use sensors::Sensors;
pub(crate) use standby::Standby;
pub(crate) use tenants::Tenants;

/// Changes the least level that the process logs.
pub type SetLogLevel = Box<dyn Fn(LevelFilter) + Send + Sync>;

/// The parts of a running daemon that calls reach.
pub(crate) struct Node {
    pub shared: Shared,
    pub policies: Policies,
    pub routing: Inspector,
    pub tenants: ArcSwap<Tenants>,
    pub watch: Watch,
    pub start: Start,
    pub io: &'static str,
    pub set_log_level: SetLogLevel,
}

/// It dereferences to its [`Parts`].
pub(crate) struct Control {
    pub node: Node,
    parts: Parts,
}

/// Each has a module of its own. They are there before the node is.
pub(crate) struct Parts {
    store: Store,
    tokens: Arc<Tokens>,
    feeds: Feeds,
    changes: Changes,
    contracts: Contracts,
    rosters: Rosters,
    incidents: Incidents,
    measures: Measures,
    sensors: Sensors,
    audits: Audits,
    door: Option<Door>,
    placing: Placing,
    list_files: ListFiles,
}

impl Node {
    fn tenants(&self) -> Arc<Tenants> {
        self.tenants.load_full()
    }
}

impl Control {
    fn ensure_gate(&self) -> Result<(), Refusal> {
        match self.node.tenants().role {
            Role::Gate => Ok(()),
            Role::Grantor => {
                Err(Refusal::conflict("a grantor keeps no flows and applies no rules: ask a gate"))
            }
        }
    }
}

impl Deref for Control {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}
