use std::sync::Arc;
use std::time::Duration;

use weir_admit::{Change, Governor, Trigger};
use weir_wire::{Prefix, Time};

use crate::{Delivery, Enforcement, Plan};

/// A worker that saw less stood still, and its few packets say little of the others.
const LEAST_SEEN_SHARE: f64 = 0.02;

/// Engages and releases admission for all of a plan's bottlenecks, and sets the police's common windows.
/// One thread runs it, off the packet path.
pub struct Governors {
    plan: Arc<Plan>,
    /// By bottleneck, with whether it was last reported as challenging.
    governors: Vec<(Governor, bool)>,
    started: Time,
}

impl Governors {
    pub const PERIOD: Duration = Governor::PERIOD;

    pub fn new(plan: Arc<Plan>, now: Time) -> Self {
        let mut governors = Self { plan: plan.clone(), governors: Vec::new(), started: now };
        governors.set_plan(plan, now);
        governors
    }

    /// The time until the next tick. It is shorter at first, since a gate may have been restarted in mid-flood.
    pub fn pause(&self, now: Time) -> Duration {
        if now < self.started + 2 * Self::PERIOD { Self::PERIOD / 2 } else { Self::PERIOD }
    }

    /// The plan must follow from the one in use. Whatever is engaged stays so.
    pub fn set_plan(&mut self, plan: Arc<Plan>, now: Time) {
        if Arc::ptr_eq(&self.plan, &plan) && !self.governors.is_empty() {
            return;
        }
        for (index, bottleneck) in plan.bottlenecks.iter().enumerate() {
            let trigger = trigger(plan.tenant(bottleneck.target).enforcement);
            match self.governors.get_mut(index) {
                Some((governor, _)) => governor.retune(bottleneck.rate_bps, trigger),
                None => self.governors.push((Governor::new(bottleneck.rate_bps, trigger, now), false)),
            }
        }
        self.plan = plan;
    }

    /// Says that the workers see only this share of local tenants' packets, so that the rest counts as load too.
    pub fn set_seen_share(&mut self, share: f64) {
        for ((governor, _), bottleneck) in self.governors.iter_mut().zip(&self.plan.bottlenecks) {
            let tenant = self.plan.tenant(bottleneck.target);
            if tenant.delivery == Delivery::Local {
                let seen_bps = (bottleneck.rate_bps as f64 * share.max(LEAST_SEEN_SHARE)) as u64;
                governor.retune(seen_bps, trigger(tenant.enforcement));
            }
        }
    }

    /// Reports each change with its tenant's name, and the prefix if it concerns a capacity and not the link.
    pub fn tick(&mut self, now: Time, mut report: impl FnMut(&str, Option<Prefix>, Change)) {
        for ((governor, reported), bottleneck) in self.governors.iter_mut().zip(&self.plan.bottlenecks) {
            let tenant = self.plan.tenant(bottleneck.target);
            let engagement = governor
                .tick(&bottleneck.pressure, now)
                .filter(|_| tenant.enforcement != Enforcement::Always);
            let challenging = self.plan.is_challenging(bottleneck, now);
            let challenges = (std::mem::replace(reported, challenging) != challenging)
                .then_some(Change::Challenges(challenging));
            engagement
                .into_iter()
                .chain(challenges)
                .for_each(|change| report(&tenant.name, bottleneck.prefix, change));
            if let Some(policing) = tenant.policing().filter(|_| bottleneck.prefix.is_none()) {
                policing.commons.tick(now, &policing.tuning, |change| match change {
                    weir_police::Change::Congested(is) => report(&tenant.name, None, Change::Congested(is)),
                    weir_police::Change::Blind(is) => report(&tenant.name, None, Change::Blind(is)),
                });
            }
        }
    }
}

fn trigger(enforcement: Enforcement) -> Trigger {
    match enforcement {
        Enforcement::UnderPressure(trigger) => trigger,
        // Pressure then decides no more than which flows are established.
        Enforcement::Always | Enforcement::Never => Trigger::default(),
    }
}
