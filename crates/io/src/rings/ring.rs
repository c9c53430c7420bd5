//! One end of a ring. It keeps its own index to itself, and believes the other's only within the ring's size.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::memory::{Lane, Memory};

pub(super) struct Producer(End);
pub(super) struct Consumer(End);

struct End {
    /// The offsets of this end's index, of the other's, and of the entries.
    own_at: usize,
    other_at: usize,
    entries_at: usize,
    size: u64,
    own: u64,
    /// The entries that are in the ring, as far as this end knows.
    filled: u64,
}

impl Producer {
    pub(super) fn new(memory: &Memory, lane: Lane) -> Self {
        Self(End::new(memory, lane, 0))
    }

    /// Whether so many more entries leave at most `most` in the ring.
    #[inline]
    pub(super) fn has_room(&mut self, memory: &Memory, entries: u64, most: u64) -> bool {
        let end = &mut self.0;
        if end.filled + entries > most.min(end.size) {
            end.filled = end.own.wrapping_sub(memory.atomic(end.other_at).load(Acquire)).min(end.size);
        }
        end.filled + entries <= most.min(end.size)
    }

    /// False if the ring is full.
    #[inline]
    pub(super) fn push(&mut self, memory: &Memory, word: u64) -> bool {
        if !self.has_room(memory, 1, u64::MAX) {
            return false;
        }
        memory.atomic(self.0.advance()).store(word, Relaxed);
        self.0.filled += 1;
        true
    }

    #[inline]
    pub(super) fn publish(&self, memory: &Memory) {
        self.0.publish(memory);
    }
}

impl Consumer {
    pub(super) fn new(memory: &Memory, lane: Lane) -> Self {
        Self(End::new(memory, lane, 1))
    }

    #[inline]
    pub(super) fn pop(&mut self, memory: &Memory) -> Option<u64> {
        let end = &mut self.0;
        if end.filled == 0 {
            end.filled = memory.atomic(end.other_at).load(Acquire).wrapping_sub(end.own).min(end.size);
        }
        end.filled = end.filled.checked_sub(1)?;
        Some(memory.atomic(end.advance()).load(Relaxed))
    }

    #[inline]
    pub(super) fn publish(&self, memory: &Memory) {
        self.0.publish(memory);
    }
}

impl End {
    fn new(memory: &Memory, lane: Lane, which: usize) -> Self {
        let (indices, entries_at, size) = memory.lane(lane);
        Self {
            own_at: indices[which],
            other_at: indices[1 - which],
            entries_at,
            size: size as u64,
            own: 0,
            filled: 0,
        }
    }

    /// Returns the offset of the entry that it has passed.
    #[inline]
    fn advance(&mut self) -> usize {
        let at = self.entries_at + 8 * (self.own & (self.size - 1)) as usize;
        self.own = self.own.wrapping_add(1);
        at
    }

    #[inline]
    fn publish(&self, memory: &Memory) {
        memory.atomic(self.own_at).store(self.own, Release);
    }
}
