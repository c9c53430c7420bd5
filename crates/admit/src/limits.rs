use std::time::Duration;

use weir_filter::{Limit, LimitRate};
use weir_table::KeyedHash;
use weir_wire::{Headers, Time};

use crate::{Bucket, KeyedBuckets, Pace};

const BURST: Duration = Duration::from_millis(100);
/// Shared by all of the `per-dst` limits.
const DESTINATION_CELLS: usize = 1 << 17;

/// The buckets of one filter's `limit` rules.
pub struct Limits {
    limits: Vec<Limiter>,
    destinations: KeyedBuckets,
    hash: KeyedHash,
}

struct Limiter {
    counts_bytes: bool,
    scope: Scope,
}

enum Scope {
    Whole(Box<Bucket>),
    PerDestination(Pace),
}

impl Limits {
    pub fn new(limits: impl Iterator<Item = Limit>, hash: KeyedHash) -> Self {
        let limits: Vec<_> = limits.map(Limiter::new).collect();
        let keyed = limits.iter().any(|limit| matches!(limit.scope, Scope::PerDestination(_)));
        Self { limits, destinations: KeyedBuckets::new(if keyed { DESTINATION_CELLS } else { 1 }), hash }
    }

    pub fn take(&self, limit: u32, now: Time, headers: &Headers) -> bool {
        let Limiter { counts_bytes, scope } = &self.limits[limit as usize];
        let units = if *counts_bytes { headers.length } else { 1 };
        match scope {
            Scope::Whole(bucket) => bucket.take(now, units),
            Scope::PerDestination(pace) => {
                let key = self.hash.pair(headers.dst, u128::from(limit) << 1 | headers.family as u128);
                self.destinations.take(key, pace, now, units)
            }
        }
    }
}

impl Limiter {
    fn new(limit: Limit) -> Self {
        let (counts_bytes, per_second) = match limit.rate {
            LimitRate::BitsPerSecond(bits) => (true, bits as f64 / 8.0),
            LimitRate::PacketsPerSecond(packets) => (false, packets as f64),
        };
        let pace = Pace::new(per_second, BURST, 1);
        let scope = if limit.per_destination {
            Scope::PerDestination(pace)
        } else {
            Scope::Whole(Box::new(Bucket::new(pace)))
        };
        Self { counts_bytes, scope }
    }
}
