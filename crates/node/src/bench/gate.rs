//! The gate's whole path, from a received frame to a wrapped and authenticated one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use serde::Serialize;
use weir_audit::{Cover, Log, Sketch};
use weir_detect::Judge;
use weir_engine::{Batch, Delivery, Enforcement, FlowTable, Policy, Role, Settings, Shares};
use weir_engine::{Outcomes, Proof, RoundLogs, TenantSettings, Trigger, TunnelSettings, WeightedTunnel};
use weir_filter::synthetic::Workload;
use weir_filter::{Filter, Match, Rules};
use weir_wire::tunnel::{DEFAULT_PORT, Key};
use weir_wire::{Address, Decision, DscpMap, Grant, Headers, Prefix, ProgramId, Terms, proto, tcp};

use super::rig::{self, Rig};
use super::traffic::{self, Bytes};
use crate::programs::Catalogue;
use crate::{Tally, daemon, keys};

/// The time of a 64-byte frame on 10 GbE.
pub(super) const LINE_RATE_GAP_PS: u64 = 67_200;
/// Slow enough that the request channel passes every first packet.
const LEARNING_GAP_PS: u64 = 2_000_000;
/// Wrapped, the smallest frames at 10 GbE line rate take 16 Gbit/s.
const LINK_BPS: u64 = 25_000_000_000;

pub(super) const SERVERS: &str = "198.18.0.0/15";
/// The flows that fill the table go here, so that no timed packet finds one.
const FILLER_SERVERS: &str = "203.0.113.0/24";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Every flow is granted, and they are visited in turn, in random order.
    Known,
    /// The table is full, and every packet has a new source.
    Churn,
}

#[derive(Clone, Debug)]
pub struct GateOptions {
    pub traffic: Traffic,
    pub flows: usize,
    pub rules: usize,
    pub packets: usize,
    /// Measures load as a gate does by default, and does not enforce, since the link has room.
    pub peacetime: bool,
    /// The shipped program that enforces every grant.
    pub program: Option<String>,
    /// Sends every packet to TCP port 443, as a program does too, so that the two can be compared.
    pub web_traffic: bool,
    /// Makes every packet a SYN to that port.
    pub syns: bool,
    pub proof: Option<Proof>,
    /// Logs each packet as it comes from a neighbour, and again as it leaves.
    pub audit: bool,
    /// Runs only the filter, as a contract can demand.
    pub stateless: bool,
    pub detect: bool,
}

#[derive(Serialize)]
pub struct GateReport {
    pub ns_per_packet: f64,
    pub mpps: f64,
    #[serde(flatten)]
    pub tally: Tally,
    pub flows: usize,
    pub bytes_per_flow: f64,
    /// The share of the table's slots that were in use when the clock started.
    pub occupancy: f64,
    pub rules: usize,
    pub rules_hit: usize,
    /// The share of the packets that match a rule.
    pub matched: f64,
    /// What each of the two logs took in, and the memory of the tenant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<Logged>,
    /// What detection adds to a packet. It is part of `ns_per_packet`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detect_ns_per_packet: Option<f64>,
}

#[derive(Serialize)]
pub struct Logged {
    pub logged_in: u64,
    pub logged_out: u64,
    pub log_bytes: usize,
}

pub fn gate(options: GateOptions) -> Result<GateReport> {
    let prefixes = [SERVERS.parse()?, FILLER_SERVERS.parse()?];
    let workload = Workload::new(options.rules, prefixes[0], 1);
    let rules = Rules::parse("synthetic rules", workload.text(), &mut |_| Err("there are no lists".into()))?;
    let catalogue = Catalogue::default();
    let program =
        options.program.as_deref().map(|name| catalogue.find(name)).transpose().map_err(Error::msg)?;
    let programs = Arc::new(catalogue.load(|id| Some(id) == program).map_err(Error::msg)?);
    let settings =
        |role| Settings { programs: programs.clone(), ..settings(role, Some(&options), &prefixes, &rules) };
    daemon::check_memory(&settings(Role::Gate))?;

    let filter = Filter::new(&rules, Default::default());
    let web = options.web_traffic || options.syns || options.program.is_some();
    let flags = if options.syns { tcp::SYN } else { tcp::ACK };
    let sample = |rng: &mut _| {
        if web { traffic::to_web_port(workload.sample(rng), flags) } else { workload.sample(rng) }
    };
    let drawn = match options.traffic {
        Traffic::Known => {
            traffic::draw(sample, &filter, options.flows, |p| (p.src >> 64 | p.dst >> 96) as u64)?
        }
        Traffic::Churn => traffic::draw(sample, &filter, options.packets, |p| (p.src >> 96) as u64)?,
    };
    let mut rig = Rig::new(settings)?;
    match options.traffic {
        Traffic::Known => {
            drawn.packets.chunks(Batch::CAPACITY).for_each(|batch| rig.converse(batch, LEARNING_GAP_PS))
        }
        Traffic::Churn => fill(&mut rig, options.flows, prefixes[1])?,
    }
    rig.settle();
    let (occupancy, before) = (occupancy(&rig)?, rig.gate.counters());
    rig.gate.logs().swap(0, options.audit.then(round_logs));
    let (ns_per_packet, detect_ns_per_packet) = match options.detect {
        true => time_detection(&mut rig, (&drawn.packets, options.packets), &prefixes)?,
        false => (
            time(&mut rig, &drawn.packets, options.packets, |_, _| {}).iter().sum::<f64>()
                / options.packets as f64,
            None,
        ),
    };
    rig.drain();
    ensure!(rig.gate.dead_grantors() == [false], "the grantor was lost, so this is not the usual path");
    let mut after = rig.gate.counters();
    after.packets -= after.consumed - before.consumed;
    Ok(GateReport {
        ns_per_packet,
        mpps: 1e3 / ns_per_packet,
        tally: Tally::from(&after).since(&Tally::from(&before)),
        flows: options.flows,
        bytes_per_flow: FlowTable::bytes_for(options.flows) as f64 / options.flows as f64,
        occupancy,
        detect_ns_per_packet,
        rules: options.rules,
        rules_hit: drawn.rules_hit,
        matched: drawn.matched as f64 / drawn.packets.len() as f64,
        audit: rig.gate.logs().swap(0, None).map(|logs| Logged {
            logged_in: logs.inlets.into_iter().flatten().map(|(log, _)| log.finish().packets()).sum(),
            logged_out: logs.outlets.into_iter().map(|(_, log)| log.finish().packets()).sum(),
            log_bytes: size_of::<Log>() + Sketch::BYTES,
        }),
    })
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

/// Goes round the packets until `count` are sent, and returns the nanoseconds of each ring. `prepare` is not timed.
fn time(
    rig: &mut Rig,
    packets: &[Bytes],
    count: usize,
    mut prepare: impl FnMut(&mut Rig, usize),
) -> Vec<f64> {
    let (mut stream, mut ring) = (packets.iter().copied().cycle().take(count), Vec::new());
    let rounds = (0..count.div_ceil(rig::RING_FRAMES)).map(|round| {
        prepare(rig, round);
        ring.clear();
        ring.extend(stream.by_ref().take(rig::RING_FRAMES));
        rig.offer_and_greet(&ring, LINE_RATE_GAP_PS).as_nanos() as f64
    });
    rounds.collect()
}

/// The machine's speed drifts by far more than detection costs, so rings with and without it alternate. The judge
/// has a thread of its own in a gate, and is not timed. Returns a packet's time with it, and the median difference.
fn time_detection(
    rig: &mut Rig,
    (packets, count): (&[Bytes], usize),
    prefixes: &[Prefix],
) -> Result<(f64, Option<f64>)> {
    ensure!(count >= 2 * rig::RING_FRAMES, "--detect needs at least {} packets", 2 * rig::RING_FRAMES);
    let mut judge = Judge::new(rig.now(), &mut keys::random);
    judge.configure(vec![Some(weir_detect::Settings::new(prefixes.into(), LINK_BPS))]);
    let (mut idle, mut tick_at) = (Some(Box::new(judge.watcher(&mut keys::random))), rig.now());
    let rings = time(rig, packets, count, |rig, _| {
        idle = rig.gate.gate_mut().and_then(|gate| gate.watch_with(idle.take()));
        if rig.now() >= tick_at {
            judge.tick(rig.now());
            tick_at = rig.now() + Duration::from_millis(100);
        }
    });
    let (pairs, each) = (rings[..count / rig::RING_FRAMES].as_chunks().0, rig::RING_FRAMES as f64);
    let mut added: Vec<_> = pairs.iter().map(|[with, without]| (with - without) / each).collect();
    added.sort_by(f64::total_cmp);
    Ok((
        pairs.iter().map(|pair| pair[0]).sum::<f64>() / each / pairs.len() as f64,
        Some(added[added.len() / 2]),
    ))
}

/// Sends new flows until no slot is free. They are ICMP, which gets a slot even while challenges are on.
fn fill(rig: &mut Rig, flows: usize, servers: Prefix) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(3);
    while occupancy(rig)? < 1.0 {
        for _ in 0..flows.div_ceil(2 * Batch::CAPACITY) {
            let batch: [Bytes; Batch::CAPACITY] = std::array::from_fn(|_| {
                let (src, dst) =
                    (Address::v4(rng.u32(..)).bits, servers.first() | u128::from(rng.u8(..)) << 96);
                traffic::frame(&Headers { src, dst, proto: proto::ICMP, ..Headers::default() })
            });
            rig.offer_and_greet(&batch, LINE_RATE_GAP_PS);
        }
    }
    Ok(())
}

fn occupancy(rig: &Rig) -> Result<f64> {
    let (used, slots) = rig.gate.gate().context("the worker is no gate")?.flows().occupancy();
    Ok(used as f64 / slots as f64)
}

pub(super) fn settings(
    role: Role,
    options: Option<&GateOptions>,
    prefixes: &[Prefix],
    rules: &Rules,
) -> Settings {
    let tunnel = TunnelSettings {
        grantor: rig::GRANTOR,
        port: DEFAULT_PORT,
        gate: Some(rig::GATE),
        key: Key::new(&[1; Key::LEN]),
        ipip: false,
        streams: TunnelSettings::DEFAULT_STREAMS,
    };
    let terms = options.and_then(|options| options.program.as_deref()).map(|name| Terms {
        program: ProgramId::of(name),
        secondary_bps: LINK_BPS / 20,
        params: Terms::ports(&[80, 443], &[]).unwrap_or_default(),
    });
    let grant = Grant { terms, ..Grant::new(LINK_BPS, 32_000, 7_200_000) };
    let tenant = TenantSettings {
        name: "bench".into(),
        prefixes: prefixes.to_vec(),
        link_bps: LINK_BPS,
        overhead_bytes: 14 + 24 + tunnel.overhead() as u32,
        capacities: Vec::new(),
        shares: Shares::default(),
        rules: if role == Role::Gate { rules.clone() } else { Rules::default() },
        filter_key: Default::default(),
        enforcement: match options {
            Some(GateOptions { stateless: true, .. }) => Enforcement::Never,
            Some(GateOptions { peacetime: true, .. }) => Enforcement::UnderPressure(Trigger::default()),
            _ => Enforcement::Always,
        },
        monitors: false,
        operational: Vec::new(),
        policy: Policy::new(&[(Match::default(), Decision::Grant(grant))], 0),
        proof: options.and_then(|options| options.proof),
        ipv6_source_length: 64,
        police: None,
        assay: None,
        solicited: grant,
        delivery: Delivery::Tunnel,
        residence: Default::default(),
        grantors: vec![WeightedTunnel { tunnel: 0, weight: 1 }],
    };
    Settings {
        role,
        workers: 1,
        hand_over: true,
        flows: options.map_or(64, |options| options.flows),
        shares: 0,
        queued_frames: rig::QUEUED_FRAMES,
        dscp: DscpMap::WEIR,
        programs: Arc::default(),
        tunnels: vec![tunnel],
        tenants: vec![tenant],
    }
}

impl fmt::Display for GateReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ns_per_packet, mpps, flows, bytes_per_flow, rules, rules_hit, tally, .. } = self;
        writeln!(f, "{ns_per_packet:.1} ns a packet, {mpps:.2} Mpps on one core")?;
        writeln!(
            f,
            "{flows} flows at {bytes_per_flow:.0} bytes each; {rules_hit} of {rules} rules were hit"
        )?;
        if let Some(Logged { logged_in, logged_out, log_bytes }) = self.audit {
            writeln!(f, "{logged_in} packets logged in and {logged_out} out; a log takes {log_bytes} bytes")?;
        }
        self.detect_ns_per_packet
            .iter()
            .try_for_each(|ns| writeln!(f, "detection takes {ns:.1} ns of that"))?;
        tally.fmt(f)
    }
}
