//! A round's packets in fixed memory: strata of invertible Bloom tables.
//!
//! Half of all packets fall in the first stratum, a quarter in the second, and so on. Sketches add and subtract,
//! and in a difference each stratum that holds few packets can be read out. So a small difference is known whole,
//! and a large one by a sample that only the key's holder can foresee.

use crate::connection::Words;
use crate::key::Fingerprint;

pub(crate) const STRATA: usize = 24;
/// A packet is in one cell of each row of its stratum.
pub(crate) const ROWS: usize = 3;
pub(crate) const COLUMNS: usize = 64;
pub(crate) const ID_BITS: u32 = 40;

const CELL_BYTES: usize = size_of::<Cell>();

#[derive(Clone, PartialEq, Eq)]
pub struct Sketch {
    pub(crate) strata: Box<[Stratum]>,
    packets: u64,
}

pub(crate) type Stratum = [[Cell; COLUMNS]; ROWS];

/// The sums of its packets' [`Print::tag`]s, identifiers and connections. It fills a cache line.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(align(64))]
pub(crate) struct Cell(pub(crate) [u64; 8]);

/// What a sketch keeps of a fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Print(u64);

impl Sketch {
    pub const BYTES: usize = STRATA * size_of::<Stratum>();

    pub fn packets(&self) -> u64 {
        self.packets
    }

    /// Both must have been made with one key.
    pub fn merge(&mut self, other: &Self) {
        self.cells_mut().zip(other.cells()).for_each(|(cell, other)| cell.add(other));
        self.packets = self.packets.wrapping_add(other.packets);
    }

    /// The number of packets, and then for each row a bit map of the cells in use and those cells. All numbers
    /// have 64 bits, little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let mut words = vec![self.packets];
        for row in self.strata.as_flattened() {
            let used = || (0..COLUMNS).filter(|&column| !row[column].is_empty());
            words.push(used().fold(0, |map, column| map | 1 << column));
            words.extend(used().flat_map(|column| row[column].0));
        }
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let word = |bytes: &[u8], at: usize| bytes.as_chunks().0.get(at).copied().map(u64::from_le_bytes);
        let mut sketch = Self { packets: word(bytes.split_off(..8)?, 0)?, ..Self::default() };
        for row in sketch.strata.as_flattened_mut() {
            let map = word(bytes.split_off(..8)?, 0)?;
            for column in (0..COLUMNS).filter(|column| map >> column & 1 == 1) {
                let cell = bytes.split_off(..CELL_BYTES)?;
                row[column] = Cell(std::array::from_fn(|at| word(cell, at).unwrap_or(0)));
            }
        }
        bytes.is_empty().then_some(sketch)
    }

    /// `copies` wraps, so its highest value takes a packet out.
    pub(crate) fn add(&mut self, print: Print, connection: Words, copies: u64) {
        let mut cell = Cell::default();
        cell.set_print(print);
        cell.set_connection(connection);
        print.add_to(&mut self.strata, &Cell(cell.0.map(|word| word.wrapping_mul(copies))));
        self.packets = self.packets.wrapping_add(copies);
    }

    /// Each packet's cell must have its connection. There are two loops, because a wide load of words that were
    /// just written stalls the processor.
    #[inline]
    pub(crate) fn add_all(&mut self, prints: &[Fingerprint], cells: &mut [Cell]) {
        self.packets = self.packets.wrapping_add(prints.len() as u64);
        weir_table::vectorised(
            #[inline(always)]
            || {
                for (print, cell) in prints.iter().zip(&mut *cells) {
                    cell.set_print(Print::of(print));
                }
                for (print, cell) in prints.iter().zip(&*cells) {
                    Print::of(print).add_to(&mut self.strata, cell);
                }
            },
        );
    }

    /// The packets in each cell.
    pub(crate) fn counts(&self) -> Box<[u32]> {
        self.cells().map(|cell| cell.0[0] as u32).collect()
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.cells_mut().zip(other.cells()).for_each(|(cell, other)| cell.subtract(other));
    }

    fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.strata.as_flattened().as_flattened().iter()
    }

    fn cells_mut(&mut self) -> impl Iterator<Item = &mut Cell> {
        self.strata.as_flattened_mut().as_flattened_mut().iter_mut()
    }
}

impl Default for Sketch {
    fn default() -> Self {
        Self { strata: vec![[[Cell::default(); COLUMNS]; ROWS]; STRATA].into(), packets: 0 }
    }
}

impl Cell {
    #[inline(always)]
    pub(crate) fn set_connection(&mut self, words: Words) {
        self.0[2..].copy_from_slice(&words);
    }

    #[inline(always)]
    fn set_print(&mut self, print: Print) {
        (self.0[0], self.0[1]) = (print.tag(), print.id());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == [0; 8]
    }

    #[inline(always)]
    fn add(&mut self, other: &Self) {
        for at in 0..self.0.len() {
            self.0[at] = self.0[at].wrapping_add(other.0[at]);
        }
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.0 = std::array::from_fn(|at| self.0[at].wrapping_sub(other.0[at]));
    }
}

impl Print {
    #[inline(always)]
    pub(crate) fn of(fingerprint: &Fingerprint) -> Self {
        let bits = u128::from_le_bytes(*fingerprint);
        Self::new(((bits >> 64) as u64 | 1 << (STRATA - 1)).trailing_zeros() as usize, bits as u64)
    }

    #[inline(always)]
    pub(crate) fn new(stratum: usize, id: u64) -> Self {
        Self((stratum as u64) << ID_BITS | id & !(u64::MAX << ID_BITS))
    }

    #[inline(always)]
    pub(crate) fn stratum(self) -> usize {
        (self.0 >> ID_BITS) as usize
    }

    #[inline(always)]
    pub(crate) fn column(self, row: usize) -> usize {
        (self.0 >> (row as u32 * COLUMNS.ilog2())) as usize % COLUMNS
    }

    /// A count of one in the low half. The high half is not linear in the identifier, so a cell with copies of
    /// one packet can be told from a mixture.
    #[inline(always)]
    pub(crate) fn tag(self) -> u64 {
        let mixed = self.id().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32 << 32 | 1
    }

    #[inline(always)]
    fn add_to(self, strata: &mut [Stratum], &cell: &Cell) {
        for (index, row) in strata[self.stratum()].iter_mut().enumerate() {
            row[self.column(index)].add(&cell);
        }
    }

    #[inline(always)]
    fn id(self) -> u64 {
        self.0 & !(u64::MAX << ID_BITS)
    }
}
