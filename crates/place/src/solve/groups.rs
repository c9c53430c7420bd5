//! Divides equal gates and single rules into groups, so that the highest bandwidth a gate is low.
//! A group of `m` gates with `h` slots each takes exactly `m(h - 1) + 1` rules.

use std::collections::BinaryHeap;

use super::{Part, sum};

/// Up to this many rules, every division is tried as far as the effort reaches.
const FEW: usize = 32;
const EXHAUSTIVE_EFFORT: usize = 2_000_000;
/// Rules that the search for exchanges may look at.
const EXCHANGE_EFFORT: usize = 500_000;

#[derive(Clone)]
pub(super) struct Group {
    pub gates: usize,
    /// Ascending.
    pub parts: Vec<Part>,
    gbps: f64,
}

/// `sorted` ascends, and is too long for `slots - 1` rules a gate.
pub(super) fn divide(sorted: &[Part], gates: usize, slots: usize) -> Vec<Group> {
    let count = sorted.len() - gates * (slots - 1);
    let mean = sum(sorted.iter().map(|part| part.gbps)) / gates as f64;
    let mut one_large = vec![1; count];
    one_large[0] += gates - count;
    let mut best = exchange(deal(sorted, &one_large, slots, mean), mean);
    if peak(&best) > mean * 1.0001 && count < gates {
        let other = exchange(deal(sorted, &apportion(sorted, gates, count), slots, mean), mean);
        best = if peak(&other) < peak(&best) { other } else { best };
    }
    if sorted.len() <= FEW && slots > 1 {
        let mut all = Exhaustive { slots, bound: peak(&best), best, effort: EXHAUSTIVE_EFFORT };
        all.shapes(sorted, &mut Vec::new(), gates, count);
        best = all.best;
    }
    best
}

impl Group {
    pub(super) fn exact_level(&self) -> f64 {
        sum(self.parts.iter().map(|part| part.gbps)) / self.gates as f64
    }

    fn new(gates: usize) -> Self {
        Self { gates, parts: Vec::new(), gbps: 0.0 }
    }

    fn level(&self) -> f64 {
        self.gbps / self.gates as f64
    }

    fn free(&self, slots: usize) -> usize {
        self.gates * (slots - 1) + 1 - self.parts.len()
    }

    fn replace(&mut self, at: usize, part: Part) {
        self.gbps += part.gbps - self.parts.remove(at).gbps;
        self.parts.insert(self.parts.partition_point(|own| own.gbps < part.gbps), part);
    }
}

fn peak(groups: &[Group]) -> f64 {
    groups.iter().map(Group::level).fold(0.0, f64::max)
}

/// A number that sorts as the float does.
fn ordered(value: f64) -> i64 {
    let bits = value.abs().to_bits() as i64;
    if value < 0.0 { -bits } else { bits }
}

/// Gates for each group, as if it had only one of the heaviest rules. With one slot a gate, that is exact.
fn apportion(sorted: &[Part], gates: usize, count: usize) -> Vec<usize> {
    let heaviest = |group: usize| sorted[sorted.len() - 1 - group].gbps;
    let mut shape = vec![1; count];
    let mut levels: BinaryHeap<_> = (0..count).map(|group| (ordered(heaviest(group)), group)).collect();
    for _ in count..gates {
        if let Some(mut top) = levels.peek_mut() {
            shape[top.1] += 1;
            top.0 = ordered(heaviest(top.1) / shape[top.1] as f64);
        }
    }
    shape
}

/// Heaviest first, each to the group with most room beside the lightest rules that could fill it.
fn deal(sorted: &[Part], shape: &[usize], slots: usize, mean: f64) -> Vec<Group> {
    let mut lightest = vec![0.0];
    sorted.iter().for_each(|part| lightest.push(lightest[lightest.len() - 1] + part.gbps));
    let room =
        |group: &Group| ordered(mean * group.gates as f64 - group.gbps - lightest[group.free(slots) - 1]);
    let mut groups: Vec<Group> = shape.iter().copied().map(Group::new).collect();
    let mut open: BinaryHeap<(i64, usize)> = groups.iter().map(room).zip(0..).collect();
    for &part in sorted.iter().rev() {
        let Some((_, index)) = open.pop() else { break };
        let group = &mut groups[index];
        group.parts.push(part);
        group.gbps += part.gbps;
        if group.free(slots) > 0 {
            open.push((room(group), index));
        }
    }
    groups.iter_mut().for_each(|group| group.parts.reverse());
    groups
}

/// Exchanges rules between the highest group and a low one, for as long as that helps.
fn exchange(mut groups: Vec<Group>, mean: f64) -> Vec<Group> {
    let mut effort = EXCHANGE_EFFORT;
    while effort > 0 && peak(&groups) > mean * 1.00001 {
        groups.sort_by(|a, b| a.level().total_cmp(&b.level()));
        effort = effort.saturating_sub(groups.len());
        let Some((high, others)) = groups.split_last_mut() else { break };
        let found = others.iter_mut().find_map(|low| {
            effort = effort.saturating_sub(high.parts.len().min(low.parts.len()));
            best_pair(high, low).map(|pair| (low, pair))
        });
        let Some((low, (from_high, from_low))) = found else { break };
        let (heavy, light) = (high.parts[from_high], low.parts[from_low]);
        high.replace(from_high, light);
        low.replace(from_low, heavy);
    }
    groups
}

/// The places in `high` and `low` of the two rules whose exchange levels the groups best.
fn best_pair(high: &Group, low: &Group) -> Option<(usize, usize)> {
    let (high_gates, low_gates) = (high.gates as f64, low.gates as f64);
    let ideal = (high.level() - low.level()) / (high_gates.recip() + low_gates.recip());
    let near = |parts: &[Part], gbps: f64| {
        let at = parts.partition_point(|part| part.gbps < gbps);
        at.saturating_sub(1)..parts.len().min(at + 1)
    };
    let mut best = (high.level() * (1.0 - 1e-9), None);
    let mut weigh = |a: usize, b: usize| {
        let moved = high.parts[a].gbps - low.parts[b].gbps;
        let level = ((high.gbps - moved) / high_gates).max((low.gbps + moved) / low_gates);
        if level < best.0 {
            best = (level, Some((a, b)));
        }
    };
    if high.parts.len() <= low.parts.len() {
        for (a, part) in high.parts.iter().enumerate() {
            near(&low.parts, part.gbps - ideal).for_each(|b| weigh(a, b));
        }
    } else {
        for (b, part) in low.parts.iter().enumerate() {
            near(&high.parts, part.gbps + ideal).for_each(|a| weigh(a, b));
        }
    }
    best.1
}

/// Branch and bound.
struct Exhaustive {
    slots: usize,
    best: Vec<Group>,
    bound: f64,
    effort: usize,
}

impl Exhaustive {
    /// Every way to make `count` more groups of `gates`, none larger than the one before.
    fn shapes(&mut self, sorted: &[Part], groups: &mut Vec<Group>, gates: usize, count: usize) {
        if count == 0 {
            return self.assign(sorted, groups);
        }
        let most = groups.last().map_or(gates, |last| last.gates).min(gates + 1 - count);
        for size in (gates.div_ceil(count)..=most).rev() {
            groups.push(Group::new(size));
            self.shapes(sorted, groups, gates - size, count - 1);
            groups.pop();
        }
    }

    fn assign(&mut self, left: &[Part], groups: &mut [Group]) {
        let Some((&part, rest)) = left.split_last() else {
            self.bound = peak(groups).min(self.bound);
            self.best = groups.to_vec();
            return self.best.iter_mut().for_each(|group| group.parts.reverse());
        };
        for index in 0..groups.len() {
            let group = &groups[index];
            let is_twin =
                index > 0 && groups[index - 1].parts.is_empty() && groups[index - 1].gates == group.gates;
            let (before, free) = (group.gbps, group.free(self.slots));
            if free == 0 || is_twin || self.effort == 0 || peak(groups) >= self.bound {
                continue;
            }
            self.effort -= 1;
            let least: f64 = rest[..free - 1].iter().map(|part| part.gbps).sum();
            if (before + part.gbps + least) / (group.gates as f64) < self.bound * (1.0 - 1e-13) {
                groups[index].parts.push(part);
                groups[index].gbps += part.gbps;
                self.assign(rest, groups);
                groups[index].parts.pop();
                groups[index].gbps = before;
            }
        }
    }
}
