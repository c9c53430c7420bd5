//! The part on the packet path: it draws packets at random, and leaves all else to the judge.
//!
//! Packets are spread over cells by tenant, kind and a few bits of the destination, and each cell is drawn from
//! at its own rate. A flood thus thins out the sample of its own cell, and not that of quieter traffic.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use siphasher::sip::SipHasher13;
use weir_wire::{Headers, Time, fragment, proto, tcp};

use crate::Amplifier;

/// The draws that can wait for the judge. Any more are lost, and counted.
pub const MAX_WAITING: usize = 16_384;

const CELL_BITS: u32 = 11;
const CELLS: usize = 1 << CELL_BITS;
/// A tenant has 8 lanes of 12 kinds, so it can fill only one in twenty of the cells.
const LANE_BITS: u32 = 3;
const PERIOD: Duration = Duration::from_millis(100);
/// Traffic that shares a cell with a flood does so for no longer.
const KEY_LIFE: Duration = Duration::from_secs(1);
/// The draws aimed at in a period: by all workers, and at least and at most by one.
const ALL_DRAWS: u32 = 24_576;
const OWN_DRAWS: (u32, u32) = (1_024, 6_144);
/// From each of these in a period, half as many packets are looked at. That costs quiet tenants draws, so it is
/// done only where time is short.
const BUSY_PACKETS: [f32; 2] = [100e3, 200e3];
/// The draws aimed at in one cell.
const MOST_QUOTA: f32 = 256.0;
const MOST_ONE_IN: f32 = (1 << 20) as f32;

/// One worker's. Made by [`crate::Judge::watcher`].
pub struct Watcher {
    /// For each cell, the packets up to and including its next draw. Never zero.
    left: Box<[u32; CELLS]>,
    cells: Box<[Cell; CELLS]>,
    keys: Keys,
    period_start: Time,
    keyed_at: Time,
    budget: u32,
    quota: f32,
    draws: u32,
    /// Seen in this period.
    packets: u64,
    /// Of each batch, before its packets are sorted into cells.
    halvings: u32,
    /// The packets that each one it is shown stands for.
    shown_one_in: f32,
    secret: Secret,
    queue: rtrb::Producer<Draw>,
    lost: Arc<AtomicU64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub(crate) headers: Headers,
    pub(crate) time: Time,
    pub(crate) weight: f32,
    pub(crate) tenant: u32,
}

#[derive(Clone, Copy)]
struct Cell {
    one_in: f32,
    /// What its draws of this period stand for.
    packets: f32,
}

#[derive(Clone, Copy, Default)]
struct Keys {
    halves: [u64; 2],
    cell: u64,
}

/// Random numbers that cannot be foretold from earlier ones, which a tenant's samples would give away.
struct Secret {
    hasher: SipHasher13,
    counter: u64,
}

impl Watcher {
    pub(crate) fn new(key: [u64; 2], queue: rtrb::Producer<Draw>, lost: Arc<AtomicU64>) -> Self {
        let mut secret = Secret { hasher: SipHasher13::new_with_keys(key[0], key[1]), counter: 0 };
        Self {
            left: Box::new([1; CELLS]),
            cells: Box::new([Cell { one_in: 1.0, packets: 0.0 }; CELLS]),
            keys: secret.keys(),
            period_start: Time(0),
            keyed_at: Time(0),
            budget: OWN_DRAWS.1,
            quota: MOST_QUOTA,
            draws: 0,
            packets: 0,
            halvings: 0,
            shown_one_in: 1.0,
            secret,
            queue,
            lost,
        }
    }

    /// For one that is shown only one packet in so many, at random.
    pub fn behind_sampling(self, one_in: u32) -> Self {
        Self { shown_one_in: one_in as f32, ..self }
    }

    /// Sees a batch of up to 64 packets. For each bit that is set in `places`, `packet` gives the packet in that
    /// place with its tenant's index.
    #[inline]
    pub fn watch<'a>(&mut self, now: Time, mut places: u64, packet: impl Fn(usize) -> (u32, &'a Headers)) {
        if now >= self.period_start + PERIOD {
            self.begin_period(now);
        }
        self.packets += u64::from(places.count_ones());
        for _ in 0..self.halvings {
            places &= self.secret.next();
        }
        let keys = self.keys;
        while places != 0 {
            let (tenant, headers) = packet(places.trailing_zeros() as usize);
            places &= places - 1;
            let cell = keys.cell(tenant, headers);
            self.left[cell] -= 1;
            if self.left[cell] == 0 {
                self.draw(now, cell, tenant, headers);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn draw(&mut self, time: Time, index: usize, tenant: u32, headers: &Headers) {
        let cell = &mut self.cells[index];
        let weight = cell.one_in * (1 << self.halvings) as f32 * self.shown_one_in;
        if self.queue.push(Draw { headers: *headers, time, weight, tenant }).is_err() {
            self.lost.fetch_add(1, Relaxed);
        }
        // A flood that begins within a period must not have all its packets drawn.
        cell.packets += cell.one_in;
        cell.one_in = cell.one_in.max(cell.packets / self.quota).min(MOST_ONE_IN);
        self.left[index] = self.secret.gap(cell.one_in);
        self.draws += 1;
        if self.draws.is_multiple_of(self.budget / 4) && self.draws >= self.budget / 2 {
            self.quota = (self.quota / 4.0).max(0.125);
        }
    }

    /// Fits each cell's rate to its last period. Gaps have no memory, so drawing one anew biases nothing.
    #[cold]
    #[inline(never)]
    fn begin_period(&mut self, now: Time) {
        let periods = (now - self.period_start).div_duration_f32(PERIOD);
        (self.period_start, self.draws, self.quota) = (now, 0, MOST_QUOTA);
        let packets = std::mem::take(&mut self.packets) as f32 / periods;
        self.halvings = BUSY_PACKETS.into_iter().filter(|&busy| packets >= busy).count() as u32;
        // The judge and every watcher hold the count of lost draws.
        let watchers = Arc::strong_count(&self.lost).saturating_sub(1).max(1);
        self.budget = (ALL_DRAWS / watchers as u32).clamp(OWN_DRAWS.0, OWN_DRAWS.1);
        // A cell without a draw need not have been idle.
        for cell in &mut *self.cells {
            cell.packets = cell.packets.max(cell.one_in - 1.0) / periods;
        }
        while self.cells.iter().map(|cell| cell.packets.min(self.quota)).sum::<f32>() > self.budget as f32 {
            self.quota *= 0.7;
        }
        if now >= self.keyed_at + KEY_LIFE {
            (self.keyed_at, self.keys) = (now, self.secret.keys());
            // Nothing is known of the new cells, so each starts like a typical old one.
            let mut counts = self.cells.map(|cell| cell.packets);
            let median = *counts.select_nth_unstable_by(CELLS / 2, f32::total_cmp).1;
            self.cells.iter_mut().for_each(|cell| cell.packets = median);
        }
        for (cell, left) in self.cells.iter_mut().zip(&mut *self.left) {
            let one_in = (std::mem::take(&mut cell.packets) / self.quota).clamp(1.0, MOST_ONE_IN);
            if one_in != cell.one_in {
                (cell.one_in, *left) = (one_in, self.secret.gap(one_in));
            }
        }
    }
}

impl Keys {
    /// No branch depends on the packet, since a flood can make any of them unpredictable.
    #[inline(always)]
    fn cell(&self, tenant: u32, headers: &Headers) -> usize {
        let is_udp = headers.proto == proto::UDP;
        let is_amplified = is_udp & Amplifier::at(headers.sport).is_some();
        let kind = u64::from(headers.tcp_flags & (tcp::SYN | tcp::RST | tcp::ACK))
            | u64::from(is_udp)
            | u64::from(is_amplified) << 3
            | u64::from(headers.fragment & fragment::LATER) << 4;
        let [high, low] = [(headers.dst >> 64) as u64, headers.dst as u64];
        let lane = high.wrapping_mul(self.halves[0]).wrapping_add(low.wrapping_mul(self.halves[1]));
        let stratum = u64::from(tenant) << 9 | kind << LANE_BITS | lane >> (64 - LANE_BITS);
        (stratum.wrapping_mul(self.cell) >> (64 - CELL_BITS)) as usize
    }
}

impl Secret {
    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.hasher.hash(&self.counter.to_le_bytes())
    }

    fn keys(&mut self) -> Keys {
        Keys { halves: [self.next() | 1, self.next() | 1], cell: self.next() | 1 }
    }

    /// Geometric, so that every packet has the same chance, wherever in a pattern it stands.
    fn gap(&mut self, one_in: f32) -> u32 {
        if one_in <= 1.0 {
            return 1;
        }
        let uniform = ((self.next() >> 40) + 1) as f32 / (1 << 24) as f32;
        1 + (uniform.ln() / (-one_in.recip()).ln_1p()) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows it that many packets in each period, and returns the draws of each.
    fn draws(periods: u64, packets: u32, packet: impl Fn(u32) -> (u32, Headers)) -> Vec<Vec<Draw>> {
        let (producer, mut consumer) = rtrb::RingBuffer::new(MAX_WAITING);
        let lost = Arc::new(AtomicU64::new(0));
        let mut watcher = Watcher::new([1, 2], producer, lost.clone());
        let packets: Vec<_> = (0..packets).map(packet).collect();
        let period = |period| {
            for batch in packets.chunks(64) {
                let places = u64::MAX >> (64 - batch.len());
                watcher.watch(Time(period * 100_000_000), places, |at| (batch[at].0, &batch[at].1));
            }
            std::iter::from_fn(|| consumer.pop().ok()).collect()
        };
        let draws = (0..periods).map(period).collect();
        assert_eq!(lost.load(Relaxed), 0);
        draws
    }

    fn estimate(draws: &[Vec<Draw>], of: impl Fn(&Draw) -> bool) -> f32 {
        draws.iter().flatten().filter(|draw| of(draw)).map(|draw| draw.weight).sum()
    }

    #[test]
    fn no_place_in_a_pattern_is_drawn_more_or_less_often() {
        let draws = draws(40, 262_144, |n| (0, Headers { ttl: (n % 4) as u8, ..Headers::default() }));
        for ttl in 0..4 {
            let share = estimate(&draws, |draw| draw.headers.ttl == ttl) / (40.0 * 262_144.0);
            assert!((0.23..0.27).contains(&share), "{share}");
        }
    }

    #[test]
    fn a_quiet_tenant_is_drawn_in_full_beside_a_flood_and_one_in_four_beside_any() {
        for (flood, expected) in [(80_000, 1_000..=1_000), (400_000, 220..=290)] {
            let draws = draws(11, flood, |n| (u32::from(n % (flood / 100) == 0), Headers::default()));
            let own = draws[1..].iter().flatten().filter(|draw| draw.tenant == 1).count();
            assert!(expected.contains(&own), "{own}");
        }
    }

    #[test]
    fn the_draws_keep_to_their_budget_when_every_cell_is_busy() {
        let draws = draws(12, 400_000, |n| (n % 16_384, Headers::default()));
        assert!(draws[1..].iter().all(|draws| draws.len() < 2 * OWN_DRAWS.1 as usize));
        assert!((0.97..1.03).contains(&(estimate(&draws, |_| true) / 4.8e6)));
    }
}
