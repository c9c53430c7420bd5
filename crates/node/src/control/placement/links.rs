//! Divides each tenant's link among the cluster's gates, by what comes to each.
//!
//! Every gate works the division out from the demands that all publish, so it needs no placer.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weir_control::cluster::Cluster;
use weir_engine::{Amendment, Reason, TenantCounters};

use super::Part;
use crate::control::Control;

const PERIOD: Duration = Duration::from_millis(500);
/// A demand is published again when it has moved by this share of itself, so that a steady load changes nothing.
const DRIFT: f64 = 0.1;
/// The share of a link that all gates together keep in hand, however many they are.
const RESERVE: f64 = 0.1;
/// The whole link, as a demand.
const WHOLE: f64 = 50_000.0;
/// The key under which a gate remembers how many divide the links.
const GATES: &str = "own/gates";

pub(super) struct Links {
    /// By the tenants' indices, what had asked for the link at the last reading.
    bytes: HashMap<usize, u64>,
    read: Instant,
    own: Option<Demands>,
    /// With this one, at the last division.
    gates: usize,
}

/// By tenant, up to [`WHOLE`]. None is zero.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Demands(BTreeMap<String, u16>);

impl Part for Demands {
    const NAME: &str = "demands";
}

impl Default for Links {
    fn default() -> Self {
        Self { bytes: HashMap::new(), read: Instant::now(), own: None, gates: 0 }
    }
}

impl Links {
    pub(super) fn tend(&mut self, control: &Control, cluster: &Cluster) {
        if self.own.is_none() || self.read.elapsed() >= PERIOD {
            self.measure(control, cluster);
            self.divide(control, cluster);
        }
    }

    fn measure(&mut self, control: &Control, cluster: &Cluster) {
        let read = |worker: &mut weir_engine::Worker, _| {
            worker.tenant_counters().iter().map(asking_bytes).collect::<Vec<_>>()
        };
        let Ok(workers) = control.node.shared.on_workers(read) else { return };
        let (seconds, mut demands) =
            (std::mem::replace(&mut self.read, Instant::now()).elapsed().as_secs_f64(), Demands::default());
        for tenant in &control.node.tenants().all {
            let (name, sum) = (
                tenant.name.to_ascii_lowercase(),
                workers.iter().filter_map(|it| it.get(tenant.index)).sum::<u64>(),
            );
            let bytes = sum.saturating_sub(self.bytes.insert(tenant.index, sum).unwrap_or(sum));
            let last = self.own.as_ref().and_then(|own| own.0.get(&name)).copied().unwrap_or(0);
            let demand = published(bytes as f64 * 8.0 / seconds / tenant.link_bps as f64, last, self.gates);
            demands.0.extend((demand > 0).then_some((name, demand)));
        }
        if self.own.as_ref() != Some(&demands) {
            demands.publish(cluster);
            self.own = Some(demands);
        }
    }

    fn divide(&mut self, control: &Control, cluster: &Cluster) {
        let members = cluster.members();
        let others: Vec<_> =
            members.iter().filter(|member| member.name != cluster.name()).filter_map(Demands::of).collect();
        // A gate that has started without etcd knows no demands. The others have left it a share, and not the link.
        let is_blind = members.is_empty() && !cluster.is_reachable();
        let remembered = cluster.posted(GATES).filter(|_| is_blind).and_then(|text| text.parse().ok());
        let gates = remembered.unwrap_or(others.len() + 1).max(1);
        if std::mem::replace(&mut self.gates, gates) != gates {
            cluster.remember(GATES, &gates.to_string());
            tracing::info!(gates, "each tenant's link is divided");
        }
        let (tenants, plan) = (control.node.tenants(), control.node.shared.plan.load());
        let changed = tenants.all.iter().filter_map(|tenant| {
            let name = tenant.name.to_ascii_lowercase();
            let demand = |demands: &Demands| f64::from(demands.0.get(&name).copied().unwrap_or(0)) / WHOLE;
            let share = match is_blind {
                true => 1.0 / gates as f64,
                false => {
                    fair_share(self.own.as_ref().map_or(0.0, demand), others.iter().map(demand).collect())
                }
            };
            (plan.link_share(tenant.index) != share).then_some((tenant.index, share))
        });
        let changed: Vec<_> = changed.collect();
        if !changed.is_empty() {
            super::amend(control, |amend| {
                changed.iter().for_each(|&(tenant, share)| amend(Amendment::LinkShare(tenant, share)))
            });
        }
    }
}

/// What a gate can take beyond its demand, before the others know of it.
fn headroom(gates: usize) -> f64 {
    RESERVE / gates.max(2) as f64
}

/// The last demand stands while the gate's room to grow covers the measured share of the link.
fn published(measured: f64, last: u16, gates: usize) -> u16 {
    let (measured, known) = (measured.min(1.0), f64::from(last) / WHOLE);
    let is_near = (measured - known).abs() < (known * DRIFT).max(headroom(gates) / 2.0);
    if is_near { last } else { (measured * WHOLE).round() as u16 }
}

/// Max-min fairness, with room for each to grow. Of what nobody asks for, half is divided evenly, for traffic
/// that moves to another gate, and half by demand, for traffic that grows where it is.
fn fair_share(own: f64, others: Vec<f64>) -> f64 {
    let gates = others.len() + 1;
    let with_room = |demand: f64| demand * (1.0 + DRIFT) + headroom(gates);
    let (own, mut all) = (with_room(own), Vec::from_iter(others.into_iter().chain([own]).map(with_room)));
    all.sort_by(f64::total_cmp);
    let mut left = 1.0;
    for (served, &demand) in all.iter().enumerate() {
        let even = left / (gates - served) as f64;
        if demand >= even {
            return even.min(own);
        }
        left -= demand;
    }
    if gates == 1 { 1.0 } else { own + left / 2.0 * (1.0 / gates as f64 + own / (1.0 - left)) }
}

/// What the filter drops never asks for the link.
fn asking_bytes(counters: &TenantCounters) -> u64 {
    let refused = Reason::ALL.iter().filter(|reason| {
        matches!(reason.stage(), "admit" | "police" | "schedule") && **reason != Reason::Limit
    });
    counters.forwarded.bytes + refused.map(|&reason| counters.dropped[reason as usize].bytes).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(demands: &[f64]) -> Vec<f64> {
        let share = |at: usize| fair_share(demands[at], [&demands[..at], &demands[at + 1..]].concat());
        let shares: Vec<_> = (0..demands.len()).map(share).collect();
        assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9, "{shares:?}");
        shares
    }

    #[test]
    fn shares_sum_to_the_link_and_a_flood_at_one_gate_takes_nothing_that_another_needs() {
        for (demands, due) in [
            (&[0.7][..], &[1.0][..]),
            (&[0.0, 0.0], &[0.5, 0.5]),
            (&[0.6, 0.0], &[0.882, 0.118]),
            (&[1.0, 0.2, 0.0], &[0.713, 0.253, 0.033]),
            (&[1.0, 1.0, 0.9, 0.4], &[0.25; 4]),
        ] {
            let shares = shares(demands);
            assert!(shares.iter().zip(due).all(|(share, due)| (share - due).abs() < 1e-3), "{shares:?}");
        }
    }

    #[test]
    fn idle_gates_leave_the_link_to_the_one_that_has_the_tenant() {
        for demand in [0.03, 0.3, 0.6, 0.9] {
            let mut demands = [0.0; 55];
            demands[0] = f64::from(published(demand, 0, 55)) / WHOLE;
            assert!(shares(&demands)[0] >= (1.2 * demand).min(0.9), "{demand}: {:?}", shares(&demands));
        }
    }

    #[test]
    fn a_small_demand_among_many_gates_outlasts_a_flood_and_a_steady_one_is_published_once() {
        let (small, mut demands) = (published(0.01, 0, 55), [1.0; 55]);
        demands[0] = f64::from(small) / WHOLE;
        assert_eq!([0.0091, 0.0109].map(|measured| published(measured, small, 55)), [small; 2]);
        assert!(shares(&demands)[0] > 0.0109);
        assert_eq!(published(0.0, small, 55), 0);
    }
}
