//! The loads on one host, prefix or tenant: the test that raises an alarm, and what is usual.

use std::f32::consts::LN_2;

use weir_wire::Time;

use super::Signal;
use crate::{Drawn, Learning, Thresholds, Vector};

/// How many standard errors of the sample an excess must be. It takes the square of this in draws.
const SIGNIFICANCE: f32 = 4.0;
/// A usual rate falls this many times as slowly as it rises, so it settles where 80% of seconds are below.
const RELUCTANCE: f32 = 4.0;
/// A rate that was never seen can become usual as if it were this part of its floor.
const SEED: f32 = 1.0 / 64.0;

pub(super) type Rates = [f32; Signal::COUNT];

/// One level's thresholds, by signal.
pub(super) struct Limits {
    thresholds: Rates,
    /// Below these, no rise counts.
    floors: Rates,
}

pub(super) struct Gauge {
    loads: [Load; Signal::COUNT],
    /// A bit for each load that is not zero.
    active: u64,
    /// What came in the present period of learning.
    amounts: Rates,
    usual: Rates,
    learned_seconds: f32,
    /// When the excesses were last drained.
    judged: Time,
    pub(super) seen: Time,
    pub(super) is_touched: bool,
    /// The largest part of a floor that it has lately reached.
    pub(super) worth: f32,
}

/// A cumulative sum of what exceeds the limit.
#[derive(Clone, Copy, Default)]
struct Load {
    excess: f32,
    /// Of the draws since the excess was last zero. Squares of bits can exceed an `f32`.
    variance: f64,
    /// The same two, of the draws that are yet to be judged.
    fresh: (f32, f64),
}

pub(super) struct Alarm {
    pub(super) signal: Signal,
    pub(super) limit: f32,
    /// Whether the limit is below the threshold.
    pub(super) is_learned: bool,
}

/// What a gauge is judged by.
pub(super) struct Terms<'a> {
    pub(super) limits: &'a Limits,
    pub(super) learning: Option<Learning>,
    /// The tenant's usual rates once they are known, which no part of it can exceed.
    pub(super) ceiling: Option<&'a Rates>,
    pub(super) patience_seconds: f32,
}

impl Limits {
    pub(super) fn new(thresholds: &Thresholds) -> Self {
        let mut limits = Self { thresholds: [0.0; Signal::COUNT], floors: [0.0; Signal::COUNT] };
        for signal in Signal::all() {
            // On a wide link, a flood can swamp a host long before it is a quarter of any threshold.
            let (threshold, highest_floor) = match signal {
                Signal::Bits => (thresholds.bps, 1e9),
                Signal::Packets => (thresholds.pps, 200e3),
                Signal::Vector(vector) => (
                    thresholds.vectors[vector.index()],
                    match vector {
                        _ if vector.is_counted_in_packets() => 20e3,
                        _ if vector.carries_transfers() => 1e9,
                        _ => 100e6,
                    },
                ),
            };
            let rate = threshold.max(1) as f32;
            (limits.thresholds[signal.index()], limits.floors[signal.index()]) = match threshold {
                Thresholds::OFF => (rate, rate),
                _ => (rate, (rate / 4.0).min(highest_floor)),
            };
        }
        limits
    }

    /// For how many seconds a packet would keep up the floor that it counts most toward.
    pub(super) fn seconds_of_floor(&self, drawn: &Drawn, vector: Vector) -> f32 {
        let seconds = |signal: Signal| signal.amount(drawn) / self.floors[signal.index()];
        Signal::of(vector).map(seconds).into_iter().fold(0.0, f32::max)
    }
}

impl Gauge {
    pub(super) fn new(now: Time) -> Self {
        Self {
            loads: [Load::default(); Signal::COUNT],
            active: 0,
            amounts: [0.0; Signal::COUNT],
            usual: [0.0; Signal::COUNT],
            learned_seconds: 0.0,
            judged: now,
            seen: now,
            is_touched: false,
            worth: 0.0,
        }
    }

    pub(super) fn count(&mut self, drawn: &Drawn, vector: Vector) {
        for signal in Signal::of(vector) {
            let (amount, load) = (signal.amount(drawn), &mut self.loads[signal.index()]);
            load.fresh = (load.fresh.0 + amount, load.fresh.1 + signal.variance(drawn));
            self.amounts[signal.index()] += amount;
            self.active |= 1 << signal.index();
        }
    }

    /// Judges what was counted since `last`. An alarm clears its excess, so a lasting flood raises it again.
    pub(super) fn judge(&mut self, (last, now): (Time, Time), terms: &Terms, alarms: &mut Vec<Alarm>) {
        let (idle, seconds) = ((last - self.judged).as_secs_f32(), (now - last).as_secs_f32());
        (self.judged, self.seen, self.is_touched) = (now, now, false);
        let is_warm = self.usual(terms.learning).is_some();
        let (usual, mut active) = (if is_warm { Some(&self.usual) } else { terms.ceiling }, self.active);
        while active != 0 {
            let index = active.trailing_zeros() as usize;
            active &= active - 1;
            let (threshold, floor) = (terms.limits.thresholds[index], terms.limits.floors[index]);
            let learned = usual.zip(terms.learning).map(|(usual, learning)| usual[index] * learning.rise);
            let limit = learned.map_or(threshold, |learned| learned.max(floor).min(threshold));
            let load = &mut self.loads[index];
            let (amount, variance) = std::mem::take(&mut load.fresh);
            self.worth = self.worth.max(amount / floor);
            load.add(-limit * idle, 0.0);
            load.add(amount - limit * seconds, variance);
            let doubt = SIGNIFICANCE * load.variance.sqrt() as f32;
            if load.excess > doubt.max(limit * terms.patience_seconds) {
                *load = Load::default();
                let alarm = |signal| Alarm { signal, limit, is_learned: limit < threshold };
                alarms.extend(Signal::all().nth(index).map(alarm));
            }
            self.active &= !(u64::from(load.excess == 0.0) << index);
        }
    }

    /// Ends a period of that many seconds, and returns its rates.
    pub(super) fn end_period(&mut self, seconds: f32) -> Rates {
        self.worth *= 0.5f32.powf(seconds / 60.0);
        std::mem::replace(&mut self.amounts, [0.0; Signal::COUNT]).map(|amount| amount / seconds)
    }

    /// After the warm-up only the direction of a difference counts, so no flood moves a usual rate any faster
    /// than a slight rise does.
    pub(super) fn learn(&mut self, rates: &Rates, seconds: f32, terms: &Terms) {
        let Some(learning) = terms.learning else { return };
        let is_warm = self.usual(terms.learning).is_some();
        self.learned_seconds += seconds;
        let step = (LN_2 * seconds / learning.doubling.as_secs_f32()).min(1.0);
        for (index, (usual, &rate)) in self.usual.iter_mut().zip(rates).enumerate() {
            *usual = if !is_warm {
                let mean = *usual + (rate - *usual) * seconds / self.learned_seconds;
                terms.ceiling.map_or(mean, |ceiling| mean.min(ceiling[index]))
            } else if rate > *usual {
                rate.min(*usual + usual.max(terms.limits.floors[index] * SEED) * step)
            } else {
                rate.max(*usual * (1.0 - step / RELUCTANCE))
            };
        }
    }

    /// Starts the warm-up again, and returns whether it had begun.
    pub(super) fn unlearn(&mut self) -> bool {
        self.usual = [0.0; Signal::COUNT];
        std::mem::take(&mut self.learned_seconds) > 0.0
    }

    pub(super) fn usual(&self, learning: Option<Learning>) -> Option<&Rates> {
        (self.learned_seconds > learning?.warm_up.as_secs_f32()).then_some(&self.usual)
    }
}

impl Load {
    fn add(&mut self, amount: f32, variance: f64) {
        (self.excess, self.variance) = match self.excess + amount {
            excess if excess > 0.0 => (excess, self.variance + variance),
            _ => (0.0, 0.0),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usual_rate_at_most_doubles_in_its_time_however_large_the_load() {
        let (limits, learning) = (Limits::new(&Thresholds::for_link(1_000_000)), Some(Learning::default()));
        let terms = Terms { limits: &limits, learning, ceiling: None, patience_seconds: 0.2 };
        let mut gauge = Gauge::new(Time(0));
        let mut after = |seconds, rate| {
            (0..seconds).for_each(|_| gauge.learn(&[rate; Signal::COUNT], 1.0, &terms));
            gauge.usual(learning).map(|usual| (usual[Signal::Bits.index()] / 1e3).round())
        };
        assert_eq!([after(300, 50e3), after(1, 50e3)], [None, Some(50.0)]);
        assert_eq!([after(6 * 3_600, 1e12), after(24 * 3_600, 0.0)], [Some(100.0), Some(50.0)]);
    }
}
