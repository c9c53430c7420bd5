//! Judges a round by the difference of the gate's log and the party's.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::difference::{Difference, Strata};
use crate::edges::Edges;
use crate::sketch::{COLUMNS, Print, ROWS, STRATA};
use crate::{Connection, Seen, Sketch};

/// An honest path with independent losses at the allowed rate raises an alarm in one round of 10^9, or fewer.
const SURPRISE: f64 = 9.0 * std::f64::consts::LN_10;
const MAX_CONNECTIONS: usize = 20;

/// Takes the rounds one after the other.
pub struct Auditor {
    side: Side,
    allowed: Allowance,
    before: Option<Comparison>,
    /// With whether it has been judged.
    last: Option<(Comparison, bool)>,
}

/// Where the party stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before the gate. What others add to its traffic does it no wrong, since it cannot sway the filter.
    Neighbour,
    Tenant,
}

/// Shares of the packets sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allowance {
    pub loss: f64,
    pub injection: f64,
}

/// One round, whole at both ends.
pub struct Comparison {
    round: u64,
    /// In the gate's log, and in the party's.
    packets: [u64; 2],
    by_cell: [Box<[u32]>; 2],
    /// The gate's less the party's.
    difference: Difference,
    edges: Option<Edges>,
    missed: u64,
    malformed: u64,
    unmarked: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Estimate {
    pub sent: u64,
    pub seen: u64,
    pub dropped: u64,
    pub injected: u64,
    /// The share of the packets that could be told apart. At 1 nothing is estimated.
    pub sample: f64,
    /// The fewest dropped packets that would have raised an alarm, 99 times in 100.
    pub smallest_visible_loss: u64,
    pub dropped_too_many: bool,
    pub injected_too_many: bool,
    /// Those that differ most, with the packets that are known to be theirs.
    pub connections: Vec<Differing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Differing {
    pub connection: Connection,
    pub dropped: u64,
    pub injected: u64,
}

/// What is known of the packets that only one log has.
#[derive(Clone, Copy, Default)]
struct Excess {
    /// Different packets in the sample.
    sampled: u64,
    /// All that were read out, with their copies.
    found: u64,
    /// What the counts alone prove.
    counted: u64,
}

impl Comparison {
    /// The sketch is the sum of all gates' for the round.
    pub fn new(gate: Sketch, Seen { round, missed, malformed, sketch, edges, unmarked, .. }: Seen) -> Self {
        let (packets, by_cell) = ([gate.packets(), sketch.packets()], [gate.counts(), sketch.counts()]);
        Self {
            round,
            packets,
            by_cell,
            difference: Difference::new(gate, &sketch),
            edges,
            missed,
            malformed,
            unmarked,
        }
    }

    /// By how many packets one log's cells exceed the other's of this round and those beside it. This shows many
    /// copies of one packet, also outside the sample. Each packet is in every row, so any row gives a lower bound.
    fn beyond_counts(&self, log: usize, beside: &[&Self]) -> u64 {
        let others =
            |cell: usize| beside.iter().chain([&self]).map(move |it| u64::from(it.by_cell[1 - log][cell]));
        let beyond = |cell: usize| u64::from(self.by_cell[log][cell]).saturating_sub(others(cell).sum());
        let row = |row: usize| (row * COLUMNS..(row + 1) * COLUMNS).map(beyond).sum::<u64>();
        (0..STRATA).filter_map(|stratum| (stratum * ROWS..(stratum + 1) * ROWS).map(row).max()).sum()
    }

    /// The most copies of a packet that the party, or else the gate, may have logged here and the other in the
    /// round beside this one. The gate's may be masked by as many that crossed at this round's far end.
    fn may_have_crossed(&self, print: Print, beside: u64, by_party: bool) -> i64 {
        let near = |at_end| self.edges.as_ref().map_or(0, |edges| edges.copies(print, at_end));
        let (surplus, is_before) = (self.difference.copies(print), self.round < beside);
        if by_party { near(is_before).max(-surplus) } else { (surplus + near(!is_before)).max(0) }
    }
}

impl Auditor {
    pub fn new(side: Side, allowed: Allowance) -> Self {
        Self { side, allowed, before: None, last: None }
    }

    /// Takes the next round, or `None` if that is not whole. Returns the rounds that are now settled, each with
    /// its estimate unless a round beside it is lacking. One with marks is settled at once, and any other a round
    /// later.
    pub fn take(&mut self, next: Option<Comparison>) -> Vec<(u64, Option<Estimate>)> {
        let mut settled = Vec::new();
        let follows = |last: &Comparison| next.as_ref().filter(|next| next.round == last.round + 1);
        if let Some((last, false)) = &self.last {
            let beside = self.before.as_ref().zip(follows(last));
            settled.push((last.round, beside.map(|(before, after)| self.judge(last, &[before, after]))));
        }
        self.before = self.last.take().map(|(last, _)| last).filter(|last| follows(last).is_some());
        if let Some(next) = next {
            // Packets without a mark may be those that followed the contract's end, by a clock that is ahead.
            let is_settled = self.before.is_none() || (next.edges.is_none() && next.unmarked == 0);
            if is_settled {
                settled.push((next.round, self.before.as_ref().map(|_| self.judge(&next, &[]))));
            }
            self.last = Some((next, is_settled));
        }
        settled
    }

    fn judge(&self, round: &Comparison, beside: &[&Comparison]) -> Estimate {
        let is_marked = round.edges.is_none();
        let beside = if is_marked { &[] } else { beside };
        let usable = |other: &&Comparison| {
            other.difference.read.and(other.edges.as_ref().map_or(Strata::ALL, Edges::kept))
        };
        let sample = beside.iter().map(usable).fold(round.difference.read, Strata::and);
        // The sending end's log, and the receiving end's.
        let (from, to) = if self.side == Side::Tenant { (0, 1) } else { (1, 0) };

        let (mut excess, mut connections) = ([Excess::default(); 2], HashMap::<_, [u64; 2]>::default());
        for (&print, surplus) in &round.difference.packets {
            let log = usize::from(surplus.copies < 0);
            let crossed: i64 =
                beside.iter().map(|other| other.may_have_crossed(print, round.round, log == 0)).sum();
            let copies = (surplus.copies.abs() - crossed).max(0) as u64;
            if copies > 0 && (is_marked || sample.hold(print)) {
                excess[log].sampled += u64::from(sample.hold(print));
                excess[log].found += copies;
                surplus.connection.inspect(|&known| connections.entry(known).or_default()[log] += copies);
            }
        }
        for log in [0, 1] {
            let others = beside.iter().chain([&round]).map(|other| other.packets[1 - log]);
            let found = if is_marked { excess[1 - log].found } else { 0 };
            excess[log].counted = others
                .fold(round.packets[log].saturating_add(found), u64::saturating_sub)
                .max(round.beyond_counts(log, beside));
        }
        excess[1].found += round.malformed;
        excess[1].counted = excess[1].counted.saturating_add(round.malformed);

        let (sent, seen, share) = (round.packets[from], round.packets[to], sample.share());
        let (mut dropped, mut injected) = (excess[from].estimate(share), excess[to].estimate(share));
        // Both logs then hold the same round's packets, so the two differ by a known number.
        match seen.checked_sub(sent) {
            Some(gain) if is_marked => injected = dropped.saturating_add(gain),
            None if is_marked => dropped = injected.saturating_add(sent - seen),
            _ => {}
        }
        let missed = beside.iter().chain([&round]).map(|other| other.missed).sum::<u64>();
        let honest_loss = self.allowed.loss * sent as f64 + if from == 0 { missed as f64 } else { 0.0 };
        Estimate {
            sent,
            seen,
            dropped,
            injected,
            sample: share,
            smallest_visible_loss: smallest_visible(honest_loss, if is_marked { 1.0 } else { share }),
            dropped_too_many: excess[from].exceeds(honest_loss, share),
            injected_too_many: from == 0 && excess[to].exceeds(self.allowed.injection * sent as f64, share),
            connections: most_differing(connections, (from, to)),
        }
    }
}

impl Allowance {
    /// Whether honest loss cannot explain that so many of the packets are gone.
    pub fn is_exceeded(&self, lost: u64, packets: u64) -> bool {
        is_surprising(lost, self.loss * packets as f64)
    }
}

impl Excess {
    /// Copies of one packet fall in one stratum together, so only different packets are scaled.
    fn estimate(self, share: f64) -> u64 {
        let unsampled = if share > 0.0 { self.sampled as f64 * (1.0 / share - 1.0) } else { 0.0 };
        (self.found + unsampled.round() as u64).max(self.counted)
    }

    fn exceeds(self, honest: f64, share: f64) -> bool {
        is_surprising(self.sampled, honest * share) || is_surprising(self.found.max(self.counted), honest)
    }
}

/// By Chernoff's bound on the tail of a Poisson distribution.
fn is_surprising(count: u64, mean: f64) -> bool {
    let count = count as f64;
    count > mean && count * (count / mean).ln() - (count - mean) > SURPRISE
}

fn smallest_visible(honest: f64, share: f64) -> u64 {
    let mean = honest * share;
    let (mut usual, mut alarming) = (mean as u64, (4.0 * mean + 2.0 * SURPRISE) as u64);
    while alarming - usual > 1 {
        let between = usual.midpoint(alarming);
        *(if is_surprising(between, mean) { &mut alarming } else { &mut usual }) = between;
    }
    let count = alarming as f64;
    // A sample falls short of this in one round of 100.
    if share < 1.0 { ((count + 2.33 * count.sqrt() + 1.3) / share).ceil() as u64 } else { alarming }
}

fn most_differing(all: HashMap<Connection, [u64; 2]>, (from, to): (usize, usize)) -> Vec<Differing> {
    let differing =
        |(connection, only): (_, [u64; 2])| Differing { connection, dropped: only[from], injected: only[to] };
    let mut all: Vec<_> = all.into_iter().map(differing).collect();
    all.sort_by_cached_key(|one| (Reverse(one.dropped + one.injected), one.connection.to_string()));
    all.truncate(MAX_CONNECTIONS);
    all
}
