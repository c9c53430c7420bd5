//! Decides when a site needs a new placement, and makes it.

mod cut;
mod site;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_filter::Rules;
use weir_wire::Prefix;

use crate::placement::weights;
use crate::solve::board::Usage;
use crate::solve::{Limits, gates_with_spares};
use crate::{Cell, Declined, Gate, Placed, Placement, VERSION};
use cut::Plot;
use site::{Aim, Arranged, Site, WORTHWHILE};
use survey::Survey;

/// No cell is cut once a site has this many. Each of a tenant's prefixes is at least one.
pub const MAX_CELLS: usize = 4096;
/// The share of a limit above which a gate is relieved.
pub const THRESHOLD: f64 = 0.9;
const SPARE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub tenants: &'a [TenantInput],
    pub gates: &'a [Gate],
    pub declined: &'a Declined,
    /// Tenant, cell and Gbit/s. Entries for one cell add up, and cells of earlier placements count too.
    pub measured: &'a [(String, Cell, f64)],
    pub current: Option<&'a Placement>,
}

#[derive(Clone)]
pub struct TenantInput {
    pub name: String,
    pub prefixes: Vec<Prefix>,
    pub rules: Arc<Rules>,
}

/// Plans for one site. It keeps only what saves work, so a new one carries on from any placement.
#[derive(Default)]
pub struct Planner {
    survey: Survey,
    /// The serial and usage for which the last search found nothing better.
    futile: Option<(u64, Vec<Usage>)>,
}

impl Planner {
    /// A placement to succeed the current one, if that will no longer do.
    pub fn next(&mut self, input: &Input) -> Option<Placement> {
        // What every gate declines stays where it is.
        let mut declined = input.declined.clone();
        declined.retain(|_, names| input.gates.iter().any(|gate| !names.contains(&gate.name)));
        let next = self.arrange(input).or_else(|| {
            let current = input.current.filter(|current| current.declined != declined)?;
            Some(Placement { serial: current.serial.saturating_add(1), ..current.clone() })
        });
        next.map(|next| Placement { declined, ..next })
    }

    fn arrange(&mut self, input: &Input) -> Option<Placement> {
        let usable = |gate: &&Gate| gate.rules > 0 && gate.gbps > 0.0 && gate.gbps.is_finite();
        let mut gates: Vec<Gate> = input.gates.iter().filter(usable).cloned().collect();
        gates.sort_by(|a, b| a.name.cmp(&b.name));
        gates.dedup_by(|a, b| a.name == b.name);
        let limits: Vec<Limits> =
            gates.iter().map(|gate| Limits { gbps: gate.gbps, rules: gate.rules }).collect();
        let rules: Vec<&Rules> = input.tenants.iter().map(|tenant| &*tenant.rules).collect();
        let site = Site { rules: &rules, gates: &limits };

        let (plots, changed) = self.survey.plots(input, &gates);
        self.futile.take_if(|_| changed);
        let now = site.assess(plots, &self.survey.pieces, &self.survey.groups);
        let Some(current) =
            input.current.filter(|current| current.gates == gates && lists(current, input, &now))
        else {
            let is_known = |gate: &Gate| input.current.is_some_and(|current| current.gates.contains(gate));
            let is_placed = now.plots.iter().all(|plot| !plot.parts.is_empty());
            let is_fresh = now.plots.iter().all(|plot| plot.parts.is_empty());
            let arranged = if gates.is_empty() {
                now
            } else if is_fresh || !gates.iter().all(is_known) {
                site.arrange(now.plots, Aim::Level)
            } else if !is_placed || now.peak.larger() > THRESHOLD {
                site.arrange(now.plots, Aim::Relieve)
            } else {
                now
            };
            return Some(describe(input, gates, site, arranged));
        };

        let is_calm = now.peak.larger() <= THRESHOLD && current.problem.is_none();
        if gates.is_empty() || is_calm || self.was_futile(current.serial, &now.usage) {
            return None;
        }
        self.futile = Some((current.serial, now.usage.clone()));
        if now.peak.larger() > THRESHOLD {
            let next = site.arrange(now.plots.clone(), Aim::Relieve);
            if relieves(&now, &next) {
                return Some(describe(input, gates, site, next));
            }
        }
        // Nothing moves, but the verdict may be out of date. A load that hovers at the limit must not flip it.
        let is_over = match current.problem {
            Some(_) if now.peak.fits() => now.peak.bandwidth < 1.0 - WORTHWHILE,
            Some(_) => needed(site, &now) > current.gates_needed,
            None => !now.peak.fits(),
        };
        is_over.then(|| describe(input, gates, site, now))
    }

    fn was_futile(&self, serial: u64, usage: &[Usage]) -> bool {
        let is_near =
            |(a, b): (&Usage, &Usage)| (a.bandwidth - b.bandwidth).abs() < WORTHWHILE && a.fits() == b.fits();
        self.futile.as_ref().is_some_and(|then| then.0 == serial && then.1.iter().zip(usage).all(is_near))
    }
}

/// Whether a placement has just these tenants, cells and numbers of rules.
fn lists(current: &Placement, input: &Input, now: &Arranged) -> bool {
    let placed = input.tenants.iter().filter_map(|tenant| current.tenants.get(&tenant.name)).flatten();
    current.tenants.len() == input.tenants.len()
        && input.tenants.iter().all(|tenant| current.tenants.contains_key(&tenant.name))
        && placed
            .map(|own| (own.cell, own.rules as usize))
            .eq(now.plots.iter().map(|own| (own.cell, own.rules.len())))
}

fn relieves(now: &Arranged, next: &Arranged) -> bool {
    let eased = |before: f64, after: f64| before > THRESHOLD && after < before - WORTHWHILE;
    let mut gates = now.usage.iter().zip(&next.usage);
    match (now.peak.fits(), next.peak.fits()) {
        (true, false) => false,
        (false, true) if next.peak.bandwidth <= now.peak.bandwidth.max(1.0 - WORTHWHILE) => true,
        _ => {
            next.peak.larger() <= now.peak.larger()
                && gates.any(|(a, b)| eased(a.bandwidth, b.bandwidth) || eased(a.rules, b.rules))
        }
    }
}

/// Gates of the site's mean size, with spares.
fn needed(site: Site, arranged: &Arranged) -> u32 {
    let count = site.gates.len().max(1);
    let gbps = site.gates.iter().map(|gate| gate.gbps).sum::<f64>() / count as f64;
    let rules = site.gates.iter().map(|gate| u64::from(gate.rules)).sum::<u64>() / count as u64;
    match site.gates {
        [] => 1,
        _ => gates_with_spares(
            arranged.demand.0,
            arranged.demand.1,
            Limits { gbps, rules: rules as u32 },
            SPARE,
        )
        .min(u32::MAX.into()) as u32,
    }
}

fn describe(input: &Input, gates: Vec<Gate>, site: Site, arranged: Arranged) -> Placement {
    let mut gates_needed = needed(site, &arranged);
    let mut problem = gates.is_empty().then(|| "the site has no gate".to_owned());
    if !arranged.peak.fits() {
        let enough = site.gates_that_do(&arranged);
        gates_needed = gates_needed.max(enough.unwrap_or(0) as u32);
        let remedy =
            enough.map_or("more gates like these would not do".into(), |n| format!("{n} gates would do"));
        problem = Some(format!("{}; {remedy}", breaches(&gates, &arranged)));
    }
    let is_inside =
        |tenant: usize, cell: Cell| input.tenants[tenant].prefixes.iter().any(|own| own.covers(&cell.dst));
    let mut tenants: BTreeMap<String, Vec<Placed>> =
        input.tenants.iter().map(|tenant| (tenant.name.clone(), Vec::new())).collect();
    for Plot { tenant, cell, rules, gbps, parts, .. } in cut::join(arranged.plots, is_inside) {
        let shares =
            weights(parts.into_iter().map(|(gate, part)| (gates[gate].name.clone(), part)).collect());
        let placed = Placed { cell, rules: rules.len() as u32, gbps, shares };
        tenants.entry(input.tenants[tenant].name.clone()).or_default().push(placed);
    }
    let serial = input.current.map_or(1, |current| current.serial.saturating_add(1));
    Placement { version: VERSION, serial, gates, gates_needed, problem, tenants, declined: Declined::new() }
}

/// Names the fullest gate for each limit that is broken.
fn breaches(gates: &[Gate], arranged: &Arranged) -> String {
    let fullest = |of: fn(&Usage) -> f64| {
        let shares = gates.iter().zip(arranged.usage.iter().map(of));
        shares.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, share)| share > 1.0)
    };
    let bandwidth = fullest(|usage| usage.bandwidth).map(|(Gate { name, gbps, .. }, share)| {
        format!(
            "the bandwidth limit is broken: {name} gets {:.0}% of its {gbps} Gbit/s",
            (share * 100.0).ceil()
        )
    });
    let rules = fullest(|usage| usage.rules).map(|(Gate { name, rules, .. }, share)| {
        format!("the rule limit is broken: {name} holds {:.0} rules of {rules}", share * f64::from(*rules))
    });
    bandwidth.into_iter().chain(rules).collect::<Vec<_>>().join(", and ")
}
