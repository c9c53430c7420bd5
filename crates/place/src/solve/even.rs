//! Single rules on equal gates.
//!
//! With `h` rules a gate, `m` gates can share any `m(h - 1) + 1` rules with exactly equal bandwidth: see
//! [`share`]. So one rule a gate above the least possible always gives the least possible bandwidth. The only
//! other candidate has the least possible rules, and is a matter of dividing gates and rules into such groups.

use std::collections::BTreeSet;

use super::groups::{self, Group};
use super::{Item, Limits, Part, ROUNDING, sum};

/// Fills a slot that no rule needs.
const BLANK: usize = usize::MAX;

pub(super) fn solve(items: &[Item], gates: usize, limits: Limits) -> Option<Vec<Vec<Part>>> {
    let mut sorted: Vec<Part> =
        items.iter().enumerate().map(|(item, own)| Part { item, gbps: own.gbps }).collect();
    sorted.sort_unstable_by_key(key);
    let slots = items.len().div_ceil(gates);
    let groups = groups::divide(&sorted, gates, slots);
    let peak = groups.iter().map(Group::exact_level).fold(0.0, f64::max);
    let mean = sum(sorted.iter().map(|part| part.gbps)) / gates as f64;
    let fits = peak <= limits.gbps * (1.0 + ROUNDING);
    let is_worse = (peak - mean) / limits.gbps > 1.0 / f64::from(limits.rules);
    if slots < limits.rules as usize && (is_worse || !fits) {
        return Some(share(&sorted, gates, slots + 1));
    }
    fits.then(|| groups.iter().flat_map(|group| share(&group.parts, group.gates, slots)).collect())
}

/// Gives each gate the same bandwidth, in `slots - 1` whole rules and a part of one more.
///
/// The lightest `slots - 1` rules stay below a gate's due and the heaviest `slots` reach it, so exchanging
/// light for heavy ones finds a mix that does both. What is left is the same problem with one gate fewer.
fn share(parts: &[Part], gates: usize, slots: usize) -> Vec<Vec<Part>> {
    if gates == 1 {
        return vec![parts.to_vec()];
    }
    let due = sum(parts.iter().map(|part| part.gbps)) / gates as f64;
    let dust = due * ROUNDING / gates as f64;
    let blanks = (0..gates * (slots - 1) + 1 - parts.len()).map(|index| (0, BLANK - index));
    let mut left: BTreeSet<(u64, usize)> = blanks.chain(parts.iter().map(key)).collect();
    let part = |(bits, item)| Part { item, gbps: f64::from_bits(bits) };
    let mut shared = Vec::with_capacity(gates);
    for _ in 1..gates {
        let mut light: Vec<Part> = (1..slots).map_while(|_| left.pop_first()).map(part).collect();
        let mut need = due - sum(light.iter().map(|part| part.gbps));
        let mut heavy = Vec::new();
        while let Some(next) = left.pop_last().map(part) {
            if next.gbps < need - dust
                && let Some(lightest) = light.pop()
            {
                need += lightest.gbps - next.gbps;
                left.insert(key(&lightest));
                heavy.push(next);
                continue;
            }
            need = due - sum(light.iter().chain(&heavy).map(|part| part.gbps));
            if next.gbps <= need + dust {
                heavy.push(next);
                left.insert((0, BLANK - gates * slots - shared.len()));
            } else if need > dust {
                heavy.push(Part { gbps: need, ..next });
                left.insert(key(&Part { gbps: next.gbps - need, ..next }));
            } else {
                left.insert(key(&next));
            }
            break;
        }
        light.append(&mut heavy);
        shared.push(light);
    }
    shared.push(left.into_iter().map(part).collect());
    shared.iter_mut().for_each(|parts: &mut Vec<Part>| parts.retain(|part| part.item < BLANK / 2));
    shared
}

/// Numbers that are not negative sort as their bits do.
fn key(part: &Part) -> (u64, usize) {
    (part.gbps.abs().to_bits(), part.item)
}
