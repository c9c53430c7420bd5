use std::ops::Range;

use weir_wire::{Frame, Headers};

use crate::{Note, Packet, Target};

/// Packets in columns. Each stage runs over all of them in place, and takes out those whose way ends with it.
///
/// Nothing is moved between stages, because a wide copy of fields that were just written stalls the processor.
pub struct Batch {
    live: Slots,
    /// Those that monitor mode lets go on, and that no later stage is to judge.
    pardoned: Slots,
    /// Those that have been admitted, and wait for the police.
    pub(crate) held: Slots,
    frames: [Option<Frame>; Self::CAPACITY],
    pub(crate) headers: [Headers; Self::CAPACITY],
    pub(crate) notes: [Note; Self::CAPACITY],
}

/// A set of places in a batch, which yields them in order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slots(u64);

#[derive(Clone, Copy)]
pub(crate) struct Runs {
    starts: Slots,
    left: Slots,
}

impl Batch {
    pub const CAPACITY: usize = 64;

    /// Whether the last place is taken. Packets are only added behind the others, to keep their order.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.live.end() == Self::CAPACITY
    }

    /// Adds a parsed packet for a tenant. The batch must not be full.
    pub fn push(&mut self, frame: Frame, headers: Headers, target: Target) {
        self.push_packet(Packet {
            frame,
            headers,
            note: Note { target, link_len: headers.l3, ..Note::default() },
        });
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Packet> {
        self.live.filter_map(|index| self.take(index))
    }

    #[inline]
    pub(crate) fn live(&self) -> Slots {
        self.live
    }

    /// The packets that are still to be judged.
    #[inline]
    pub(crate) fn open(&self) -> Slots {
        self.live.without(self.pardoned)
    }

    #[inline]
    pub(crate) fn pardon(&mut self, index: usize) {
        self.pardoned.insert(index);
    }

    /// The packets as they are now, in runs that have one target each, so that a stage can look that up once.
    #[inline(always)]
    pub(crate) fn runs(&self) -> Runs {
        let (mut starts, mut previous) = (Slots::default(), None);
        for index in self.live {
            if previous != Some(self.notes[index].target) {
                previous = Some(self.notes[index].target);
                starts.insert(index);
            }
        }
        Runs { starts, left: self.live }
    }

    /// The packets in these places.
    #[inline(always)]
    pub(crate) fn span(
        &mut self,
        slots: Slots,
    ) -> impl Iterator<Item = (usize, &mut Frame, &mut Headers, &Note)> {
        let range = slots.range();
        let columns = self.frames[range.clone()]
            .iter_mut()
            .zip(&mut self.headers[range.clone()])
            .zip(&self.notes[range.clone()]);
        columns
            .zip(range)
            .filter(move |&(_, index)| slots.contains(index))
            .filter_map(|(((frame, headers), note), index)| Some((index, frame.as_mut()?, headers, note)))
    }

    /// Fills an empty batch with frames that have yet to be parsed.
    #[inline(always)]
    pub(crate) fn load(&mut self, frames: &mut impl Iterator<Item = Frame>) {
        let mut count = 0;
        for (slot, frame) in self.frames.iter_mut().zip(frames) {
            frame.bytes().first().inspect(|start| weir_table::prefetch(*start));
            *slot = Some(frame);
            count += 1;
        }
        self.pardoned = Slots::default();
        self.live = Slots(u64::MAX.unbounded_shr(u64::BITS - count));
    }

    #[inline]
    pub(crate) fn push_packet(&mut self, packet: Packet) {
        self.put(self.live.end(), packet);
    }

    #[inline]
    pub(crate) fn put(&mut self, index: usize, Packet { frame, headers, note }: Packet) {
        (self.frames[index], self.headers[index], self.notes[index]) = (Some(frame), headers, note);
        self.live.insert(index);
        self.pardoned.remove(index);
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, index: usize) -> Option<(&mut Frame, &mut Headers, &mut Note)> {
        Some((self.frames[index].as_mut()?, &mut self.headers[index], &mut self.notes[index]))
    }

    /// The packet's headers and note stay readable.
    #[inline(always)]
    pub(crate) fn take_frame(&mut self, index: usize) -> Option<Frame> {
        self.live.remove(index);
        self.frames[index].take()
    }

    #[inline]
    pub(crate) fn take(&mut self, index: usize) -> Option<Packet> {
        Some(Packet { frame: self.take_frame(index)?, headers: self.headers[index], note: self.notes[index] })
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            live: Slots::default(),
            pardoned: Slots::default(),
            held: Slots::default(),
            frames: [const { None }; Self::CAPACITY],
            headers: [Headers::default(); Self::CAPACITY],
            notes: [Note::default(); Self::CAPACITY],
        }
    }
}

impl Slots {
    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, index: usize) {
        self.0 |= 1 << index;
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, index: usize) {
        self.0 &= !(1 << index);
    }

    #[inline(always)]
    pub(crate) fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    #[inline(always)]
    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline(always)]
    pub(crate) fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// From the first place in the set to the last.
    #[inline(always)]
    pub(crate) fn range(self) -> Range<usize> {
        (self.0.trailing_zeros() as usize).min(self.end())..self.end()
    }

    /// One past the last place in the set.
    #[inline(always)]
    fn end(self) -> usize {
        (u64::BITS - self.0.leading_zeros()) as usize
    }
}

impl Iterator for Slots {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let index = std::num::NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(index as usize)
    }
}

/// Yields each run with its first place.
impl Iterator for Runs {
    type Item = (usize, Slots);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let first = self.starts.next()?;
        let before_next = (self.starts.0 & self.starts.0.wrapping_neg()).wrapping_sub(1);
        let run = Slots(self.left.0 & before_next);
        self.left.0 &= !before_next;
        Some((first, run))
    }
}
