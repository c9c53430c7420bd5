//! Turns tenants, measurements and the current placement into the cells that planning starts from.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use weir_filter::Rules;
use weir_wire::Prefix;

use super::cut::{self, Plot};
use super::{Input, TenantInput};
use crate::solve::board::Piece;
use crate::{Cell, Gate, Placed, covers, overlap};

/// The nominal load of a quiet site, as a share of its bandwidth.
const IDLE: f64 = 0.01;

/// Keeps what is costly to find out, for as long as rules and cells stay the same.
#[derive(Default)]
pub(super) struct Survey {
    tenants: Vec<Surveyed>,
    pub pieces: Vec<Piece>,
    pub groups: Vec<u32>,
}

struct Surveyed {
    name: String,
    prefixes: Vec<Prefix>,
    rules: Arc<Rules>,
    placed: Vec<Cell>,
    /// Sorted, each with its rules.
    cells: Vec<(Cell, Arc<[u32]>)>,
}

impl Survey {
    /// Also returns whether rules or cells are others than at the last call.
    pub(super) fn plots(&mut self, input: &Input, gates: &[Gate]) -> (Vec<Plot>, bool) {
        let placed = |tenant: &TenantInput| -> &[Placed] {
            input.current.and_then(|current| current.tenants.get(&tenant.name)).map_or(&[], Vec::as_slice)
        };
        let mut changed = self.tenants.len() != input.tenants.len();
        let mut known: HashMap<String, (usize, Surveyed)> =
            self.tenants.drain(..).enumerate().map(|(at, own)| (own.name.clone(), (at, own))).collect();
        for (index, tenant) in input.tenants.iter().enumerate() {
            let cells: Vec<Cell> = placed(tenant).iter().map(|placed| placed.cell).collect();
            let (last, count) = (known.remove(&tenant.name), tenant.rules.rules().len());
            let has_shrunk = last.as_ref().is_some_and(|(_, own)| own.rules.rules().len() > count);
            let is_small = has_shrunk && gates.iter().all(|gate| count <= gate.rules as usize / 4);
            let same = last.filter(|(_, own)| own.is_for(tenant, &cells));
            changed |= same.as_ref().is_none_or(|&(at, _)| at != index);
            self.tenants.push(same.map_or_else(|| Surveyed::new(tenant, cells, is_small), |(_, own)| own));
        }

        let mut measured = HashMap::<&str, Vec<(Cell, f64)>>::new();
        for (tenant, cell, gbps) in input.measured.iter().filter(|own| own.2.is_finite() && own.2 > 0.0) {
            measured.entry(tenant).or_default().push((*cell, *gbps));
        }
        let idle_gbps = IDLE * gates.iter().map(|gate| gate.gbps).sum::<f64>() / input.tenants.len() as f64;
        let mut plots = Vec::new();
        for (index, (own, tenant)) in self.tenants.iter().zip(input.tenants).enumerate() {
            let shares: BTreeMap<Cell, &Placed> = placed(tenant).iter().map(|own| (own.cell, own)).collect();
            let all: usize = own.cells.iter().map(|(_, rules)| rules.len() + 1).sum();
            let first = plots.len();
            plots.extend(own.cells.iter().map(|(cell, rules)| Plot {
                tenant: index,
                cell: *cell,
                rules: rules.clone(),
                gbps: 0.0,
                idle_gbps: idle_gbps * (rules.len() + 1) as f64 / all as f64,
                parts: shares.get(cell).map_or_else(Vec::new, |placed| parts(placed, gates)),
            }));
            for &(cell, gbps) in measured.get(tenant.name.as_str()).into_iter().flatten() {
                credit(&mut plots[first..], cell, gbps);
            }
        }
        if changed {
            let rules: Vec<&Rules> = input.tenants.iter().map(|tenant| &*tenant.rules).collect();
            (self.pieces, self.groups) = cut::pieces(&plots, &rules);
        }
        self.pieces.iter_mut().zip(&plots).for_each(|(piece, plot)| piece.gbps = plot.gbps);
        (plots, changed)
    }
}

impl Surveyed {
    /// Keeps the placed cells of each prefix that they still partition. A tenant that has become small is
    /// rid of those with a source, so that plain routes can steer it again.
    fn new(tenant: &TenantInput, placed: Vec<Cell>, is_small: bool) -> Self {
        let mut outermost = tenant.prefixes.clone();
        outermost.sort_unstable();
        outermost.dedup_by(|inner, outer| outer.covers(inner));
        let mut cells = Vec::new();
        for prefix in outermost {
            let inside: Vec<Cell> = placed.iter().copied().filter(|cell| prefix.covers(&cell.dst)).collect();
            let is_kept = covers(&[prefix], &inside) && !(is_small && inside.iter().any(Cell::has_source));
            cells.extend(if is_kept { inside } else { vec![Cell::to(prefix)] });
        }
        cells.sort_unstable();
        let rules = overlap::by_cell(&tenant.rules, &cells).into_iter().map(Arc::from);
        Self {
            name: tenant.name.clone(),
            prefixes: tenant.prefixes.clone(),
            rules: tenant.rules.clone(),
            placed,
            cells: cells.into_iter().zip(rules).collect(),
        }
    }

    fn is_for(&self, tenant: &TenantInput, placed: &[Cell]) -> bool {
        let same_text = self.rules.digest().is_some() && self.rules.digest() == tenant.rules.digest();
        (Arc::ptr_eq(&self.rules, &tenant.rules) || same_text)
            && self.prefixes == tenant.prefixes
            && self.placed == placed
    }
}

/// The gates that remain take up the share of one that has gone, as a router has them do.
fn parts(placed: &Placed, gates: &[Gate]) -> Vec<(usize, f64)> {
    let part = |(name, weight): &(String, u16)| {
        let gate = gates.binary_search_by(|gate| gate.name.cmp(name)).ok()?;
        (*weight > 0).then_some((gate, f64::from(*weight)))
    };
    let remaining = placed.shares.iter().filter_map(part);
    let all: f64 = remaining.clone().map(|part| part.1).sum();
    remaining.map(|(gate, weight)| (gate, weight / all)).collect()
}

/// A cell that has since been cut or joined counts toward those that overlap it.
fn credit(plots: &mut [Plot], cell: Cell, gbps: f64) {
    if let Ok(at) = plots.binary_search_by_key(&cell, |plot| plot.cell) {
        return plots[at].gbps += gbps;
    }
    let heirs: Vec<&mut Plot> = plots.iter_mut().filter(|plot| plot.cell.overlaps(&cell)).collect();
    let all: usize = heirs.iter().map(|plot| plot.rules.len() + 1).sum();
    heirs.into_iter().for_each(|plot| plot.gbps += gbps * (plot.rules.len() + 1) as f64 / all as f64);
}
