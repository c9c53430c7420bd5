use std::sync::Arc;
use std::time::Duration;

use weir_admit::{Bucket, Pace};
use weir_filter::{Filter, Match, Rules};
use weir_table::{KeyedHash, PrefixMap};
use weir_wire::{Flow, Grant, Headers, Prefix};

use super::grantors::Grantors;
use crate::gate::Limits;
use crate::{Delivery, Enforcement, Policy, TenantSettings, TunnelSettings};

const CHALLENGE_BURST: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) name: Arc<str>,
    /// False if only an earlier plan had it.
    pub(crate) is_present: bool,
    pub(crate) overhead_bytes: u32,
    pub(crate) rules: Arc<Rulebook>,
    pub(crate) enforcement: Enforcement,
    pub(crate) monitors: bool,
    pub(crate) operational: Arc<[Match]>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) proves: bool,
    /// `None` if there are to be no challenges.
    pub(crate) challenges: Option<Arc<Bucket>>,
    pub(crate) solicited: Grant,
    pub(crate) delivery: Delivery,
    pub(crate) grantors: Arc<Grantors>,
    /// `None` if no address is.
    pub(crate) exempt: Option<Arc<PrefixMap>>,
    pub(super) filter_key: [u8; 16],
    source_mask: u128,
}

/// A set of rules, with the buckets of its limits.
pub(crate) struct Rulebook {
    pub(crate) filter: Filter,
    pub(crate) limits: Limits,
    pub(crate) len: usize,
}

impl Tenant {
    pub(super) fn new(
        settings: TenantSettings,
        tunnels: &[TunnelSettings],
        random: &mut impl FnMut() -> u64,
    ) -> Self {
        let rate = settings.proof.map(|proof| proof.challenges_per_second).filter(|&rate| rate > 0);
        Self {
            name: settings.name.into(),
            is_present: true,
            overhead_bytes: settings.overhead_bytes,
            rules: Rulebook::new(&settings.rules, settings.filter_key, random),
            enforcement: settings.enforcement,
            monitors: settings.monitors,
            operational: settings.operational.into(),
            policy: Arc::new(settings.policy),
            proves: settings.proof.is_some(),
            challenges: rate.map(|rate| Arc::new(Bucket::new(Pace::new(rate.into(), CHALLENGE_BURST, 1)))),
            solicited: settings.solicited,
            delivery: settings.delivery,
            grantors: Arc::new(Grantors::new(&settings.grantors, tunnels)),
            exempt: exempt(&settings.exempt),
            filter_key: settings.filter_key,
            source_mask: !u128::MAX.unbounded_shr(settings.ipv6_source_length.into()),
        }
    }

    /// The flow that an address pair counts as.
    #[inline(always)]
    pub(crate) fn flow(&self, pair: Flow) -> Flow {
        Flow { src: pair.src & self.source_mask, ..pair }
    }

    #[inline]
    pub(crate) fn exempts(&self, packet: &Headers) -> bool {
        let holds =
            |exempt: &Arc<PrefixMap>| exempt.get(packet.source()).or(exempt.get(packet.destination()));
        self.exempt.as_ref().and_then(holds).is_some()
    }
}

impl Rulebook {
    pub(super) fn new(rules: &Rules, key: [u8; 16], random: &mut impl FnMut() -> u64) -> Arc<Self> {
        let filter = Filter::new(rules, key);
        let limits = Limits::new(filter.limits(), KeyedHash::new(random));
        Arc::new(Self { filter, limits, len: rules.rules().len() })
    }
}

pub(super) fn exempt(prefixes: &[Prefix]) -> Option<Arc<PrefixMap>> {
    (!prefixes.is_empty()).then(|| Arc::new(PrefixMap::new(prefixes.iter().map(|&prefix| (prefix, 0)))))
}
