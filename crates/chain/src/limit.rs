//! Stops a flood at its source: limits on a host's rate, on its new connections, and on copies of one packet.

use std::hash::{BuildHasher, Hasher};
use std::time::Duration;

use foldhash::quality::RandomState;
use weir_admit::{KeyedBuckets, Limits, Pace};
use weir_filter::Limit;
use weir_table::KeyedHash;
use weir_wire::{Headers, Time, Transport, proto};

use crate::Reason;

/// A page that is being loaded opens its connections all at once, and TCP repeats an acknowledgement in a burst.
const BURST: Duration = Duration::from_secs(1);
const SYN_CELLS: usize = 1 << 12;
const REPEAT_SLOTS: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Rates {
    pub(crate) bits: Option<Limit>,
    pub(crate) packets: Option<Limit>,
    /// These two are a second.
    pub(crate) syns: Option<u64>,
    pub(crate) repeats: Option<u64>,
    pub(crate) per_destination: bool,
}

/// One direction's buckets.
pub(crate) struct Limiter {
    rates: Rates,
    volume: Limits,
    syns: KeyedBuckets,
    repeats: Box<[Repeat]>,
    hash: RandomState,
}

/// A bucket for one packet's copies, as the time at which it is full again.
#[derive(Clone, Copy, Default)]
struct Repeat {
    fingerprint: u64,
    full_at: Time,
}

impl Limiter {
    pub(crate) fn new(rates: Rates, hash: KeyedHash) -> Self {
        Self {
            rates,
            volume: Limits::new(rates.packets.into_iter().chain(rates.bits), hash),
            syns: KeyedBuckets::new(if rates.syns.is_some() && rates.per_destination {
                SYN_CELLS
            } else {
                1
            }),
            repeats: vec![Repeat::default(); rates.repeats.map_or(0, |_| REPEAT_SLOTS)].into(),
            hash: RandomState::default(),
        }
    }

    pub(crate) fn has(&self, rates: &Rates) -> bool {
        self.rates == *rates
    }

    /// The narrow limits come first, so that a flood which they stop leaves the wide ones to the host's other traffic.
    pub(crate) fn pass(&mut self, now: Time, headers: &Headers, packet: &[u8]) -> Result<(), Reason> {
        let Rates { bits, packets, syns, repeats, per_destination } = self.rates;
        if repeats.is_some_and(|rate| !self.may_repeat(now, self.fingerprint(headers, packet), rate)) {
            return Err(Reason::Repeated);
        }
        if let Some(rate) = syns.filter(|_| headers.is_syn()) {
            let key = self.hash.hash_one(per_destination.then(|| headers.destination()));
            if !self.syns.take(key, &Pace::new(rate as f64, BURST, 1), now, 1) {
                return Err(Reason::SynRate);
            }
        }
        let mut limits = 0..u32::from(bits.is_some()) + u32::from(packets.is_some());
        limits.all(|limit| self.volume.take(limit, now, headers)).then_some(()).ok_or(Reason::Rate)
    }

    /// Leaves out what a flood can vary at no cost, and what follows from that: the source port, the IP header's
    /// other fields, an echo's numbers, and checksums. TCP's numbers count, since equal data is no copy in a stream.
    fn fingerprint(&self, headers: &Headers, packet: &[u8]) -> u64 {
        let segment = headers.payload(packet);
        let part = |from: usize, to: usize| segment.get(from..to.min(segment.len())).unwrap_or_default();
        let parts = match headers.transport {
            Transport::Tcp => [part(2, 16), part(18, usize::MAX)],
            Transport::Ports if headers.proto == proto::UDP => [part(2, 4), part(8, usize::MAX)],
            Transport::Icmp => [part(0, 2), part(8, usize::MAX)],
            _ => [&[][..], segment],
        };
        let mut hasher = self.hash.build_hasher();
        hasher.write_u128(headers.dst);
        hasher.write_u32(u32::from(headers.fragment_offset) << 8 | u32::from(headers.proto));
        parts.into_iter().for_each(|part| hasher.write(part));
        hasher.finish()
    }

    fn may_repeat(&mut self, now: Time, fingerprint: u64, per_second: u64) -> bool {
        let (slot, gap) = (
            &mut self.repeats[fingerprint as usize % REPEAT_SLOTS],
            Duration::from_nanos(1_000_000_000 / per_second),
        );
        let debt = slot.full_at - now;
        if slot.fingerprint != fingerprint {
            // A packet that has been repeated keeps its slot, or other traffic would clear its debt.
            if debt <= gap {
                *slot = Repeat { fingerprint, full_at: now + gap };
            }
        } else if debt + gap <= BURST {
            slot.full_at = now + debt + gap;
        } else {
            return false;
        }
        true
    }
}
