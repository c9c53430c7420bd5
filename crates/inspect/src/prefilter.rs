//! Finds which of many patterns may be in some bytes, ignoring case.
//!
//! It is a shift-or search over pairs of bytes, with one lane for each length. An Aho-Corasick automaton takes
//! megabytes, so ports could not each have their own, and a packet would pass through several. This takes 32 KiB.

/// At most this much of a pattern is looked for, so a search must start `GRAM - 1` bytes before new ones.
pub(crate) const GRAM: usize = 8;
const PAIRS: usize = 1 << 12;

pub(crate) struct Prefilter {
    /// In byte `7 - n`, bit `l` is clear if the pair can end `n` bytes before the end of a gram of length `l + 1`.
    masks: Option<Box<[u64; PAIRS]>>,
    /// For each length, the sorted grams in lower case, and their patterns' numbers.
    grams: [Vec<(u64, u32)>; GRAM],
}

impl Prefilter {
    pub(crate) fn new(patterns: &[(&[u8], u32)]) -> Self {
        let mut filter = Self { masks: None, grams: Default::default() };
        for &(pattern, number) in patterns {
            let gram =
                pattern.windows(pattern.len().min(GRAM)).max_by_key(|gram| rarity(gram)).unwrap_or(pattern);
            let lane = gram.len() - 1;
            let masks = filter.masks.get_or_insert_with(|| Box::new([u64::MAX; PAIRS]));
            let bit = |at: usize| 1 << (8 * (GRAM - gram.len() + at) + lane);
            (0..32).for_each(|before| masks[pair(before, gram[0])] &= !bit(0));
            (1..gram.len()).for_each(|at| masks[pair(gram[at - 1], gram[at])] &= !bit(at));
            filter.grams[lane].push((key(gram), number));
        }
        // Any bytes may come before a short gram.
        let unused = (0..GRAM).flat_map(|lane| (0..GRAM - 1 - lane).map(move |byte| 1 << (8 * byte + lane)));
        let unused: u64 = unused.sum();
        filter.masks.iter_mut().flat_map(|masks| masks.iter_mut()).for_each(|mask| *mask &= !unused);
        filter.grams.iter_mut().for_each(|grams| grams.sort_unstable());
        filter
    }

    /// Reports the patterns whose gram ends after `fresh`, perhaps more than once.
    pub(crate) fn scan(&self, bytes: &[u8], fresh: usize, found: &mut impl FnMut(u32)) {
        let Some(masks) = self.masks.as_deref() else { return };
        let start = fresh.saturating_sub(GRAM - 1).min(bytes.len());
        let (mut state, mut before, mut last) = (0_u64, 0, (0, 0));
        let mut step = |byte: u8| {
            state = state << 8 | masks[pair(before, byte)];
            before = byte;
            !(state >> 56) as u8
        };
        let (blocks, tail) = bytes[start..].as_chunks::<8>();
        let mut confirm = |lanes: u8, end: usize| {
            if lanes != 0 && end > fresh {
                // A run of one byte would otherwise be looked up at each position.
                let seen =
                    (lanes, key(&bytes[end.saturating_sub(GRAM - lanes.leading_zeros() as usize)..end]));
                if std::mem::replace(&mut last, seen) != seen || end <= GRAM {
                    self.confirm(seen.0, seen.1, end, found);
                }
            }
        };
        for (index, block) in blocks.iter().enumerate() {
            let lanes = block.map(&mut step);
            if lanes != [0; 8] {
                (1..).zip(lanes).for_each(|(at, lanes)| confirm(lanes, start + 8 * index + at));
            }
        }
        for (at, &byte) in (1..).zip(tail) {
            confirm(step(byte), bytes.len() - tail.len() + at);
        }
    }

    #[inline(never)]
    fn confirm(&self, lanes: u8, last_bytes: u64, end: usize, found: &mut impl FnMut(u32)) {
        for lane in (0..GRAM.min(end)).filter(|lane| lanes >> lane & 1 != 0) {
            let (grams, wanted) = (&self.grams[lane], last_bytes & u64::MAX >> (8 * (GRAM - 1 - lane)));
            let equal = grams[grams.partition_point(|gram| gram.0 < wanted)..].iter();
            equal.take_while(|gram| gram.0 == wanted).for_each(|gram| found(gram.1));
        }
    }
}

#[inline(always)]
fn pair(before: u8, byte: u8) -> usize {
    usize::from(before & 0x1f) << 7 ^ usize::from(byte & !0x20)
}

fn key(gram: &[u8]) -> u64 {
    gram.iter().fold(0, |key, byte| key << 8 | u64::from(byte.to_ascii_lowercase()))
}

fn rarity(gram: &[u8]) -> usize {
    let distinct = gram.iter().enumerate().filter(|&(at, byte)| !gram[..at].contains(byte));
    distinct.map(|(_, byte)| if b"\0\r\n /etaoinsr".contains(byte) { 2 } else { 3 }).sum()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bytes(len: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
        vec(prop::sample::select(&b"aaaAAb\0"[..]), len)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]
        #[test]
        fn agrees_with_a_plain_search(patterns in vec(bytes(1..9), 1..12), text in bytes(0..60), fresh in 0..30_usize) {
            let numbered: Vec<_> = patterns.iter().map(Vec::as_slice).zip(0..).collect();
            let mut found = BTreeSet::new();
            Prefilter::new(&numbered).scan(&text, fresh, &mut |number| _ = found.insert(number));
            let occurs = |pattern: &[u8]| {
                let mut places = text.windows(pattern.len()).enumerate();
                places.any(|(at, bytes)| at + bytes.len() > fresh && bytes.eq_ignore_ascii_case(pattern))
            };
            let expected = numbered.iter().filter(|(pattern, _)| occurs(pattern)).map(|&(_, number)| number);
            prop_assert_eq!(found, expected.collect());
        }
    }
}
