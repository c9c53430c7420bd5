//! Two workers and a judge on a simulated clock.

use std::time::Duration;

use fastrand::Rng;
use weir_detect::{Advice, Caution, Change, Event, Incident, Judge, Settings, Watcher, synthesize};
use weir_wire::{Address, Headers, Prefix, Time};

use crate::traffic::{Mix, prefix, within};

pub(crate) const LINK_BPS: u64 = 20_000_000;
pub(crate) const HOST: &str = "198.18.1.10";
pub(crate) const HOST6: &str = "2001:db8:1::10";

const STEP: Duration = Duration::from_millis(10);
const TICK_NANOS: u64 = 100_000_000;

pub(crate) struct Gate {
    pub(crate) judge: Judge,
    pub(crate) now: Time,
    pub(crate) events: Vec<Event>,
    watchers: [Watcher; 2],
    random: Rng,
}

pub(crate) struct Stream {
    tenant: u32,
    pub(crate) pps: f64,
    to: Prefix,
    make: Maker,
}

type Maker = Box<dyn Fn(&mut Rng, Address) -> Headers>;

pub(crate) fn settings(link_bps: u64) -> Settings {
    Settings::new(vec![prefix("198.18.0.0/16"), prefix("2001:db8::/32")], link_bps)
}

impl Gate {
    pub(crate) fn new(seed: u64, tenants: impl IntoIterator<Item = Settings>) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut judge = Judge::new(Time(0), &mut || random.u64(..));
        judge.configure(tenants.into_iter().map(Some).collect());
        let watchers = [(); 2].map(|()| judge.watcher(&mut || random.u64(..)));
        Self { judge, now: Time(0), events: Vec::new(), watchers, random }
    }

    pub(crate) fn run(&mut self, seconds: f64, streams: &[&Stream]) {
        for _ in 0..(seconds / STEP.as_secs_f64()).round() as u64 {
            for stream in streams {
                for _ in 0..(stream.pps * STEP.as_secs_f64() + self.random.f64()) as u64 {
                    let to = within(&mut self.random, stream.to);
                    let headers = (stream.make)(&mut self.random, to);
                    self.watchers[self.random.usize(..2)].watch(self.now, 1, |_| (stream.tenant, &headers));
                }
            }
            self.now = self.now + STEP;
            if self.now.0.is_multiple_of(TICK_NANOS) {
                self.events.extend(self.judge.tick(self.now));
            }
        }
    }

    /// Runs until an incident starts, and returns the seconds that this took.
    pub(crate) fn delay(&mut self, most_seconds: f64, streams: &[&Stream]) -> Option<f64> {
        let (start, before) = (self.now, self.started().len());
        while (self.now - start).as_secs_f64() < most_seconds {
            self.run(STEP.as_secs_f64(), streams);
            if self.started().len() > before {
                return Some((self.now - start).as_secs_f64());
            }
        }
        None
    }

    pub(crate) fn started(&self) -> Vec<&Incident> {
        self.events
            .iter()
            .filter(|event| event.change == Change::Started)
            .map(|event| &event.incident)
            .collect()
    }

    /// Of the open incidents.
    pub(crate) fn victims(&self) -> Vec<String> {
        self.judge.incidents().map(|incident| incident.victim.to_string()).collect()
    }

    /// For the first open incident.
    pub(crate) fn advice(&self) -> Advice {
        let evidence = self.judge.evidence(self.judge.incidents().next().unwrap()).unwrap();
        synthesize(&evidence, &[], Caution::default())
    }
}

impl Stream {
    pub(crate) fn new(pps: f64, to: &str, make: impl Fn(&mut Rng, Address) -> Headers + 'static) -> Self {
        Self { tenant: 0, pps, to: prefix(to), make: Box::new(make) }
    }

    pub(crate) fn of(mix: Mix, pps: f64, to: &str) -> Self {
        Self::new(pps, to, move |r, to| mix.packet(r, 1, to))
    }

    pub(crate) fn for_tenant(self, tenant: u32) -> Self {
        Self { tenant, ..self }
    }

    /// At that many times the link's rate, in IP bytes.
    pub(crate) fn at(mut self, load: f64) -> Self {
        let mut r = Rng::with_seed(0);
        let bytes: u32 = (0..2_000).map(|_| (self.make)(&mut r, self.to.address()).length).sum();
        self.pps = load * LINK_BPS as f64 / 8.0 / (f64::from(bytes) / 2_000.0);
        self
    }
}

pub(crate) fn text(advice: &Advice) -> String {
    advice.rules().collect::<Vec<_>>().join("\n")
}
