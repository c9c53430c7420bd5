//! Token buckets that workers share without a lock.
//!
//! A bucket is one number: the time at which it will be full again (the generic cell rate algorithm).

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use weir_wire::Time;

/// Buckets count in sixteenths of a nanosecond, because a small packet on a fast link takes only a few whole ones.
const SCALE: u64 = 16;

/// A rate and a burst, in bytes or packets.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    scaled_per_unit: f64,
    scaled_burst: u64,
}

#[derive(Debug)]
#[repr(align(64))]
pub struct Bucket {
    full_at: AtomicU64,
    pace: Pace,
}

/// A bucket for each of any number of keys, in fixed memory.
///
/// A key uses two cells and is judged by the fuller one, as in a count-min sketch. It never gets more than its
/// rate, and gets less only if busy keys share both of its cells.
pub struct KeyedBuckets {
    cells: Box<[AtomicU64]>,
}

/// A worker's claim on a [`Bucket`]. Claims are served in order, so busy workers take turns.
#[derive(Default)]
pub(crate) struct Lease {
    credit: i64,
    usable_at: Time,
}

impl Pace {
    /// The burst is what the rate yields in `span`, and at least `min_burst` units.
    pub fn new(units_per_second: f64, span: Duration, min_burst: u32) -> Self {
        let scaled_per_unit = 1e9 * SCALE as f64 / units_per_second.max(1e-3);
        let burst = (span.as_secs_f64() * units_per_second).max(min_burst.into());
        Self { scaled_per_unit, scaled_burst: (burst * scaled_per_unit) as u64 }
    }

    #[inline]
    fn cost(&self, units: u32) -> u64 {
        (f64::from(units) * self.scaled_per_unit + 0.5) as i64 as u64
    }

    /// A bucket that holds any token at all pays for a whole packet, so no packet is too large for it.
    #[inline]
    fn charge(&self, full_at: u64, now: Time, units: u32) -> Option<u64> {
        let now = now.0.saturating_mul(SCALE);
        (full_at.saturating_sub(now) < self.scaled_burst)
            .then(|| full_at.max(now).saturating_add(self.cost(units)))
    }
}

impl Bucket {
    pub fn new(pace: Pace) -> Self {
        Self { full_at: AtomicU64::new(0), pace }
    }

    /// A refusal writes nothing, so a flood does not make workers fight for the cache line.
    #[inline]
    pub fn take(&self, now: Time, units: u32) -> bool {
        self.full_at.fetch_update(Relaxed, Relaxed, |full_at| self.pace.charge(full_at, now, units)).is_ok()
    }

    /// Whether [`Self::take`] would succeed.
    #[inline]
    pub fn has_tokens(&self, now: Time) -> bool {
        self.full_at.load(Relaxed).saturating_sub(now.0.wrapping_mul(SCALE)) < self.pace.scaled_burst
    }

    /// As [`Self::take`], but only while less than this many quarters of the burst are spent.
    #[inline]
    pub fn take_within(&self, now: Time, units: u32, quarters: u64) -> bool {
        let pace = Pace { scaled_burst: self.pace.scaled_burst / 4 * quarters, ..self.pace };
        self.full_at.fetch_update(Relaxed, Relaxed, |full_at| pace.charge(full_at, now, units)).is_ok()
    }

    /// Takes tokens that may not be there yet, and says from when they may be spent.
    #[inline(never)]
    pub(crate) fn reserve(&self, now: Time, units: u32) -> Time {
        let (now, cost) = (now.0.saturating_mul(SCALE), self.pace.cost(units));
        let before = self.full_at.update(Relaxed, Relaxed, |full_at| full_at.max(now).saturating_add(cost));
        Time(before.max(now).saturating_add(cost).saturating_sub(self.pace.scaled_burst) / SCALE)
    }
}

impl KeyedBuckets {
    pub fn new(cells: usize) -> Self {
        Self { cells: bytemuck::zeroed_slice_box(cells.next_power_of_two()) }
    }

    /// Whether [`Self::take`] would succeed.
    pub fn has_tokens(&self, hash: u64, pace: &Pace, now: Time) -> bool {
        pace.charge(self.cells(hash)[0].load(Relaxed), now, 0).is_some()
    }

    /// `hash` is a keyed hash of the key.
    #[inline]
    pub fn take(&self, hash: u64, pace: &Pace, now: Time, units: u32) -> bool {
        let cells = self.cells(hash);
        let taken =
            cells[0].fetch_update(Relaxed, Relaxed, |full_at| pace.charge(full_at, now, units)).is_ok();
        // A race here loses one packet's charge in the second cell alone, which is not worth a locked instruction.
        if taken && cells[1].load(Relaxed) < cells[0].load(Relaxed) {
            cells[1].store(cells[0].load(Relaxed), Relaxed);
        }
        taken
    }

    /// The fuller comes first.
    #[inline]
    fn cells(&self, hash: u64) -> [&AtomicU64; 2] {
        let [a, b] = [hash, hash >> 32].map(|half| &self.cells[half as usize & (self.cells.len() - 1)]);
        if a.load(Relaxed) <= b.load(Relaxed) { [a, b] } else { [b, a] }
    }
}

impl Lease {
    /// When the next packet may go. Claims `chunk` more bytes if the last claim is spent.
    #[inline]
    pub(crate) fn ready_at(&mut self, bucket: &Bucket, chunk: u32, now: Time) -> Time {
        if self.credit <= 0 {
            self.usable_at = bucket.reserve(now, chunk.saturating_add(self.credit.unsigned_abs() as u32));
            self.credit = chunk.into();
        }
        self.usable_at
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: u32) {
        self.credit -= i64::from(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BURST: Duration = Duration::from_millis(10);

    fn every_microsecond() -> impl Iterator<Item = Time> {
        (0..1_000_000).map(|micros| Time(micros * 1000))
    }

    #[test]
    fn a_bucket_passes_its_rate_plus_its_burst() {
        let bucket = Bucket::new(Pace::new(1000.0, BURST, 1));
        assert_eq!(every_microsecond().filter(|&now| bucket.take(now, 1)).count(), 1010);
    }

    #[test]
    fn a_busy_key_does_not_spend_anothers_tokens() {
        let (buckets, pace) = (KeyedBuckets::new(64), Pace::new(1000.0, BURST, 1));
        let (busy, sharing_a_cell) = (1 << 32 | 2, 1 << 32 | 3);
        let mut passed = [0, 0];
        for now in every_microsecond() {
            passed[0] += u32::from(buckets.take(busy, &pace, now, 1));
            passed[1] += u32::from(now.0 % 2_000_000 == 0 && buckets.take(sharing_a_cell, &pace, now, 1));
        }
        assert_eq!(passed, [1010, 500]);
    }

    #[test]
    fn leases_sum_to_the_rate_even_if_one_worker_asks_far_more_often() {
        let bucket = Bucket::new(Pace::new(1e6, BURST, 1));
        let mut workers = [(Lease::default(), 1000, 0), (Lease::default(), 200_000, 0)];
        for now in every_microsecond() {
            for (lease, period, sent) in &mut workers {
                while now.0 % *period == 0 && lease.ready_at(&bucket, 500, now) <= now {
                    lease.spend(100);
                    *sent += 100;
                }
            }
        }
        let [eager, sleepy] = workers.map(|worker| worker.2);
        assert!((1_000_000..=1_010_000).contains(&(eager + sleepy)), "{eager} + {sleepy}");
        assert!(sleepy > 480_000, "{sleepy}");
    }
}
