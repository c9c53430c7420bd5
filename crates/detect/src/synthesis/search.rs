//! Finds one vector's best rule, by trying every combination of its choices.

use weir_wire::Headers;

use super::choices::{Choice, choices, roots};
use super::shape::Shape;
use super::yardstick::Yardstick;
use crate::vector::is_cut;
use crate::{Drawn, Vector, Volume};

/// Dropping 0.1% of normal traffic weighs as much as missing 1% of the attack.
const HARM_WEIGHT: f64 = 10.0;
/// And it must at least stop 10% of its vector, so that no budget goes to a rule that hardly helps.
const LEAST_YIELD: f64 = 100.0;
/// The least part of the whole attack for any rule, and of its vector for one that is fitted.
const LEAST_GAIN: f64 = 0.005;
const LEAST_FITTED: f64 = 0.2;
const MAX_FIELDS: usize = 4;

pub(super) struct Goal<'a> {
    pub(super) vector: Vector,
    /// Its packets that no rule drops yet, in the order of time.
    pub(super) packets: Vec<&'a Drawn>,
    /// All of the vector, and all of the attack.
    pub(super) vector_total: Volume,
    pub(super) attack_total: Volume,
    /// The share of normal traffic that may still be dropped.
    pub(super) budget: Volume,
}

pub(super) struct Found {
    pub(super) shape: Shape,
    pub(super) reasons: Vec<&'static str>,
    /// The part of its vector that it is expected to stop.
    pub(super) part: f64,
    score: f64,
}

/// Packets that no choice tells apart. A few hundred of these stand for thousands of packets.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// For each field, a bit for each choice that holds.
    holds: [u32; MAX_FIELDS],
    early: Volume,
    late: Volume,
    seen: Volume,
    assumed: Volume,
}

struct Search<'a> {
    goal: &'a Goal<'a>,
    root: &'a Shape,
    fields: &'a [Vec<Choice>],
    all: Cell,
    taken: Vec<&'a Choice>,
    best: Option<Found>,
}

/// The best rule from the choices that `permits` accepts.
pub(super) fn best(goal: &Goal, normal: &Yardstick, permits: impl Fn(&Choice) -> bool) -> Option<Found> {
    let mut best = None;
    for root in roots(goal.vector) {
        let mut packets = goal.packets.clone();
        packets.retain(|drawn| root.holds(&drawn.headers) && !is_cut(&drawn.headers));
        if Volume::of(packets.iter().copied()).share_of(goal.attack_total).mean() < LEAST_GAIN {
            continue;
        }
        let (early, late) = packets.split_at(packets.len() / 2);
        let mut fields = choices(goal.vector, &root, early, normal);
        fields.iter_mut().for_each(|choices| choices.retain(&permits));
        let cells = cells(&fields, [early, late], &root, normal);
        let mut search = Search { goal, root: &root, fields: &fields, all: sum(&cells), taken: vec![], best };
        search.descend(0, &cells);
        best = search.best;
    }
    best
}

impl<'a> Search<'a> {
    fn descend(&mut self, field: usize, cells: &[Cell]) {
        let Some(choices) = self.fields.get(field) else { return self.consider(sum(cells)) };
        // Further conditions can only lose packets.
        let Cell { early, late, .. } = sum(cells);
        let most = 1.01 * (early + late).share_of(self.goal.attack_total).mean();
        if most < self.best.as_ref().map_or(LEAST_GAIN, |best| best.score) {
            return;
        }
        self.descend(field + 1, cells);
        let mut kept = Vec::with_capacity(cells.len());
        for (bit, choice) in choices.iter().enumerate() {
            kept.clear();
            kept.extend(cells.iter().filter(|cell| cell.holds[field] >> bit & 1 == 1));
            self.taken.push(choice);
            self.descend(field + 1, &kept);
            self.taken.pop();
        }
    }

    fn consider(&mut self, dropped: Cell) {
        let Goal { vector_total, attack_total, budget, .. } = *self.goal;
        let assumed_part: f64 = self.taken.iter().map(|choice| choice.assumed_part).product();
        let cost = dropped.seen + dropped.assumed * assumed_part;
        let is_fitted = self.taken.iter().any(|choice| choice.is_fitted);
        let mut stopped = dropped.early + dropped.late;
        if is_fitted {
            // It is credited only as far as it holds for the packets that it was not read from.
            let whole = stopped.share_of(self.all.early + self.all.late).mean();
            stopped = stopped * (dropped.late.share_of(self.all.late).mean() / whole).min(1.0);
        }
        let (gain, part) = (stopped.share_of(attack_total).mean(), stopped.share_of(vector_total).mean());
        let risk: f64 = self.taken.iter().map(|choice| choice.risk).sum();
        let score = gain * (1.0 - risk) - HARM_WEIGHT * cost.larger();
        if cost.packets <= budget.packets
            && cost.bytes <= budget.bytes
            && part >= (LEAST_YIELD * cost.larger()).max(if is_fitted { LEAST_FITTED } else { 0.0 })
            && score > self.best.as_ref().map_or(LEAST_GAIN, |best| best.score)
        {
            let mut shape = self.root.clone();
            self.taken.iter().for_each(|choice| shape.set(choice.condition.clone()));
            let mut reasons: Vec<_> = self.taken.iter().map(|choice| choice.reason).collect();
            reasons.retain(|reason| !reason.is_empty());
            reasons.dedup();
            self.best = Some(Found { shape, reasons, part, score });
        }
    }
}

fn cells(
    fields: &[Vec<Choice>],
    [early, late]: [&[&Drawn]; 2],
    root: &Shape,
    normal: &Yardstick,
) -> Vec<Cell> {
    let cell = |headers: &Headers| {
        let mut cell = Cell::default();
        for (holds, choices) in cell.holds.iter_mut().zip(fields) {
            *holds = choices.iter().rfold(0, |bits, own| bits << 1 | u32::from(own.condition.holds(headers)));
        }
        cell
    };
    let mut cells = Vec::new();
    cells.extend(early.iter().map(|drawn| Cell { early: drawn.volume(), ..cell(&drawn.headers) }));
    cells.extend(late.iter().map(|drawn| Cell { late: drawn.volume(), ..cell(&drawn.headers) }));
    for item in normal.items.iter().filter(|item| root.holds(&item.headers)) {
        cells.push(match item.is_assumed {
            true => Cell { assumed: item.cost, ..cell(&item.headers) },
            false => Cell { seen: item.cost, ..cell(&item.headers) },
        });
    }
    cells.sort_unstable_by_key(|cell| cell.holds);
    cells.chunk_by(|a, b| a.holds == b.holds).map(sum).collect()
}

fn sum(cells: &[Cell]) -> Cell {
    cells.iter().fold(Cell::default(), |sum, cell| Cell {
        holds: cell.holds,
        early: sum.early + cell.early,
        late: sum.late + cell.late,
        seen: sum.seen + cell.seen,
        assumed: sum.assumed + cell.assumed,
    })
}
