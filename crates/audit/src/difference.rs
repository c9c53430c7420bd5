//! Reads the packets out of the difference of two sketches.

use foldhash::HashMap;

use crate::connection::WORD_MASK;
use crate::sketch::{COLUMNS, Cell, ID_BITS, Print, ROWS, STRATA, Stratum};
use crate::{Connection, Sketch};

pub(crate) struct Difference {
    /// The strata that were read to their end. Others may have yielded some packets too.
    pub read: Strata,
    pub packets: HashMap<Print, Surplus>,
}

#[derive(Clone, Copy)]
pub(crate) struct Surplus {
    /// Negative if the second sketch has more.
    pub copies: i64,
    /// It is lost when the copies are a multiple of 512.
    pub connection: Option<Connection>,
}

/// A set of strata, and so a sample of all packets.
#[derive(Clone, Copy)]
pub(crate) struct Strata(pub u32);

impl Difference {
    pub(crate) fn new(mut first: Sketch, second: &Sketch) -> Self {
        first.subtract(second);
        let mut difference = Self { read: Strata(0), packets: HashMap::default() };
        for (index, stratum) in first.strata.iter_mut().enumerate() {
            difference.peel(index, stratum);
            difference.read.0 |= u32::from(stratum.as_flattened().iter().all(Cell::is_empty)) << index;
        }
        difference
    }

    pub(crate) fn copies(&self, print: Print) -> i64 {
        self.packets.get(&print).map_or(0, |surplus| surplus.copies)
    }

    /// Taking out a packet that is alone in a cell may leave others alone in theirs. No packet is taken twice,
    /// and the passes are counted, so this ends on any bytes.
    fn peel(&mut self, index: usize, stratum: &mut Stratum) {
        for _ in 0..ROWS * COLUMNS {
            let known = self.packets.len();
            for (row, column) in (0..ROWS * COLUMNS).map(|place| (place / COLUMNS, place % COLUMNS)) {
                let cell = stratum[row][column];
                let is_new = |print: &Print| print.column(row) == column && !self.packets.contains_key(print);
                let Some((print, surplus)) = alone(index, &cell).filter(|(print, _)| is_new(print)) else {
                    continue;
                };
                (0..ROWS).for_each(|row| stratum[row][print.column(row)].subtract(&cell));
                self.packets.insert(print, surplus);
            }
            if self.packets.len() == known {
                return;
            }
        }
    }
}

impl Strata {
    pub(crate) const ALL: Self = Self((1 << STRATA) - 1);

    pub(crate) fn from(lowest: usize) -> Self {
        Self(Self::ALL.0 >> lowest << lowest)
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn hold(self, print: Print) -> bool {
        self.0 >> print.stratum() & 1 == 1
    }

    /// The share of all packets that fall in them. The last stratum is as large as the one before it.
    pub(crate) fn share(self) -> f64 {
        let own = (0..STRATA).filter(|stratum| self.0 >> stratum & 1 == 1);
        own.map(|stratum| 0.5f64.powi((stratum + 1).min(STRATA - 1) as i32)).sum()
    }
}

/// The packet of which the cell holds only copies.
fn alone(stratum: usize, Cell([tag, id, words @ ..]): &Cell) -> Option<(Print, Surplus)> {
    let copies = i64::from(*tag as i32);
    let shift = Some(copies.trailing_zeros()).filter(|&shift| shift <= u64::BITS - ID_BITS)?;
    let factor = inverse((copies >> shift) as u64);
    let divided = |sum: u64| sum.wrapping_mul(factor) >> shift;
    let print = Print::new(stratum, divided(*id));
    let connection = (shift <= WORD_MASK.leading_zeros()).then(|| Connection::from_words(words.map(divided)));
    (divided(*id) >> ID_BITS == 0 && print.tag().wrapping_mul(copies as u64) == *tag)
        .then_some((print, Surplus { copies, connection }))
}

/// Of an odd number, modulo 2^64. Each of Newton's steps doubles the bits that are right, from three.
fn inverse(odd: u64) -> u64 {
    (0..5).fold(odd, |guess, _| guess.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(guess))))
}
