//! What sources that have proved little may have of a link together, and when to ask them for more proof.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use weir_wire::Time;

use super::Trust;
use crate::schedule::FULL_FRAME_BYTES;
use crate::{Bucket, Pace, Shares};

/// The part of the request channel that requests can have by their proof. The rest stays open to first packets.
const RANKED_SHARE: f64 = 0.75;
/// The strain begins when requests have outrun their channel by this much.
const TOLERANCE: Duration = Duration::from_millis(250);
/// The strain ends this long after its last cause.
const HOLD: Duration = Duration::from_secs(10);

/// Shared by all workers. Stronger proof draws deeper on a bucket, so it is served first and nothing goes unused.
pub struct Quotas {
    demand: Bucket,
    ranked: Bucket,
    unproven: Bucket,
    /// For those and the confirmed ones together: halfway from their share to the whole link.
    newcomers: Bucket,
    strained_since: AtomicU64,
    strained_until: AtomicU64,
}

impl Quotas {
    pub fn new(rate_bps: u64, shares: Shares) -> Self {
        let bucket = |share: f64, burst| {
            Bucket::new(Pace::new(rate_bps as f64 / 8.0 * share, burst, 16 * FULL_FRAME_BYTES))
        };
        Self {
            demand: bucket(shares.request, TOLERANCE),
            ranked: bucket(shares.request * RANKED_SHARE, Duration::from_millis(100)),
            unproven: bucket(shares.unproven, Duration::from_millis(100)),
            newcomers: bucket(shares.unproven.midpoint(1.0), Duration::from_millis(100)),
            strained_since: AtomicU64::new(0),
            strained_until: AtomicU64::new(0),
        }
    }

    /// Starts to load what [`Self::strained_since`] reads.
    #[inline]
    pub fn fetch(&self) {
        weir_table::prefetch(&self.strained_until);
    }

    /// While the request channel or the unproven flows' share is overrun, the time when that probably began.
    #[inline]
    pub fn strained_since(&self, now: Time) -> Option<Time> {
        (now.0 < self.strained_until.load(Relaxed)).then(|| Time(self.strained_since.load(Relaxed)))
    }

    /// Counts packets that wanted the request channel, whether or not they were challenged instead.
    #[inline]
    pub fn demand(&self, now: Time, bytes: u32) {
        if !self.demand.take(now, bytes) {
            self.strain(now);
        }
    }

    /// Pays for a request to go before the unproven ones.
    #[inline]
    pub fn take_ranked(&self, now: Time, trust: Trust, bytes: u32) -> bool {
        self.ranked.take_within(now, bytes, (trust as u64).min(4))
    }

    /// Pays for a packet of a granted flow that is not established. A handshake vouches only for TCP.
    #[inline]
    pub fn take_newcomer(&self, now: Time, trust: Trust, is_tcp: bool, bytes: u32) -> bool {
        let quarters = match trust {
            Trust::Unproven | Trust::Reachable => 2,
            Trust::Repeated | Trust::Retried => 3,
            _ => 4,
        };
        let taken = ((quarters == 4 && is_tcp) || self.unproven.take_within(now, bytes, quarters))
            && self.newcomers.take_within(now, bytes, quarters);
        if !taken {
            self.strain(now);
        }
        taken
    }

    /// Writes at most a few times a second, so that workers do not fight for the cache line.
    #[inline]
    fn strain(&self, now: Time) {
        let until = self.strained_until.load(Relaxed);
        if Time(until) + TOLERANCE < now + HOLD {
            if until <= now.0 {
                self.strained_since.store(now.0.saturating_sub(2 * TOLERANCE.as_nanos() as u64), Relaxed);
            }
            self.strained_until.store((now + HOLD).0, Relaxed);
        }
    }
}
