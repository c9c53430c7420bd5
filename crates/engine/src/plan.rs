//! The tables that all workers read, and the few rates that they draw on together.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use weir_admit::{Bucket, Channels, Cookies, KeyedBuckets, Pace, Pressure, Quotas};
use weir_filter::{Filter, Match};
use weir_table::{KeyedHash, PrefixMap};
use weir_wire::{Address, DscpMap, Flow, Grant, Prefix};

use crate::gate::Limits;
use crate::{Delivery, Enforcement, Policy, Programs, Role, Settings, TenantSettings, TunnelSettings};

pub struct Plan {
    pub(crate) role: Role,
    pub(crate) workers: usize,
    pub(crate) hand_over: bool,
    pub(crate) flows_per_worker: usize,
    pub(crate) repeats_per_worker: usize,
    pub(crate) queued_frames: u32,
    pub(crate) dscp: DscpMap,
    /// Those that workers start with.
    pub(crate) programs: Arc<Programs>,
    pub(crate) tunnels: Vec<TunnelSettings>,
    pub(crate) tenants: Vec<Tenant>,
    /// Each tenant's link, at the tenant's index, and then every capacity.
    pub(crate) bottlenecks: Vec<Bottleneck>,
    /// Makes this start's tunnel messages differ from those of any other.
    pub(crate) epoch: u64,
    /// Chooses paths and source ports. Those can be observed, so nothing else uses this key.
    pub(crate) spread: KeyedHash,
    pub(crate) cookies: Cookies,
    /// Each source's challenges and ranked requests, and each destination's replies.
    pub(crate) allowances: KeyedBuckets,
    pub(crate) allowance_hash: KeyedHash,
    owner: KeyedHash,
    destinations: PrefixMap,
}

/// What an address is to Weir.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Tenant(Target),
    /// This machine's end of a tunnel.
    Endpoint,
    Other,
}

/// The narrowest bottleneck before a destination, and whose it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub(crate) tenant: u32,
    pub(crate) bottleneck: u32,
}

pub(crate) struct Tenant {
    pub(crate) name: String,
    pub(crate) overhead_bytes: u32,
    pub(crate) filter: Filter,
    pub(crate) limits: Limits,
    pub(crate) enforcement: Enforcement,
    pub(crate) operational: Vec<Match>,
    pub(crate) policy: Policy,
    pub(crate) proves: bool,
    /// `None` if there are to be no challenges.
    pub(crate) challenges: Option<Box<Bucket>>,
    pub(crate) solicited: Grant,
    pub(crate) delivery: Delivery,
    source_mask: u128,
}

pub(crate) struct Bottleneck {
    pub(crate) tenant: u32,
    /// `None` for the tenant's link.
    pub(crate) prefix: Option<Prefix>,
    pub(crate) rate_bps: u64,
    pub(crate) channels: Channels,
    pub(crate) quotas: Quotas,
    /// The budget of each destination behind it for what may be replies.
    pub(crate) replies: Pace,
    pub(crate) pressure: Pressure,
    always_contended: bool,
}

const ENDPOINT: u32 = u32::MAX - 1;
const ALLOWANCE_CELLS: usize = 1 << 17;
const BURST: Duration = Duration::from_millis(100);
const LEAST_REPLY_BURST_BYTES: u32 = 16_000;

impl Plan {
    /// `random` yields secret random numbers.
    pub fn new(settings: Settings, random: &mut impl FnMut() -> u64) -> Self {
        let repeats = settings.repeats();
        let Settings { role, workers, hand_over, flows, queued_frames, dscp, programs, tunnels, tenants } =
            settings;
        let (mut bottlenecks, mut destinations) = (Vec::new(), Vec::new());
        let links = tenants.iter().zip(0..).map(|(tenant, index)| (index, None, tenant.link_bps));
        let capacities = tenants.iter().zip(0..).flat_map(|(tenant, index)| {
            tenant.capacities.iter().map(move |capacity| (index, Some(capacity.prefix), capacity.rate_bps))
        });
        for (index, prefix, rate_bps) in links.chain(capacities) {
            let tenant = &tenants[index as usize];
            let prefixes = if prefix.is_some() { prefix.as_slice() } else { &tenant.prefixes };
            destinations.extend(prefixes.iter().map(|&prefix| (prefix, bottlenecks.len() as u32)));
            bottlenecks.push(Bottleneck {
                tenant: index,
                prefix,
                rate_bps,
                channels: Channels::new(rate_bps, tenant.shares),
                quotas: Quotas::new(rate_bps, tenant.shares),
                replies: Pace::new(
                    rate_bps as f64 / 8.0 * tenant.shares.replies,
                    BURST,
                    LEAST_REPLY_BURST_BYTES,
                ),
                pressure: Pressure::new(count_addresses(prefixes), KeyedHash::new(&mut *random)),
                always_contended: tenant.enforcement == Enforcement::Always,
            });
        }
        let ends = tunnels.iter().filter_map(|tunnel| tunnel.own_end(role));
        destinations.extend(ends.map(|address| (Prefix::host(address), ENDPOINT)));
        Self {
            role,
            workers,
            hand_over: hand_over && workers > 1,
            flows_per_worker: flows.div_ceil(workers),
            repeats_per_worker: repeats.div_ceil(workers),
            queued_frames,
            dscp,
            programs,
            tunnels,
            tenants: tenants.into_iter().map(|tenant| Tenant::new(tenant, random)).collect(),
            bottlenecks,
            epoch: random().max(1),
            spread: KeyedHash::new(&mut *random),
            owner: KeyedHash::new(&mut *random),
            cookies: Cookies::new(&mut *random),
            allowances: KeyedBuckets::new(ALLOWANCE_CELLS),
            allowance_hash: KeyedHash::new(random),
            destinations: PrefixMap::new(destinations),
        }
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    #[inline(always)]
    pub fn destination(&self, address: Address) -> Destination {
        match self.destinations.get(address) {
            None => Destination::Other,
            Some(ENDPOINT) => Destination::Endpoint,
            Some(bottleneck) => Destination::Tenant(Target {
                tenant: self.bottlenecks[bottleneck as usize].tenant,
                bottleneck,
            }),
        }
    }

    /// A tunnel carries packets and decisions only for the tenants that use it.
    pub(crate) fn target_through(&self, tunnel: usize, address: Address) -> Option<Target> {
        let Destination::Tenant(target) = self.destination(address) else { return None };
        (self.tenant(target).delivery == Delivery::Tunnel(tunnel)).then_some(target)
    }

    pub fn tenant_name(&self, target: Target) -> &str {
        &self.tenant(target).name
    }

    /// The line of one of a tenant's rules in its file.
    pub fn rule_line(&self, target: Target, rule: u32) -> u32 {
        self.tenant(target).filter.line(rule)
    }

    #[inline]
    pub(crate) fn tenant(&self, target: Target) -> &Tenant {
        &self.tenants[target.tenant as usize]
    }

    /// The workers that may have a flow in their table. It is as [`Tenant::flow`] gives it.
    pub(crate) fn keepers(&self, flow: &Flow) -> Range<usize> {
        if self.hand_over { self.owner(flow)..self.owner(flow) + 1 } else { 0..self.workers }
    }

    /// The worker that keeps a flow's state. All sources in one IPv6 /64 have the same.
    #[inline]
    pub(crate) fn owner(&self, flow: &Flow) -> usize {
        (((self.owner.pair(flow.src >> 64, flow.dst) >> 32) * self.workers as u64) >> 32) as usize
    }
}

impl Target {
    /// The destination's own bottleneck, which a packet passes before the tenant's link.
    #[inline]
    pub(crate) fn capacity(self) -> Option<u32> {
        Some(self.bottleneck).filter(|&bottleneck| bottleneck != self.tenant)
    }
}

impl Tenant {
    fn new(settings: TenantSettings, random: &mut impl FnMut() -> u64) -> Self {
        let TenantSettings { name, overhead_bytes, enforcement, operational, policy, delivery, .. } =
            settings;
        let filter = Filter::new(&settings.rules, settings.filter_key);
        let limits = Limits::new(filter.limits(), KeyedHash::new(random));
        let rate = settings.proof.map(|proof| proof.challenges_per_second).filter(|&rate| rate > 0);
        Self {
            name,
            overhead_bytes,
            filter,
            limits,
            enforcement,
            operational,
            policy,
            proves: settings.proof.is_some(),
            challenges: rate.map(|rate| Box::new(Bucket::new(Pace::new(rate.into(), BURST, 1)))),
            solicited: settings.solicited,
            delivery,
            source_mask: !u128::MAX.unbounded_shr(settings.ipv6_source_length.into()),
        }
    }

    /// The flow that an address pair counts as.
    #[inline(always)]
    pub(crate) fn flow(&self, pair: Flow) -> Flow {
        Flow { src: pair.src & self.source_mask, ..pair }
    }
}

impl Bottleneck {
    /// Whether packets go through the channels.
    #[inline]
    pub(crate) fn contended(&self) -> bool {
        self.always_contended || self.pressure.contended()
    }
}

impl TunnelSettings {
    pub fn own_end(&self, role: Role) -> Option<Address> {
        if role == Role::Gate { self.gate } else { Some(self.grantor) }
    }
}

fn count_addresses(prefixes: &[Prefix]) -> u64 {
    let sizes = prefixes.iter().map(|prefix| 1 << (prefix.family().width() - prefix.length()).min(32));
    sizes.fold(0, u64::saturating_add)
}
