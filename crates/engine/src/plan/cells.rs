//! The part of a tenant's traffic that is placed on this gate.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_place::{Cell, CellMap};
use weir_wire::Headers;

use super::Rulebook;

pub struct Cells {
    list: Vec<Cell>,
    map: CellMap,
    /// Those of the tenant's rules that overlap a cell. All others are only for packets outside the cells.
    pub(crate) rules: Option<Arc<Rulebook>>,
    /// By worker: each cell's bytes, and then the packets outside them. Each count has one writer.
    counts: Box<[Box<[AtomicU64]>]>,
}

impl Cells {
    pub fn list(&self) -> &[Cell] {
        &self.list
    }

    /// Each cell's bytes so far, and the packets that were in none.
    pub fn read(&self) -> (Vec<u64>, u64) {
        let sum = |place: usize| self.counts.iter().map(|worker| worker[place].load(Relaxed)).sum();
        ((0..self.list.len()).map(sum).collect(), sum(self.list.len()))
    }

    pub(super) fn new(list: &[Cell], rules: Option<Arc<Rulebook>>, workers: usize) -> Self {
        let counts = (0..workers).map(|_| (0..=list.len()).map(|_| AtomicU64::new(0)).collect()).collect();
        Self { list: list.into(), map: CellMap::new(list), rules, counts }
    }

    /// Returns whether the packet is in a cell.
    #[inline]
    pub(crate) fn count(&self, worker: usize, packet: &Headers) -> bool {
        let cell = self.map.get(packet.source(), packet.destination());
        let (place, more) = cell.map_or((self.list.len(), 1), |cell| (cell as usize, packet.length.into()));
        let count = &self.counts[worker][place];
        count.store(count.load(Relaxed) + more, Relaxed);
        cell.is_some()
    }
}
