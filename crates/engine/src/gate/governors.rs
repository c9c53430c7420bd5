use std::sync::Arc;
use std::time::Duration;

use weir_admit::{Change, Governor, Trigger};
use weir_wire::{Prefix, Time};

use crate::{Enforcement, Plan};

/// Engages and releases admission for all of a plan's bottlenecks. One thread runs it, off the packet path.
pub struct Governors {
    plan: Arc<Plan>,
    /// With the bottleneck's index, and whether it was last reported as challenging.
    governors: Vec<(usize, Governor, bool)>,
}

impl Governors {
    pub const PERIOD: Duration = Governor::PERIOD;

    pub fn new(plan: Arc<Plan>) -> Self {
        let governors = plan.bottlenecks.iter().enumerate().filter_map(|(index, bottleneck)| {
            let trigger = match plan.tenants[bottleneck.tenant as usize].enforcement {
                Enforcement::Never => return None,
                Enforcement::UnderPressure(trigger) => trigger,
                // Pressure then decides only which flows are established.
                Enforcement::Always => Trigger::default(),
            };
            Some((index, Governor::new(bottleneck.rate_bps, trigger), false))
        });
        Self { governors: governors.collect(), plan }
    }

    /// Reports each change with its tenant's name, and the prefix if it concerns a capacity and not the link.
    pub fn tick(&mut self, now: Time, mut report: impl FnMut(&str, Option<Prefix>, Change)) {
        for (index, governor, reported) in &mut self.governors {
            let bottleneck = &self.plan.bottlenecks[*index];
            let tenant = &self.plan.tenants[bottleneck.tenant as usize];
            let engagement = governor
                .tick(&bottleneck.pressure, now)
                .filter(|_| tenant.enforcement != Enforcement::Always);
            let challenging = tenant.challenges.is_some()
                && bottleneck.contended()
                && bottleneck.quotas.strained_since(now).is_some();
            let challenges = (std::mem::replace(reported, challenging) != challenging)
                .then_some(Change::Challenges(challenging));
            engagement
                .into_iter()
                .chain(challenges)
                .for_each(|change| report(&tenant.name, bottleneck.prefix, change));
        }
    }
}
