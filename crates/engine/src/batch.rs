use std::hint::select_unpredictable;
use std::ops::Range;

use weir_wire::{Frame, Headers, Link};

use crate::{Destination, Note, Packet, Plan, Target};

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
    groups: Groups,
}

/// The packets that have one target, so that a stage can look that up once however tenants' packets are mixed.
struct Groups {
    /// The places that these hold for.
    known: Slots,
    /// The first packet of each group. Empty if there is only one.
    firsts: Slots,
    /// The first place of each place's group, and by that place its members.
    leaders: [u8; Batch::CAPACITY],
    members: [Slots; Batch::CAPACITY],
}

/// A set of places in a batch, which yields them in order.
#[derive(Clone, Copy, Default)]
pub struct Slots(u64);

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

    /// Takes the first of the packets that are `left`, with others that have its target. One target's packets come
    /// in their order.
    #[inline(always)]
    pub(crate) fn next_group(&mut self, left: &mut Slots) -> Option<(Target, Slots)> {
        let first = left.clone().next()?;
        if !left.without(self.groups.known).is_empty() {
            self.groups.find(&self.notes, self.live.with(*left));
        }
        let group =
            self.groups.members[usize::from(self.groups.leaders[first]) % Self::CAPACITY].within(*left);
        *left = left.without(group);
        Some((self.notes[first].target, group))
    }

    /// The packets' targets, unless they all have the same.
    #[inline(always)]
    pub(crate) fn mixed_targets(&mut self) -> Option<impl Iterator<Item = Target> + Clone> {
        self.next_group(&mut self.live())?;
        let Self { groups: Groups { firsts, .. }, notes, live, .. } = &*self;
        (!firsts.is_empty()).then(|| firsts.within(*live).map(|index| notes[index].target))
    }

    /// The bytes that these packets take on a link.
    #[inline(always)]
    pub(crate) fn cost(&self, slots: Slots) -> u32 {
        slots.map(|index| self.notes[index].cost).sum()
    }

    /// Visits the packets in these places.
    #[inline(always)]
    pub(crate) fn each(
        &mut self,
        slots: Slots,
        mut visit: impl FnMut(usize, &mut Frame, &mut Headers, &mut Note),
    ) {
        for index in slots {
            if let Some((frame, headers, note)) = self.get(index) {
                visit(index, frame, headers, note);
            }
        }
    }

    /// Fills an empty batch with frames that have yet to be parsed.
    #[inline(always)]
    pub(crate) fn load(&mut self, frames: &mut impl Iterator<Item = Frame>) {
        let mut count = 0;
        for (slot, frame) in self.frames.iter_mut().zip(frames) {
            frame.bytes().first().inspect(|start| weir_table::touch(*start));
            *slot = Some(frame);
            count += 1;
        }
        (self.pardoned, self.groups.known) = Default::default();
        self.live = Slots(u64::MAX.unbounded_shr(u64::BITS - count));
    }

    /// Parses the Ethernet frames. Returns those that are malformed, and those that hold no IP packet.
    #[inline(never)]
    pub(crate) fn parse(&mut self) -> [Slots; 2] {
        let (mut unusual, mut malformed, mut other) = <(Slots, Slots, Slots)>::default();
        for (index, (frame, headers)) in self.frames.iter().zip(&mut self.headers).enumerate() {
            let Some(frame) = frame else { break };
            if !weir_wire::parse_usual(frame.bytes(), headers) {
                unusual.insert(index);
            }
        }
        self.each(unusual, |index, frame, headers, _| {
            match weir_wire::parse_into(Link::Ethernet, frame.bytes(), headers) {
                Ok(is_ip) => other.insert_if(index, !is_ip),
                Err(_) => malformed.insert(index),
            }
        });
        [malformed, other]
    }

    /// Starts the notes of those parsed packets that are for tenants, and returns the others.
    #[inline(never)]
    pub(crate) fn address(&mut self, plan: &Plan, mut left: Slots) -> Slots {
        let Self { headers, notes, .. } = self;
        let mut start = |index: usize, target| {
            notes[index] = Note { target, link_len: headers[index].l3, ..Note::default() };
        };
        // A flood is mostly for one prefix, and a test for that is quicker than a search.
        if let Some(first) = left.clone().next()
            && let (Destination::Tenant(target), span) =
                plan.destination_with_span(headers[first].destination())
        {
            let is_alone = left.into_iter().all(|index| {
                start(index, target);
                span.contains(headers[index].destination())
            });
            if is_alone {
                self.groups.set_one(left);
                return Slots::default();
            }
        }
        for index in left {
            if let Destination::Tenant(target) = plan.destination(headers[index].destination()) {
                start(index, target);
                left.remove(index);
            }
        }
        left
    }

    #[inline]
    pub(crate) fn push_packet(&mut self, packet: Packet) {
        self.put(self.live.end(), packet);
    }

    #[inline]
    pub(crate) fn put(&mut self, index: usize, Packet { frame, headers, note }: Packet) {
        if self.notes[index].target != note.target {
            self.groups.known.remove(index);
        }
        (self.frames[index], self.headers[index], self.notes[index]) = (Some(frame), headers, note);
        self.live.insert(index);
        self.pardoned.remove(index);
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, index: usize) -> Option<(&mut Frame, &mut Headers, &mut Note)> {
        Some((self.frames[index].as_mut()?, &mut self.headers[index], &mut self.notes[index]))
    }

    #[inline(always)]
    pub(crate) fn read(&self, index: usize) -> Option<(&Frame, &Headers, &Note)> {
        Some((self.frames[index].as_ref()?, &self.headers[index], &self.notes[index]))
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

impl Groups {
    #[inline]
    fn set_one(&mut self, all: Slots) {
        (self.known, self.firsts, self.leaders, self.members[0]) = (all, Slots::default(), [0; _], all);
    }

    #[inline(never)]
    fn find(&mut self, notes: &[Note; Batch::CAPACITY], all: Slots) {
        let (first, key) = (all.range().start, |index: usize| notes[index].target.bottleneck);
        if all.into_iter().all(|index| key(index) == key(first)) {
            return self.set_one(all);
        }
        (self.known, self.firsts) = (all, Slots::default());
        // A target that loses its cell to another starts a further group. Those follow each other in order.
        let mut cells = [first as u8; 256];
        self.members.fill(Slots::default());
        for index in all {
            let cell = &mut cells[key(index) as usize % 256];
            let known = usize::from(*cell) % Batch::CAPACITY;
            let leader = select_unpredictable(key(known) == key(index), known, index);
            (*cell, self.leaders[index]) = (leader as u8, leader as u8);
            self.members[leader].insert(index);
            self.firsts.insert(leader);
        }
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
            groups: Groups {
                known: Slots::default(),
                firsts: Slots::default(),
                leaders: [0; _],
                members: [Slots::default(); _],
            },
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

    /// Takes no branch.
    #[inline(always)]
    pub(crate) fn insert_if(&mut self, index: usize, condition: bool) {
        self.0 |= u64::from(condition) << index;
    }

    /// The places that pass the test. It takes no branch on that.
    #[inline(always)]
    pub(crate) fn those(self, mut test: impl FnMut(usize) -> bool) -> Self {
        let mut passed = Self::default();
        for index in self {
            passed.insert_if(index, test(index));
        }
        passed
    }

    #[inline(always)]
    pub(crate) fn len(self) -> u32 {
        self.0.count_ones()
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
