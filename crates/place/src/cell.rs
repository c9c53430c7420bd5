//! The unit of a live placement: a part of a tenant's traffic that a router can tell by its addresses.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use weir_filter::{PrefixSet, Side};
use weir_wire::{Address, Prefix, PrefixError};

/// The packets to `dst` from `src`, which are of one family. As text: `DST`, or `DST from SRC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    pub dst: Prefix,
    pub src: Prefix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CellError {
    #[error(transparent)]
    Prefix(#[from] PrefixError),
    #[error("a cell's source and destination must be of one IP version")]
    Families,
}

/// Whether the cells leave out no packet to these prefixes.
pub fn covers(prefixes: &[Prefix], cells: &[Cell]) -> bool {
    prefixes.iter().all(|&dst| {
        let near: Vec<Cell> = cells.iter().copied().filter(|cell| cell.dst.overlaps(&dst)).collect();
        let sources = near.iter().filter(|cell| cell.dst.covers(&dst)).map(|cell| cell.src);
        PrefixSet::new(sources.collect()).covers(&Prefix::all(dst.family()))
            || near.iter().any(|cell| !cell.dst.covers(&dst))
                && halves(dst).is_some_and(|halves| covers(&halves, &near))
    })
}

impl Cell {
    /// Every packet to `dst`.
    pub fn to(dst: Prefix) -> Self {
        Self { dst, src: Prefix::all(dst.family()) }
    }

    /// Whether it takes only some sources, so that a plain route cannot steer it.
    pub fn has_source(&self) -> bool {
        self.src.length() > 0
    }

    pub fn contains(&self, src: Address, dst: Address) -> bool {
        self.dst.contains(dst) && self.src.contains(src)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.dst.overlaps(&other.dst) && self.src.overlaps(&other.src)
    }

    pub(crate) fn side(&self, side: Side) -> Prefix {
        match side {
            Side::Source => self.src,
            Side::Destination => self.dst,
        }
    }

    pub(crate) fn halves(&self, side: Side) -> Option<[Self; 2]> {
        Some(halves(self.side(side))?.map(|half| self.with(side, half)))
    }

    /// The cell of which this is a half.
    pub(crate) fn doubled(&self, side: Side) -> Option<Self> {
        let own = self.side(side);
        Some(self.with(side, Prefix::new(own.address(), own.length().checked_sub(1)?)?))
    }

    fn with(self, side: Side, prefix: Prefix) -> Self {
        match side {
            Side::Source => Self { src: prefix, ..self },
            Side::Destination => Self { dst: prefix, ..self },
        }
    }
}

fn halves(prefix: Prefix) -> Option<[Prefix; 2]> {
    let half = |bits| Prefix::new(Address { family: prefix.family(), bits }, prefix.length() + 1);
    Some([half(prefix.first())?, half(prefix.last())?])
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.has_source() {
            true => f.pad(&format!("{} from {}", self.dst, self.src)),
            false => f.pad(&self.dst.to_string()),
        }
    }
}

impl FromStr for Cell {
    type Err = CellError;

    fn from_str(text: &str) -> Result<Self, CellError> {
        let Some((dst, src)) = text.split_once(" from ") else {
            return Ok(Self::to(text.parse()?));
        };
        let cell = Self { dst: dst.parse()?, src: src.parse()? };
        if cell.dst.family() == cell.src.family() { Ok(cell) } else { Err(CellError::Families) }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
