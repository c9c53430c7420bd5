//! Cuts tenants into cells, and joins cells again.

use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use weir_filter::{PrefixSet, Rules, Side};

use super::MAX_CELLS;
use crate::Cell;
use crate::solve::board::Piece;

/// Rules that one round of cuts may look at. Lists can keep a rule in both halves of every cut.
const EFFORT: usize = 50_000_000;

/// A cell while it is planned.
#[derive(Clone)]
pub(super) struct Plot {
    pub tenant: usize,
    pub cell: Cell,
    /// The indices of the tenant's rules that overlap it.
    pub rules: Arc<[u32]>,
    pub gbps: f64,
    /// A nominal load, so that a quiet site is spread out before a flood comes.
    pub idle_gbps: f64,
    /// Gates, and the fraction on each. None while the cell has no place.
    pub parts: Vec<(usize, f64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Cuts {
    /// A cell is cut while more rules than this could be parted.
    pub grain: usize,
    pub by_source: bool,
    /// The rules of the largest gate.
    pub limit: usize,
}

/// Cuts the largest cells first. Halves stay on the gates of the whole. Returns whether any was cut.
pub(super) fn cut(plots: &mut Vec<Plot>, rules: &[&Rules], cuts: Cuts) -> bool {
    let before = plots.len();
    let mut largest: BinaryHeap<(usize, usize)> =
        plots.iter().map(|plot| plot.rules.len()).zip(0..).collect();
    let mut effort = EFFORT;
    while let Some((count, index)) = largest.pop()
        && count > cuts.grain
        && count < effort
        && plots.len() < MAX_CELLS
    {
        effort -= count;
        let plot = &plots[index];
        let rules = rules[plot.tenant];
        if let Some([low, high]) = side_to_cut(plot, rules, cuts).and_then(|side| halves(plot, rules, side)) {
            largest.extend([(low.rules.len(), index), (high.rules.len(), plots.len())]);
            plots[index] = low;
            plots.push(high);
        }
    }
    plots.len() > before
}

/// Joins halves that have the same gates, which moves no packet. `may_join` keeps cells within a tenant's prefixes.
pub(super) fn join(plots: Vec<Plot>, may_join: impl Fn(usize, Cell) -> bool) -> Vec<Plot> {
    let mut open: Vec<(usize, Cell)> = plots.iter().map(|plot| (plot.tenant, plot.cell)).collect();
    let mut all: BTreeMap<(usize, Cell), Plot> = open.iter().copied().zip(plots).collect();
    while let Some((tenant, cell)) = open.pop() {
        for side in [Side::Source, Side::Destination] {
            if let Some(whole) = cell.doubled(side)
                && let Some(keys) = whole.halves(side).map(|halves| halves.map(|half| (tenant, half)))
                && let [Some(low), Some(high)] = keys.map(|key| all.get(&key))
                && low.parts == high.parts
                && may_join(tenant, whole)
            {
                let mut rules = [&*low.rules, &*high.rules].concat();
                rules.sort();
                rules.dedup();
                let (gbps, idle_gbps) = (low.gbps + high.gbps, low.idle_gbps + high.idle_gbps);
                let joined = Plot { cell: whole, rules: rules.into(), gbps, idle_gbps, ..low.clone() };
                keys.iter().for_each(|key| drop(all.remove(key)));
                all.insert((tenant, whole), joined);
                open.push((tenant, whole));
            }
        }
    }
    all.into_values().collect()
}

/// Sorts rules into groups that overlap the same cells. Returns the cells as pieces, and each group's size.
pub(super) fn pieces(plots: &[Plot], rules: &[&Rules]) -> (Vec<Piece>, Vec<u32>) {
    let mut classes: Vec<Vec<usize>> = rules.iter().map(|rules| vec![0; rules.rules().len()]).collect();
    // For each class: its rules, its cells, and the cell that last split it with the class that came of that.
    let mut sizes = vec![u32::MAX];
    let mut cells = vec![0];
    let mut splits = vec![(usize::MAX, 0)];
    for (index, plot) in plots.iter().enumerate() {
        for &rule in plot.rules.iter() {
            let class = &mut classes[plot.tenant][rule as usize];
            if splits[*class].0 != index {
                splits[*class] = (index, sizes.len());
                sizes.push(0);
                cells.push(cells[*class] + 1);
                splits.push((usize::MAX, 0));
            }
            sizes[*class] -= 1;
            *class = splits[*class].1;
            sizes[*class] += 1;
        }
    }
    let mut groups = vec![None; sizes.len()];
    let mut group_sizes = Vec::new();
    let mut piece = |plot: &Plot| {
        let mut piece = Piece { gbps: plot.gbps, ..Piece::default() };
        for class in plot.rules.iter().map(|&rule| classes[plot.tenant][rule as usize]) {
            if cells[class] == 1 {
                piece.own += 1;
                continue;
            }
            let group = *groups[class].get_or_insert_with(|| {
                group_sizes.push(sizes[class]);
                group_sizes.len() as u32 - 1
            });
            piece.shared.extend((piece.shared.last() != Some(&group)).then_some(group));
        }
        piece.shared.sort_unstable();
        piece.shared.dedup();
        piece
    };
    (plots.iter().map(&mut piece).collect(), group_sizes)
}

fn side_to_cut(plot: &Plot, rules: &Rules, cuts: Cuts) -> Option<Side> {
    let (mut by_destination, mut by_source) = (0, 0);
    for rule in plot.rules.iter().map(|&rule| &rules.rules()[rule as usize].matches) {
        by_destination += usize::from(!rule.covers(Side::Destination, &plot.cell.dst));
        by_source += usize::from(!rule.covers(Side::Source, &plot.cell.src));
    }
    // Cuts by destination would only multiply the cuts by source that must follow.
    let needs_source = plot.rules.len() - by_destination > cuts.limit && by_source > by_destination;
    if by_destination > cuts.grain && !needs_source {
        Some(Side::Destination)
    } else {
        (cuts.by_source && by_source > cuts.grain).then_some(Side::Source)
    }
}

/// Until the halves are measured, their load is taken to follow their rules.
fn halves(plot: &Plot, rules: &Rules, side: Side) -> Option<[Plot; 2]> {
    let halves = plot.cell.halves(side)?.map(|cell| {
        let half = PrefixSet::new(vec![cell.side(side)]);
        let overlaps = |&rule: &u32| rules.rules()[rule as usize].matches.overlaps(side, &half);
        (cell, plot.rules.iter().copied().filter(overlaps).collect::<Arc<[u32]>>())
    });
    let both = (halves[0].1.len() + halves[1].1.len()).max(1) as f64;
    Some(halves.map(|(cell, rules)| {
        let share = rules.len() as f64 / both;
        Plot { cell, rules, gbps: plot.gbps * share, idle_gbps: plot.idle_gbps * share, ..plot.clone() }
    }))
}
