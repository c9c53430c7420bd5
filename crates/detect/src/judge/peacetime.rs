//! A tenant's sample of normal traffic, which floods are kept out of.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use weir_wire::Time;

use super::Signal;
use super::gauge::Rates;
use crate::sample::Sample;
use crate::{Drawn, Normal, Vector, Volume};

/// A period's draws count as normal only if no incident or surge begins in it, nor in this many more.
const QUARANTINE: usize = 2;
/// One period can fill this part of the sample.
const PERIOD_SHARE: usize = 8;
/// Older packets are replaced after about this many periods: an hour.
const MEMORY: usize = 3_600;
/// A vector surges beyond so many times its usual rate, and this part of all usual traffic more.
const SURGE: (f32, f32) = (1.25, 0.005);
const SMOOTHING_SECONDS: f32 = 10.0;

pub(super) struct Peacetime {
    limit: usize,
    current: Sample,
    /// Each with the packets a second that it stands for.
    waiting: VecDeque<(Vec<Drawn>, f64)>,
    kept: Vec<Drawn>,
    offered: usize,
    periods: usize,
    pps: f64,
    smoothed: Rates,
    /// How long the present surge has lasted.
    surge: Duration,
}

impl Peacetime {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            current: Sample::new(limit / PERIOD_SHARE),
            waiting: VecDeque::new(),
            kept: Vec::new(),
            offered: 0,
            periods: 0,
            pps: 0.0,
            smoothed: [0.0; Signal::COUNT],
            surge: Duration::ZERO,
        }
    }

    pub(super) fn set_limit(&mut self, limit: usize) {
        if limit != self.limit {
            (self.limit, self.current) = (limit, Sample::new(limit / PERIOD_SHARE));
            self.kept.truncate(limit);
            self.kept.shrink_to(limit);
        }
    }

    pub(super) fn add(&mut self, drawn: &Drawn, random: &mut Rng) {
        self.current.add(drawn, random);
    }

    pub(super) fn discard_latest(&mut self) {
        self.current.take();
        self.waiting.clear();
    }

    pub(super) fn end_period(
        &mut self,
        seconds: f32,
        rates: &Rates,
        usual: Option<&Rates>,
        random: &mut Rng,
    ) {
        for (smoothed, rate) in self.smoothed.iter_mut().zip(rates) {
            *smoothed += (rate - *smoothed) * (seconds / SMOOTHING_SECONDS).min(1.0);
        }
        // The whole period is left out. Without only the vector, the sample would forget its honest uses.
        if usual.is_some_and(|usual| self.is_surging(usual)) {
            self.surge += Duration::from_secs_f32(seconds);
            return self.discard_latest();
        }
        self.surge = Duration::ZERO;
        let draws = self.current.take();
        let pps = Volume::of(&draws).packets / f64::from(seconds);
        self.waiting.push_back((draws, pps));
        if self.waiting.len() > QUARANTINE
            && let Some((draws, pps)) = self.waiting.pop_front()
        {
            self.periods = MEMORY.min(self.periods + 1);
            self.pps += (pps - self.pps) / self.periods as f64;
            draws.into_iter().for_each(|drawn| self.keep(drawn, random));
        }
    }

    /// A flood that has been rising for a while was probably under way, unseen, for as long before. So that much
    /// of the sample's end is left out, up to half of it.
    pub(super) fn normal(&self) -> Option<Normal> {
        let mut sample = self.kept.clone();
        sample.sort_by_key(|drawn| drawn.time);
        let end = Time(sample.last()?.time.0.saturating_sub(self.surge.as_nanos() as u64));
        sample.truncate(sample.partition_point(|drawn| drawn.time <= end).max(sample.len().div_ceil(2)));
        Some(Normal { sample, pps: self.pps })
    }

    /// Only vectors that rules are made for matter.
    fn is_surging(&self, usual: &Rates) -> bool {
        Vector::all().filter(|vector| !vector.is_valid_tcp()).any(|vector| {
            let total = if vector.is_counted_in_packets() { Signal::Packets } else { Signal::Bits };
            self.smoothed[vector.index()] > SURGE.0 * usual[vector.index()] + SURGE.1 * usual[total.index()]
        })
    }

    /// A reservoir that stops counting after its first hour, and so forgets.
    fn keep(&mut self, drawn: Drawn, random: &mut Rng) {
        if self.periods < MEMORY {
            self.offered += 1;
        }
        if self.kept.len() < self.limit {
            self.kept.push(drawn);
        } else if let Some(old) = self.kept.get_mut(random.usize(..self.offered.max(self.limit))) {
            *old = drawn;
        }
    }
}
