//! Tells a flood from a busy link.
//!
//! Senders that obey congestion control fill a link, but cannot keep offering much more than it carries. So
//! the governor adds up the load beyond a threshold, and acts when that excess would fill the link for half a
//! second: at once for a large flood, later for a small one, never for TCP's overshoot. It applies the same test
//! to each destination against its max-min fair share, which spares those that back off.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use weir_wire::{Address, Time};

use super::{Load, Pressure};

const TRIP_SECONDS: f64 = 0.5;
/// After an overload, destinations are told apart for the hold time and at least this long, to catch pulses.
const WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trigger {
    /// The multiple of the rate above which load counts as excess.
    pub threshold: f64,
    /// How long admission stays engaged after the pressure ends.
    pub hold: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Engaged {
        offered_bps: u64,
        busiest: Option<Address>,
    },
    Released,
    /// Sources are now asked for proof, or no longer.
    Challenges(bool),
    /// The police has bounded its common window, or lifted the bound.
    Congested(bool),
    /// The police's tags have stopped returning, or return again.
    Blind(bool),
}

pub struct Governor {
    rate_bps: u64,
    trigger: Trigger,
    last_tick: Time,
    watch_until: Time,
    /// The start of the last period that left no excess.
    calm_at: Time,
    excess: Excess,
    /// Empty while the link is calm.
    bins: Vec<Bin>,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    excess: Excess,
    hold_until: Time,
    calm_at: Time,
}

/// Seconds' worth of capacity offered beyond the threshold.
#[derive(Clone, Copy, Default)]
struct Excess(f64);

#[derive(Clone, Copy)]
struct Sample {
    offered: f64,
    passed: f64,
}

impl Default for Trigger {
    fn default() -> Self {
        Self { threshold: 1.15, hold: Duration::from_secs(30) }
    }
}

impl Governor {
    /// How often [`Self::tick`] should run. Meters must report several times as often.
    pub const PERIOD: Duration = Duration::from_millis(100);

    pub fn new(rate_bps: u64, trigger: Trigger, now: Time) -> Self {
        let [last_tick, watch_until, calm_at] = [now; 3];
        Self { rate_bps, trigger, last_tick, watch_until, calm_at, excess: Excess(0.0), bins: Vec::new() }
    }

    pub fn retune(&mut self, rate_bps: u64, trigger: Trigger) {
        (self.rate_bps, self.trigger) = (rate_bps, trigger);
    }

    pub fn tick(&mut self, pressure: &Pressure, now: Time) -> Option<Change> {
        let began = std::mem::replace(&mut self.last_tick, now);
        let seconds = Self::seconds(began, now);
        let capacity = self.rate_bps as f64 / 8.0 * seconds;
        let total = Sample::take(&pressure.total, capacity);
        let overloaded = self.excess.trips(total.passed, self.trigger.threshold, seconds);
        if self.excess.0 == 0.0 {
            self.calm_at = began;
        }
        if total.offered > self.trigger.threshold {
            self.watch_until = now + self.trigger.hold.max(WATCH);
        }

        let contended = !self.bins.is_empty() && self.judge_bins(pressure, began..now, overloaded, total);
        let watched = contended || now < self.watch_until;
        self.bins.resize(if watched { pressure.bins.len() } else { 0 }, Bin::default());
        if watched != pressure.status.watched.load(Relaxed) {
            pressure.status.watched.store(watched, Relaxed);
        }
        if contended == pressure.contended() {
            return None;
        }
        pressure.status.contended.store(contended, Relaxed);
        let offered_bps = (total.offered * self.rate_bps as f64) as u64;
        let busiest = pressure.busiest.lock().ok().and_then(|mut busiest| busiest.take());
        Some(if contended { Change::Engaged { offered_bps, busiest } } else { Change::Released })
    }

    fn seconds(began: Time, now: Time) -> f64 {
        (now - began).max(Self::PERIOD / 2).as_secs_f64()
    }

    /// Returns whether every row has an engaged bin.
    fn judge_bins(
        &mut self,
        pressure: &Pressure,
        Range { start: began, end: now }: Range<Time>,
        overloaded: bool,
        total: Sample,
    ) -> bool {
        let (rate_bps, Trigger { threshold, hold }) = (self.rate_bps, self.trigger);
        let seconds = Self::seconds(began, now);
        let row_len = self.bins.len() / 2;
        let mut contended = true;
        for (row, bins) in self.bins.chunks_mut(row_len).enumerate() {
            let loads = &pressure.bins[row * row_len..][..row_len];
            let samples: Vec<_> =
                loads.iter().map(|load| Sample::take(load, rate_bps as f64 / 8.0 * seconds)).collect();
            // Engaging goes by what competes for the link now; holding, by what would if admission let go.
            let share_now = fair_share(samples.iter().map(|sample| sample.passed));
            let share_unchecked = fair_share(samples.iter().map(|sample| sample.offered));
            // A flood that has engaged most bins is all over the tenant, and would otherwise go on in the rest.
            let is_carpet = bins.iter().filter(|bin| now < bin.hold_until).count() > row_len / 2
                && total.offered > threshold;
            let mut any = false;
            for ((bin, sample), flag) in bins.iter_mut().zip(samples).zip(&pressure.engaged[row * row_len..])
            {
                let was_engaged = now < bin.hold_until;
                let pressed = if was_engaged {
                    bin.excess = Excess(0.0);
                    total.offered > threshold && sample.offered > share_unchecked
                } else {
                    bin.excess.trips(sample.passed / share_now, threshold, seconds) && overloaded
                };
                // While another destination is under attack, the link's own load says nothing of when this one's began.
                if !was_engaged && !pressure.contended() {
                    bin.calm_at = self.calm_at;
                } else if !was_engaged && bin.excess.0 == 0.0 {
                    bin.calm_at = began;
                }
                if pressed || is_carpet {
                    bin.hold_until = now + hold.max(Self::PERIOD * 2);
                }
                let engaged = now < bin.hold_until;
                let since = if engaged { bin.calm_at.0 + 1 } else { 0 };
                if since != flag.load(Relaxed) {
                    flag.store(since, Relaxed);
                }
                any |= engaged;
            }
            contended &= any;
        }
        contended
    }
}

impl Excess {
    /// `load` is a multiple of the capacity.
    fn trips(&mut self, load: f64, threshold: f64, seconds: f64) -> bool {
        self.0 = (self.0 + (load - threshold) * seconds).clamp(0.0, TRIP_SECONDS);
        self.0 >= TRIP_SECONDS
    }
}

impl Sample {
    /// Empties a load, and gives it in multiples of the link's capacity.
    fn take(load: &Load, capacity_bytes: f64) -> Self {
        let [offered, passed] =
            [&load.offered_bytes, &load.passed_bytes].map(|bytes| match bytes.load(Relaxed) {
                0 => 0.0,
                _ => bytes.swap(0, Relaxed) as f64 / capacity_bytes,
            });
        Self { offered, passed }
    }
}

/// The most that any demand gets when a capacity of one is shared fairly. Infinite if all fit.
fn fair_share(demands: impl Iterator<Item = f64>) -> f64 {
    let mut demands: Vec<_> = demands.filter(|&demand| demand > 0.0).collect();
    demands.sort_unstable_by(f64::total_cmp);
    let mut left = 1.0;
    for (served, demand) in demands.iter().enumerate() {
        let share = left / (demands.len() - served) as f64;
        if *demand > share {
            return share;
        }
        left -= demand;
    }
    f64::INFINITY
}
