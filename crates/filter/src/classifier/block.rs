//! Eight boxes side by side, and the portable test of a key against them.

use std::hint::select_unpredictable;

use bytemuck::Zeroable;

use super::cell::{BITS, Cell, DST, Key, PORTS, SIZES, SRC, Tag, halves};
use crate::numbers::Pattern;

pub(super) const LANES: usize = 8;

/// One number of every lane: half a cache line, and one vector register.
pub(super) type Row = [u32; LANES];

/// The lanes are in the order of their rules.
///
/// The first four cache lines serve most rules. The other two are read only in trees that have a
/// [long](Cell::is_long) box, and for bounding boxes.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(128))]
pub(super) struct Block {
    /// The lowest value, and how far the highest lies above it. Both have [`SIGN`] flipped.
    pub src: [Row; 2],
    pub dst: [Row; 2],
    /// The lowest value of each half, and how far the highest lies above it.
    pub ports: [Row; 2],
    /// For each half of [`BITS`], the value is in that half and the mask in the other.
    pub lower_bits: Row,
    pub tags: [Tag; LANES],
    pub upper_bits: Row,
    /// The block that each lane bounds, or zero.
    pub children: Row,
    /// As `ports`.
    pub sizes: [Row; 2],
}

/// Flipping it makes a signed comparison, which is all that AVX2 has, order unsigned numbers.
const SIGN: u32 = 1 << 31;

/// An instruction set that can test a block.
pub(super) trait Tester: Copy {
    /// A bit for each lane whose box holds the key.
    fn hits(self, block: &Block, key: &Key, is_long: bool) -> u8;

    /// A bit for each negative number.
    fn negatives(self, numbers: [i32; LANES]) -> u8;
}

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Block {
    /// Each box comes with its child.
    pub(super) fn new(lanes: impl Iterator<Item = (Cell, u32)>) -> Self {
        // A spare lane may hit, but then it is later than any other.
        let mut block = Self { tags: [Tag::NONE; LANES], ..Self::zeroed() };
        for (lane, (cell, child)) in lanes.enumerate() {
            let set = |rows: &mut [Row; 2], [first, second]: [u32; 2]| {
                (rows[0][lane], rows[1][lane]) = (first, second);
            };
            let [src, dst, sport, dport, length, ttl] =
                cell.spans.map(|span| [span.low, span.high - span.low]);
            set(&mut block.src, src.map(|number| number ^ SIGN));
            set(&mut block.dst, dst.map(|number| number ^ SIGN));
            set(&mut block.ports, [0, 1].map(|row| halves(sport[row], dport[row])));
            set(&mut block.sizes, [0, 1].map(|row| halves(length[row], ttl[row])));
            let Pattern { value, mask } = cell.bits;
            block.lower_bits[lane] = halves(value & 0xffff, mask & 0xffff);
            block.upper_bits[lane] = halves(mask >> 16, value >> 16);
            (block.tags[lane], block.children[lane]) = (cell.tag, child);
        }
        block
    }

    /// A number in each of the first four cache lines.
    #[inline(always)]
    pub(super) fn lines(&self) -> [&u32; 4] {
        [&self.src[0][0], &self.dst[0][0], &self.ports[0][0], &self.lower_bits[0]]
    }

    /// The tag of the first of these lanes.
    #[inline(always)]
    pub(super) fn first(&self, hits: u8) -> Tag {
        select_unpredictable(
            hits == 0,
            Tag::NONE,
            self.tags[u32::from(hits).trailing_zeros() as usize % LANES],
        )
    }
}

impl Tester for Portable {
    #[inline(always)]
    fn hits(self, block: &Block, key: &Key, is_long: bool) -> u8 {
        let mut hits = 0;
        for lane in 0..LANES {
            let whole = |[low, extent]: &[Row; 2], word: usize| {
                key[word].wrapping_sub(low[lane]).cast_signed() <= extent[lane].cast_signed()
            };
            let half = |[low, extent]: &[Row; 2], word: usize, shift: u32| {
                (key[word] >> shift).wrapping_sub(low[lane] >> shift) as u16 <= (extent[lane] >> shift) as u16
            };
            let both = |rows, word| half(rows, word, 0) & half(rows, word, 16);
            let (lower, upper) = (block.lower_bits[lane], block.upper_bits[lane]);
            let hit = whole(&block.src, SRC)
                & whole(&block.dst, DST)
                & both(&block.ports, PORTS)
                & ((key[BITS] ^ lower) << 16 & lower == 0)
                & (!is_long || (both(&block.sizes, SIZES) & ((key[BITS] ^ upper) >> 16 & upper == 0)));
            hits |= u8::from(hit) << lane;
        }
        hits
    }

    #[inline(always)]
    fn negatives(self, numbers: [i32; LANES]) -> u8 {
        numbers.iter().rev().fold(0, |bits, &number| bits << 1 | u8::from(number < 0))
    }
}
