//! Rules and exemptions as workers apply them. Those added at run time stand apart from a tenant's file, so that
//! a change compiles only its own few.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_filter::{Filter, Rules};
use weir_table::{KeyedHash, PrefixMap};
use weir_wire::{Headers, Prefix};

use crate::gate::Limits;

/// Two cache lines of counts, which a processor may load together.
const GAP: usize = 16;

/// Exemptions, and the rules for what they leave.
#[derive(Clone, Default)]
pub(crate) struct Layer {
    pub(crate) exempt: Option<Exemptions>,
    pub(crate) rules: Option<Arc<Rulebook>>,
}

#[derive(Clone)]
pub(crate) struct Exemptions(Arc<PrefixMap>);

/// A set of rules, with the buckets of its limits.
pub struct Rulebook {
    pub(crate) filter: Filter,
    pub(crate) limits: Limits,
    pub(super) key: [u8; 16],
    rules: usize,
    /// By worker and rule, with a gap between workers. Each count has one writer.
    hits: Box<[AtomicU64]>,
}

impl Exemptions {
    pub(super) fn new(prefixes: &[Prefix]) -> Option<Self> {
        let map = || Self(Arc::new(PrefixMap::new(prefixes.iter().map(|&prefix| (prefix, 0)))));
        (!prefixes.is_empty()).then(map)
    }

    #[inline]
    pub(crate) fn hold(&self, packet: &Headers) -> bool {
        self.0.get(packet.source()).or(self.0.get(packet.destination())).is_some()
    }
}

impl Rulebook {
    /// Each rule's line, and the packets that it has matched since it was compiled.
    pub fn hits(&self) -> impl Iterator<Item = (u32, u64)> {
        let sum =
            |rule: usize| self.hits[rule..].iter().step_by(self.rules + GAP).map(|it| it.load(Relaxed)).sum();
        (0..self.rules).map(move |rule| (self.filter.line(rule as u32), sum(rule)))
    }

    pub(super) fn new(
        rules: &Rules,
        key: [u8; 16],
        workers: usize,
        random: &mut impl FnMut() -> u64,
    ) -> Option<Arc<Self>> {
        if rules.rules().is_empty() {
            return None;
        }
        let filter = Filter::new(rules, key);
        let limits = Limits::new(filter.limits(), KeyedHash::new(random));
        let rules = rules.rules().len();
        let hits = (0..workers * (rules + GAP)).map(|_| AtomicU64::new(0)).collect();
        Some(Arc::new(Self { filter, limits, key, rules, hits }))
    }

    #[inline(always)]
    pub(crate) fn count_hit(&self, worker: usize, rule: u32) {
        let count = self.count(worker, rule);
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn count(&self, worker: usize, rule: u32) -> &AtomicU64 {
        &self.hits[worker * (self.rules + GAP) + rule as usize]
    }
}
