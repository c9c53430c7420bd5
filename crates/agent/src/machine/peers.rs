//! A bounded table of address pairs with their timers, and what both roles keep about one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use weir_wire::shim::{self, Tag};
use weir_wire::{Address, Family, Flow, Time};

/// A pair without a packet for so long is forgotten. Nothing else takes it out of its table.
const IDLE: Duration = Duration::from_secs(120);
/// How long a tag waits for a packet to ride on.
const HOLD: Duration = Duration::from_millis(20);
const MAX_WAITING: usize = 64;
const LEAST_IPV6_MTU: usize = 1280;
/// As long as the kernel remembers a path's MTU.
const NARROW: Duration = Duration::from_secs(600);
/// In place of a packet's number. No gate issues it.
const SECRET: u8 = 254;

pub(super) struct Peers<T> {
    entries: BTreeMap<Key, (T, Time)>,
    /// One for each entry, at the time beside it. It may be earlier than needed.
    timers: BTreeSet<(Time, Key)>,
    capacity: usize,
}

pub(super) trait Peer {
    fn line(&self) -> &Line;

    /// When it has something of its own to do.
    fn due(&self) -> Time {
        Time::NEVER
    }
}

pub(super) struct Line {
    /// The sender draws it and the receiver sends it back, so that nobody off the path can feed the sender false tags.
    pub(super) secret: Tag,
    pub(super) used_at: Time,
    waiting: VecDeque<(Tag, Time)>,
    narrow_until: Time,
}

/// The peer's address, then the bits of this host's.
type Key = (Address, u128);

impl<T: Peer> Peers<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: BTreeMap::new(), timers: BTreeSet::new(), capacity }
    }

    pub(super) fn get(&mut self, pair: &Flow) -> Option<&mut T> {
        self.entries.get_mut(&key(pair)).map(|(peer, _)| peer)
    }

    /// `None` if the table is full.
    pub(super) fn find_or_make(&mut self, pair: &Flow, make: impl FnOnce() -> T) -> Option<&mut T> {
        let has_room = self.entries.len() < self.capacity;
        match self.entries.entry(key(pair)) {
            Entry::Occupied(entry) => Some(&mut entry.into_mut().0),
            Entry::Vacant(place) => has_room.then(|| &mut place.insert((make(), Time::NEVER)).0),
        }
    }

    /// Whether any of this host's addresses has the peer.
    pub(super) fn knows(&self, peer: Address) -> bool {
        self.entries.range((peer, 0)..=(peer, u128::MAX)).next().is_some()
    }

    /// To be called whenever a pair may have become due earlier.
    pub(super) fn schedule(&mut self, pair: &Flow) {
        let key = key(pair);
        let Some((peer, set_for)) = self.entries.get_mut(&key) else { return };
        let due = peer.due().min(peer.line().due()).min(peer.line().used_at + IDLE);
        if due < *set_for {
            self.timers.remove(&(*set_for, key));
            self.timers.insert((due, key));
            *set_for = due;
        }
    }

    /// The caller tends the pair, and then calls [`Self::expire`].
    pub(super) fn take_due(&mut self, now: Time) -> Option<Flow> {
        self.timers.first().filter(|(due, _)| *due <= now)?;
        let (_, key @ (peer, src)) = self.timers.pop_first()?;
        self.entries.get_mut(&key)?.1 = Time::NEVER;
        Some(Flow { family: peer.family, src, dst: peer.bits })
    }

    /// Removes the pair if it is idle, and otherwise sets its timer.
    pub(super) fn expire(&mut self, now: Time, pair: &Flow) -> bool {
        let is_idle = self.get(pair).is_some_and(|peer| peer.line().used_at + IDLE <= now);
        if is_idle && let Some((_, set_for)) = self.entries.remove(&key(pair)) {
            self.timers.remove(&(set_for, key(pair)));
        }
        self.schedule(pair);
        is_idle
    }

    pub(super) fn next_due(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |timer| timer.0)
    }
}

impl Line {
    pub(super) fn new(now: Time, secret: Tag) -> Self {
        Self { secret, used_at: now, waiting: VecDeque::new(), narrow_until: Time(0) }
    }

    /// Queues a tag for the next packet. False if too many wait.
    pub(super) fn keep(&mut self, now: Time, tag: Tag) -> bool {
        let has_room = self.waiting.len() < MAX_WAITING;
        self.waiting.extend(has_room.then_some((tag, now + HOLD)));
        has_room
    }

    pub(super) fn take(&mut self) -> Option<Tag> {
        self.waiting.pop_front().map(|(tag, _)| tag)
    }

    /// When a tag must go in a packet of its own.
    pub(super) fn due(&self) -> Time {
        self.waiting.front().map_or(Time::NEVER, |&(_, due)| due)
    }

    /// IPv6 cannot be told to send less than its least MTU, so on such a path its largest packets go without a shim.
    pub(super) fn note_mtu(&mut self, now: Time, family: Family, mtu: u32) {
        if family == Family::V6 && (mtu as usize) < LEAST_IPV6_MTU + shim::LEN {
            self.narrow_until = now + NARROW;
        }
    }

    pub(super) fn has_room(&self, now: Time, packet_bytes: usize) -> bool {
        packet_bytes + shim::LEN <= if now < self.narrow_until { LEAST_IPV6_MTU } else { u16::MAX.into() }
    }
}

pub(super) fn draw_secret(mut random: impl FnMut() -> u64) -> Tag {
    let bytes = (u128::from(random()) << 64 | u128::from(random())).to_le_bytes();
    Tag(std::array::from_fn(|index| if index == 4 { SECRET } else { bytes[index] }))
}

pub(super) fn is_secret(field: Tag) -> bool {
    field.0[4] == SECRET
}

fn key(pair: &Flow) -> Key {
    (pair.destination(), pair.src)
}
