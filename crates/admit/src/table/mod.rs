//! A worker's flows, in a set-associative table that is never full: a new flow replaces the least useful of 32.
//! That is never an established one, since those may hold only 28.
//!
//! A look-up reads one line of tags and one entry. It goes in steps, so that a caller can take a whole batch
//! through each step while the memory for the next is on its way.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use weir_table::{HugeArray, KeyedHash, OutOfMemory, find_equal, place_of, touch};
use weir_wire::{Family, Flow, Time};

use crate::{FlowEntry, Trust};

const WAYS: usize = 32;
const EMPTY: u16 = 0;

/// The retention of an established flow. Its note then lies beyond [`UNPROTECTED`] for 4.3 minutes after each
/// packet, where no other flow's can.
pub(crate) const PROTECTED: u16 = 128;
const UNPROTECTED: u16 = 64;
/// The rest of a set is always open to new flows.
const MAX_PROTECTED_WAYS: u16 = 28;
/// What one of several tenants can have of those.
const MAX_TENANT_WAYS: u16 = 22;
/// The low bits of a protected flow's note tell sixteen groups of tenants apart.
const GROUP_BITS: u32 = 4;
const GROUP: u16 = (1 << GROUP_BITS) - 1;

pub struct FlowTable {
    sets: HugeArray<Set>,
    entries: HugeArray<FlowEntry>,
    hash: KeyedHash,
    is_shared: bool,
    displaced: u64,
}

/// A look-up in progress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    set: u32,
    tag: u16,
    /// Where the search for a victim starts, so that equals are replaced at random.
    turn: u8,
    /// The way that probably holds the flow, or that was claimed for it.
    way: Option<u8>,
    claimed: bool,
    group: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
struct Set {
    tags: [u16; WAYS],
    /// The epoch until which each flow is worth keeping, above [`GROUP_BITS`]. It would wrap after five hours.
    kept_until: [u16; WAYS],
}

impl FlowTable {
    pub const MAX_FLOWS: usize = 1 << 32;

    /// Has 7 slots for every 4 flows. At that load, about one flow in 10,000 meets a full set.
    pub fn new(flows: usize, hash: KeyedHash) -> Result<Self, OutOfMemory> {
        let mut table = Self {
            sets: HugeArray::zeroed(Self::sets_for(flows))?,
            entries: HugeArray::zeroed(Self::slots_for(flows))?,
            hash,
            is_shared: false,
            displaced: 0,
        };
        table.sets.populate();
        table.entries.populate();
        Ok(table)
    }

    pub fn bytes_for(flows: usize) -> usize {
        Self::sets_for(flows) * (size_of::<Set>() + WAYS * size_of::<FlowEntry>())
    }

    pub fn slots_for(flows: usize) -> usize {
        Self::sets_for(flows) * WAYS
    }

    /// Whether there are several tenants, so that none may take all protected places.
    pub fn set_shared(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
    }

    pub fn slots(&self) -> usize {
        self.entries.len()
    }

    /// The number of slots in use, and of all slots. This reads every tag.
    pub fn occupancy(&self) -> (usize, usize) {
        let used = self.sets.iter().map(|set| find_equal(&set.tags, EMPTY).count_zeros() as usize).sum();
        (used, self.entries.len())
    }

    /// The flows that are still worth keeping, judged by a part of the table that takes microseconds to read.
    pub fn estimate_live(&self, now: Time) -> usize {
        let sets = &self.sets[..self.sets.len().min(1024)];
        let is_live = |(&tag, kept_until): (&u16, &u16)| {
            let ahead = kept_until.wrapping_sub(note(epoch(now))) >> GROUP_BITS;
            usize::from(tag != EMPTY && (1..=PROTECTED).contains(&ahead))
        };
        let live: usize = sets.iter().flat_map(|set| set.tags.iter().zip(&set.kept_until)).map(is_live).sum();
        live * self.sets.len() / sets.len()
    }

    /// How many flows have lost their slot to another while they were worth keeping.
    pub fn displaced(&self) -> u64 {
        self.displaced
    }

    /// The first step.
    #[inline(always)]
    pub fn locate(&self, flow: &Flow, tenant: usize) -> Probe {
        let hash = self.hash.pair(flow.src, flow.dst);
        let set = place_of(hash, self.sets.len()) as u32;
        Probe {
            set,
            tag: (hash as u16).max(1),
            turn: (hash >> 16) as u8,
            way: None,
            claimed: false,
            group: tenant as u8,
        }
    }

    /// Starts to load what [`Self::search`] reads.
    #[inline(always)]
    pub fn fetch_set(&self, probe: &Probe) {
        touch(&self.sets[probe.set as usize].tags[0]);
    }

    /// Returns whether the flow seems to be known.
    #[inline(always)]
    pub fn search(&self, probe: &mut Probe) -> bool {
        let set = &self.sets[probe.set as usize];
        let matches = find_equal(&set.tags, probe.tag);
        if matches != 0 {
            probe.way = Some(matches.trailing_zeros() as u8);
        }
        matches != 0
    }

    /// Whether [`Self::with`] is likely to read what [`Self::fetch_notes`] loads. This reads the flow's entry.
    #[inline(always)]
    pub fn needs_notes(&self, probe: &Probe, now: Time) -> bool {
        self.likely_entry(probe).is_some_and(|entry| {
            !entry.is_trusted(Trust::Recent) | is_stale(entry.kept_until, PROTECTED, now)
        })
    }

    /// The entry in [`Probe::likely_slot`], which may be another flow's.
    #[inline(always)]
    pub fn likely_entry(&self, probe: &Probe) -> Option<&FlowEntry> {
        probe.likely_slot().map(|slot| &self.entries[slot])
    }

    /// Starts to load what [`Self::claim`] reads.
    #[inline(always)]
    pub fn fetch_notes(&self, probe: &Probe) {
        touch(&self.sets[probe.set as usize].kept_until[0]);
    }

    /// Starts to load what [`Self::with`] reads.
    #[inline(always)]
    pub fn fetch_entry(&self, probe: &Probe) {
        if let Some(entry) = self.likely_entry(probe) {
            touch(&entry.kept_until);
        }
    }

    /// Optional: makes room for a flow that [`Self::search`] did not find.
    /// Every claimed probe must then be passed to [`Self::with`], before any other for its flow.
    #[inline(always)]
    pub fn claim(&mut self, probe: &mut Probe, now: Time) {
        // An earlier packet of the batch may have claimed a slot for the same flow.
        if probe.way.is_none() && find_equal(&self.sets[probe.set as usize].tags, probe.tag) == 0 {
            let way = self.evict(probe, now);
            (probe.way, probe.claimed) = (Some(way as u8), true);
        }
    }

    /// The last step: runs `update` on the flow's entry, which is made if there is none, and its slot's number.
    /// It can be taken again.
    #[inline(always)]
    pub fn with<T>(
        &mut self,
        probe: &mut Probe,
        flow: &Flow,
        now: Time,
        update: impl FnOnce(&mut FlowEntry, usize) -> T,
    ) -> T {
        let way = match probe.way.map(u32::from) {
            Some(way) if !probe.claimed && self.entries[probe.slot(way)].holds(flow) => way,
            _ => self.find_or_insert(probe, (flow.family, flow.src, flow.dst), now),
        };
        self.update(probe, way, now, update)
    }

    /// All steps at once.
    pub fn with_flow<T>(
        &mut self,
        (flow, tenant): (&Flow, usize),
        now: Time,
        update: impl FnOnce(&mut FlowEntry, usize) -> T,
    ) -> T {
        self.with(&mut self.locate(flow, tenant), flow, now, update)
    }

    /// The flow's entry and its slot's number. This does not count as a use.
    pub fn find_entry(&self, flow: &Flow) -> Option<(usize, &FlowEntry)> {
        let probe = self.locate(flow, 0);
        self.find(&probe, flow).map(|way| (probe.slot(way), &self.entries[probe.slot(way)]))
    }

    /// The flows in these slots, with their slots' numbers.
    pub fn entries(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, &FlowEntry)> {
        let used = |&slot: &usize| self.sets[slot / WAYS].tags[slot % WAYS] != EMPTY;
        let slots = (slots.start..slots.end.min(self.slots())).filter(used);
        slots.map(|slot| (slot, &self.entries[slot])).filter(|(_, entry)| !entry.is_empty())
    }

    /// Empties those of the slots whose flows are `chosen`, and returns how many.
    pub fn forget(&mut self, slots: Range<usize>, chosen: impl Fn(&Flow) -> bool) -> usize {
        let mut count = 0;
        for slot in slots.start..slots.end.min(self.slots()) {
            let (set, entry) = (&mut self.sets[slot / WAYS], &mut self.entries[slot]);
            if set.tags[slot % WAYS] != EMPTY && chosen(&entry.flow()) {
                (set.tags[slot % WAYS], set.kept_until[slot % WAYS]) =
                    (EMPTY, set.kept_until[slot % WAYS].wrapping_sub(note(PROTECTED)));
                (*entry, count) = (FlowEntry::zeroed(), count + 1);
            }
        }
        count
    }

    /// Puts a saved flow in the table and returns its slot's number, unless a later copy is there.
    pub fn restore(&mut self, saved: FlowEntry, tenant: usize, now: Time) -> Option<usize> {
        self.with_flow((&saved.flow(), tenant), now, |entry, slot| {
            (!entry.is_worth_saving() || saved.outlasts(entry)).then(|| {
                (*entry, entry.kept_until) = (saved, epoch(now) as u8);
                slot
            })
        })
    }

    fn sets_for(flows: usize) -> usize {
        (flows.min(Self::MAX_FLOWS) * 7 / 4).div_ceil(WAYS).max(1)
    }

    #[inline(always)]
    fn update<T>(
        &mut self,
        probe: &Probe,
        way: u32,
        now: Time,
        update: impl FnOnce(&mut FlowEntry, usize) -> T,
    ) -> T {
        let entry = &mut self.entries[probe.slot(way)];
        let result = update(entry, probe.slot(way));
        // The set's second line is written only when its note is well out of date.
        let retention = entry.retention();
        if is_stale(entry.kept_until, retention, now) {
            entry.kept_until = epoch(now).wrapping_add(retention) as u8;
            self.sets[probe.set as usize].keep(
                way as usize,
                epoch(now),
                retention,
                (u16::from(probe.group) & GROUP, self.is_shared),
            );
        }
        result
    }

    fn find(&self, probe: &Probe, flow: &Flow) -> Option<u32> {
        let mut matches = find_equal(&self.sets[probe.set as usize].tags, probe.tag);
        while matches != 0 && !self.entries[probe.slot(matches.trailing_zeros())].holds(flow) {
            matches &= matches - 1;
        }
        (matches != 0).then(|| matches.trailing_zeros())
    }

    /// The flow comes in parts, so that callers need not put it in memory.
    #[inline(never)]
    fn find_or_insert(
        &mut self,
        probe: &mut Probe,
        (family, src, dst): (Family, u128, u128),
        now: Time,
    ) -> u32 {
        let flow = &Flow { family, src, dst };
        let way = match probe.way.filter(|_| probe.claimed) {
            Some(way) => self.insert(probe, way.into(), flow, now),
            None => self.find(probe, flow).unwrap_or_else(|| {
                let way = self.evict(probe, now);
                self.insert(probe, way, flow, now)
            }),
        };
        (probe.way, probe.claimed) = (Some(way as u8), false);
        way
    }

    #[inline(always)]
    fn insert(&mut self, probe: &Probe, way: u32, flow: &Flow, now: Time) -> u32 {
        // These are written again, since another flow of the batch may have claimed or used the same way.
        let set = &mut self.sets[probe.set as usize];
        (set.tags[way as usize], set.kept_until[way as usize]) = (probe.tag, note(epoch(now)));
        let entry = &mut self.entries[probe.slot(way)];
        *entry = FlowEntry::new(flow, now);
        entry.kept_until = epoch(now) as u8;
        way
    }

    #[inline(always)]
    fn evict(&mut self, probe: &Probe, now: Time) -> u32 {
        let set = &mut self.sets[probe.set as usize];
        let mut candidates = find_equal(&set.tags, EMPTY);
        if candidates == 0 {
            // Shifted so that the latest possible note is the largest signed number, which SSE2 can compare.
            let shift = 0x7fffu16.wrapping_sub(note(epoch(now).wrapping_add(PROTECTED)) | GROUP);
            let least = set
                .kept_until
                .iter()
                .fold(i16::MAX, |least, note| least.min(note.wrapping_add(shift).cast_signed()));
            self.displaced += u64::from(least > i16::MAX - note(PROTECTED).cast_signed());
            candidates = find_equal(&set.kept_until, least.cast_unsigned().wrapping_sub(shift));
        }
        let turn = u32::from(probe.turn);
        let way = (candidates.rotate_right(turn).trailing_zeros() + turn) % WAYS as u32;
        set.tags[way as usize] = probe.tag;
        set.kept_until[way as usize] = note(epoch(now));
        way
    }
}

impl Set {
    #[inline(never)]
    fn keep(&mut self, way: usize, now: u16, retention: u16, (group, is_shared): (u16, bool)) {
        // Otherwise the notes of dead flows would wrap, and come to lie beyond this one's.
        let oldest = note(now.wrapping_sub(1024));
        for kept in &mut self.kept_until {
            *kept = if kept.wrapping_sub(oldest) > note(1024 + PROTECTED) | GROUP { oldest } else { *kept };
        }
        let is_protected = |&kept: &u16| {
            (UNPROTECTED + 1..=PROTECTED).contains(&(kept.wrapping_sub(note(now)) >> GROUP_BITS))
        };
        let has_room = || {
            let count = |mask| -> u16 {
                self.kept_until
                    .iter()
                    .map(|kept| u16::from(is_protected(kept) & ((kept ^ group) & mask == 0)))
                    .sum()
            };
            count(0) < MAX_PROTECTED_WAYS && (!is_shared || count(GROUP) < MAX_TENANT_WAYS)
        };
        self.kept_until[way] = match retention {
            PROTECTED if is_protected(&self.kept_until[way]) || has_room() => {
                note(now.wrapping_add(PROTECTED)) | group
            }
            _ => note(now.wrapping_add(retention.min(UNPROTECTED))),
        };
    }
}

impl Probe {
    /// One of 64, and the same for all of a flow's packets.
    #[inline(always)]
    pub fn bit(&self) -> u64 {
        1 << (self.tag % 64)
    }

    /// The slot that probably holds the flow, after [`FlowTable::search`].
    #[inline(always)]
    pub fn likely_slot(&self) -> Option<usize> {
        self.way.map(|way| self.slot(way.into()))
    }

    #[inline(always)]
    fn slot(&self, way: u32) -> usize {
        self.set as usize * WAYS + way as usize
    }
}

#[inline(always)]
fn is_stale(kept_until: u8, retention: u16, now: Time) -> bool {
    u16::from((epoch(now).wrapping_add(retention) as u8).wrapping_sub(kept_until)) > (retention / 8).min(4)
}

#[inline(always)]
fn note(epoch: u16) -> u16 {
    epoch << GROUP_BITS
}

/// Units of 4.3 s.
#[inline(always)]
fn epoch(time: Time) -> u16 {
    (time.0 >> 32) as u16
}

#[cfg(test)]
mod tests;
