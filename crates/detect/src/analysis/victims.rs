//! Finds who is attacked in a capture, which names no tenants and may hold both directions.

use weir_filter::PrefixSet;
use weir_wire::{Address, Family, Prefix};

use crate::sample::tally;
use crate::settings::around;
use crate::synthesis::Scene;
use crate::{Drawn, Normal, Vector, Volume};

/// The busiest blocks (/16 or /32) that are looked at, and the busiest hosts in each.
const MAX_BLOCKS: usize = 64;
const MAX_HOSTS: usize = 8;
/// Attacks on more blocks are reported as one.
const MAX_ATTACKS: usize = 3;
/// A victim is at most so many hosts, or else networks (/24 or /48), or else the prefix around them.
const MAX_PARTS: usize = 4;

#[derive(Default)]
pub(super) struct Target {
    pub(super) victim: Vec<Prefix>,
    pub(super) vectors: Vec<Vector>,
}

/// The largest first.
pub(super) fn targets(sample: &[Drawn], normal: Option<&Normal>) -> Vec<Target> {
    let mut targets = Vec::new();
    for (block, _) in loads(sample, |address| cut(address, [16, 32])).into_iter().take(MAX_BLOCKS) {
        let own = within(sample, block);
        let (mut victim, mut vectors) = (Vec::new(), Scene::new(&own, &[block], normal).floods());
        let flood: Vec<_> =
            own.iter().filter(|d| vectors.contains(&Vector::of(&d.headers))).copied().collect();
        for &vector in &vectors {
            victim.extend(destinations(flood.iter().filter(|drawn| Vector::of(&drawn.headers) == vector)));
        }
        // A busy block can hide an attack on one host.
        for (host, _) in loads(&own, Prefix::host).into_iter().take(MAX_HOSTS) {
            let floods = Scene::new(&within(&own, host), &[host], normal).floods();
            victim.extend((!floods.is_empty()).then_some(host));
            vectors.extend(floods);
        }
        targets.extend((!victim.is_empty()).then_some(Target { victim, vectors }));
    }
    if targets.len() > MAX_ATTACKS {
        let mut all = Target::default();
        for target in targets.drain(..) {
            all.victim.extend(target.victim);
            all.vectors.extend(target.vectors);
        }
        targets.push(all);
    }
    for target in &mut targets {
        target.victim = PrefixSet::new(std::mem::take(&mut target.victim)).all().to_vec();
    }
    targets
}

/// A few prefixes that hold nearly all of a flood in one block.
fn destinations<'a>(flood: impl Iterator<Item = &'a Drawn> + Clone) -> Vec<Prefix> {
    let total = Volume::of(flood.clone()).bytes;
    let few = |lengths| {
        let mut parts = loads(flood.clone(), |address| cut(address, lengths));
        parts.truncate(MAX_PARTS);
        parts.retain(|&(_, bytes)| bytes >= 0.05 * total);
        let is_most = parts.iter().map(|(_, bytes)| bytes).sum::<f64>() >= 0.9 * total;
        is_most.then(|| parts.into_iter().map(|(prefix, _)| prefix).collect())
    };
    few([32, 128]).or_else(|| few([24, 48])).unwrap_or_else(|| {
        let addresses = flood.clone().map(|drawn| drawn.headers.destination());
        let ends = addresses.clone().min().zip(addresses.max());
        ends.map(|(low, high)| around(low, (low.bits ^ high.bits).leading_zeros() as u8))
            .into_iter()
            .collect()
    })
}

/// In bytes, the largest first.
fn loads<'a>(
    packets: impl IntoIterator<Item = &'a Drawn>,
    part: impl Fn(Address) -> Prefix,
) -> Vec<(Prefix, f64)> {
    tally(packets.into_iter().map(|drawn| (part(drawn.headers.destination()), drawn.volume().bytes)))
}

fn within(packets: &[Drawn], prefix: Prefix) -> Vec<Drawn> {
    packets.iter().filter(|drawn| prefix.contains(drawn.headers.destination())).copied().collect()
}

fn cut(address: Address, [v4, v6]: [u8; 2]) -> Prefix {
    around(address, if address.family == Family::V4 { v4 } else { v6 })
}
