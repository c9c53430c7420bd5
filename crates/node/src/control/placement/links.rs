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
/// A demand is published in steps of this share of the link, so that a steady load changes nothing.
const STEP: f64 = 0.05;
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

/// By tenant, in steps, up to the whole link. None is zero.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Demands(BTreeMap<String, u8>);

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
            let steps = (bytes as f64 * 8.0 / seconds / tenant.link_bps as f64).min(1.0) / STEP;
            let last = self.own.as_ref().and_then(|own| own.0.get(&name)).copied().unwrap_or(0);
            let steps = if (steps - f64::from(last)).abs() < 1.0 { last } else { steps.round() as u8 };
            demands.0.extend((steps > 0).then_some((name, steps)));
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
            let demand = |demands: &Demands| f64::from(demands.0.get(&name).copied().unwrap_or(0)) * STEP;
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

/// Max-min fairness, with room for each to grow by a step. What nobody asks for is divided evenly.
fn fair_share(own: f64, mut all: Vec<f64>) -> f64 {
    all.push(own);
    all.sort_by(f64::total_cmp);
    let mut left = 1.0;
    for (served, demand) in all.iter().enumerate() {
        let even = left / (all.len() - served) as f64;
        if demand + STEP >= even {
            return even.min(own + STEP);
        }
        left -= demand + STEP;
    }
    own + STEP + left / all.len() as f64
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

    #[test]
    fn shares_sum_to_the_link_and_a_flood_at_one_gate_takes_nothing_that_another_needs() {
        for (demands, due) in [
            (&[0.7][..], &[1.0][..]),
            (&[0.0, 0.0], &[0.5, 0.5]),
            (&[0.6, 0.0], &[0.8, 0.2]),
            (&[1.0, 0.2, 0.0], &[0.7, 0.25, 0.05]),
            (&[1.0, 1.0, 0.9, 0.4], &[0.25; 4]),
        ] {
            for (place, due) in due.iter().enumerate() {
                let share = fair_share(demands[place], [&demands[..place], &demands[place + 1..]].concat());
                assert!((share - due).abs() < 1e-9, "{share} for gate {place} of {demands:?}");
            }
        }
    }
}
