//! One worker's packet logs. A gate has them for each tenant under contract, and a grantor for each that audits.

use std::sync::Arc;

use weir_audit::{Log, Observer, Page};
use weir_table::PrefixMap;
use weir_wire::{Address, Frame, Headers, Time};

use crate::packet::inner;
use crate::{Batch, ByReason, Map, Note, Reason, Target};

/// Both tables are by tenant, and empty while they hold nothing.
#[derive(Default)]
pub struct Logs {
    rounds: Vec<Option<Box<RoundLogs>>>,
    observers: Vec<Option<Box<Watch>>>,
}

/// What a gate records of one tenant in one round.
pub struct RoundLogs {
    pub round: u64,
    pub outcomes: Outcomes,
    /// What went out, by the index of its tunnel. The first also takes what went by none.
    pub outlets: Vec<(usize, Log)>,
    /// What came in, by neighbour. A neighbour keeps its place from round to round.
    pub inlets: Vec<Option<(Log, Outcomes)>>,
    pub senders: Arc<Senders>,
    /// The sources that the outlets leave out.
    pub unlogged: Option<Arc<PrefixMap>>,
}

/// The place of each source MAC address's neighbour.
#[derive(Default)]
pub struct Senders(Map<u64, u16>);

#[derive(Clone, Default)]
pub struct Outcomes {
    pub arrived: u64,
    pub forwarded: u64,
    pub dropped: ByReason<u64>,
}

struct Watch {
    observer: Observer,
    /// The gates whose tunnels the contract covers. Empty for all.
    gates: Arc<[Address]>,
}

impl Logs {
    /// Returns the round that ends.
    pub fn swap(&mut self, tenant: usize, next: Option<Box<RoundLogs>>) -> Option<Box<RoundLogs>> {
        replace(&mut self.rounds, tenant, next)
    }

    /// As [`Observer::turn`].
    pub fn turn(&mut self, tenant: usize, page: Box<Page>, gates: &Arc<[Address]>) -> Option<Box<Page>> {
        let new = || Box::new(Watch { observer: Observer::default(), gates: gates.clone() });
        let mut watch = replace(&mut self.observers, tenant, None).unwrap_or_else(new);
        let ended = watch.observer.turn(page);
        replace(&mut self.observers, tenant, Some(watch));
        ended
    }

    pub fn stop_observing(&mut self, tenant: usize) {
        replace(&mut self.observers, tenant, None);
    }

    #[inline(always)]
    pub(crate) fn are_kept(&self) -> bool {
        !self.rounds.is_empty()
    }

    /// Takes a batch that has been parsed and no more.
    #[inline(never)]
    pub(crate) fn arrive(&mut self, batch: &mut Batch) {
        let mut left = batch.live();
        while let Some((target, group)) = batch.next_group(&mut left) {
            let Some(logs) = self.of(target) else { continue };
            logs.outcomes.arrived += u64::from(group.len());
            // Frames mostly come in trains from one sender.
            let mut last = (u64::MAX, Note::NO_INLET);
            for index in group {
                let Some((frame, headers, note)) = batch.get(index) else { continue };
                let Some(&mac) = frame.bytes().get(6..).and_then(<[u8]>::first_chunk) else { continue };
                let sender = Senders::number(mac);
                if sender != last.0 {
                    last = (sender, logs.senders.place(sender));
                }
                note.inlet = last.1;
                if let Some((log, outcomes)) = logs.inlet(note) {
                    outcomes.arrived += 1;
                    log.add(headers, headers.ip(frame.bytes()));
                }
            }
        }
    }

    /// Comes just before the packets are wrapped, so that each has the mark of the log that it will be in.
    #[inline(never)]
    pub(crate) fn mark(&mut self, batch: &mut Batch) {
        let mut left = batch.live();
        while let Some((target, group)) = batch.next_group(&mut left) {
            let mark = self.of(target).map_or(0, |logs| weir_audit::Rounds::mark(logs.round));
            group.for_each(|index| batch.notes[index].mark = mark);
        }
    }

    /// Takes packets that have one target. `None` is for wrapped ones that are forwarded.
    #[inline(never)]
    pub(crate) fn end<'a>(
        &mut self,
        target: Target,
        packets: impl Iterator<Item = (&'a Frame, &'a Headers, &'a Note)> + Clone,
        dropped: Option<Reason>,
    ) {
        let Some(logs) = self.of(target) else { return };
        packets.clone().for_each(|(_, _, note)| logs.count(note, dropped, 1));
        if dropped.is_none() {
            for (frame, headers, note) in packets {
                if let Some(log) = logs.outlet((headers, note)) {
                    log.add(headers, inner(frame, headers));
                }
            }
        }
    }

    /// For a packet that was lost between workers.
    pub(crate) fn lose(&mut self, note: &Note) {
        self.of(note.target).into_iter().for_each(|logs| logs.count(note, Some(Reason::Overload), 1));
    }

    /// For a fragment that another stands for in the counts.
    pub(crate) fn depart(&mut self, (headers, note): (&Headers, &Note), ip: &[u8]) {
        let outlet = self.of(note.target).and_then(|logs| logs.outlet((headers, note)));
        outlet.into_iter().for_each(|log| log.add(headers, ip));
    }

    /// Takes back a departure for which the port had no room.
    #[cold]
    pub(crate) fn take_back(&mut self, (headers, note): (&Headers, &Note), ip: &[u8]) {
        let outlet = self.of(note.target).and_then(|logs| logs.outlet((headers, note)));
        outlet.into_iter().for_each(|log| log.take_back(headers, ip));
    }

    /// Takes back the count of such a packet.
    #[cold]
    pub(crate) fn recall(&mut self, note: &Note) {
        self.of(note.target).into_iter().for_each(|logs| logs.count(note, None, -1));
        self.lose(note);
    }

    /// Takes a packet that a grantor has unwrapped.
    #[inline]
    pub(crate) fn observe(
        &mut self,
        now: Time,
        gate: Address,
        (headers, note): (&Headers, &Note),
        ip: &[u8],
    ) {
        if let Some(Some(watch)) = self.observers.get_mut(note.target.tenant())
            && (watch.gates.is_empty() || watch.gates.contains(&gate))
        {
            watch.observer.observe(now, note.mark, headers, ip);
        }
    }

    #[inline(always)]
    fn of(&mut self, target: Target) -> Option<&mut RoundLogs> {
        self.rounds.get_mut(target.tenant())?.as_deref_mut()
    }
}

impl RoundLogs {
    #[inline(always)]
    fn outlet(&mut self, (headers, note): (&Headers, &Note)) -> Option<&mut Log> {
        let Self { outlets, unlogged, .. } = self;
        if unlogged.as_ref().is_some_and(|unlogged| unlogged.get(headers.source()).is_some()) {
            return None;
        }
        let place = outlets.iter().skip(1).position(|(tunnel, _)| *tunnel == usize::from(note.tunnel));
        outlets.get_mut(place.map_or(0, |place| place + 1)).map(|(_, log)| log)
    }

    #[inline(always)]
    fn count(&mut self, note: &Note, dropped: Option<Reason>, packets: i64) {
        let change = |outcomes: &mut Outcomes| {
            let count =
                dropped.map_or(&mut outcomes.forwarded, |reason| &mut outcomes.dropped[reason as usize]);
            *count = count.wrapping_add_signed(packets);
        };
        change(&mut self.outcomes);
        self.inlet(note).into_iter().for_each(|(_, outcomes)| change(outcomes));
    }

    #[inline(always)]
    fn inlet(&mut self, note: &Note) -> Option<&mut (Log, Outcomes)> {
        self.inlets.get_mut(usize::from(note.inlet))?.as_mut()
    }
}

impl Senders {
    #[inline(always)]
    fn number(mac: [u8; 6]) -> u64 {
        let mut bytes = [0; 8];
        bytes[..6].copy_from_slice(&mac);
        u64::from_le_bytes(bytes)
    }

    #[inline(never)]
    fn place(&self, sender: u64) -> u16 {
        self.0.get(&sender).copied().unwrap_or(Note::NO_INLET)
    }
}

impl FromIterator<([u8; 6], u16)> for Senders {
    fn from_iter<T: IntoIterator<Item = ([u8; 6], u16)>>(places: T) -> Self {
        Self(places.into_iter().map(|(mac, place)| (Self::number(mac), place)).collect())
    }
}

fn replace<T>(table: &mut Vec<Option<T>>, index: usize, new: Option<T>) -> Option<T> {
    table.resize_with(table.len().max(index + 1), || None);
    let old = std::mem::replace(&mut table[index], new);
    while table.pop_if(|last| last.is_none()).is_some() {}
    old
}
