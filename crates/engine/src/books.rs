//! One worker's record of where tenants' packets ended: counts for each tenant, and samples.

use std::time::Duration;

use weir_admit::{Bucket, Pace};
use weir_table::{KeyedHash, prefetch};
use weir_wire::{Frame, Headers, Time};

use crate::packet::inner;
use crate::{ByReason, Counters, Logs, Note, Reason, Target};

/// For each reason. Rare reasons are thus recorded in full, whatever a flood does to the common ones.
const DROPS_PER_SECOND: f64 = 20.0;
/// A flow's drops for one reason are recorded once in each period of 17 s.
const PERIOD_SHIFT: u32 = 34;
const RECORDED_CELLS: usize = 1 << 14;
/// About this many packets are drawn in each period, or all if there are fewer.
const DRAWS: u64 = 100;
const DRAW_PERIOD: Duration = Duration::from_millis(100);
const MAX_ONE_IN: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TenantCounters {
    pub forwarded: Volume,

    pub dropped: ByReason<Volume>,
    /// What monitor mode forwarded instead, and which `forwarded` includes.
    pub pardoned: ByReason<Volume>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub packets: u64,
    /// Of IP packets.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Forwarded,
    Dropped(Reason),
    /// It would have been dropped, but for monitor mode. It is forwarded later, which is a fate of its own.
    Pardoned(Reason),
}

/// One packet with its fate.
pub struct Sample<'a> {
    pub time: Time,
    pub target: Target,
    pub fate: Fate,
    /// The line of the rule that matched.
    pub rule: Option<u32>,
    pub headers: &'a Headers,
    /// The IP packet. A forwarded one has its TTL lowered.
    pub packet: &'a [u8],
    /// How many packets it stands for, if it was drawn from all at random. Otherwise it is only the first drop
    /// of its flow for its reason in a while.
    pub weight: Option<u32>,
}

pub(crate) struct Books {
    pub(crate) counters: Counters,
    /// By index, for every tenant of the plan.
    pub(crate) tenants: Vec<TenantCounters>,
    pub(crate) logs: Logs,
    one_in: u32,
    until_draw: u32,
    /// The start of the present period, and the packets that its draws stand for.
    period: (Time, u64),
    drops: [Bucket; Reason::ALL.len()],
    recorded: Box<[u32]>,
    hash: KeyedHash,
    random: fastrand::Rng,
}

impl Books {
    pub(crate) fn new(tenants: usize, random: &mut impl FnMut() -> u64) -> Self {
        Self {
            counters: Counters::default(),
            tenants: vec![TenantCounters::default(); tenants],
            logs: Logs::default(),
            one_in: 1,
            until_draw: 1,
            period: (Time(0), 0),
            drops: std::array::from_fn(|_| {
                Bucket::new(Pace::new(DROPS_PER_SECOND, Duration::from_secs(5), 1))
            }),
            recorded: vec![0; RECORDED_CELLS].into(),
            hash: KeyedHash::new(&mut *random),
            random: fastrand::Rng::with_seed(random()),
        }
    }

    /// Fits the share that is drawn to the traffic of the period, if that is over.
    #[inline]
    pub(crate) fn pace_draws(&mut self, now: Time) {
        let (start, packets) = self.period;
        if now >= start + DRAW_PERIOD {
            let periods = ((now - start).as_nanos() / DRAW_PERIOD.as_nanos()) as u64;
            let one_in = (packets / periods / DRAWS).clamp(1, MAX_ONE_IN) as u32;
            if one_in < self.one_in {
                self.until_draw = self.until_draw.min(one_in);
            }
            (self.one_in, self.period) = (one_in, (now, 0));
        }
    }

    #[inline(always)]
    pub(crate) fn fetch(&self, target: Target) {
        self.tenants.get(target.tenant()).into_iter().for_each(|tenant| prefetch(&tenant.forwarded));
    }

    /// Counts packets that have one target and one fate, and gives `take` those that are samples.
    #[inline(always)]
    pub(crate) fn enter<'a>(
        &mut self,
        now: Time,
        target: Target,
        packets: impl Iterator<Item = (&'a Frame, &'a Headers, &'a Note)> + Clone,
        fate: Fate,
        mut take: impl FnMut(Sample),
    ) {
        let Some(tenant) = self.tenants.get_mut(target.tenant()) else { return };
        let (volume, reason) = match fate {
            Fate::Forwarded => (&mut tenant.forwarded, None),
            Fate::Dropped(reason) => (&mut tenant.dropped[reason as usize], Some(reason)),
            Fate::Pardoned(reason) => (&mut tenant.pardoned[reason as usize], Some(reason)),
        };
        let mut own = Volume::default();
        packets.clone().for_each(|(_, headers, _)| own.add(headers));
        *volume += own;
        if self.logs.are_kept() && !matches!(fate, Fate::Pardoned(_)) {
            self.logs.end(target, packets.clone(), reason);
        }
        let seeks_news = |books: &Self| reason.filter(|&reason| books.drops[reason as usize].has_tokens(now));
        if u64::from(self.until_draw) > own.packets && seeks_news(self).is_none() {
            self.until_draw -= own.packets as u32;
            return;
        }
        for (frame, headers, note) in packets {
            self.until_draw -= 1;
            let weight = (self.until_draw == 0).then(|| self.draw());
            let is_news = seeks_news(self).is_some_and(|reason| self.is_news(now, headers, reason));
            if weight.is_some() || is_news {
                let packet =
                    if fate == Fate::Forwarded { inner(frame, headers) } else { headers.ip(frame.bytes()) };
                take(Sample { time: now, target, fate, rule: note.rule, headers, packet, weight });
            }
        }
    }

    /// For the pieces of a packet before the last, which is entered.
    pub(crate) fn add_forwarded_bytes(&mut self, note: &Note, bytes: u32) {
        if let Some(tenant) = self.tenants.get_mut(note.target.tenant()) {
            tenant.forwarded.bytes += u64::from(bytes);
        }
    }

    /// Takes back a packet that was entered as forwarded, and that its port had no room for.
    #[cold]
    pub(crate) fn recall(&mut self, (headers, note): (&Headers, &Note), ip: &[u8]) {
        self.logs.take_back((headers, note), ip);
        self.logs.recall(note);
        if let Some(TenantCounters { forwarded, dropped, .. }) = self.tenants.get_mut(note.target.tenant()) {
            (forwarded.packets, forwarded.bytes) =
                (forwarded.packets - 1, forwarded.bytes - u64::from(headers.length));
            dropped[Reason::Overload as usize].add(headers);
        }
    }

    /// The gaps are random, so that no periodic traffic hides between them.
    #[cold]
    fn draw(&mut self) -> u32 {
        let weight = self.one_in;
        self.period.1 += u64::from(weight);
        // A flood that begins within a period must not have all its packets drawn.
        if self.period.1 > 4 * DRAWS * u64::from(weight) {
            self.one_in = (self.period.1 / DRAWS).min(MAX_ONE_IN) as u32;
        }
        self.until_draw = self.random.u32(1..2 * self.one_in);
        weight
    }

    #[inline(never)]
    fn is_news(&mut self, now: Time, headers: &Headers, reason: Reason) -> bool {
        let hash = self.hash.pair(headers.src, headers.dst).wrapping_add((reason as u64) << 32);
        let note = (hash ^ now.0 >> PERIOD_SHIFT) as u32;
        std::mem::replace(&mut self.recorded[(hash >> 32) as usize % RECORDED_CELLS], note) != note
            && self.drops[reason as usize].take(now, 1)
    }
}

impl Volume {
    #[inline(always)]
    fn add(&mut self, packet: &Headers) {
        self.packets += 1;
        self.bytes += u64::from(packet.length);
    }
}

impl std::ops::AddAssign for Volume {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
    }
}

impl std::ops::AddAssign<&Self> for TenantCounters {
    fn add_assign(&mut self, other: &Self) {
        let volumes = [&mut self.forwarded].into_iter().chain(&mut *self.dropped).chain(&mut *self.pardoned);
        for (sum, more) in
            volumes.zip([&other.forwarded].into_iter().chain(&*other.dropped).chain(&*other.pardoned))
        {
            *sum += *more;
        }
    }
}
