//! Chooses the bits of the key that a node reads.

use fastrand::Rng;

use super::block::LANES;
use super::cell::WORDS;
use crate::numbers::Pattern;

const MAX_WIDTH: u32 = 17;
/// The boxes on which a cut is judged.
const SAMPLE: usize = 512;
/// The counters that stand for a cut's slots.
const COUNTER_BITS: u32 = 12;
/// What a box costs, in nodes read, if it ignores much of a cut and so is likely to need another tree.
const WIDE_COST: f32 = 4.0;

/// A run of bits in one word of the key.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub word: usize,
    pub shift: u32,
    pub width: u32,
}

pub(super) struct Chooser {
    rng: Rng,
    /// All zero between uses.
    counters: Box<[u16; 1 << COUNTER_BITS]>,
}

impl Chooser {
    pub(super) fn new() -> Self {
        Self { rng: Rng::with_seed(0), counters: Box::new([0; _]) }
    }

    /// The cut that leaves packets the least work, if any is worth a node. `bits` gives what each of `count` boxes
    /// fixes, and `used` are the bits that the nodes above have read.
    pub(super) fn choose(
        &mut self,
        count: usize,
        bits: impl Fn(usize) -> [Pattern; WORDS],
        used: [u32; WORDS],
        least_width: u32,
    ) -> Option<Cut> {
        let size = count.min(SAMPLE);
        let sample: Vec<_> =
            (0..size).map(|at| bits(self.rng.usize(at * count / size..(at + 1) * count / size))).collect();
        let width = (count.ilog2() + 2).clamp(least_width, MAX_WIDTH);
        let mut best = (f32::INFINITY, None);
        for (word, used) in used.into_iter().enumerate() {
            let patterns: Vec<_> = sample.iter().map(|bits| bits[word]).collect();
            let [ones, zeros] = [0, u32::MAX]
                .map(|flip| patterns.iter().fold(0, |all, own| all | (own.value ^ flip) & own.mask));
            let telling = ones & zeros & !used;
            for top in (0..u32::BITS).rev().filter(|top| telling >> top & 1 == 1) {
                let shift = (telling & u32::MAX << (top + 1).saturating_sub(width)).trailing_zeros();
                let cut = Cut { word, shift, width: top + 1 - shift };
                match self.cost(cut, &patterns, count) {
                    Some(cost) if cost < best.0 => best = (cost, Some(cut)),
                    _ => {}
                }
                if shift == telling.trailing_zeros() {
                    break;
                }
            }
        }
        best.1
    }

    /// About how many more nodes a packet reads to find one of the boxes. `None` if the cut hardly tells them apart.
    fn cost(&mut self, cut: Cut, sample: &[Pattern], count: usize) -> Option<f32> {
        let is_narrow = |own: &&Pattern| (cut.mask() & !own.mask).count_ones() <= cut.width * 3 / 8;
        let counter = |own: &Pattern| {
            ((own.value & cut.mask()).wrapping_mul(0x9e37_79b9) >> (u32::BITS - COUNTER_BITS)) as usize
        };
        let mut narrow = 0;
        for own in sample.iter().filter(is_narrow) {
            self.counters[counter(own)] += 1;
            narrow += 1;
        }
        let (wide, scale) = ((sample.len() - narrow) as f32, count as f32 / sample.len() as f32);
        let (mut cost, mut fullest) = (wide * WIDE_COST, 0);
        for own in sample.iter().filter(is_narrow) {
            let together = std::mem::take(&mut self.counters[counter(own)]);
            fullest = fullest.max(usize::from(together));
            let leaves = (f32::from(together.saturating_sub(1)) * scale + 1.0) / LANES as f32;
            cost += f32::from(together) * slot_cost(leaves);
        }
        (narrow - fullest > sample.len() / 16).then_some(cost)
    }
}

/// A slot whose boxes fill several leaves needs a node, which parts them by about seven bits. Among slots that need
/// none, the emptier are a little better, because fewer packets test their leaves in vain.
fn slot_cost(leaves: f32) -> f32 {
    if leaves > 1.0 { 1.0 + leaves.log2() / 7.0 } else { leaves / 5.0 }
}

impl Cut {
    pub(super) fn mask(self) -> u32 {
        ((1 << self.width) - 1) << self.shift
    }

    /// The slots that a box with these bits reaches into.
    pub(super) fn slots(self, bits: Pattern) -> impl Iterator<Item = usize> {
        let [fixed, free] = [bits.value, !bits.mask].map(|bits| (bits & self.mask()) >> self.shift);
        let subsets = std::iter::successors(Some(0), move |&last: &u32| {
            (last != free).then(|| last.wrapping_sub(free) & free)
        });
        subsets.map(move |subset| (fixed | subset) as usize)
    }
}
