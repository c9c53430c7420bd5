//! The packets that an observer saw near a round's start or end.
//!
//! If a packet is repeated byte for byte, one copy that crosses into a round hides another that crosses out of it,
//! and the sketches alone would call the first lost.

use foldhash::{HashMap, HashMapExt};

use crate::Page;
use crate::difference::Strata;
use crate::sketch::{Print, STRATA};

pub(crate) struct Edges {
    /// Near the start, and near the end.
    copies: HashMap<Print, [u32; 2]>,
    room: usize,
    /// Strata below this one were given up for want of room.
    lowest: usize,
}

impl Edges {
    /// A table that is at most half full never grows, whatever is taken out of it.
    pub(crate) fn new(room: usize) -> Self {
        Self { copies: HashMap::with_capacity(2 * room.min(Page::READY_ROOM)), room, lowest: 0 }
    }

    pub(crate) fn add(&mut self, print: Print, copies: [u32; 2]) {
        while self.copies.len() >= self.room && self.lowest < STRATA {
            self.lowest += 1;
            self.copies.retain(|print, _| print.stratum() >= self.lowest);
        }
        if print.stratum() >= self.lowest {
            let counts = self.copies.entry(print).or_default();
            *counts = [0, 1].map(|edge| counts[edge].saturating_add(copies[edge]));
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.lowest = self.lowest.max(other.lowest);
        other.copies.iter().for_each(|(&print, &copies)| self.add(print, copies));
    }

    pub(crate) fn kept(&self) -> Strata {
        Strata::from(self.lowest)
    }

    pub(crate) fn copies(&self, print: Print, at_end: bool) -> i64 {
        self.copies.get(&print).map_or(0, |counts| counts[usize::from(at_end)].into())
    }
}
