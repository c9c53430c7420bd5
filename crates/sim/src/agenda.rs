//! Events in the order of their times, and of their making within one time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use weir_wire::Time;

pub(crate) struct Agenda<E> {
    /// The time, a serial number and the slot. Events stay out of the heap, which thus moves less.
    heap: BinaryHeap<Reverse<(Time, u64, usize)>>,
    slots: Vec<Option<E>>,
    free: Vec<usize>,
    made: u64,
}

/// Keeps a party that is asked for its next deadline after each packet from filling the agenda.
pub(crate) struct Alarm(Time);

impl<E> Agenda<E> {
    pub(crate) fn new() -> Self {
        Self { heap: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), made: 0 }
    }

    pub(crate) fn add(&mut self, time: Time, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.made += 1;
        self.heap.push(Reverse((time, self.made, slot)));
    }

    pub(crate) fn next(&mut self) -> Option<(Time, E)> {
        let Reverse((time, _, slot)) = self.heap.pop()?;
        self.free.push(slot);
        Some((time, self.slots[slot].take()?))
    }
}

impl Alarm {
    pub(crate) const OFF: Self = Self(Time::NEVER);

    /// Adds the event, unless the alarm rings by then anyway.
    pub(crate) fn set<E>(&mut self, agenda: &mut Agenda<E>, time: Time, event: E) {
        if time < self.0 {
            self.0 = time;
            agenda.add(time, event);
        }
    }

    /// False for an event that an earlier one has replaced.
    pub(crate) fn rings(&mut self, now: Time) -> bool {
        let rings = now == self.0;
        if rings {
            *self = Self::OFF;
        }
        rings
    }
}
