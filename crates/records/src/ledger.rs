//! Decides which of an exporter's records count, and for how much.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

use fastrand::Rng;
use weir_wire::Headers;

use crate::record::Record;
use crate::stream::StreamId;
use crate::timeline::{Entry, Timeline};
use crate::{Exporter, ExporterCounts, Reason};

const MAX_RATE: f64 = (1 << 24) as f64;
/// No link carries more packets a second.
const MAX_PPS: f64 = 1e10;
/// A record may end so many seconds after its datagram came, by the error of a clock.
const MAX_AHEAD: f64 = 30.0;
const MAX_INPUTS: usize = 4_096;
/// An interface counts as watched on ingress for so many seconds after such a record.
const INGRESS_MEMORY: f64 = 600.0;
const DATAGRAM_SLOTS: usize = 4_096;
const FLOW_SLOTS: usize = 16_384;
/// After so many seconds without a record, the judge may have learned that silence is usual.
const ABSENCE: f64 = 240.0;
/// For so many seconds after more traffic comes into view, records say so.
const NEW_VIEW: f64 = 10.0;

pub(crate) struct Ledger {
    pub(crate) exporter: Exporter,
    pub(crate) counts: ExporterCounts,
    pub(crate) timeline: Timeline,
    /// Of the timeline's entries.
    pub(crate) limit: usize,
    /// When each interface was last the input of an ingress record.
    inputs: HashMap<u32, f64>,
    /// Hashes of recent datagrams, and of lasting flows with the seconds that their records cover. Both are overwritten.
    datagrams: Vec<u64>,
    flows: Vec<(u64, f64)>,
    hasher: RandomState,
    last_record: f64,
    /// `None` until the first record after a change of view.
    new_view_until: Option<f64>,
    random: Rng,
}

/// What holds for all records of a datagram.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) now: f64,
    pub(crate) stream: StreamId,
    pub(crate) tenant_of: &'a dyn Fn(&Headers) -> Option<u32>,
}

impl Ledger {
    pub(crate) fn new(exporter: Exporter, random: Rng) -> Self {
        Self {
            counts: ExporterCounts::new(exporter.address),
            exporter,
            timeline: Timeline::default(),
            limit: 0,
            inputs: HashMap::new(),
            datagrams: vec![0; DATAGRAM_SLOTS],
            flows: vec![(0, 0.0); FLOW_SLOTS],
            hasher: RandomState::new(),
            last_record: f64::MIN,
            new_view_until: None,
            random,
        }
    }

    pub(crate) fn is_duplicate(&mut self, datagram: &[u8]) -> bool {
        let (hash, slot) = self.slot(datagram, DATAGRAM_SLOTS);
        std::mem::replace(&mut self.datagrams[slot], hash) == hash
    }

    /// Notes that traffic which was hidden or understated will count from now on.
    pub(crate) fn widen_view(&mut self) {
        self.new_view_until = None;
    }

    /// Takes a record, with the time before which it does not count.
    pub(crate) fn enter(&mut self, arrival: Arrival, record: Result<(Record, f64), Reason>) {
        self.counts.records += 1;
        match record.and_then(|(record, floor)| self.entry(arrival, record, floor)) {
            Ok(entry) => self.timeline.add(arrival.now, entry, self.limit, &mut self.random),
            Err(reason) => self.counts.ignore(reason),
        }
    }

    fn entry(&mut self, arrival: Arrival, mut record: Record, floor: f64) -> Result<Entry, Reason> {
        let Arrival { now, stream, tenant_of } = arrival;
        let known_rate = self.exporter.sampling.map(|rate| rate.max(1).into()).or(record.rate);
        let (rate, packets) = (known_rate.unwrap_or(1.0), record.packets as f64);
        let length = record.end - record.start;
        if rate > MAX_RATE
            || length < 0.0
            || record.end > now + MAX_AHEAD
            || packets * rate > MAX_PPS * length.max(1.0)
        {
            return Err(Reason::Implausible);
        }
        if !self.exporter.interfaces.is_empty()
            && self.exporter.interfaces.binary_search(&record.input).is_err()
        {
            return Err(Reason::OtherInterface);
        }
        if now - record.end > self.timeline.longest {
            return Err(Reason::Late);
        }
        if now - std::mem::replace(&mut self.last_record, now) > ABSENCE {
            self.widen_view();
        }
        let is_new_view = now < *self.new_view_until.get_or_insert(now + NEW_VIEW);
        let tenant = tenant_of(&record.headers).ok_or(Reason::NoTenant)?;
        self.check_direction(now, &record)?;
        self.resume(stream, floor, &mut record)?;
        self.counts.counted += 1;
        self.counts.without_rate += u64::from(known_rate.is_none());
        self.counts.sampling = known_rate.map(|rate| rate.round() as u32);
        Ok(Entry {
            headers: record.headers,
            tenant,
            stream,
            egress_from: record.is_egress.then_some(record.input),
            is_new_view,
            start: record.start,
            end: record.end,
            played: floor,
            has_begun: false,
            packets,
            rate,
            samples: packets,
        })
    }

    /// An egress record counts only if its input is not watched on ingress. One that names no input might be from any.
    fn check_direction(&mut self, now: f64, record: &Record) -> Result<(), Reason> {
        let is_recent = |&seen: &f64| now - seen < INGRESS_MEMORY;
        let is_watched = self.inputs.get(&record.input).is_some_and(is_recent);
        let is_full = self.inputs.len() >= MAX_INPUTS;
        if record.is_egress {
            return if is_watched || is_full { Err(Reason::Egress) } else { Ok(()) };
        }
        if is_watched || !is_full {
            self.inputs.extend([(record.input, now), (0, now)]);
        }
        if !is_watched && !is_full {
            self.timeline.covered.extend([record.input, 0]);
        }
        Ok(())
    }

    /// Some routers give every record of a flow the flow's first start, though it counts only the packets since the last.
    fn resume(&mut self, stream: StreamId, floor: f64, record: &mut Record) -> Result<(), Reason> {
        let Some(stamp) = record.stamp.filter(|_| record.end - record.start >= 1.0) else { return Ok(()) };
        let Headers { src, dst, sport, dport, proto, tos, icmp_type, .. } = record.headers;
        // After a restart or a step of the clock, the same stamp is another time.
        let epoch = (stream, self.counts.restarts, floor.to_bits());
        let key = (epoch, stamp, record.input, src, dst, sport, dport, proto, tos, icmp_type);
        let (hash, slot) = self.slot(key, FLOW_SLOTS);
        let (known, length) = self.flows[slot];
        let whole = record.end - record.start;
        if known == hash {
            if whole < length + 1e-3 {
                return Err(Reason::Repeated);
            }
            record.start += length;
        }
        self.flows[slot] = (hash, whole);
        Ok(())
    }

    fn slot(&self, key: impl Hash, slots: usize) -> (u64, usize) {
        let hash = self.hasher.hash_one(key);
        (hash, hash as usize % slots)
    }
}
