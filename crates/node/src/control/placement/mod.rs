//! What a gate does for being one of many. `docs/placement.md` is the reference.
//!
//! The placer posts each site's placement, and posts it again as the steering once the site's gates have it.

mod holder;
mod laggards;
mod links;
mod placer;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use holder::Holder;
use links::Links;
use parking_lot::Mutex;
use placer::Placer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_attest::{Base64, Hex};
use weir_control::api::{self, Nothing, SiteChoice};
use weir_control::cluster::{Cluster, Member};
use weir_control::{Call, Refusal};
use weir_engine::{Amendment, Plan, Role};
use weir_filter::Rules;
use weir_place::{Cell, Placement};

use super::Control;
use super::tenants::Tenant;

/// A missteering is a problem for this long.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Placing {
    pub missteered_packets: AtomicU64,
    /// The last tenant whose packets were missteered, and when.
    missteered: Mutex<Option<(String, Instant)>>,
    /// The site's, and the placer's own.
    problems: Mutex<[Vec<String>; 2]>,
}

/// A part of a member's status.
trait Part: Serialize + DeserializeOwned {
    const NAME: &str;

    fn of(member: &Member) -> Option<Self> {
        Self::deserialize(member.status.get(Self::NAME)?).ok()
    }

    fn publish(&self, cluster: &Cluster) {
        cluster.set_status(Self::NAME, serde_json::to_value(self).unwrap_or_default());
    }
}

/// Where a gate can be attested, and the key that it will show.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Door {
    pub address: SocketAddr,
    pub key: Base64,
}

/// What a gate offers to a placement, and has of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Holding {
    gate: weir_place::Gate,
    is_drained: bool,
    /// The tenants that it should not be steered, as of the installed placement.
    declined: BTreeSet<String>,
    installed: u64,
    rules: u64,
    /// Tenant, cell and Gbit/s.
    loads: Vec<(String, Cell, f64)>,
    missteered: u64,
}

#[derive(Clone, Copy)]
enum Post {
    Placement,
    Steering,
}

/// Reads a post again only when it has changed.
#[derive(Default)]
struct Posted(Option<(Arc<str>, Option<Arc<Placement>>)>);

/// Each contract's rules, by its tenant.
#[derive(Default)]
struct Placeable(HashMap<String, (Hex, Arc<Rules>)>);

impl Part for Door {
    const NAME: &str = "door";
}

impl Part for Holding {
    const NAME: &str = "placement";
}

impl Placing {
    pub(super) fn problems(&self) -> Vec<String> {
        let missteered = self.missteered.lock().clone().filter(|(_, at)| at.elapsed() < MEMORY);
        let missteered = missteered
            .map(|(tenant, _)| format!("the balancer missteers packets of `{tenant}` to this gate"));
        self.problems.lock().concat().into_iter().chain(missteered).collect()
    }
}

impl Post {
    fn key(self, site: &str) -> String {
        format!("{}/{site}", if matches!(self, Self::Placement) { "placement" } else { "steering" })
    }
}

impl Posted {
    fn get(&mut self, cluster: &Cluster, post: Post, site: &str) -> Option<Arc<Placement>> {
        let text = cluster.posted(&post.key(site))?;
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, &text));
        let read = || {
            serde_json::from_str(&text).inspect_err(|error| tracing::error!("{}: {error}", post.key(site)))
        };
        self.0.get_or_insert_with(|| (text.clone(), read().ok().map(Arc::new))).1.clone()
    }
}

impl Placeable {
    /// The rules that are placed: a contract's, or else the configured ones.
    fn of(&mut self, control: &Control, tenant: &Tenant) -> Arc<Rules> {
        let Some(contract) = control.contracts.of(&tenant.name) else {
            self.0.remove(&tenant.name);
            return tenant.rules.clone();
        };
        if self.0.get(&tenant.name).is_none_or(|(digest, _)| *digest != contract.digest) {
            let rules = Arc::new(contract.terms.read_rules("").unwrap_or_default());
            self.0.insert(tenant.name.clone(), (contract.digest.clone(), rules));
        }
        self.0[&tenant.name].1.clone()
    }
}

/// Returns a gate's work of holding its cells and its share of each link. None of it waits for etcd.
pub(super) fn hold(control: &Control) -> Option<impl FnMut()> {
    let cluster = control.store.cluster().filter(|_| control.node.tenants().role == Role::Gate)?;
    let settings = control.node.start.network.cluster.as_ref()?;
    control.door.iter().for_each(|door| door.publish(cluster));
    let mut holder = settings.placement.as_ref().map(|settings| Holder::new(cluster, settings));
    let mut links = settings.shares_links.then(Links::default);
    Some(move || {
        holder.iter_mut().for_each(|holder| holder.tend(control, cluster));
        links.iter_mut().for_each(|links| links.tend(control, cluster));
    })
}

/// Returns the work of a gate that may be elected.
pub(super) fn place(control: &Control) -> Option<impl FnMut()> {
    let cluster = control.store.cluster().filter(|_| control.node.tenants().role == Role::Gate)?;
    let settings = control.node.start.network.cluster.as_ref()?.placement.as_ref()?;
    let mut placer = None;
    cluster.stand();
    Some(move || {
        let term = cluster.term();
        placer.take_if(|placer: &mut Placer| Some(placer.term) != term);
        let tend = |term| placer.get_or_insert_with(|| Placer::new(term)).tend(control, cluster, settings);
        control.placing.problems.lock()[1] = term.map(tend).unwrap_or_default();
    })
}

/// Where the cluster's gates take calls.
pub(super) fn doors(control: &Control) -> Vec<SocketAddr> {
    let members = control.store.cluster().map(|cluster| cluster.members()).unwrap_or_default();
    members
        .iter()
        .filter_map(Door::of)
        .map(|door| door.address)
        .take(weir_contract::Party::MAX_GATES)
        .collect()
}

pub(super) fn show(control: &Control, call: Call<SiteChoice, Nothing>) -> Result<api::SiteList, Refusal> {
    let Some(cluster) = control.store.cluster() else { return Ok(api::SiteList { sites: Vec::new() }) };
    let members = cluster.members();
    let holdings: Vec<_> =
        members.iter().filter_map(|member| Some((&member.site, Holding::of(member)?))).collect();
    let sites: BTreeSet<_> = match call.query.site {
        Some(site) => [site.to_ascii_lowercase()].into(),
        None => holdings.iter().map(|(site, _)| site.to_string()).collect(),
    };
    let describe = |site: String| {
        let read =
            |post: Post| cluster.posted(&post.key(&site)).and_then(|text| serde_json::from_str(&text).ok());
        let steering: serde_json::Value = read(Post::Steering).unwrap_or_default();
        let is_news = call.query.known.is_none_or(|known| steering["serial"] != known);
        let gates = holdings.iter().filter(|(own, _)| **own == site).map(|(_, holding)| api::PlacedGate {
            name: holding.gate.name.clone(),
            installed: holding.installed,
            rules: holding.rules,
            load_bps: (holding.loads.iter().map(|load| load.2).sum::<f64>() * 1e9) as u64,
            missteered: holding.missteered,
        });
        api::Site {
            placement: is_news.then(|| read(Post::Placement)).flatten().unwrap_or_default(),
            steering: if is_news { steering } else { serde_json::Value::Null },
            gates: gates.collect(),
            site,
        }
    };
    Ok(api::SiteList { sites: sites.into_iter().map(describe).collect() })
}

/// No other change comes between what `changes` reads and the workers having its amendments.
fn amend(control: &Control, changes: impl FnOnce(&mut dyn FnMut(Amendment))) {
    let _turn = control.changes.hold();
    let mut plan = Plan::clone(&control.node.shared.plan.load());
    changes(&mut |amendment| plan.amend(amendment, &mut crate::keys::random));
    control.node.shared.publish(plan);
}
