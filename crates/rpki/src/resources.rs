//! Sets of addresses and AS numbers (RFC 3779).

use std::fmt;

use weir_wire::{Address, Family, Prefix};

use crate::Reason::{Malformed, Overclaim};
use crate::Refusal;
use crate::asn1::{Fields, INTEGER, NULL, OCTETS, SEQUENCE, tagged};

/// The kinds of resource are IPv4, IPv6 and AS numbers. The first two are indexed by [`Family`].
const KINDS: usize = 3;
const AS_NUMBERS: usize = 2;

/// It prints as `192.0.2.0/24, 198.18.0.0-198.18.2.255, AS64496`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Sorted, and with a gap between any two.
    blocks: [Vec<Block>; KINDS],
}

/// What a certificate says that it holds.
#[derive(Clone, Default)]
pub(crate) struct Claim {
    listed: Resources,
    inherits: [bool; KINDS],
}

/// Numbers of every width fill the top bits, as in [`Prefix::first`] and [`Prefix::last`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    first: u128,
    last: u128,
}

impl Resources {
    /// Whether every address of the prefix is in the set.
    pub fn covers(&self, prefix: &Prefix) -> bool {
        self.holds(prefix.family() as usize, Block { first: prefix.first(), last: prefix.last() })
    }

    pub(crate) fn check_within(&self, issuer: &Self) -> Result<(), Refusal> {
        match self.each().find(|&(kind, block)| !issuer.holds(kind, block)) {
            Some((kind, block)) => Err(Overclaim
                .because(format_args!("it names {}, which its issuer does not hold", block.text(kind)))),
            None => Ok(()),
        }
    }

    fn holds(&self, kind: usize, wanted: Block) -> bool {
        let blocks = &self.blocks[kind];
        let candidate = blocks.get(blocks.partition_point(|block| block.last < wanted.last));
        candidate.is_some_and(|block| block.first <= wanted.first)
    }

    fn each(&self) -> impl Iterator<Item = (usize, Block)> {
        (0..KINDS).flat_map(|kind| self.blocks[kind].iter().map(move |&block| (kind, block)))
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.each().map(|(kind, block)| block.text(kind)).collect::<Vec<_>>().join(", "))
    }
}

impl Claim {
    /// Reads an IPAddrBlocks and an ASIdentifiers. A checklist's own types are subsets of these.
    pub(crate) fn read(addresses: Option<Fields>, as_numbers: Option<Fields>) -> Result<Self, Refusal> {
        let mut claim = Self::default();
        if let Some(addresses) = addresses {
            let mut families = addresses.last(SEQUENCE)?;
            while !families.is_empty() {
                let mut entry = families.enter(SEQUENCE)?;
                let family = match entry.value(OCTETS)? {
                    [0, 1] => Family::V4,
                    [0, 2] => Family::V6,
                    _ => return Err(Malformed.because("an address family is not plain IPv4 or IPv6")),
                };
                claim.read_kind(family as usize, entry, |fields| read_prefix(fields, family))?;
            }
        }
        if let Some(as_numbers) = as_numbers {
            claim.read_kind(AS_NUMBERS, as_numbers.last(SEQUENCE)?.last(tagged(0))?, read_as_number)?;
        }
        Malformed.unless((0..KINDS).any(|kind| claim.names(kind)), "it names no resources").map(|()| claim)
    }

    /// For what may not inherit: trust anchors, checklists and their certificates.
    pub(crate) fn explicit(&self) -> Result<Resources, Refusal> {
        Malformed.unless(!self.inherits.contains(&true), "it must list its resources, not inherit them")?;
        Ok(self.listed.clone())
    }

    /// What it holds below an issuer with these resources.
    pub(crate) fn below(&self, issuer: &Resources) -> Result<Resources, Refusal> {
        self.listed.check_within(issuer)?;
        let source = |kind: usize| if self.inherits[kind] { issuer } else { &self.listed };
        Ok(Resources { blocks: std::array::from_fn(|kind| source(kind).blocks[kind].clone()) })
    }

    fn names(&self, kind: usize) -> bool {
        self.inherits[kind] || !self.listed.blocks[kind].is_empty()
    }

    fn read_kind(
        &mut self,
        kind: usize,
        choice: Fields,
        read_one: impl Fn(&mut Fields) -> Result<Block, Refusal>,
    ) -> Result<(), Refusal> {
        Malformed.unless(!self.names(kind), "it has an address family twice")?;
        if choice.0 == [NULL, 0] {
            self.inherits[kind] = true;
            return Ok(());
        }
        let (mut list, blocks) = (choice.last(SEQUENCE)?, &mut self.listed.blocks[kind]);
        while !list.is_empty() {
            let block = if let Some(mut ends) = list.optional(SEQUENCE)? {
                let block = Block { first: read_one(&mut ends)?.first, last: read_one(&mut ends)?.last };
                ends.end().map(|()| block)?
            } else {
                read_one(&mut list)?
            };
            Malformed.unless(block.first <= block.last, "a range ends before it starts")?;
            blocks.push(block);
        }
        blocks.sort_unstable();
        blocks.dedup_by(|next, kept| {
            let joins = next.first <= kept.last.saturating_add(1);
            if joins {
                kept.last = kept.last.max(next.last);
            }
            joins
        });
        Ok(())
    }
}

impl Block {
    fn text(self, kind: usize) -> String {
        if kind == AS_NUMBERS {
            let (first, last) = (self.first >> 96, self.last >> 96);
            return if first == last { format!("AS{first}") } else { format!("AS{first}-AS{last}") };
        }
        let family = [Family::V4, Family::V6][kind];
        let [first, last] = [self.first, self.last].map(|bits| Address { family, bits });
        match Prefix::new(first, (self.first ^ self.last).leading_zeros() as u8) {
            Some(prefix) if (prefix.first(), prefix.last()) == (self.first, self.last) => prefix.to_string(),
            _ => format!("{first}-{last}"),
        }
    }
}

fn read_prefix(fields: &mut Fields, family: Family) -> Result<Block, Refusal> {
    let (bytes, length) = fields.bits()?;
    let bits = u128::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)));
    let prefix = u8::try_from(length).ok().and_then(|length| Prefix::new(Address { family, bits }, length));
    let prefix = prefix.ok_or_else(|| Malformed.because("a prefix is longer than an address"))?;
    Ok(Block { first: prefix.first(), last: prefix.last() })
}

fn read_as_number(fields: &mut Fields) -> Result<Block, Refusal> {
    let first = u128::from(fields.decode::<u32>(INTEGER)?) << 96;
    Ok(Block { first, last: first | u128::MAX >> 32 })
}
