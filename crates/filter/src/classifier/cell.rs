//! The key of a packet, and boxes in the space of keys.

use bytemuck::Zeroable;
use weir_wire::{Headers, Transport};

use crate::matches::fragment_state;
use crate::numbers::{Pattern, Span};

/// As many as a [`Tag`] has bits for.
pub(super) const MAX_TREES: usize = 8;

pub(super) const WORDS: usize = 5;
pub(super) const SRC: usize = 0;
pub(super) const DST: usize = 1;
/// Two halves: the source and destination port, or the ICMP type and code.
pub(super) const PORTS: usize = 2;
/// The fields that are matched by value and mask, at the shifts below.
pub(super) const BITS: usize = 3;
/// Two halves: the length and the TTL.
pub(super) const SIZES: usize = 4;

pub(super) const PROTO_SHIFT: u32 = 0;
const TRANSPORT_SHIFT: u32 = 8;
pub(super) const FLAGS_SHIFT: u32 = 10;
pub(super) const FRAGMENT_SHIFT: u32 = 22;
pub(super) const DSCP_SHIFT: u32 = 26;

pub(super) const HAS_ICMP: Pattern = Pattern::new(0b01 << TRANSPORT_SHIFT, 0b11 << TRANSPORT_SHIFT);
pub(super) const HAS_PORTS: Pattern = Pattern::new(0b10 << TRANSPORT_SHIFT, 0b10 << TRANSPORT_SHIFT);
pub(super) const HAS_FLAGS: Pattern = Pattern::new(0b11 << TRANSPORT_SHIFT, 0b11 << TRANSPORT_SHIFT);

/// Padded to a power of two, so that a masked index needs no bounds check.
pub(super) type Key = [u32; WORDS.next_power_of_two()];

/// A box: the keys that lie in all its spans and match its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cell {
    /// Source, destination, the halves of [`PORTS`], and the halves of [`SIZES`].
    pub spans: [Span; 6],
    pub bits: Pattern,
    pub tag: Tag,
}

/// From the top: a rule's index, so that earlier rules order first; a bit for each later tree that may hold
/// [rivals](super::rivals) of the box; and a bit that is clear if a hit on the box is a hit on the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
pub(super) struct Tag(u32);

/// Unless it is `detailed`, it serves only boxes that [need no more](Cell::needs_details) than the five-tuple.
#[inline(always)]
pub(super) fn write_key(headers: &Headers, detailed: bool, key: &mut Key) {
    let transport = match headers.transport {
        Transport::None => 0,
        Transport::Icmp => HAS_ICMP.value,
        Transport::Ports => HAS_PORTS.value,
        Transport::Tcp => HAS_FLAGS.value,
    };
    key[SRC] = (headers.src >> 96) as u32;
    key[DST] = (headers.dst >> 96) as u32;
    key[PORTS] = halves(headers.sport.into(), headers.dport.into());
    key[BITS] = u32::from(headers.proto) << PROTO_SHIFT | transport;
    if detailed {
        let icmp = halves(headers.icmp_type.into(), headers.icmp_code.into());
        key[PORTS] = std::hint::select_unpredictable(headers.transport == Transport::Icmp, icmp, key[PORTS]);
        key[BITS] |= u32::from(headers.tcp_flags & 0xfff) << FLAGS_SHIFT
            | fragment_state(headers.fragment) << FRAGMENT_SHIFT
            | u32::from(headers.dscp()) << DSCP_SHIFT;
        key[SIZES] = halves(headers.length.min(0xffff), headers.ttl.into());
    }
}

#[inline(always)]
pub(super) const fn halves(lower: u32, upper: u32) -> u32 {
    lower | upper << 16
}

impl Cell {
    /// The spans of a box that holds every key.
    pub(super) const OPEN: [Span; 6] = {
        let (word, half) = (Span::new(0, u32::MAX), Span::new(0, 0xffff));
        [word, word, half, half, half, half]
    };

    /// Whether it limits [`SIZES`] or the upper half of [`BITS`], as few rules do.
    pub(super) fn is_long(&self) -> bool {
        self.spans[4..] != Self::OPEN[4..] || self.bits.mask >> 16 != 0
    }

    pub(super) fn needs_details(&self) -> bool {
        self.is_long() || self.bits.mask >> FLAGS_SHIFT != 0 || HAS_ICMP.covers(self.bits)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.spans.iter().zip(other.spans).all(|(own, other)| own.and(other).is_some())
            && self.bits.conflict(other.bits) == 0
    }

    /// The smallest box around both, tagged with the earlier rule.
    pub(super) fn hull(self, other: Self) -> Self {
        Self {
            spans: std::array::from_fn(|at| self.spans[at].hull(other.spans[at])),
            bits: self.bits.hull(other.bits),
            tag: Tag::new(self.tag.min(other.tag).rule(), false),
        }
    }

    /// For each word, the bits that all keys in the box share.
    pub(super) fn shared_bits(&self) -> [Pattern; WORDS] {
        let [src, dst, sport, dport, length, ttl] = self.spans.map(|span| {
            Pattern::new(span.low, !u32::MAX.unbounded_shr((span.low ^ span.high).leading_zeros()))
        });
        let pair = |lower: Pattern, upper: Pattern| {
            Pattern::new(halves(lower.value, upper.value), halves(lower.mask & 0xffff, upper.mask & 0xffff))
        };
        [src, dst, pair(sport, dport), self.bits, pair(length, ttl)]
    }
}

impl Tag {
    /// Later than any rule, and any tree can better it.
    pub(super) const NONE: Self = Self::new(u32::MAX >> (MAX_TREES + 2), true).with_all_rivals();

    /// It has no rivals.
    pub(super) const fn new(rule: u32, is_final: bool) -> Self {
        Self(rule << MAX_TREES | !is_final as u32)
    }

    #[inline(always)]
    pub(super) const fn rule(self) -> u32 {
        self.0 >> MAX_TREES
    }

    #[inline(always)]
    pub(super) const fn confirmed(self) -> Self {
        Self(self.0 & !1)
    }

    /// Of any tree but the first.
    pub(super) const fn with_rivals_in(self, tree: usize) -> Self {
        Self(self.0 | 1 << tree)
    }

    #[inline(always)]
    pub(super) const fn with_all_rivals(self) -> Self {
        Self(self.0 | ((1 << MAX_TREES) - 2))
    }

    /// Negative if that tree may hold a rival.
    #[inline(always)]
    pub(super) const fn rivals_in(self, tree: usize) -> i32 {
        (self.0 << (31 - tree)).cast_signed()
    }

    /// Negative if this is the earlier.
    #[inline(always)]
    pub(super) const fn before(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0).cast_signed()
    }

    /// Negative unless it is final.
    #[inline(always)]
    pub(super) const fn doubt(self) -> i32 {
        (self.0 << 31).cast_signed()
    }

    /// The top 15 bits, for a node.
    pub(super) const fn coarse(self, scale: u32) -> u16 {
        (self.0 >> scale) as u16
    }

    /// The earliest tag with those top bits. `u16::MAX` gives one that is later than [`Self::NONE`].
    #[inline(always)]
    pub(super) const fn from_coarse(coarse: u16, scale: u32) -> Self {
        Self((coarse.cast_signed() as u32).wrapping_shl(scale) & u32::MAX >> 1)
    }

    /// The least scale for tags up to this one.
    pub(super) const fn scale(self) -> u32 {
        (u32::BITS - self.0.leading_zeros()).saturating_sub(i16::BITS - 1)
    }

    #[inline(always)]
    pub(super) const fn is_final(self) -> bool {
        self.0 & 1 == 0
    }
}
