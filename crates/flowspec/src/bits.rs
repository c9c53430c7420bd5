//! Sets of TCP flags and of fragment bits, and the patterns that spell them.

use weir_wire::Family;
use weir_wire::fragment::{DONT, FIRST, LAST, LATER};

use crate::set::Set;

pub(crate) const TCP_BITS: u32 = 0xfff;
pub(crate) const FRAGMENT_BITS: u32 = 0xf;

/// The values whose bits under `mask` equal `value`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    pub value: u32,
    pub mask: u32,
}

impl Pattern {
    /// Each bit of the mask, and whether it must be set.
    pub(crate) fn bits(self) -> impl Iterator<Item = (u32, bool)> {
        let all = (0..u32::BITS).map(|place| 1 << place);
        all.filter(move |bit| self.mask & bit != 0).map(move |bit| (bit, self.value & bit != 0))
    }

    fn values(self, all: u32) -> impl Iterator<Item = u32> {
        let free = all & !self.mask;
        let subsets = std::iter::successors(Some(free), move |bits| Some(bits.checked_sub(1)? & free));
        subsets.map(move |bits| self.value | bits)
    }
}

pub(crate) fn flag_set(holds: impl Fn(u32) -> bool) -> Set {
    Set::of((0..=TCP_BITS).filter(|&flags| holds(mirrored(flags))))
}

pub(crate) fn flag_patterns(set: &Set) -> Vec<Pattern> {
    cover(TCP_BITS, |flags| Some(set.contains(mirrored(flags))))
}

/// The fragment bits that a packet can have.
pub(crate) fn fragment_states(family: Family) -> impl Iterator<Item = u8> {
    let states = [0, FIRST, LATER, LATER | LAST].into_iter().flat_map(|bits| [bits, bits | DONT]);
    states.filter(move |bits| family == Family::V4 || bits & DONT == 0)
}

/// Patterns that hold for each value that is wanted, and for none that is not. `None` means either will do.
pub(crate) fn cover(all: u32, wanted: impl Fn(u32) -> Option<bool>) -> Vec<Pattern> {
    let mut wanted = Vec::from_iter((0..=all).map(wanted));
    let mut patterns = Vec::new();
    for value in 0..=all {
        if wanted[value as usize] != Some(true) {
            continue;
        }
        let mut pattern = Pattern { value, mask: all };
        for bit in (0..all.count_ones()).rev().map(|place| 1 << place) {
            let added = Pattern { value: pattern.value ^ bit, ..pattern };
            if added.values(all).all(|value| wanted[value as usize] != Some(false)) {
                pattern = Pattern { value: pattern.value & !bit, mask: pattern.mask & !bit };
            }
        }
        pattern.values(all).for_each(|value| wanted[value as usize] = None);
        patterns.push(pattern);
    }
    patterns
}

/// Rules name the low flags. Mirrored, those make a few long spans instead of thousands of short ones.
fn mirrored(flags: u32) -> u32 {
    flags.reverse_bits() >> TCP_BITS.leading_zeros()
}
