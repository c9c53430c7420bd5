use std::sync::Arc;
use std::time::Duration;

use weir_admit::{Bucket, Pace};
use weir_police::{Commons, Tuning, puzzle};
use weir_table::PrefixMap;
use weir_wire::{Address, Flow};

use crate::{PoliceSettings, Receipts, TenantSettings};

const LEGACY_BURST: Duration = Duration::from_millis(50);
const LEAST_LEGACY_BURST_BYTES: u32 = 16_000;

/// How one tenant is policed.
pub(crate) struct Policing {
    pub(crate) receipts: Receipts,
    pub(crate) tuning: Tuning,
    pub(crate) commons: Arc<Commons>,
    pub(crate) puzzle_key: Option<puzzle::Key>,
    /// The link's rate, and the request channel's share of it.
    pub(crate) requests: (u64, f64),
    pub(crate) legacy: Bucket,
    trusted: Option<PrefixMap>,
}

/// Whose share a packet is sent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Source(Address),
    Destination(Address),
}

impl Policing {
    /// What an earlier plan has learnt stays, unless its period was another.
    pub(super) fn new(tenant: &TenantSettings, earlier: Option<&Self>) -> Option<Arc<Self>> {
        let PoliceSettings { receipts, parameters, trusted, puzzle_key } = tenant.police.as_ref()?;
        let legacy_bytes_per_second = tenant.link_bps as f64 / 8.0 * parameters.legacy_share;
        let tuning = Tuning::new(parameters);
        let earlier = earlier.filter(|earlier| earlier.tuning.step_ticks() == tuning.step_ticks());
        Some(Arc::new(Self {
            receipts: *receipts,
            tuning,
            commons: earlier.map(|earlier| earlier.commons.clone()).unwrap_or_default(),
            puzzle_key: *puzzle_key,
            requests: (tenant.link_bps, tenant.shares.request),
            legacy: Bucket::new(Pace::new(legacy_bytes_per_second, LEGACY_BURST, LEAST_LEGACY_BURST_BYTES)),
            trusted: trusted.as_ref().map(|list| PrefixMap::new(list.iter().map(|&prefix| (prefix, 0)))),
        }))
    }

    /// The addresses that `mask` does not tell apart have one share.
    #[inline(always)]
    pub(super) fn holder(&self, pair: &Flow, mask: u128) -> Holder {
        match self.trusted.as_ref().is_none_or(|trusted| trusted.get(pair.destination()).is_some()) {
            true => Holder::Source(Address { family: pair.family, bits: pair.src & mask }),
            false => Holder::Destination(Address { family: pair.family, bits: pair.dst & mask }),
        }
    }
}

impl Holder {
    #[inline(always)]
    pub fn address(self) -> Address {
        let (Self::Source(address) | Self::Destination(address)) = self;
        address
    }
}
