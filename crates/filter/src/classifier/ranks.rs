//! Renumbers addresses into 32 bits, so that each of many sets of prefixes becomes a few spans.
//!
//! An address is known by the chain of sets whose prefixes hold it, outermost first. Chains form a tree, whose
//! nodes are numbered depth first, and a set is the subtrees below the nodes that name it. So a lone prefix is
//! one span, as is a list of millions that overlaps no other. No set has more spans than prefixes.

use std::collections::HashMap;

use weir_table::PrefixMap;
use weir_wire::{Address, Prefix};

use crate::numbers::{Numbers, Span};

/// Returns the numbers of the addresses, and those of each set. The prefixes of one set must not overlap.
pub(super) fn renumber(sets: &[&[Prefix]]) -> (PrefixMap, Vec<Numbers>) {
    let mut members: Vec<(&Prefix, u32)> = (0..)
        .zip(sets)
        .flat_map(|(set, prefixes)| prefixes.iter().map(move |prefix| (prefix, set)))
        .collect();
    members.sort();
    let chains = link(&mut members);

    let mut sizes = vec![1; chains.len()];
    for (chain, &Chain { parent, .. }) in chains.iter().enumerate().skip(1).rev() {
        sizes[parent as usize] += sizes[chain];
    }
    let (mut ranks, mut next_free) = (vec![0; chains.len()], vec![1; chains.len()]);
    let mut spans = vec![Vec::new(); sets.len()];
    for (chain, &Chain { parent, set }) in chains.iter().enumerate().skip(1) {
        let rank = next_free[parent as usize];
        next_free[parent as usize] += sizes[chain];
        (ranks[chain], next_free[chain]) = (rank, rank + 1);
        spans[set as usize].push(Span::new(rank, rank + sizes[chain] - 1));
    }
    let map = PrefixMap::new(members.into_iter().map(|(prefix, chain)| (*prefix, ranks[chain as usize])));
    (map, spans.into_iter().map(Numbers::new).collect())
}

/// An address as a key holds it.
#[inline(always)]
pub(super) fn number(map: &Option<Box<PrefixMap>>, address: Address) -> u32 {
    match map {
        Some(map) => map.get(address).unwrap_or(0),
        None => (address.bits >> 96) as u32,
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Chain {
    parent: u32,
    set: u32,
}

/// Replaces the set of each sorted member by its chain. The empty chain comes first, and parents before children.
fn link(members: &mut [(&Prefix, u32)]) -> Vec<Chain> {
    let (mut chains, mut known) = (vec![Chain::default()], HashMap::new());
    let mut around: Vec<(&Prefix, u32)> = Vec::new();
    for (prefix, label) in members {
        while around.pop_if(|(outer, _)| !outer.covers(prefix)).is_some() {}
        let chain = Chain { parent: around.last().map_or(0, |&(_, chain)| chain), set: *label };
        *label = *known.entry(chain).or_insert_with(|| {
            chains.push(chain);
            chains.len() as u32 - 1
        });
        around.push((prefix, *label));
    }
    chains
}
