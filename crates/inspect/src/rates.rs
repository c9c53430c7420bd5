//! The counters of `detection_filter` and `threshold`.

use std::collections::HashMap;
use std::time::Duration;

use weir_wire::{Address, Time};

use crate::packet::End;
use crate::rules::rule::{Rate, Rule, Threshold};

/// A match that finds no counter is acted on and reported.
const MAX_COUNTERS: usize = 65_536;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Rates {
    /// By rule, option and address: when the period ends, and the matches in it.
    counters: HashMap<(u64, Purpose, Address), (Time, u32)>,
    next_sweep: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Filter,
    Threshold,
}

impl Rates {
    /// Whether the match counts at all.
    pub(crate) fn detects(&mut self, rule: &Rule, ends: [End; 2], now: Time) -> bool {
        let Some(rate) = rule.detection_filter else { return true };
        self.count((rule.id(), Purpose::Filter), rate, ends, now).is_none_or(|count| count > rate.count)
    }

    /// Whether the match raises an alert.
    pub(crate) fn reports(&mut self, rule: &Rule, ends: [End; 2], now: Time) -> bool {
        let Some((kind, rate)) = rule.threshold else { return true };
        self.count((rule.id(), Purpose::Threshold), rate, ends, now).is_none_or(|count| match kind {
            Threshold::Limit => count <= rate.count,
            Threshold::Every => count % rate.count == 0,
            Threshold::Both => count == rate.count,
        })
    }

    fn count(&mut self, (id, purpose): (u64, Purpose), rate: Rate, ends: [End; 2], now: Time) -> Option<u32> {
        let key = (id, purpose, ends[usize::from(!rate.by_source)].address);
        if self.counters.len() >= MAX_COUNTERS && now >= self.next_sweep {
            self.counters.retain(|_, (end, _)| *end > now);
            self.next_sweep = now + SWEEP_EVERY;
        }
        if self.counters.len() >= MAX_COUNTERS && !self.counters.contains_key(&key) {
            return None;
        }
        let (end, count) = self.counters.entry(key).or_default();
        if now >= *end {
            (*end, *count) = (now + rate.period, 0);
        }
        *count = count.saturating_add(1);
        Some(*count)
    }
}
