//! Keeps tenants' added rules in step with the routes that they send.

mod bird;
mod convert;
mod parse;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_control::Client;
use weir_control::api::{self, AddedRule, Changing, NewRules, Owner, PAGE};
use weir_text::{quote, units};

use crate::{IMPORTED, NOTHING, Report, Teller, comment, find, prefix_set, watch};
pub use bird::{Shown, read_routes};
pub use convert::{Converted, convert};

pub const DEFAULT_MAX_RULES: usize = 1000;
/// Old and new rules must fit in a tenant's 10,000 together.
const MOST_RULES: usize = 4000;
/// Of one tenant.
const MAX_ROUTES: usize = 10_000;
/// Their numbers must fit in a request's head.
const MAX_REMOVED_AT_ONCE: usize = 1000;
const MIN_LIFETIME: Duration = Duration::from_secs(10);
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

pub struct Importer {
    bird: PathBuf,
    /// Each tenant's protocols.
    sessions: BTreeMap<String, Vec<String>>,
    lifetime: Duration,
    max_rules: usize,
}

/// What a round did for one tenant.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub tenant: String,
    pub routes: usize,
    pub rules: usize,
    pub added: usize,
    pub removed: usize,
    pub reports: Vec<Report>,
    /// Why its rules are not in step.
    pub error: Option<String>,
}

impl Importer {
    /// Each of `sessions` is `TENANT=PROTOCOL`.
    pub fn new(bird: PathBuf, sessions: &[String], lifetime: &str, max_rules: usize) -> Result<Self> {
        let lifetime = units::duration(lifetime).context("--for")?;
        ensure!((MIN_LIFETIME..=MAX_LIFETIME).contains(&lifetime), "--for is from 10s to 365d");
        ensure!((1..=MOST_RULES).contains(&max_rules), "--max-rules is from 1 to {MOST_RULES}");
        let mut importer = Self { bird, sessions: BTreeMap::new(), lifetime, max_rules };
        for session in sessions {
            let pair = session.split_once('=').filter(|(tenant, _)| !tenant.is_empty());
            let (tenant, protocol) =
                pair.with_context(|| format!("{} is not TENANT=PROTOCOL", quote(session)))?;
            bird::check_name(protocol)?;
            importer.sessions.entry(tenant.to_ascii_lowercase()).or_default().push(protocol.into());
        }
        Ok(importer)
    }

    /// One tenant's trouble keeps no other waiting.
    pub fn round(&self, gate: &Client) -> Vec<Outcome> {
        let tenants = crate::tenants(gate);
        let outcome = |(name, protocols): (&String, &Vec<String>)| {
            let mut outcome = Outcome { tenant: name.clone(), ..Outcome::default() };
            let done =
                tenants.as_ref().map(|all| self.import(gate, find(all, name)?, protocols, &mut outcome));
            let error = match &done {
                Ok(done) => done.as_ref().err(),
                Err(error) => Some(*error),
            };
            Outcome { error: error.map(|error| format!("{error:#}")), ..outcome }
        };
        self.sessions.iter().map(outcome).collect()
    }

    /// Returns the last round's outcomes.
    pub fn follow(&self, gate: &Client, mut teller: Teller, stop: &AtomicBool) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        watch::each_second(stop, || {
            outcomes = self.round(gate);
            teller.warn(outcomes.iter().flat_map(Outcome::warnings));
            outcomes.iter().filter(|it| it.added + it.removed > 0).for_each(|it| teller.say(&it.summary()));
        });
        outcomes
    }

    fn import(
        &self,
        gate: &Client,
        tenant: &api::Tenant,
        protocols: &[String],
        outcome: &mut Outcome,
    ) -> Result<()> {
        outcome.tenant.clone_from(&tenant.name);
        let mut shown = Vec::new();
        for protocol in protocols {
            shown.extend(read_routes(&self.bird, protocol)?);
            ensure!(shown.len() <= MAX_ROUTES, "it sends more than {MAX_ROUTES} routes");
        }
        let Converted { rules, reports } = convert(&shown, &prefix_set(&tenant.prefixes)?, self.max_rules);
        (outcome.routes, outcome.rules, outcome.reports) = (shown.len(), rules.len(), reports);

        let tenant = Some(tenant.name.clone());
        let present = gate.call(&api::LIST_RULES, "", &Owner { tenant: tenant.clone() }, NOTHING)?;
        ensure!(present.total == present.rules.len(), "it has more than {PAGE} added rules");
        let mut own = present.rules;
        own.retain(|rule| rule.tenant == tenant && !rule.last && comment(&rule.rule) == IMPORTED);
        let (kept, rules) = self.reuse(&own, &rules);

        let changing = Changing { tenant, confirm_within: None };
        if !rules.is_empty() {
            let lifetime = Some(format!("{}s", self.lifetime.as_secs()));
            let new = NewRules { rules, lifetime, first: false, last: false };
            gate.call(&api::ADD_RULES, "", &changing, &new).context("cannot add its rules")?;
            outcome.added = new.rules.len();
        }
        // From the end, so that no old rule outlasts one that kept packets from it.
        let stale =
            Vec::from_iter(own.iter().filter(|it| !kept.contains(&it.id)).map(|it| it.id.to_string()));
        for ids in stale.rchunks(MAX_REMOVED_AT_ONCE) {
            gate.call(&api::REMOVE_RULES, &ids.join(","), &changing, NOTHING)
                .context("cannot remove its rules")?;
            outcome.removed += ids.len();
        }
        Ok(())
    }

    /// The numbers of the rules that can stay, and the rules to add after them. Neighbours that both drop, or
    /// both allow, may stand in any order.
    fn reuse(&self, present: &[AddedRule], wanted: &[String]) -> (BTreeSet<u32>, Vec<String>) {
        let is_fresh = |rule: &AddedRule| {
            rule.expires_in_ms.is_some_and(|left| Duration::from_millis(left) > self.lifetime / 2)
        };
        let mut places = BTreeSet::from_iter(
            present.iter().enumerate().filter(|(_, it)| is_fresh(it)).map(|(at, it)| (it.rule.as_str(), at)),
        );
        let alike = |a: &String, b: &String| {
            ["drop", "allow"].iter().any(|it| a.starts_with(it) && b.starts_with(it))
        };
        let (mut kept, mut new, mut end) = (BTreeSet::new(), Vec::new(), 0);
        for run in wanted.chunk_by(alike) {
            let start = end;
            for rule in run.iter().map(String::as_str) {
                let Some(&(_, at)) = places.range((rule, start)..=(rule, usize::MAX)).next() else {
                    new.push(rule.into());
                    continue;
                };
                places.remove(&(rule, at));
                kept.insert(present[at].id);
                end = end.max(at + 1);
            }
        }
        // Rules whose order matters must expire together, or a drop could outlast the `allow` before it.
        let ends =
            BTreeSet::from_iter(present.iter().filter(|it| kept.contains(&it.id)).map(|it| it.expires_in_ms));
        if (new.is_empty() && ends.len() == 1) || wanted.chunk_by(alike).count() == 1 {
            (kept, new)
        } else {
            (BTreeSet::new(), wanted.into())
        }
    }
}

impl Outcome {
    pub fn summary(&self) -> String {
        let Self { tenant, routes, rules, added, removed, .. } = self;
        format!("tenant {tenant}: routes {routes}, rules {rules}, added {added}, removed {removed}")
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let all = self.error.iter().cloned().chain(self.reports.iter().map(Report::to_string));
        all.map(|warning| format!("tenant {}: {warning}", self.tenant))
    }
}
