//! Decides which prefixes to announce, and keeps the kernel's table so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use tracing::{info, warn};
use weir_control::api::{self, Announcement};
use weir_io::netlink::Lease;
use weir_text::quote;
use weir_wire::{Address, Prefix};

use super::Drained;
use super::standing::{Damper, Standing};
use crate::config::Bgp;

const RENEWALS_IN_LEASE: u32 = 5;
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

const ANNOUNCED: &str = "announced";
const DRAINED: &str = "drained";
const FRONT_DOWN: &str = "front_down";
const NO_ROUTE: &str = "no_route";
const NO_TUNNEL: &str = "no_tunnel";
const WAITING: &str = "waiting";
const CAUSES: [(&str, &str); 3] = [
    (FRONT_DOWN, "no front interface is up"),
    (NO_ROUTE, "no route leads there"),
    (NO_TUNNEL, "no grantor answers or the bypass is on, and no route leads there without a tunnel"),
];

pub(crate) struct Announcer {
    config: Bgp,
    lease: Lease,
    standing: Standing,
    damper: Damper,
    pub drained: Drained,
    /// While a reload changes which prefixes the gate takes, those that it surely does.
    pub steered: Option<BTreeSet<Prefix>>,
    /// For each grantor that has been judged, since when it has been silent, if it is.
    silences: BTreeMap<Prefix, Option<Instant>>,
    /// What the table held when it was last looked at.
    announced: BTreeSet<Prefix>,
    /// Until the first look, an earlier daemon may have left anything there.
    is_new: bool,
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
#[derive(Clone, Copy)]
pub(crate) struct Outlook<'a> {
    pub offers: &'a [Offer],
    pub front_is_up: bool,
    pub is_bypassed: bool,
    /// The tenants' prefixes and grantors that no route leads to.
    pub unreachable: &'a BTreeSet<Prefix>,
}

impl Announcer {
    pub(crate) fn new(config: Bgp, drained: Drained) -> io::Result<Self> {
        let (lease, standing) = (Lease::open(config.table)?, Standing::new(config));
        if drained.gate {
            warn!("this gate is drained, and announces nothing until `weir ctl undrain`");
        }
        Ok(Self {
            config,
            lease,
            standing,
            damper: Damper::default(),
            drained,
            steered: None,
            silences: BTreeMap::new(),
            announced: BTreeSet::new(),
            is_new: true,
            looked: None,
            fault: None,
        })
    }

    pub(crate) fn note_grantor(&mut self, grantor: Address, answers: bool) {
        self.silences.insert(Prefix::host(grantor), (!answers).then(Instant::now));
        self.reconsider();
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
        let wanted = self.wanted(outlook, now);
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

    /// The daemon cannot tell a restart from a stop, so both get the grace.
    pub(crate) fn leave(&mut self, was_asked: bool) {
        let grace = self.config.restart_grace;
        let outcome = if grace.is_zero() {
            self.lease.keep_only(&BTreeSet::new()).map(drop)
        } else if self.standing.earns_grace(Instant::now(), was_asked) && !self.announced.is_empty() {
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
        let cause = |it: &Announcement| CAUSES.iter().find(|cause| cause.0 == it.state).map(|cause| cause.1);
        let stuck = || prefixes.iter().filter_map(|it| Some((it, cause(it)?)));
        let withdrawn = stuck().next().map(|(Announcement { prefix, tenant, .. }, cause)| {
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
        let outlook = *outlook;
        outlook.offers.iter().flat_map(move |offer| {
            let drained = self.drained.covers(&offer.tenant).then_some(DRAINED);
            let obstacle = move |prefix| drained.or_else(|| self.obstacle(&outlook, offer, prefix));
            offer.prefixes.iter().map(move |&prefix| (offer, prefix, obstacle(prefix)))
        })
    }

    fn obstacle(&self, outlook: &Outlook, offer: &Offer, prefix: Prefix) -> Option<&'static str> {
        // A grantor must answer for a prefix to come, but gets a lease's time to restart before the prefix goes.
        let is_out = self.is_new || self.announced.contains(&prefix);
        let serves = |grantor| match self.silences.get(grantor) {
            Some(None) => true,
            Some(Some(since)) => is_out && since.elapsed() < self.config.lease,
            None => is_out,
        };
        let mut routed =
            offer.grantors.iter().filter(|grantor| !outlook.unreachable.contains(grantor)).peekable();
        if !outlook.front_is_up {
            Some(FRONT_DOWN)
        } else if !outlook.unreachable.contains(&prefix) {
            None
        } else if routed.peek().is_none() {
            Some(NO_ROUTE)
        } else {
            (outlook.is_bypassed || !routed.any(serves)).then_some(NO_TUNNEL)
        }
    }

    fn wanted(&mut self, outlook: &Outlook, now: Instant) -> BTreeSet<Prefix> {
        let (clear, blocked): (Vec<_>, Vec<_>) = self
            .judge(outlook)
            .map(|(_, prefix, obstacle)| (prefix, obstacle))
            .partition(|it| it.1.is_none());
        let flapping = blocked.into_iter().filter(|it| it.1 != Some(DRAINED)).map(|it| it.0);
        self.damper.update(now, self.config.settle, flapping);
        let is_steered = |prefix: &Prefix| {
            let mut around = (0..=prefix.length()).filter_map(|length| Prefix::new(prefix.address(), length));
            self.steered.as_ref().is_none_or(|steered| around.any(|wider| steered.contains(&wider)))
        };
        clear
            .into_iter()
            .map(|it| it.0)
            .filter(|prefix| !self.damper.holds_back(prefix) && is_steered(prefix))
            .collect()
    }

    fn log_changes(&mut self, outlook: &Outlook, present: BTreeSet<Prefix>) {
        for (offer, prefix, obstacle) in self.judge(outlook) {
            let tenant = offer.tenant.as_str();
            match (self.announced.contains(&prefix), present.contains(&prefix)) {
                (false, true) => info!(tenant, %prefix, "announced"),
                (true, false) => warn!(tenant, %prefix, cause = obstacle.unwrap_or(WAITING), "withdrawn"),
                _ => {}
            }
        }
        (self.announced, self.is_new) = (present, false);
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
