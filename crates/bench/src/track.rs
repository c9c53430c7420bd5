//! The gate's whole path, from a received frame to a wrapped and authenticated one.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use weir_audit::{Cover, Log};
use weir_detect::{Judge, Watcher};
use weir_engine::{Batch, Counters, Governors, Outcomes, Plan, Programs, Role, RoundLogs, Settings};
use weir_filter::{Filter, Outcome, Rules};
use weir_wire::{Address, Headers, Prefix, Time, proto, tcp};

use crate::rig::Rig;
use crate::setup::{LINK_BPS, shared_settings};
use crate::traffic::{self, Drawn, Tuple};
use crate::{GateOptions, LINE_RATE_GAP_PS, RING_FRAMES, SERVERS, Traffic, crew};

/// Slow enough that the request channel passes every first packet.
const LEARNING_GAP_PS: u64 = 2_000_000;
/// The flows that fill the table go here, so that no timed packet finds one.
const FILLER_SERVERS: &str = "203.0.113.0/24";
/// For each worker, between two looks at what a gate's other threads would do.
const LAP_PACKETS: usize = 16 * RING_FRAMES;
const MILLISECOND_PS: u64 = 1_000_000_000;

/// A gate that has learned its flows, and the packets for it.
pub struct Track {
    pub rules: Rules,
    pub drawn: Drawn,
    /// The share of the table's slots that were in use before any packet was timed.
    pub occupancy: f64,
    rigs: Vec<Rig>,
    governors: Governors,
    judge: Option<Judge>,
    /// By worker, while detection pauses.
    idle_watchers: Vec<Option<Box<Watcher>>>,
    tick_at: Time,
    tenants: usize,
    is_sprayed: bool,
    untimed: Counters,
}

impl Track {
    /// `check` can refuse the gate's settings before any table is made.
    pub fn new(
        options: &GateOptions,
        programs: &Arc<Programs>,
        check: impl FnOnce(&Settings) -> Result<()>,
    ) -> Result<Self> {
        let ((workload, rules), prefixes) =
            (crate::generate(options.rules)?, [SERVERS.parse()?, FILLER_SERVERS.parse()?]);
        let settings = [Role::Gate, Role::Grantor].map(|role| Settings {
            programs: programs.clone(),
            ..shared_settings(role, options, prefixes, &rules)
        });
        check(&settings[0])?;
        let drawn = draw(options, &rules, |rng| workload.sample(rng))?;

        let mut rng = fastrand::Rng::with_seed(2);
        let random = &mut || rng.u64(..);
        let watched = settings[0]
            .tenants
            .iter()
            .map(|it| Some(weir_detect::Settings::new(it.prefixes.clone(), LINK_BPS)));
        let watched: Vec<_> = watched.collect();
        let plans = settings.map(|settings| Arc::new(Plan::new(settings, random)));
        let mut rigs = (0..options.workers)
            .map(|index| Rig::new(plans.clone(), index, random))
            .collect::<Result<Vec<_>>>()?;
        crew::connect(&mut rigs);
        let mut track = Self {
            rules,
            drawn,
            occupancy: 0.0,
            rigs,
            governors: Governors::new(plans[0].clone(), Time(0)),
            judge: None,
            idle_watchers: Vec::new(),
            tick_at: Time(0),
            tenants: options.tenants,
            is_sprayed: options.is_sprayed,
            untimed: Counters::default(),
        };
        match options.traffic {
            Traffic::Known => track.learn(),
            Traffic::Churn => track.fill(options.flows, prefixes[1]),
            Traffic::Dropped => {}
        }
        (0..200).for_each(|_| track.wait(|rig| rig.converse(&[], 0)));
        (track.occupancy, track.untimed) = (track.occupancy(), track.counters());
        track.swap_logs(|| options.audit.then(round_logs));
        if options.detect {
            let judge = track.judge.insert(Judge::new(track.rigs[0].now(), random));
            judge.configure(watched);
            track.idle_watchers = track.rigs.iter().map(|_| Some(judge.watcher(random).into())).collect();
            track.toggle_detection();
        }
        Ok(track)
    }

    /// Times these of the packets, which start again after the last. Returns the nanoseconds for one.
    pub fn run(&mut self, packets: Range<usize>) -> f64 {
        let (workers, count, mut time) = (self.rigs.len(), packets.len(), Duration::ZERO);
        let mut frames = vec![Vec::new(); workers];
        for first in packets.clone().step_by(workers * LAP_PACKETS) {
            frames.iter_mut().for_each(Vec::clear);
            for place in
                (first..packets.end).take(workers * LAP_PACKETS).map(|at| at % self.drawn.packets.len())
            {
                frames[place % workers].push(self.drawn.packets[place].frame());
            }
            time += crew::race(&mut self.rigs, &frames, self.is_sprayed);
            self.tick();
        }
        time.as_nanos() as f64 / count as f64
    }

    /// Pauses detection, or goes on with it.
    pub fn toggle_detection(&mut self) {
        for (rig, idle) in self.rigs.iter_mut().zip(&mut self.idle_watchers) {
            *idle = rig.gate.gate_mut().and_then(|gate| gate.watch_with(idle.take()));
        }
    }

    /// Lets the queues empty, with no decision from the grantor. Returns the counters from before the first timed packet
    /// and those of now, both without the grantor's messages.
    pub fn finish(&mut self) -> Result<[Counters; 2]> {
        while self.counters().unaccounted() > 0 {
            self.wait(|rig| {
                rig.offer(&[], 0);
                rig.greet();
            });
        }
        let is_served = |rig: &Rig| rig.gate.dead_grantors() == [false];
        ensure!(self.rigs.iter().all(is_served), "the grantor was lost, so this is not the usual path");
        let mut both = [self.untimed.clone(), self.counters()];
        both.iter_mut().for_each(|counters| counters.packets -= std::mem::take(&mut counters.consumed));
        Ok(both)
    }

    /// Ends the logs, and returns the packets in the neighbours' and in the tenants'. `None` if none are kept.
    pub fn logged(&mut self) -> Option<[u64; 2]> {
        let count = |RoundLogs { inlets, outlets, .. }: RoundLogs| {
            let arrived = inlets.into_iter().flatten().map(|(log, _)| log.finish().packets());
            [arrived.sum::<u64>(), outlets.into_iter().map(|(_, log)| log.finish().packets()).sum()]
        };
        self.swap_logs(|| None).into_iter().map(count).reduce(|a, b| [a[0] + b[0], a[1] + b[1]])
    }

    fn swap_logs(&mut self, new: impl Fn() -> Option<Box<RoundLogs>>) -> Vec<RoundLogs> {
        let mut old = Vec::new();
        for rig in &mut self.rigs {
            old.extend(
                (0..self.tenants).filter_map(|tenant| rig.gate.logs().swap(tenant, new())).map(|logs| *logs),
            );
        }
        old
    }

    /// Each flow comes to the worker that it will come to when it is timed.
    fn learn(&mut self) {
        let (packets, workers) = (std::mem::take(&mut self.drawn.packets), self.rigs.len());
        for batches in packets.chunks(workers * Batch::CAPACITY) {
            for (index, rig) in self.rigs.iter_mut().enumerate() {
                let own = batches.iter().skip(index).step_by(workers).map(|packet| packet.frame());
                rig.converse(&Vec::from_iter(own), LEARNING_GAP_PS);
            }
            self.tick();
        }
        self.drawn.packets = packets;
    }

    /// Sends new flows until no slot is free. They are ICMP, which gets a slot even while challenges are on.
    fn fill(&mut self, flows: usize, servers: Prefix) {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut filler = |_| {
            let (src, dst) = (Address::v4(rng.u32(..)).bits, servers.first() | u128::from(rng.u8(..)) << 96);
            Tuple::of(&Headers { src, dst, proto: proto::ICMP, ..Headers::default() }).frame()
        };
        while self.occupancy() < 1.0 {
            for _ in 0..flows.div_ceil(2 * Batch::CAPACITY * self.rigs.len()) {
                for rig in &mut self.rigs {
                    rig.offer(
                        &std::array::from_fn::<_, { Batch::CAPACITY }, _>(&mut filler),
                        LINE_RATE_GAP_PS,
                    );
                    rig.greet();
                }
                self.tick();
            }
        }
    }

    fn wait(&mut self, then: impl Fn(&mut Rig)) {
        for rig in &mut self.rigs {
            rig.now_ps += MILLISECOND_PS;
            then(rig);
        }
        self.tick();
    }

    /// Sets the workers' clocks alike, and does what a gate's other threads do.
    fn tick(&mut self) {
        let now_ps = self.rigs.iter().map(|rig| rig.now_ps).max().unwrap_or(0);
        self.rigs.iter_mut().for_each(|rig| rig.now_ps = now_ps);
        let now = self.rigs[0].now();
        if now >= self.tick_at {
            self.governors.tick(now, |_, _, _| {});
            self.judge.iter_mut().for_each(|judge| drop(judge.tick(now)));
            self.tick_at = now + Governors::PERIOD;
        }
    }

    fn counters(&self) -> Counters {
        let mut sum = Counters::default();
        self.rigs.iter().for_each(|rig| sum += &rig.gate.counters());
        sum
    }

    fn occupancy(&self) -> f64 {
        let tables = self.rigs.iter().filter_map(|rig| Some(rig.gate.gate()?.flows().occupancy()));
        let (used, slots) = tables.fold((0, 0), |sum, table| (sum.0 + table.0, sum.1 + table.1));
        used as f64 / slots as f64
    }
}

fn draw(
    options: &GateOptions,
    rules: &Rules,
    sample: impl Fn(&mut fastrand::Rng) -> Headers,
) -> Result<Drawn> {
    let filter = Filter::new(rules, Default::default());
    let web = options.web_traffic || options.syns || options.program.is_some();
    let flags = if options.syns { tcp::SYN } else { tcp::ACK };
    let sample = |rng: &mut _| if web { traffic::to_web_port(sample(rng), flags) } else { sample(rng) };
    match options.traffic {
        Traffic::Known => traffic::draw(sample, (&filter, Outcome::Allow), options.flows, traffic::flow),
        Traffic::Churn => {
            traffic::draw(sample, (&filter, Outcome::Allow), options.packets, |it| (it.src >> 96) as u64)
        }
        Traffic::Dropped => traffic::draw(sample, (&filter, Outcome::Drop), options.flows, traffic::flow),
    }
}

/// Every frame comes from one neighbour.
fn round_logs() -> Box<RoundLogs> {
    let log = |secret| Log::new(weir_audit::Key::new(&[secret; weir_audit::Key::LEN], Cover::Payload));
    Box::new(RoundLogs {
        round: 1,
        unlogged: None,
        outcomes: Outcomes::default(),
        outlets: vec![(0, log(1))],
        inlets: vec![Some((log(2), Outcomes::default()))],
        senders: Arc::new([([0; 6], 0)].into_iter().collect()),
    })
}
