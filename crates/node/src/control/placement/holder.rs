//! Keeps a gate's cells as the placer has posted them, measures them, and reports what comes outside them.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weir_control::cluster::Cluster;
use weir_engine::{Amendment, Cells};
use weir_filter::PrefixSet;
use weir_place::{Cell, Placed, Placement};
use weir_wire::Prefix;

use super::{Holding, Part, Placeable, Post, Posted};
use crate::config;
use crate::control::Control;

const MEASURE_PERIOD: Duration = Duration::from_secs(1);
/// Loads are published again when they have moved by this share of the gate's rate.
const NOTABLE: f64 = 0.02;

pub(super) struct Holder {
    own: Holding,
    grace: Duration,
    posts: [Posted; 2],
    placeable: Placeable,
    /// By tenant: its cells, with what they had counted at the last reading.
    read: HashMap<String, (Arc<Cells>, Vec<u64>, u64)>,
    measured: Instant,
    /// The serial numbers and the site's members, and when any of them last changed.
    known: ((Vec<u64>, Vec<String>), Instant),
    /// Packets outside the cells, which a change may yet excuse.
    suspects: VecDeque<(Instant, String, u64)>,
}

impl Holder {
    pub(super) fn new(cluster: &Cluster, settings: &config::Placement) -> Self {
        let config::Placement { max_rules: rules, rate_bps, next_hops, grace, .. } = settings.clone();
        let gate =
            weir_place::Gate { name: cluster.name().into(), rules, gbps: rate_bps as f64 / 1e9, next_hops };
        let own = Holding { gate, ..Holding::default() };
        let ((posts, placeable, read, suspects), now) = (Default::default(), Instant::now());
        Self { own, grace, posts, placeable, read, measured: now, known: (Default::default(), now), suspects }
    }

    pub(super) fn tend(&mut self, control: &Control, cluster: &Cluster) {
        let (posts, site, before) = (&mut self.posts, cluster.site(), self.own.clone());
        let posts =
            [posts[0].get(cluster, Post::Placement, site), posts[1].get(cluster, Post::Steering, site)];
        let serials = posts.iter().flatten().map(|post| post.serial).collect();
        let members =
            cluster.members().iter().filter(|it| it.site == site).map(|it| it.name.clone()).collect();
        let known = (serials, members);
        if known != self.known.0 {
            self.known = (known, Instant::now());
            self.suspects.clear();
        }
        if self.measured.elapsed() >= MEASURE_PERIOD {
            self.measure(control);
        }
        self.install(control, &posts);
        let (placement, bgp) = (posts[0].as_deref(), control.node.routing.announcements());
        self.own.installed = placement.map_or(0, |placement| placement.serial);
        self.own.is_drained = bgp.as_ref().is_some_and(|bgp| bgp.summary.drained);
        let drained =
            bgp.iter().flat_map(|bgp| &bgp.summary.drained_tenants).map(|it| it.to_ascii_lowercase());
        let (tenants, mut unwanted) = (control.node.tenants(), control.contracts.awaited());
        unwanted.extend(drained);
        let own = tenants.all.iter().map(|it| (it.name.to_ascii_lowercase(), &it.prefixes[..])).collect();
        self.own.declined = placement.map(|it| declined(it, &own, &unwanted)).unwrap_or_default();
        let problems = placement.iter().flat_map(|it| it.problem.iter().cloned().chain(it.missing_hops()));
        control.placing.problems.lock()[0] =
            problems.map(|cause| format!("the placement: {cause}")).collect();
        if self.own != before || self.own.installed == 0 {
            self.own.publish(cluster);
        }
    }

    /// The gate keeps the cells that it is steered, beside those that it is to have.
    fn install(&mut self, control: &Control, posts: &[Option<Arc<Placement>>; 2]) {
        let outdated = || {
            let (tenants, plan) = (control.node.tenants(), control.node.shared.plan.load());
            let changed = tenants.all.iter().enumerate().filter_map(|(place, tenant)| {
                let wanted = wanted(posts, &self.own.gate.name, &tenant.name.to_ascii_lowercase());
                (plan.cells(tenant.index).map(|cells| cells.list()) != wanted.as_deref())
                    .then_some((place, wanted))
            });
            (changed.collect::<Vec<_>>(), tenants.clone())
        };
        if outdated().0.is_empty() {
            return;
        }
        super::amend(control, |amend| {
            let (changed, tenants) = outdated();
            for (tenant, cells) in
                changed.iter().map(|(place, cells)| (&tenants.all[*place], cells.as_deref()))
            {
                let rules = cells.map(|cells| weir_place::within(&self.placeable.of(control, tenant), cells));
                amend(Amendment::Cells(tenant.index, cells.zip(rules.as_ref())));
            }
        });
        let (tenants, plan) = (control.node.tenants(), control.node.shared.plan.load());
        let books = tenants.all.iter().filter_map(|tenant| plan.configured_rules(tenant.index));
        self.own.rules = books.map(|book| book.hits().count() as u64).sum();
    }

    fn measure(&mut self, control: &Control) {
        let (now, mut loads) = (Instant::now(), Vec::new());
        let seconds = (now - std::mem::replace(&mut self.measured, now)).as_secs_f64();
        let (tenants, plan, mut earlier) =
            (control.node.tenants(), control.node.shared.plan.load(), std::mem::take(&mut self.read));
        let mut is_whole = true;
        for (tenant, cells) in
            tenants.all.iter().filter_map(|tenant| Some((tenant, plan.cells(tenant.index)?)))
        {
            let (name, (bytes, strays)) = (tenant.name.to_ascii_lowercase(), cells.read());
            match earlier.remove(&name).filter(|(known, ..)| Arc::ptr_eq(known, cells)) {
                Some((_, bytes_before, strays_before)) => {
                    let rates = bytes
                        .iter()
                        .zip(bytes_before)
                        .map(|(now, then)| (now - then) as f64 * 8e-9 / seconds);
                    let busy = cells.list().iter().zip(rates).filter(|&(_, gbps)| gbps > 0.0);
                    loads.extend(busy.map(|(&cell, gbps)| (name.clone(), cell, gbps)));
                    if strays > strays_before && now > self.known.1 + self.grace + MEASURE_PERIOD {
                        self.suspects.push_back((now, name.clone(), strays - strays_before));
                    }
                }
                None => is_whole = false,
            }
            self.read.insert(name, (cells.clone(), bytes, strays));
        }
        if is_whole && distance(&self.own.loads, &loads) > NOTABLE * self.own.gate.gbps {
            self.own.loads = loads;
        }
        while let Some((_, tenant, packets)) = self.suspects.pop_front_if(|(at, ..)| now > *at + self.grace) {
            self.own.missteered += packets;
            control.placing.missteered_packets.fetch_add(packets, Relaxed);
            control.contracts.note_missteered(&tenant, packets);
            let last = control.placing.missteered.lock().replace((tenant.clone(), now));
            if last.is_none_or(|(_, at)| now > at + super::MEMORY) {
                tracing::warn!(tenant, packets, "the balancer missteers packets to this gate");
            }
        }
    }
}

/// The placed tenants that are unwanted here, or whose cells are not all within this gate's prefixes for them.
fn declined(
    placement: &Placement,
    own: &HashMap<String, &[Prefix]>,
    unwanted: &BTreeSet<String>,
) -> BTreeSet<String> {
    let is_declined = |&(name, cells): &(&String, &Vec<Placed>)| {
        let prefixes = PrefixSet::new(own.get(name).map_or_else(Vec::new, |prefixes| prefixes.to_vec()));
        unwanted.contains(name) || !cells.iter().all(|placed| prefixes.covers(&placed.cell.dst))
    };
    placement.tenants.iter().filter(is_declined).map(|(name, _)| name.clone()).collect()
}

/// `None` for a tenant that has not been placed and steered yet, whose every packet is then this gate's.
fn wanted(posts: &[Option<Arc<Placement>>; 2], gate: &str, tenant: &str) -> Option<Vec<Cell>> {
    posts[1].as_ref()?.tenants.get(tenant)?;
    let mut cells = Vec::new();
    for post in posts.iter().rev().flatten() {
        cells.extend(post.cells_of(gate, tenant));
    }
    let mut seen = std::collections::HashSet::new();
    cells.retain(|cell| seen.insert(*cell));
    Some(cells)
}

/// In Gbit/s.
fn distance(before: &[(String, Cell, f64)], after: &[(String, Cell, f64)]) -> f64 {
    let mut changes = HashMap::<_, f64>::new();
    for (loads, sign) in [(before, -1.0), (after, 1.0)] {
        loads
            .iter()
            .for_each(|(tenant, cell, gbps)| *changes.entry((tenant, cell)).or_default() += sign * gbps);
    }
    changes.values().map(|change| change.abs()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_declines_the_tenants_and_prefixes_that_it_lacks_and_those_that_it_has_drained() {
        let [half, whole] = ["192.0.2.0/25", "192.0.2.0/24"].map(|text| [text.parse::<Prefix>().unwrap()]);
        let cells = vec![Placed { cell: Cell::to(whole[0]), rules: 0, gbps: 0.0, shares: Vec::new() }];
        let tenants = ["drained", "grown", "new", "same"].map(|name| (name.into(), cells.clone())).into();
        let own = [("drained", &whole), ("grown", &half), ("same", &whole)];
        let own = own.map(|(name, prefixes)| (name.into(), &prefixes[..])).into();
        let names =
            declined(&Placement { tenants, ..Placement::default() }, &own, &["drained".into()].into());
        assert_eq!(Vec::from_iter(names), ["drained", "grown", "new"]);
    }
}
