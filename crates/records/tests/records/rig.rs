//! A collector in front of a judge, for one tenant with a link of 100 Mbit/s.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use weir_detect::{Change, Drawn, Event, Judge, Settings};
use weir_records::{Collector, Exporter, ExporterCounts, Reason};
use weir_wire::{Headers, Prefix, Time};

pub(crate) const FROM: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 255, 1)), 50_000);

pub(crate) struct Rig {
    pub(crate) collector: Collector,
    pub(crate) judge: Judge,
    pub(crate) now_ms: u64,
    pub(crate) events: Vec<(u64, Event)>,
    /// The packets that the judge was told of, and the highest rate of any tick.
    pub(crate) packets: f64,
    pub(crate) peak_bps: f64,
    /// Of the last tick.
    pub(crate) draws: Vec<Drawn>,
    prefixes: [Prefix; 2],
}

pub(crate) fn exporter() -> Exporter {
    Exporter { address: FROM.ip(), sampling: None, interfaces: vec![], max_delay: weir_records::MAX_DELAY }
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(exporter(), 100_000_000)
    }

    pub(crate) fn with(exporter: Exporter, link_bps: u64) -> Self {
        let prefixes = ["198.19.0.0/20", "2001:db8:2::/48"].map(|prefix| prefix.parse().unwrap());
        let mut judge = Judge::new(Time(0), &mut || 7);
        judge.configure(vec![Some(Settings::new(prefixes.to_vec(), link_bps))]);
        let (collector, events, draws) = (Collector::new(vec![exporter]), vec![], vec![]);
        Self { collector, judge, now_ms: 0, events, packets: 0.0, peak_bps: 0.0, draws, prefixes }
    }

    pub(crate) fn send(&mut self, datagram: &[u8]) {
        self.send_from(FROM, datagram);
    }

    pub(crate) fn send_from(&mut self, from: SocketAddr, datagram: &[u8]) {
        let tenant_of =
            |h: &Headers| self.prefixes.iter().any(|own| own.contains(h.destination())).then_some(0);
        self.collector.receive(Time(self.now_ms * 1_000_000), from, datagram, tenant_of);
    }

    pub(crate) fn wait(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds / 100 {
            self.now_ms += 100;
            let now = Time(self.now_ms * 1_000_000);
            self.draws.clear();
            self.collector.release(now, |tenant, drawn| {
                self.judge.tell(tenant, drawn);
                self.draws.push(drawn);
            });
            let sum =
                |of: fn(&Drawn) -> f32| self.draws.iter().map(|drawn| f64::from(of(drawn))).sum::<f64>();
            self.packets += sum(|drawn| drawn.weight);
            self.peak_bps = self.peak_bps.max(80.0 * sum(|drawn| drawn.weight * drawn.headers.length as f32));
            self.events.extend(self.judge.tick(now).into_iter().map(|event| (self.now_ms, event)));
        }
    }

    /// Each incident's last victim and vectors.
    pub(crate) fn incidents(&self) -> Vec<String> {
        let describe = |id| {
            let incident =
                &self.events.iter().rfind(|(_, event)| event.incident.id == id).unwrap().1.incident;
            let vectors: Vec<_> = incident.vectors.iter().map(|load| load.vector.name()).collect();
            format!("{} {}", incident.victim, vectors.join(" "))
        };
        let mut all: Vec<_> = (1..=self.times(Change::Started).len() as u64).map(describe).collect();
        all.sort();
        all
    }

    pub(crate) fn times(&self, change: Change) -> Vec<u64> {
        self.events.iter().filter(|(_, event)| event.change == change).map(|&(time, _)| time).collect()
    }

    pub(crate) fn counts(&self) -> ExporterCounts {
        let counts = self.collector.counts().exporters.remove(0);
        let of_records: u64 = counts.ignored.range(Reason::Incomplete..).map(|(_, count)| count).sum();
        assert_eq!(counts.records, counts.counted + of_records);
        counts
    }

    pub(crate) fn ignored(&self) -> Vec<(Reason, u64)> {
        self.counts().ignored.into_iter().collect()
    }

    /// There was no alarm, though the judge did see about so many Mbit/s at the most.
    #[track_caller]
    pub(crate) fn assert_quiet(&self, peak_mbps: std::ops::Range<f64>) {
        assert_eq!(self.incidents(), [""; 0], "{}", self.peak_bps);
        assert!(peak_mbps.contains(&(self.peak_bps / 1e6)), "{}", self.peak_bps);
    }
}
