//! The packets that an observer saw near a round's start or end.
//!
//! If a packet is repeated byte for byte, one copy that crosses into a round hides another that crosses out of it,
//! and the sketches alone would call the first lost.

use foldhash::{HashMap, HashMapExt};

use crate::difference::Strata;
use crate::sketch::{Print, STRATA};

pub(crate) struct Edges {
    copies: HashMap<Print, u32>,
    room: usize,
    /// Strata below this one were given up for want of room.
    lowest: usize,
}

impl Edges {
    /// A table that is at most half full never grows, whatever is taken out of it.
    pub(crate) fn new(room: usize) -> Self {
        Self { copies: HashMap::with_capacity(2 * room), room, lowest: 0 }
    }

    pub(crate) fn add(&mut self, print: Print, copies: u32) {
        while self.copies.len() >= self.room && self.lowest < STRATA {
            self.lowest += 1;
            self.copies.retain(|print, _| print.stratum() >= self.lowest);
        }
        if print.stratum() >= self.lowest {
            let count = self.copies.entry(print).or_default();
            *count = count.saturating_add(copies);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.lowest = self.lowest.max(other.lowest);
        other.copies.iter().for_each(|(&print, &copies)| self.add(print, copies));
    }

    pub(crate) fn kept(&self) -> Strata {
        Strata::from(self.lowest)
    }

    pub(crate) fn copies(&self, print: Print) -> i64 {
        self.copies.get(&print).copied().unwrap_or(0).into()
    }
}
