//! Announces tenants' prefixes through BIRD while the gate can serve them. `docs/bgp.md` is the reference.

mod announcer;
mod bird;
mod orders;
mod standing;

use std::collections::BTreeSet;

pub(crate) use announcer::{Announcer, Offer, Outlook, fault};
pub use bird::BirdConfig;
pub(crate) use orders::Orders;

/// What an operator has taken out of service.
#[derive(Clone, Debug, Default)]
pub(crate) struct Drained {
    pub gate: bool,
    /// By name in lower case.
    pub tenants: BTreeSet<String>,
}

impl Drained {
    /// For one tenant, or the whole gate.
    pub(crate) fn set(&mut self, tenant: Option<&str>, drained: bool) {
        match tenant.map(str::to_ascii_lowercase) {
            None => self.gate = drained,
            Some(name) if drained => drop(self.tenants.insert(name)),
            Some(name) => drop(self.tenants.remove(&name)),
        }
    }

    fn covers(&self, tenant: &str) -> bool {
        self.gate || self.tenants.contains(&tenant.to_ascii_lowercase())
    }
}
