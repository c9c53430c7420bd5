//! Maps every key of a number line to a value that changes only at given boundaries.
//!
//! An index node cuts the span of its own boundaries into equal buckets, about one for every two boundaries,
//! so bits that all of them share cost nothing. A crowded bucket gets a node of its own. The search ends with a
//! fixed number of comparisons in the sorted boundaries, without a branch.

use std::hint::select_unpredictable;

use crate::prefetch;

/// The most boundaries that a bucket holds without a node of its own.
const WINDOW: usize = 8;
/// Marks a slot that names a node. Any other slot counts the boundaries before its bucket.
const NODE: u32 = 1 << 31;

#[derive(Clone, Debug)]
pub(crate) struct RangeMap<K> {
    root: Node<K>,
    nodes: Vec<Node<K>>,
    slots: Vec<u32>,
    /// Ascending, then padded so that every window is whole.
    boundaries: Vec<K>,
    /// `values[n]` holds for keys that have passed `n` boundaries.
    values: Vec<u32>,
}

pub(crate) trait Key: Copy + Ord + Default + Into<u128> {
    const MAX: Self;
    /// `(self - base) >> shift`, held within `0..=last`.
    fn bucket(self, base: Self, shift: u32, last: u32) -> u32;

    /// How many of the ascending boundaries are not above `self`.
    #[inline(always)]
    fn passed(self, window: &[Self; WINDOW]) -> usize {
        [4, 2, 1, 1]
            .iter()
            .fold(0, |at, step| select_unpredictable(window[at + step - 1] <= self, at + step, at))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Node<K> {
    base: K,
    shift: u32,
    last_bucket: u32,
    first_slot: u32,
}

impl<K: Key> RangeMap<K> {
    /// `boundaries` ascend strictly, and there is one value more than there are boundaries.
    pub(crate) fn new(mut boundaries: Vec<K>, mut values: Vec<u32>) -> Self {
        let count = boundaries.len();
        assert!(values.len() == count + 1 && count < NODE as usize);
        boundaries.extend([K::MAX; WINDOW]);
        values.extend([values[count]; WINDOW]);
        boundaries.shrink_to_fit();
        values.shrink_to_fit();
        let mut map =
            Self { root: Node::default(), nodes: Vec::new(), slots: Vec::new(), boundaries, values };
        if count > WINDOW {
            map.root = map.index(0, count);
        }
        map
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: K) -> u32 {
        self.values[self.passed(key)]
    }

    /// Also returns the first and the last of the keys around this one that have its value.
    #[inline]
    pub(crate) fn get_with_range(&self, key: K) -> (u32, [u128; 2]) {
        let real = &self.boundaries[..self.boundaries.len() - WINDOW];
        let passed = self.passed(key).min(real.len());
        let first = passed.checked_sub(1).map_or(0, |last| real[last].into());
        (self.values[passed], [first, real.get(passed).map_or(K::MAX.into(), |&next| next.into() - 1)])
    }

    #[inline(always)]
    fn passed(&self, key: K) -> usize {
        let before = if self.slots.is_empty() { 0 } else { self.descend(key) };
        before + key.passed(self.boundaries[before..].first_chunk().expect("the boundaries are padded"))
    }

    /// Starts to load what [`Self::get`] will read. Each step is a loop of its own, so that its misses overlap.
    pub(crate) fn warm(&self, keys: impl Iterator<Item = K> + Clone) {
        if self.slots.is_empty() {
            return;
        }
        keys.clone()
            .for_each(|key| prefetch(&self.slots[self.root.first_slot as usize + self.root.bucket(key)]));
        for before in keys.map(|key| self.descend(key)) {
            // A window can span two cache lines.
            for at in [before, before + WINDOW - 1] {
                prefetch(&self.boundaries[at]);
                prefetch(&self.values[at]);
            }
        }
    }

    #[inline]
    fn descend(&self, key: K) -> usize {
        let mut node = &self.root;
        loop {
            let slot = self.slots[node.first_slot as usize + node.bucket(key)];
            if slot & NODE == 0 {
                return slot as usize;
            }
            node = &self.nodes[(slot ^ NODE) as usize];
        }
    }

    fn index(&mut self, start: usize, end: usize) -> Node<K> {
        let base = self.boundaries[start];
        let span = self.boundaries[end - 1].into() - base.into();
        let shift = (span.ilog2() + 1).saturating_sub((end - start).ilog2());
        let last_bucket = (span >> shift) as u32;
        let node = Node { base, shift, last_bucket, first_slot: self.slots.len() as u32 };
        self.slots.resize(self.slots.len() + last_bucket as usize + 1, 0);
        let mut next = start;
        for bucket in 0..=last_bucket as usize {
            let count = self.boundaries[next..end].iter().take_while(|&&b| node.bucket(b) == bucket).count();
            self.slots[node.first_slot as usize + bucket] = if count > WINDOW {
                let child = self.index(next, next + count);
                self.nodes.push(child);
                NODE | (self.nodes.len() - 1) as u32
            } else {
                next as u32
            };
            next += count;
        }
        node
    }
}

impl<K: Key> Node<K> {
    #[inline]
    fn bucket(&self, key: K) -> usize {
        key.bucket(self.base, self.shift, self.last_bucket) as usize
    }
}

impl Key for u32 {
    const MAX: Self = Self::MAX;

    #[inline]
    fn bucket(self, base: Self, shift: u32, last: u32) -> u32 {
        (self.saturating_sub(base) >> shift).min(last)
    }
}

impl Key for u128 {
    const MAX: Self = Self::MAX;

    #[inline]
    fn bucket(self, base: Self, shift: u32, last: u32) -> u32 {
        (self.saturating_sub(base) >> shift).min(last.into()) as u32
    }
}
