//! Whether an uplink stays full.

use std::collections::VecDeque;
use std::time::Duration;

use weir_wire::Time;

use super::LULL;

pub(crate) struct Gauge {
    /// The load is the mean over this time.
    window: Duration,
    /// Of a counter of bytes. Only the oldest lies a whole window back.
    readings: VecDeque<(Time, u64)>,
    load_bps: Option<u64>,
    /// The first and the last reading above the threshold.
    spell: Option<(Time, Time)>,
    is_full: bool,
}

impl Gauge {
    pub(crate) fn new(window: Duration) -> Self {
        Self { window, readings: VecDeque::new(), load_bps: None, spell: None, is_full: false }
    }

    /// `bytes` is `None` if the counter cannot be read. After that, or if it goes back, a window must pass again.
    pub(crate) fn count(&mut self, now: Time, bytes: Option<u64>, threshold_bps: u64) {
        if bytes < self.readings.back().map(|&(_, last)| last) {
            self.readings.clear();
        }
        self.readings.extend(bytes.map(|bytes| (now, bytes)));
        let is_old = |&(then, _): &(Time, u64)| now - then >= self.window;
        while self.readings.get(1).is_some_and(is_old) {
            self.readings.pop_front();
        }
        let span = self.readings.front().copied().filter(is_old).zip(bytes);
        self.load_bps = span
            .map(|((then, first), last)| (8.0 * (last - first) as f64 / (now - then).as_secs_f64()) as u64);
        self.is_full = self.load_bps.is_some_and(|load| load >= threshold_bps);
        self.spell = self.spell.filter(|&(_, last)| now - last < LULL);
        if self.is_full {
            self.spell = Some((self.spell.map_or(now, |(first, _)| first), now));
        }
    }

    pub(crate) fn load_bps(&self) -> Option<u64> {
        self.load_bps
    }

    /// `None` unless the last reading was above the threshold.
    pub(crate) fn full_since(&self) -> Option<Time> {
        self.spell.filter(|_| self.is_full).map(|(first, _)| first)
    }
}
