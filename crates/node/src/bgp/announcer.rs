//! Decides which prefixes to announce, and keeps the kernel's table so.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use tracing::{info, warn};
use weir_control::api::{self, Announcement};
use weir_io::netlink::Lease;
use weir_text::quote;
use weir_wire::Prefix;

use super::Drained;
use super::standing::Standing;
use crate::config::Bgp;

const RENEWALS_IN_LEASE: u32 = 5;
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

const ANNOUNCED: &str = "announced";
const DRAINED: &str = "drained";
const FRONT_DOWN: &str = "front_down";
const NO_ROUTE: &str = "no_route";
const WAITING: &str = "waiting";

pub(crate) struct Announcer {
    config: Bgp,
    lease: Lease,
    standing: Standing,
    pub drained: Drained,
    /// What the table held when it was last looked at.
    announced: BTreeSet<Prefix>,
    /// When that was, and whether the lease was renewed then. `None` if it is time again.
    looked: Option<(Instant, bool)>,
    fault: Option<String>,
}

/// A tenant whose prefixes are to be announced.
pub(crate) struct Offer {
    pub tenant: String,
    pub prefixes: Vec<Prefix>,
    /// Empty with direct delivery.
    pub grantors: Vec<Prefix>,
}

/// What the gate could deliver now.
pub(crate) struct Outlook<'a> {
    pub offers: &'a [Offer],
    pub front_is_up: bool,
    /// The tenants' prefixes and grantors that no route leads to.
    pub unreachable: &'a BTreeSet<Prefix>,
}

impl Announcer {
    pub(crate) fn new(config: Bgp, drained: Drained) -> io::Result<Self> {
        let (lease, standing) = (Lease::open(config.table)?, Standing::new(config));
        if drained.gate {
            warn!("this gate is drained, and announces nothing until `weir ctl undrain`");
        }
        Ok(Self { config, lease, standing, drained, announced: BTreeSet::new(), looked: None, fault: None })
    }

    /// Has the next [`Self::tend`] act at once.
    pub(crate) fn reconsider(&mut self) {
        self.looked = None;
    }

    /// Call this often. True if it has looked at the table, so that the report may have changed.
    pub(crate) fn tend(&mut self, outlook: &Outlook, is_healthy: bool) -> bool {
        let (now, held) = (Instant::now(), self.standing.holds());
        let renews = self.standing.may_renew(now, is_healthy);
        if held && !self.standing.holds() {
            warn!("the gate stood still for longer than its lease, so the kernel has withdrawn its prefixes");
        }
        let period = (self.config.lease / RENEWALS_IN_LEASE).min(LONGEST_PERIOD);
        if self.looked.is_some_and(|(at, renewed)| now - at < period && (renewed || !renews)) {
            return false;
        }
        self.looked = Some((now, renews));
        let wanted = self.wanted(outlook);
        let outcome = if renews {
            self.standing.renewed(now);
            self.lease.renew(&wanted, self.config.lease)
        } else {
            Ok(())
        };
        let present = if renews && outcome.is_ok() { Ok(wanted) } else { self.lease.keep_only(&wanted) };
        let looked = present.map(|present| self.log_changes(outlook, present));
        self.note(outcome.and(looked));
        true
    }

    /// The daemon cannot tell a restart from a stop, so both get the grace. Only a gate in good standing grants it.
    pub(crate) fn leave(&mut self) {
        let grace = self.config.restart_grace;
        let outcome = if grace.is_zero() {
            self.lease.keep_only(&BTreeSet::new()).map(drop)
        } else if self.standing.may_renew(Instant::now(), true) && !self.announced.is_empty() {
            info!("the prefixes stay announced for {} s more", grace.as_secs_f64().ceil());
            self.lease.renew(&self.announced, grace)
        } else {
            Ok(())
        };
        self.note(outcome);
    }

    pub(crate) fn report(&self, outlook: &Outlook) -> api::Announcements {
        let prefixes: Vec<_> = self
            .judge(outlook)
            .map(|(offer, prefix, obstacle)| Announcement {
                prefix: prefix.to_string(),
                tenant: offer.tenant.clone(),
                state: if self.announced.contains(&prefix) { ANNOUNCED } else { obstacle.unwrap_or(WAITING) }
                    .into(),
            })
            .collect();
        let stuck = || prefixes.iter().filter(|it| [NO_ROUTE, FRONT_DOWN].contains(&it.state.as_str()));
        let withdrawn = stuck().next().map(|Announcement { prefix, tenant, state }| {
            let cause = if state == NO_ROUTE { "no route leads there" } else { "no front interface is up" };
            let others = stuck().count() - 1;
            let more = if others == 0 { String::new() } else { format!(" (nor are {others} more)") };
            format!("{prefix} of tenant {} is not announced{more}: {cause}", quote(tenant))
        });
        let problems = self.fault.iter().cloned().chain(withdrawn).collect();
        let summary = api::BgpStatus {
            prefixes: prefixes.len(),
            announced: prefixes.iter().filter(|it| it.state == ANNOUNCED).count(),
            drained: self.drained.gate,
            drained_tenants: self.drained.tenants.iter().cloned().collect(),
        };
        api::Announcements { summary, problems, prefixes }
    }

    /// Each prefix, with what speaks against announcing it.
    fn judge<'a>(
        &self,
        outlook: &Outlook<'a>,
    ) -> impl Iterator<Item = (&'a Offer, Prefix, Option<&'static str>)> {
        let &Outlook { offers, front_is_up, unreachable } = outlook;
        offers.iter().flat_map(move |offer| {
            let is_drained = self.drained.covers(&offer.tenant);
            offer.prefixes.iter().map(move |prefix| {
                let ways =
                    if offer.grantors.is_empty() { std::slice::from_ref(prefix) } else { &offer.grantors };
                let is_cut_off = ways.iter().all(|way| unreachable.contains(way));
                let obstacles = [(is_drained, DRAINED), (!front_is_up, FRONT_DOWN), (is_cut_off, NO_ROUTE)];
                (offer, *prefix, obstacles.into_iter().find_map(|(holds, name)| holds.then_some(name)))
            })
        })
    }

    fn wanted(&self, outlook: &Outlook) -> BTreeSet<Prefix> {
        self.judge(outlook).filter_map(|(_, prefix, obstacle)| obstacle.is_none().then_some(prefix)).collect()
    }

    fn log_changes(&mut self, outlook: &Outlook, present: BTreeSet<Prefix>) {
        for (offer, prefix, obstacle) in self.judge(outlook) {
            let tenant = offer.tenant.as_str();
            match (self.announced.contains(&prefix), present.contains(&prefix)) {
                (false, true) => info!(tenant, %prefix, "announced"),
                (true, false) => warn!(tenant, %prefix, cause = obstacle.unwrap_or("lease"), "withdrawn"),
                _ => {}
            }
        }
        self.announced = present;
    }

    fn note(&mut self, outcome: io::Result<()>) {
        let table = self.config.table;
        let fault =
            outcome.err().map(|error| format!("cannot keep the announcements in table {table}: {error}"));
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.fault) {
            tracing::error!("{fault}");
        }
        self.fault = fault;
    }
}
