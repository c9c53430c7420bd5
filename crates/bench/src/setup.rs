//! What is to be timed, and the gate's settings for that.

use std::sync::Arc;

use anyhow::Result;
use weir_engine::{
    Delivery, Enforcement, Policy, Proof, Role, Settings, Shares, TenantSettings, Trigger, TunnelSettings,
    WeightedTunnel,
};
use weir_filter::synthetic::Workload;
use weir_filter::{Match, PrefixSet, Rules, Side};
use weir_wire::tunnel::{DEFAULT_PORT, Key};
use weir_wire::{Address, Decision, DscpMap, Grant, Prefix, ProgramId, Terms};

use crate::rig::{GATE, GRANTOR, QUEUED_FRAMES};

/// The time of a 64-byte frame on 10 GbE.
pub const LINE_RATE_GAP_PS: u64 = 67_200;
pub const SERVERS: &str = "198.18.0.0/15";
pub const MAX_TENANTS: usize = 16_384;
pub const MAX_WORKERS: usize = 16;
/// For each worker. Wrapped, the smallest frames at 10 GbE line rate take 16 Gbit/s.
pub(crate) const LINK_BPS: u64 = 25_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Every flow is granted, and they are visited in turn, in random order.
    Known,
    /// The table is full, and every packet has a new source.
    Churn,
    /// A rule drops every packet.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct GateOptions {
    pub traffic: Traffic,
    pub flows: usize,
    pub rules: usize,
    /// That are timed. Only for churn is each one different.
    pub packets: usize,
    /// They divide the servers' prefix, and each has the rules that overlap its part.
    pub tenants: usize,
    /// Each has a thread, and an equal part of the packets.
    pub workers: usize,
    /// Flows come to any worker, and are handed to their owners.
    pub is_sprayed: bool,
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
    /// Draws packets for a judge, which is not timed: it has its own thread in a gate.
    pub detect: bool,
}

impl Default for GateOptions {
    fn default() -> Self {
        Self {
            traffic: Traffic::Known,
            flows: 1 << 20,
            rules: 3000,
            packets: 1 << 24,
            tenants: 1,
            workers: 1,
            is_sprayed: false,
            peacetime: false,
            program: None,
            web_traffic: false,
            syns: false,
            proof: Some(Proof::default()),
            audit: false,
            stateless: false,
            detect: false,
        }
    }
}

/// That many rules for [`SERVERS`], always the same.
pub fn generate(rules: usize) -> Result<(Workload, Rules)> {
    let workload = Workload::new(rules, SERVERS.parse()?, 1);
    let rules = Rules::parse("synthetic rules", workload.text(), &mut |_| Err("there are no lists".into()))?;
    Ok((workload, rules))
}

/// The same for the options' tenants. The first also has `spare`.
pub(crate) fn shared_settings(
    role: Role,
    options: &GateOptions,
    [servers, spare]: [Prefix; 2],
    rules: &Rules,
) -> Settings {
    let bits = options.tenants.next_power_of_two().ilog2() as u8;
    let part = |number: usize| {
        let length = servers.length() + bits;
        Prefix::new(
            Address { bits: servers.first() | (number as u128) << (128 - length), ..servers.address() },
            length,
        )
    };
    let tenant = |number: usize| {
        let mut prefixes: Vec<_> = (number..1 << bits).step_by(options.tenants).filter_map(part).collect();
        let own = PrefixSet::new(prefixes.clone());
        prefixes.extend((number == 0).then_some(spare));
        let mut settings = settings(
            role,
            Some(options),
            &prefixes,
            &rules.only(|rule| rule.matches.overlaps(Side::Destination, &own)),
        );
        settings.tenants[0].name = format!("bench-{number}");
        settings
    };
    let mut all = tenant(0);
    all.tenants.extend((1..options.tenants).flat_map(|number| tenant(number).tenants));
    all
}

/// For one tenant, with a tunnel.
pub fn settings(role: Role, options: Option<&GateOptions>, prefixes: &[Prefix], rules: &Rules) -> Settings {
    let tunnel = TunnelSettings {
        grantor: GRANTOR,
        port: DEFAULT_PORT,
        gate: Some(GATE),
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
    let workers = options.filter(|_| role == Role::Gate).map_or(1, |options| options.workers);
    let tenant = TenantSettings {
        name: "bench".into(),
        prefixes: prefixes.to_vec(),
        link_bps: LINK_BPS * workers as u64,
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
        workers,
        hand_over: options.is_some_and(|options| options.is_sprayed),
        flows: options.map_or(64, |options| options.flows),
        shares: 0,
        queued_frames: QUEUED_FRAMES,
        dscp: DscpMap::WEIR,
        programs: Arc::default(),
        tunnels: vec![tunnel],
        tenants: vec![tenant],
    }
}
