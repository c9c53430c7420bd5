//! Keeps a gate that does not install placements from holding up its site's steering.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use weir_place::Placement;

use super::Holding;

/// A gate that has been behind for this long, and has installed nothing, is planned without.
const PATIENCE: Duration = Duration::from_secs(30);

/// For each gate that is behind, what it has installed, and since when.
#[derive(Default)]
pub(super) struct Laggards(HashMap<String, (u64, Instant)>);

impl Laggards {
    /// The gates to plan with. One that the placement does not have comes in only when it has installed that, and
    /// the site is steered by it. A site with no better gates keeps those that it has.
    pub(super) fn sift<'a>(
        &mut self,
        gates: Vec<&'a Holding>,
        (current, steered): (Option<&Placement>, u64),
        now: Instant,
    ) -> Vec<&'a Holding> {
        let Some(current) = current else { return gates };
        let behind = gates.iter().filter(|it| it.installed < current.serial).map(|it| {
            let known = self.0.get(&it.gate.name).filter(|(installed, _)| *installed == it.installed);
            (it.gate.name.clone(), known.copied().unwrap_or((it.installed, now)))
        });
        self.0 = behind.collect();
        let keeps_up = |it: &&Holding| {
            let behind = self.0.get(&it.gate.name);
            match current.has_gate(&it.gate.name) {
                true => behind.is_none_or(|&(_, since)| now <= since + PATIENCE),
                false => behind.is_none() && steered >= current.serial,
            }
        };
        let good: Vec<_> = gates.iter().copied().filter(keeps_up).collect();
        if good.is_empty() { gates } else { good }
    }
}

#[cfg(test)]
mod tests {
    use weir_place::Gate;

    use super::*;

    #[test]
    fn a_gate_that_installs_nothing_stays_out_until_it_has_caught_up_and_the_site_is_steered() {
        let gate = |name: char| Gate { name: name.into(), ..Gate::default() };
        let (mut laggards, start) = (Laggards::default(), Instant::now());
        for (seconds, (serial, placed), steered, installed, due) in [
            (0, (2, "ab"), 1, [1, 1], "ab"),
            (20, (3, "ab"), 1, [2, 1], "ab"),
            (31, (3, "ab"), 1, [3, 1], "a"),
            (32, (4, "a"), 1, [3, 1], "a"),
            (33, (4, "a"), 4, [4, 1], "a"),
            (34, (5, "a"), 4, [5, 5], "a"),
            (35, (5, "a"), 5, [5, 5], "ab"),
            (36, (6, "ab"), 5, [5, 5], "ab"),
            (99, (6, "ab"), 5, [5, 5], "ab"),
        ] {
            let current =
                Placement { serial, gates: placed.chars().map(gate).collect(), ..Placement::default() };
            let holding = |(name, installed)| Holding { gate: gate(name), installed, ..Holding::default() };
            let all: Vec<_> = "ab".chars().zip(installed).map(holding).collect();
            let now = start + Duration::from_secs(seconds);
            let kept = laggards.sift(all.iter().collect(), (Some(&current), steered), now);
            assert_eq!(String::from_iter(kept.iter().map(|it| &*it.gate.name)), due, "after {seconds} s");
        }
    }
}
