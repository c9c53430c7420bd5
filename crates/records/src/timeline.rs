//! An exporter's records at the times when their packets passed, played back after a delay.
//!
//! All flows that are played in one tick were under way at one moment. So records that are held back or flushed
//! together do not add up. Times are seconds on the collector's clock.

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;
use weir_detect::{Drawn, Vector};
use weir_wire::{Headers, Time};

use crate::stream::StreamId;
use crate::thin::{Weighty, thin};

/// The longest that judgement can be set to wait for records. It allows for timeouts of five minutes.
pub const MAX_DELAY: Duration = Duration::from_secs(330);

/// Loads are means over this long, since exporters' times are often no finer.
pub(crate) const SMOOTHING: f64 = 1.0;
/// Added to the delay, so that a record's start is still ahead at the next tick.
const MARGIN: f64 = 0.2;
/// The delay allows for the latest record of this period and of the one before.
const MEMORY: f64 = 600.0;
/// How much faster playback runs while the delay is longer than it need be.
const CATCH_UP: f64 = 0.1;
/// So much is played of a record that began before the longest delay.
const TAIL: f64 = 3.0;
/// The longest active timeout in common use.
const LONGEST_GAP: f64 = 1800.0;
/// As an attack, a packet weighs as much as this many bytes more.
const PACKET_BYTES: f64 = 200.0;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) headers: Headers,
    pub(crate) tenant: u32,
    pub(crate) stream: StreamId,
    /// The input interface, if it was observed as it left.
    pub(crate) egress_from: Option<u32>,
    pub(crate) is_new_view: bool,
    pub(crate) start: f64,
    pub(crate) end: f64,
    /// Up to where it has been played, or is not to be.
    pub(crate) played: f64,
    pub(crate) has_begun: bool,
    /// It stands for the product of these two.
    pub(crate) packets: f64,
    pub(crate) rate: f64,
    pub(crate) samples: f64,
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) entries: Vec<Entry>,
    /// Inputs that have come under watch on ingress. Their egress records go at the next tick, in one pass.
    pub(crate) covered: HashSet<u32>,
    pub(crate) delay: f64,
    pub(crate) longest: f64,
    /// The greatest age of a record's start as it came, in the last period and in this one.
    lags: [f64; 2],
    period_start: f64,
}

impl Timeline {
    pub(crate) fn add(&mut self, now: f64, entry: Entry, limit: usize, random: &mut Rng) {
        self.allow_for(entry.lag(now, self.longest));
        self.entries.push(entry);
        if self.entries.len() >= limit {
            thin(&mut self.entries, limit / 2, random);
        }
    }

    /// Moves a stream's records so many seconds into the past.
    pub(crate) fn backdate(&mut self, now: f64, stream: StreamId, seconds: f64) {
        let mut lag = 0f64;
        for entry in self.entries.iter_mut().filter(|entry| entry.stream == stream) {
            (entry.start, entry.end) = (entry.start - seconds, entry.end - seconds);
            if entry.has_begun {
                entry.played -= seconds;
            } else if now - entry.end <= self.longest {
                lag = lag.max(entry.lag(now, self.longest));
            }
        }
        self.allow_for(lag);
    }

    /// Plays the tick of that many seconds which ends at `time`.
    pub(crate) fn play(&mut self, time: Time, tick: f64, draws: &mut Vec<(u32, Drawn)>) {
        let (now, covered) = (seconds(time), std::mem::take(&mut self.covered));
        self.entries.retain(|entry| !entry.egress_from.is_some_and(|input| covered.contains(&input)));
        if now - self.period_start >= MEMORY {
            (self.lags, self.period_start) = ([self.lags[1], 0.0], now);
        }
        let needed = self.lags[0].max(self.lags[1]);
        let from = now - tick - self.delay;
        if needed > self.delay {
            self.delay = needed + MARGIN;
            if now - self.delay < from - SMOOTHING {
                return self.pause(time, tick, draws);
            }
        } else {
            self.delay = (self.delay - CATCH_UP * tick).max(self.delay.min(needed + MARGIN));
        }
        let to = now - self.delay;
        self.entries.retain_mut(|entry| {
            if to > entry.start {
                draws.extend(entry.play(time, (to - tick, to), entry.gap(self.longest)));
            }
            to < entry.end + SMOOTHING
        });
    }

    /// Playback goes back, and what was being played waits until it returns. The judge is told for how long.
    fn pause(&mut self, time: Time, tick: f64, draws: &mut Vec<(u32, Drawn)>) {
        let head = seconds(time) - self.delay;
        for entry in self.entries.iter_mut().filter(|entry| entry.has_begun) {
            let gap = entry.gap(self.longest).max(entry.played - head);
            draws.extend(entry.play(time, (entry.played, entry.played + tick), gap));
        }
    }

    fn allow_for(&mut self, lag: f64) {
        self.lags[1] = self.lags[1].max(lag.min(self.longest) + MARGIN);
    }
}

impl Entry {
    fn play(&mut self, time: Time, (from, to): (f64, f64), gap: f64) -> Option<(u32, Drawn)> {
        let share = self.share_until(to) - self.share_until(from.max(self.played));
        if share < 1e-9 {
            return None;
        }
        (self.played, self.has_begun) = (to, true);
        let mut drawn = Drawn::new(time, self.headers, (share * self.packets * self.rate) as f32);
        drawn.samples = (share * self.samples) as f32;
        (drawn.gap_seconds, drawn.is_new_view) = (gap.ceil() as u16, self.is_new_view);
        Some((self.tenant, drawn))
    }

    /// The delay that it needs. Some routers give a record its flow's first start, which can be days ago, and one such
    /// must not hold up all others.
    fn lag(&self, now: f64, longest: f64) -> f64 {
        let whole = now - self.start.max(self.played);
        if whole <= longest { whole } else { now - self.end + TAIL }
    }

    /// How long after its end the next record of a lasting flow may be played.
    fn gap(&self, longest: f64) -> f64 {
        let length = self.end - self.start;
        if length + TAIL > longest { length.min(LONGEST_GAP) } else { 0.0 }
    }

    /// Its packets are spread evenly from start to end, and each of them over the smoothing time.
    fn share_until(&self, time: f64) -> f64 {
        let ramp = |time: f64| {
            let rising = time.clamp(0.0, SMOOTHING);
            rising * rising / (2.0 * SMOOTHING) + (time - SMOOTHING).max(0.0)
        };
        let (since, length) = (time - self.start, self.end - self.start);
        match since {
            ..=0.0 => 0.0,
            _ if since >= length + SMOOTHING => 1.0,
            _ if length < 1e-3 => (since / SMOOTHING).min(1.0),
            _ => (ramp(since) - ramp(since - length)) / length,
        }
    }
}

impl Weighty for Entry {
    fn stratum(&self) -> (u32, usize) {
        (self.tenant, Vector::of(&self.headers).index())
    }

    fn size(&self) -> f64 {
        self.packets * self.rate * (f64::from(self.headers.length) + PACKET_BYTES)
    }

    fn stand_for(&mut self, factor: f64) {
        (self.packets, self.samples) = (self.packets * factor, thinned(self.samples, factor));
    }
}

impl Weighty for (u32, Drawn) {
    fn stratum(&self) -> (u32, usize) {
        (self.0, Vector::of(&self.1.headers).index())
    }

    fn size(&self) -> f64 {
        f64::from(self.1.weight) * (f64::from(self.1.headers.length) + PACKET_BYTES)
    }

    fn stand_for(&mut self, factor: f64) {
        self.1.weight *= factor as f32;
        self.1.samples = thinned(self.1.samples.into(), factor) as f32;
    }
}

/// What so many samples are worth once the variance of a further draw, at one in `factor`, is added to theirs.
fn thinned(samples: f64, factor: f64) -> f64 {
    factor / (samples.recip() + factor - 1.0)
}

pub(crate) fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1e9
}
