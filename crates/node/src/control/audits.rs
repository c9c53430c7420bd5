//! A grantor's audits. Workers log what they unwrap, and a thread for each contract deals with its gates.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use parking_lot::Mutex;
use weir_audit::{Observer, Page, Seen};
use weir_contract::{Contract, Finding, Input, Keeper, Outcome, Party, Path, Written};
use weir_control::api::{self, Nothing, Owner};
use weir_control::{Call, Refusal};
use weir_wire::{Address, Time};

use super::{Control, Node};

const KEPT_FINDINGS: usize = 1000;

#[derive(Default)]
pub(super) struct Audits {
    pub findings: Arc<Mutex<Findings>>,
}

#[derive(Default)]
pub(super) struct Findings {
    latest: VecDeque<Finding>,
    /// By tenant, in lower case.
    pub totals: BTreeMap<String, Totals>,
}

#[derive(Default)]
pub(super) struct Totals {
    pub rounds: HashMap<Outcome, u64>,
    pub dropped: u64,
    pub injected: u64,
    /// The last finding that was not for want of the party's own log.
    pub last: Option<Finding>,
}

struct Running {
    party: Arc<Party>,
    contract: Arc<Contract>,
    /// The engine's index.
    tenant: usize,
    is_marked: bool,
    gates: Arc<[Address]>,
    /// The round of the last page that workers were given.
    round: u64,
    inputs: SyncSender<Input>,
}

impl Audits {
    /// Returns the work of following the configuration and turning pages, which gives the time until the next.
    pub(super) fn follow<'a>(&'a self, node: &'a Node) -> impl FnMut() -> Duration + 'a {
        let mut running = HashMap::<String, Running>::new();
        move || {
            let tenants = node.tenants();
            let parties = &tenants.contracts.parties;
            running.retain(|name, audit| {
                parties.get(name).is_some_and(|party| audit.takes(party)) || audit.stop(node)
            });
            self.findings.lock().totals.retain(|name, _| parties.contains_key(name));
            for (name, party) in parties {
                if let (false, Some(tenant)) = (running.contains_key(name), tenants.find(name)) {
                    let is_marked =
                        tenant.tunnels.iter().all(|&(tunnel, _)| !node.start.tunnels[tunnel].ipip);
                    running.extend(self.start(party, tenant.index, is_marked).map(|it| (name.clone(), it)));
                }
            }
            running.values_mut().map(|audit| audit.tend(node)).min().unwrap_or(Duration::MAX)
        }
    }

    pub(super) fn problems(&self) -> Vec<String> {
        let findings = self.findings.lock();
        let last = findings.totals.values().filter_map(|totals| totals.last.as_ref());
        let bad = last.filter(|last| last.outcome != Outcome::Clean);
        bad.map(|last| format!("the audit of `{}`: {last}", last.tenant)).collect()
    }

    /// The thread ends when its inputs do. A stop does not wait for it, since it may be waiting for a gate.
    fn start(&self, party: &Arc<Party>, tenant: usize, is_marked: bool) -> Option<Running> {
        let (contract, (inputs, received)) = (party.contract()?.clone(), Input::channel());
        let Path::Tunnel { from, .. } = &contract.terms.scope.path else { return None };
        let (mut keeper, scope) = (Keeper::new(party.clone(), true), contract.terms.scope.clone());
        let findings = self.findings.clone();
        let record = move |finding| {
            findings.lock().add(finding);
            ControlFlow::Continue(())
        };
        let work = move || keeper.audit(scope, &received, false, record);
        std::thread::Builder::new().name("audit".into()).spawn(work).ok()?;
        let gates = Written::all(from).into();
        Some(Running { party: party.clone(), contract, tenant, is_marked, gates, round: 0, inputs })
    }
}

impl Running {
    /// Whether this audit can go on for the party, whose terms it then submits.
    fn takes(&mut self, party: &Arc<Party>) -> bool {
        let goes_on = Arc::ptr_eq(&self.party, party) || self.party.differs_at_most_in_rules(party);
        if let Some(contract) = party.contract().filter(|new| goes_on && new.digest != self.contract.digest)
            && self.inputs.try_send(Input::Terms(contract.clone())).is_ok()
        {
            self.contract = contract.clone();
        }
        if goes_on {
            self.party = party.clone();
        }
        goes_on
    }

    /// Returns false, as the audit is gone.
    fn stop(&self, node: &Node) -> bool {
        let tenant = self.tenant;
        node.shared.on_workers(move |worker, _| worker.logs().stop_observing(tenant)).ok();
        false
    }

    fn tend(&mut self, node: &Node) -> Duration {
        let (scope, now) = (&self.contract.terms.scope, weir_contract::now());
        let (rounds, key) = (scope.rounds(), self.party.log_key(scope));
        let lead = Observer::lead(rounds, self.is_marked);
        let due = rounds.at(now + lead);
        if due != std::mem::replace(&mut self.round, due) {
            let start = Time((node.shared.now() + rounds.start(due)).0.saturating_sub(now.as_nanos() as u64));
            let page = |_| {
                Page::new(key.clone(), (due, rounds), start, (!self.is_marked).then_some(Page::READY_ROOM))
            };
            let workers = node.shared.wakers.len();
            let (fresh, tenant, gates) =
                (Mutex::new(Vec::from_iter((0..workers).map(page))), self.tenant, self.gates.clone());
            let ended = node
                .shared
                .on_workers(move |worker, _| worker.logs().turn(tenant, fresh.lock().pop()?, &gates));
            let all: Vec<_> = ended.into_iter().flatten().flatten().map(|page| page.finish()).collect();
            let is_complete = all.len() == workers;
            if let Some(mut seen) = all.into_iter().reduce(merged) {
                seen.is_whole &= is_complete;
                self.inputs.try_send(Input::Seen(seen.into())).ok();
            }
        }
        rounds.start(due + 1).saturating_sub(weir_contract::now() + lead)
    }
}

impl Findings {
    fn add(&mut self, finding: Finding) {
        let totals = self.totals.entry(finding.tenant.clone()).or_default();
        let is_news = totals.last.as_ref().is_none_or(|last| last.outcome != finding.outcome);
        match finding.outcome {
            Outcome::Alarm => tracing::warn!(tenant = finding.tenant, "audit: {finding}"),
            Outcome::Unaudited => {}
            Outcome::Clean if is_news => tracing::info!(tenant = finding.tenant, "audit: {finding}"),
            _ if is_news => tracing::warn!(tenant = finding.tenant, "audit: {finding}"),
            _ => {}
        }
        *totals.rounds.entry(finding.outcome).or_default() += 1;
        totals.dropped = totals.dropped.saturating_add(finding.dropped);
        totals.injected = totals.injected.saturating_add(finding.injected);
        if finding.outcome != Outcome::Unaudited {
            totals.last = Some(finding.clone());
        }
        self.latest.push_back(finding);
        self.latest.drain(..self.latest.len().saturating_sub(KEPT_FINDINGS));
    }
}

pub(super) fn list(control: &Control, call: Call<Owner, Nothing>) -> Result<api::FindingList, Refusal> {
    let tenants = control.node.tenants();
    let asked = tenants.of_call(&call.caller, call.query.tenant.as_deref())?;
    let findings = control.audits.findings.lock();
    let own = findings
        .latest
        .iter()
        .filter(|it| asked.is_none_or(|asked| asked.name.eq_ignore_ascii_case(&it.tenant)));
    let findings = own.map(serde_json::to_value).collect::<Result<_, _>>().map_err(Refusal::unavailable)?;
    Ok(api::FindingList { findings })
}

fn merged(mut sum: Seen, more: Seen) -> Seen {
    sum.merge(&more);
    sum
}
