//! Longest-prefix match. Nested prefixes are flattened into adjoining ranges when the map is built.

use weir_wire::{Address, Family, Prefix};

use crate::range_map::{Key, RangeMap};

const ABSENT: u32 = u32::MAX;

/// An immutable map from prefixes of both families to numbers.
#[derive(Clone, Debug)]
pub struct PrefixMap {
    v4: RangeMap<u32>,
    v6: RangeMap<u128>,
}

/// Consecutive addresses.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    family: Family,
    first: u128,
    width: u128,
}

impl Span {
    #[inline(always)]
    pub fn contains(&self, address: Address) -> bool {
        (address.family == self.family) & (address.bits.wrapping_sub(self.first) <= self.width)
    }
}

impl PrefixMap {
    /// Of equal prefixes the last wins. `u32::MAX` is not a value: it reads back as `None`.
    pub fn new(entries: impl IntoIterator<Item = (Prefix, u32)>) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for (prefix, value) in entries {
            match prefix.family() {
                Family::V4 => v4.push((narrow(prefix.first()), prefix.length(), value)),
                Family::V6 => v6.push((prefix.first(), prefix.length(), value)),
            }
        }
        Self {
            v4: flatten(v4, |first, length| (first | u32::MAX.unbounded_shr(length)).checked_add(1)),
            v6: flatten(v6, |first, length| (first | u128::MAX.unbounded_shr(length)).checked_add(1)),
        }
    }

    /// The value of the longest prefix that holds the address.
    #[inline(always)]
    pub fn get(&self, address: Address) -> Option<u32> {
        let value = match address.family {
            Family::V4 => self.v4.get(narrow(address.bits)),
            Family::V6 => self.v6.get(address.bits),
        };
        (value != ABSENT).then_some(value)
    }

    /// Also returns the addresses around this one that have the same value.
    #[inline]
    pub fn get_with_span(&self, address: Address) -> (Option<u32>, Span) {
        let (value, [first, last]) = match address.family {
            Family::V4 => {
                let (value, range) = self.v4.get_with_range(narrow(address.bits));
                (value, range.map(|end| end << 96))
            }
            Family::V6 => self.v6.get_with_range(address.bits),
        };
        ((value != ABSENT).then_some(value), Span { family: address.family, first, width: last - first })
    }

    /// Makes the next look-ups of these addresses quicker in a large map.
    pub fn warm(&self, addresses: impl Iterator<Item = Address> + Clone) {
        let of = |family| {
            addresses.clone().filter(move |address| address.family == family).map(|address| address.bits)
        };
        self.v4.warm(of(Family::V4).map(narrow));
        self.v6.warm(of(Family::V6));
    }
}

impl Default for PrefixMap {
    fn default() -> Self {
        Self::new([])
    }
}

#[inline]
fn narrow(bits: u128) -> u32 {
    (bits >> 96) as u32
}

/// `end` gives the first key after a prefix, if there is one.
fn flatten<K: Key>(mut entries: Vec<(K, u8, u32)>, end: impl Fn(K, u32) -> Option<K>) -> RangeMap<K> {
    // Stable, so that the last of equal prefixes ends up innermost.
    entries.sort_by_key(|&(first, length, _)| (first, length));
    let mut sweep = Sweep { boundaries: Vec::new(), values: vec![ABSENT], open: Vec::new() };
    for (first, length, value) in entries {
        sweep.close_through(first);
        sweep.open.push((end(first, length.into()), value));
        sweep.change(first, value);
    }
    sweep.close_through(K::MAX);
    RangeMap::new(sweep.boundaries, sweep.values)
}

struct Sweep<K> {
    boundaries: Vec<K>,
    values: Vec<u32>,
    /// The end and value of each prefix around the current key, outermost first.
    open: Vec<(Option<K>, u32)>,
}

impl<K: Key> Sweep<K> {
    fn close_through(&mut self, key: K) {
        while let Some(&(Some(end), _)) = self.open.last()
            && end <= key
        {
            self.open.pop();
            self.change(end, self.open.last().map_or(ABSENT, |&(_, value)| value));
        }
    }

    fn change(&mut self, key: K, value: u32) {
        if self.boundaries.last() == Some(&key) {
            self.boundaries.pop();
            self.values.pop();
        }
        if self.values.last() != Some(&value) {
            self.boundaries.push(key);
            self.values.push(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn address(family: Family, bits: u128) -> Address {
        match family {
            Family::V4 => Address::v4(narrow(bits)),
            Family::V6 => Address::v6(bits),
        }
    }

    /// Prefixes that nest, repeat, share top bits and touch both ends of the address space.
    fn prefix() -> impl Strategy<Value = Prefix> {
        let family = prop_oneof![Just(Family::V4), Just(Family::V6)];
        let base = prop_oneof![Just(0), Just(u128::MAX), Just(0x2001_0db8 << 96)];
        (family, base, any::<u128>(), 0..=128u8, 0..=128u8).prop_map(
            |(family, base, noise, shared, length)| {
                let scale = |bits| bits / (128 / family.width());
                let bits = base ^ noise.unbounded_shr(scale(shared).into());
                Prefix::new(address(family, bits), scale(length)).unwrap()
            },
        )
    }

    proptest! {
        #[test]
        fn agrees_with_a_scan(entries in prop::collection::vec((prefix(), 0..6u32), 0..300)) {
            let map = PrefixMap::new(entries.iter().copied());
            for (p, _) in &entries {
                for bits in [p.first().wrapping_sub(1), p.first(), p.last(), p.last().wrapping_add(1)] {
                    for probe in [address(Family::V4, bits), address(Family::V6, bits)] {
                        let longest = entries.iter().filter(|e| e.0.contains(probe)).max_by_key(|e| e.0.length());
                        prop_assert_eq!(map.get(probe), longest.map(|e| e.1));
                        let (value, span) = map.get_with_span(probe);
                        prop_assert!(value == map.get(probe) && span.contains(probe));
                        for end in [span.first, span.first + span.width] {
                            prop_assert_eq!(map.get(address(probe.family, end)), value);
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn an_empty_map_holds_nothing() {
        assert_eq!(PrefixMap::default().get(Address::v4(u32::MAX)), None);
        assert_eq!(PrefixMap::default().get(Address::v6(0)), None);
    }

    #[test]
    fn hosts_that_share_their_top_bits_are_told_apart() {
        let host = |n: u32| Address::v6((0x2001_0db8 << 96) + u128::from(n));
        let map = PrefixMap::new((0..100_000).map(|n| (Prefix::host(host(n * 3)), n)));
        for n in 0..300_000 {
            assert_eq!(map.get(host(n)), (n % 3 == 0).then_some(n / 3));
        }
    }
}
