//! The listed exporters, and the way of a datagram to its decoder.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use weir_detect::Drawn;
use weir_wire::{Headers, Time};

use crate::ledger::{Arrival, Ledger};
use crate::netflow::{Message, Rates};
use crate::record::Record;
use crate::stream::{Header, Stream, StreamId};
use crate::thin::thin;
use crate::timeline::seconds;
use crate::{Counts, ExporterCounts, Reason, sflow};

/// Any more in a list are left out.
pub const MAX_EXPORTERS: usize = 256;
/// From one release.
pub const MAX_DRAWS: usize = 10_240;

/// For one exporter. Beyond it, the one that has been silent longest is forgotten.
const MAX_STREAMS: usize = 64;
/// The records that wait: for all exporters, and at least and at most for one.
const ALL_WAITING: usize = 1 << 18;
const OWN_WAITING: (usize, usize) = (4_096, 65_536);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exporter {
    /// Where its datagrams come from.
    pub address: IpAddr,
    /// One in so many packets. It overrides what the exporter says.
    pub sampling: Option<u32>,
    /// The input interfaces that count, by `ifIndex`. Empty is all.
    pub interfaces: Vec<u32>,
    /// The longest that judgement waits for its records, up to [`crate::MAX_DELAY`].
    pub max_delay: Duration,
}

pub struct Collector {
    sources: BTreeMap<IpAddr, Source>,
    unlisted: u64,
    released: Option<Time>,
    draws: Vec<(u32, Drawn)>,
    random: Rng,
}

struct Source {
    ledger: Ledger,
    streams: BTreeMap<StreamId, Stream>,
    rates: Rates,
}

impl Collector {
    pub fn new(exporters: Vec<Exporter>) -> Self {
        let (sources, random) = (BTreeMap::new(), Rng::with_seed(1));
        let mut collector = Self { sources, unlisted: 0, released: None, draws: Vec::new(), random };
        collector.configure(exporters);
        collector
    }

    /// Those that stay keep their templates, rates, records and counts.
    pub fn configure(&mut self, exporters: Vec<Exporter>) {
        let limit = (ALL_WAITING / exporters.len().max(1)).clamp(OWN_WAITING.0, OWN_WAITING.1);
        let mut old = std::mem::take(&mut self.sources);
        for mut exporter in exporters.into_iter().take(MAX_EXPORTERS) {
            exporter.address = exporter.address.to_canonical();
            exporter.interfaces.sort_unstable();
            let mut source = old.remove(&exporter.address).unwrap_or_else(|| Source {
                ledger: Ledger::new(exporter.clone(), self.random.fork()),
                streams: BTreeMap::new(),
                rates: Rates::default(),
            });
            if source.ledger.exporter != exporter {
                source.ledger.widen_view();
            }
            source.ledger.timeline.longest = exporter.max_delay.min(crate::MAX_DELAY).as_secs_f64();
            (source.ledger.exporter, source.ledger.limit) = (exporter, limit);
            self.sources.entry(source.ledger.exporter.address).or_insert(source);
        }
    }

    /// Takes a datagram of any of the formats. `tenant_of` says for which tenant, if any, such a packet is.
    pub fn receive(
        &mut self,
        now: Time,
        from: SocketAddr,
        datagram: &[u8],
        tenant_of: impl Fn(&Headers) -> Option<u32>,
    ) {
        let Some(source) = self.sources.get_mut(&from.ip().to_canonical()) else {
            self.unlisted += 1;
            return;
        };
        source.ledger.counts.datagrams += 1;
        if let Err(reason) = source.receive(seconds(now), from.port(), datagram, &tenant_of) {
            source.ledger.counts.ignore(reason);
        }
    }

    /// Yields the draws for the time since the last call, each with its tenant.
    pub fn release(&mut self, now: Time, each: impl FnMut(u32, Drawn)) {
        self.release_only(now, |_, _| true, each);
    }

    /// The same for those that are wanted, which is asked with the time at which such packets really passed.
    pub fn release_only(
        &mut self,
        now: Time,
        is_wanted: impl Fn(&Headers, Time) -> bool,
        mut each: impl FnMut(u32, Drawn),
    ) {
        let last = self.released.unwrap_or(now);
        self.released = Some(now.max(last));
        if now <= last {
            return;
        }
        for source in self.sources.values_mut() {
            let (timeline, first) = (&mut source.ledger.timeline, self.draws.len());
            timeline.play(now, (now - last).as_secs_f64(), &mut self.draws);
            let passed = Time(now.0.saturating_sub((timeline.delay * 1e9) as u64));
            self.draws.extract_if(first.., |(_, drawn)| !is_wanted(&drawn.headers, passed)).for_each(drop);
            thin(&mut self.draws, MAX_DRAWS / 5 * 4, &mut self.random);
        }
        self.draws.drain(..).for_each(|(tenant, drawn)| each(tenant, drawn));
    }

    pub fn counts(&self) -> Counts {
        let own = |Source { ledger, .. }: &Source| ExporterCounts {
            delay_ms: (ledger.timeline.delay * 1e3) as u64,
            ..ledger.counts.clone()
        };
        Counts { exporters: self.sources.values().map(own).collect(), unlisted: self.unlisted }
    }
}

impl Source {
    fn receive(
        &mut self,
        now: f64,
        port: u16,
        datagram: &[u8],
        tenant_of: &dyn Fn(&Headers) -> Option<u32>,
    ) -> Result<(), Reason> {
        match datagram {
            [0, 0, 0, 5, ..] => {
                let (header, samples) = sflow::decode(datagram).ok_or(Reason::Malformed)?;
                let (stream, ledger, _) = self.admit(now, header, datagram)?;
                let sent = stream.sampled();
                let floor = stream.uptime.cover(sent);
                for sample in samples {
                    let timed = sample.map(|sample| (Record { start: sent, end: sent, ..sample }, floor));
                    ledger.enter(Arrival { now, stream: header.id, tenant_of }, timed);
                }
            }
            [0, 9 | 10, ..] => {
                let message = Message::frame(port, datagram).ok_or(Reason::Malformed)?;
                let (stream, ledger, rates) = self.admit(now, message.header, datagram)?;
                message.read(Arrival { now, stream: message.header.id, tenant_of }, stream, rates, ledger);
            }
            _ => return Err(Reason::UnknownVersion),
        }
        Ok(())
    }

    fn admit(
        &mut self,
        now: f64,
        header: Header,
        datagram: &[u8],
    ) -> Result<(&mut Stream, &mut Ledger, &mut Rates), Reason> {
        if self.ledger.is_duplicate(datagram) {
            return Err(Reason::Duplicate);
        }
        if self.streams.len() == MAX_STREAMS
            && !self.streams.contains_key(&header.id)
            && let Some((&id, _)) = self.streams.iter().min_by(|a, b| a.1.heard.total_cmp(&b.1.heard))
        {
            self.streams.remove(&id);
            self.rates.forget(id);
        }
        let stream = self.streams.entry(header.id).or_insert_with(|| Stream::new(now, header));
        if stream.hear(now, header) {
            self.ledger.counts.restarts += 1;
            self.rates.forget(header.id);
        }
        Ok((stream, &mut self.ledger, &mut self.rates))
    }
}
