//! Finds a packet's cell.

use std::collections::BTreeMap;

use weir_table::PrefixMap;
use weir_wire::{Address, Prefix};

use crate::Cell;

const NONE: u32 = u32::MAX;

/// An immutable map from packets to cells, which may overlap.
#[derive(Clone, Debug, Default)]
pub struct CellMap {
    by_destination: PrefixMap,
    destinations: Vec<Destination>,
}

#[derive(Clone, Debug)]
struct Destination {
    /// The earliest cell that takes every source, here or at a shorter prefix.
    whole: u32,
    by_source: Option<Box<PrefixMap>>,
    /// The next shorter destination that has cells with a source.
    outer: u32,
}

impl CellMap {
    pub fn new(cells: &[Cell]) -> Self {
        let mut sources = BTreeMap::<Prefix, Vec<(Prefix, u32)>>::new();
        for (cell, index) in cells.iter().zip(0..) {
            sources.entry(cell.dst).or_default().push((cell.src, index));
        }
        let by_destination = PrefixMap::new(sources.keys().copied().zip(0..));
        let mut destinations: Vec<Destination> = Vec::new();
        let mut open: Vec<(Prefix, u32)> = Vec::new();
        for ((dst, own), index) in sources.into_iter().zip(0..) {
            while open.pop_if(|(outer, _)| !outer.covers(&dst)).is_some() {}
            let (whole, outer) = open.last().map_or((NONE, NONE), |&(_, at)| {
                let around = &destinations[at as usize];
                (around.whole, if around.by_source.is_some() { at } else { around.outer })
            });
            let (all, some): (Vec<_>, Vec<_>) = own.into_iter().partition(|(src, _)| src.length() == 0);
            destinations.push(Destination {
                whole: all.first().map_or(whole, |&(_, cell)| cell.min(whole)),
                by_source: (!some.is_empty()).then(|| Box::new(earliest(some))),
                outer,
            });
            open.push((dst, index));
        }
        Self { by_destination, destinations }
    }

    /// The index of the earliest cell that holds the packet.
    #[inline]
    pub fn get(&self, src: Address, dst: Address) -> Option<u32> {
        let mut at = self.by_destination.get(dst)?;
        let mut cell = NONE;
        while let Some(destination) = self.destinations.get(at as usize) {
            let by_source = destination.by_source.as_ref().and_then(|map| map.get(src));
            cell = cell.min(destination.whole).min(by_source.unwrap_or(NONE));
            at = destination.outer;
        }
        (cell != NONE).then_some(cell)
    }
}

/// Leaves out each prefix that an earlier cell covers, so that the longest match is the earliest.
fn earliest(mut sources: Vec<(Prefix, u32)>) -> PrefixMap {
    sources.sort_unstable();
    let mut open: Vec<(Prefix, u32)> = Vec::new();
    sources.retain(|&(src, cell)| {
        while open.pop_if(|(outer, _)| !outer.covers(&src)).is_some() {}
        let wins = open.last().is_none_or(|&(_, outer)| cell < outer);
        open.extend(wins.then_some((src, cell)));
        wins
    });
    PrefixMap::new(sources)
}
