//! What the measures in force mean for a gate's own announcements.

use std::collections::{BTreeMap, BTreeSet};

use weir_filter::PrefixSet;
use weir_wire::{Address, Prefix};

#[derive(Clone, Default)]
pub(crate) struct Orders {
    /// The routes of the diversions, by their tenant's name in lower case.
    diverted: BTreeMap<String, BTreeSet<Prefix>>,
    /// What only the scrubber is to announce.
    pub scrubbed: PrefixSet,
}

impl Orders {
    /// A prefix is announced as its two halves, which win over the route that the network has for it.
    pub(crate) fn divert(&mut self, tenant: &str, prefix: Prefix) {
        let half =
            |bits| Prefix::new(Address { bits, ..prefix.address() }, prefix.length() + 1).unwrap_or(prefix);
        self.diverted
            .entry(tenant.to_ascii_lowercase())
            .or_default()
            .extend([prefix.first(), prefix.last()].map(half));
    }

    pub(super) fn diverted(&self, tenant: &str) -> impl Iterator<Item = Prefix> + use<'_> {
        self.diverted.get(&tenant.to_ascii_lowercase()).into_iter().flatten().copied()
    }
}
