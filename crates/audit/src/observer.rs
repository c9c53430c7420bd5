//! A party's own log, by its own clock.

use std::time::Duration;

use weir_wire::{Headers, Time};

use crate::edges::Edges;
use crate::{Key, Log, Rounds, Sketch};

/// Holds the page of the present round. Where packets carry a round's mark, it holds those of the two nearest.
#[derive(Default)]
pub struct Observer {
    older: Option<Box<Page>>,
    newer: Option<Box<Page>>,
}

/// One round of an observer.
pub struct Page {
    round: u64,
    log: Log,
    start: Time,
    /// Between its first and its last quarter.
    middle: std::ops::Range<Time>,
    unmarked: u64,
    is_whole: bool,
}

/// What a party saw in one round.
pub struct Seen {
    pub round: u64,
    /// False if it was not watching all the time.
    pub is_whole: bool,
    /// Packets that it failed to look at, whatever they were.
    pub missed: u64,
    /// Packets for the tenant that no gate would forward, and so no log can take.
    pub malformed: u64,
    /// Packets that the contract leaves out of the logs.
    pub unlogged: u64,
    pub(crate) sketch: Sketch,
    pub(crate) edges: Option<Edges>,
    /// Packets that should have had the mark of this round or one beside it, and did not.
    pub(crate) unmarked: u64,
}

impl Observer {
    /// How long before its round a page is due.
    pub fn lead(rounds: Rounds, is_marked: bool) -> Duration {
        if is_marked { rounds.length() / 2 } else { Duration::ZERO }
    }

    /// Takes the page that is due, and returns the one that ends.
    pub fn turn(&mut self, mut page: Box<Page>) -> Option<Box<Page>> {
        let (round, is_marked) = (page.round, page.log.edges.is_none());
        page.is_whole = self.newer.as_ref().is_some_and(|newer| newer.round + 1 == round);
        let before = self.newer.replace(page);
        let mut ended = if is_marked { std::mem::replace(&mut self.older, before) } else { before }?;
        ended.is_whole &= ended.round + 1 + u64::from(is_marked) == round;
        Some(ended)
    }

    #[inline]
    pub fn observe(&mut self, now: Time, mark: u8, headers: &Headers, ip: &[u8]) {
        let Some(newer) = self.newer.as_deref_mut() else { return };
        if newer.log.edges.is_some() {
            return match newer.middle.contains(&now) {
                true => newer.log.add(headers, ip),
                false => newer.log.add_near_edge(now >= newer.middle.end, headers, ip),
            };
        }
        let is_newer = mark == Rounds::mark(newer.round);
        let page = match self.older.as_deref_mut() {
            Some(older) if mark == Rounds::mark(older.round) || (!is_newer && now < newer.start) => older,
            _ => newer,
        };
        page.unmarked += u64::from(mark != Rounds::mark(page.round));
        page.log.add(headers, ip);
    }
}

impl Page {
    /// Up to this `edge_room`, no packet allocates, and a page stays under 1 MB. More is taken only as packets need it.
    pub const READY_ROOM: usize = 14_000;

    /// `start` is on the clock that [`Observer::observe`] is given. Where packets have no marks, `edge_room` is the
    /// number of those near the round's ends that can be told apart, at 40 bytes each.
    pub fn new(key: Key, (round, rounds): (u64, Rounds), start: Time, edge_room: Option<usize>) -> Box<Self> {
        let (mut log, quarter) = (Log::new(key), rounds.length() / 4);
        log.edges = edge_room.map(Edges::new);
        let middle = start + quarter..start + 3 * quarter;
        Box::new(Self { round, log, start, middle, unmarked: 0, is_whole: false })
    }

    pub fn finish(mut self) -> Seen {
        self.log.flush();
        let Self { round, is_whole, unmarked, .. } = self;
        let edges = self.log.edges.take();
        Seen {
            round,
            is_whole,
            missed: 0,
            malformed: 0,
            unlogged: 0,
            sketch: self.log.finish(),
            edges,
            unmarked,
        }
    }
}

impl Seen {
    /// Adds what another worker saw.
    pub fn merge(&mut self, other: &Self) {
        self.is_whole &= other.is_whole && other.round == self.round;
        self.missed += other.missed;
        self.malformed += other.malformed;
        self.unlogged += other.unlogged;
        self.unmarked += other.unmarked;
        self.sketch.merge(&other.sketch);
        self.edges.iter_mut().zip(&other.edges).for_each(|(edges, other)| edges.merge(other));
    }
}
