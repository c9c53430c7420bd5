//! A gate's side of contracts. `docs/contracts.md` is the reference.
//!
//! A contract begins, changes and ends within a turn of the changes, and the state's lock is taken after that
//! turn's. Secrets are only ever here and in the workers.

mod archive;
mod book;
mod chain;
mod parties;
mod submission;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use book::Book;
use parking_lot::Mutex;
pub(super) use parties::serve;
use serde::{Deserialize, Serialize};
use weir_attest::{Hex, Key, sha256};
use weir_contract::{Contract, Ending, Offer, Reason, Signed};
use weir_control::api::{self, Nothing, Owner};
use weir_control::store::{Edit, Note, Record};
use weir_control::{Call, Caller, Refusal};
use weir_engine::{Amendment, Plan};

use super::changes::Turn;
use super::{Control, Tenants};

/// A record's key is a tenant's name in lower case.
const KIND: &str = "contract";
/// For tenants, their grantors and neighbours together.
const MAX_LOGS: usize = 256;
const PROOF_PERIOD: Duration = Duration::from_secs(10);
const STORE_AGAIN: Duration = Duration::from_secs(1);

pub(super) struct Contracts {
    /// The attested channel's, which signs the reports.
    key: Option<Arc<Key>>,
    state: Mutex<State>,
}

/// By tenant, in lower case.
#[derive(Default)]
struct State {
    stored: BTreeMap<String, Stored>,
    books: BTreeMap<String, Book>,
    /// Contracts that have ended here, which the store has yet to take.
    unsaved: BTreeMap<String, Stored>,
}

/// The latest version, so that no earlier one is accepted after a restart.
#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    key_sha256: Hex,
    rules_version: u64,
    digest: Hex,
    ended: Option<Ending>,
    /// Only in a cluster, whose other gates show them until the tenant has submitted there too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    terms: Option<Signed>,
}

impl Contracts {
    pub(super) fn restore(records: &[Record], key: Option<Arc<Key>>) -> Self {
        let own = records.iter().filter(|record| record.kind == KIND);
        let stored =
            own.filter_map(|record| Some((record.key.clone(), serde_json::from_str(&record.value).ok()?)));
        Self { key, state: State { stored: stored.collect(), ..State::default() }.into() }
    }

    pub(super) fn in_force(&self) -> Vec<Arc<Contract>> {
        self.state.lock().books.values().filter_map(Book::in_force).cloned().collect()
    }

    pub(super) fn of(&self, tenant: &str) -> Option<Arc<Contract>> {
        self.state.lock().books.get(&tenant.to_ascii_lowercase())?.in_force().cloned()
    }

    /// The tenants whose stored contract is not in force here, since they have yet to submit it.
    pub(super) fn awaited(&self) -> BTreeSet<String> {
        let state = self.state.lock();
        let live = state.stored.iter().filter(|(_, stored)| stored.ended.is_none()).map(|(name, _)| name);
        live.filter(|name| state.books.get(*name).and_then(Book::in_force).is_none()).cloned().collect()
    }

    /// For the tenant's next report.
    pub(super) fn note_missteered(&self, tenant: &str, packets: u64) {
        self.state.lock().books.get_mut(tenant).into_iter().for_each(|book| book.missteered += packets);
    }

    /// For what only the tenant's signature can change.
    pub(super) fn ensure_none(&self, tenant: &str, what: &str) -> Result<(), Refusal> {
        let cause = format!("tenant `{tenant}` is under contract, so {what} need its signature");
        self.of(tenant).map_or(Ok(()), |_| Err(Refusal::conflict(cause)))
    }

    /// For a change to the whole node.
    pub(super) fn warning(&self, is_concerned: impl Fn(&Contract) -> bool) -> Option<String> {
        let all = self.in_force();
        let names: Vec<_> = all.iter().filter(|it| is_concerned(it)).map(|it| &it.terms.tenant).collect();
        let names = (!names.is_empty()).then(|| super::input::summary(names.into_iter()))?;
        Some(format!("this does not apply to tenants under contract: {names}"))
    }

    /// A configuration must leave each contract as it was agreed.
    pub(super) fn check(&self, tenants: &Tenants) -> Result<(), Refusal> {
        self.in_force().iter().try_for_each(|contract| {
            submission::fits(contract, tenants).map_err(|refusal| {
                let name = &contract.terms.tenant;
                Refusal::conflict(format!("the contract of `{name}` must end first: {refusal}"))
            })
        })
    }

    /// Ends the rounds that are over, and returns the time until the next does.
    pub(super) fn tend(&self, control: &Control) -> Duration {
        let (mut state, Some(key)) = (self.state.lock(), &self.key) else { return Duration::MAX };
        state.books.values_mut().map(|book| book.tend(&control.node, key)).min().unwrap_or(Duration::MAX)
    }

    /// Returns the work of ending the contracts whose proof has expired or been revoked, or that another gate has ended.
    pub(super) fn watch_proofs<'a>(&'a self, control: &'a Control) -> impl FnMut() + 'a {
        let (mut due, mut saved) = (Instant::now(), Instant::now());
        move || {
            if saved.elapsed() > STORE_AGAIN {
                self.save_ends(control);
                saved = Instant::now();
            }
            let ended = self.state.lock().ended_elsewhere();
            if ended.is_some()
                && let by = Caller::operator("the cluster")
                && let Ok(turn) = control.changes.local_turn(control, &by)
                && let Some((name, ending)) = { self.state.lock().ended_elsewhere() }
            {
                self.end(control, (&turn, &by), &name, ending);
            }
            if Instant::now() < due {
                return;
            }
            let books = self.state.lock();
            let all: Vec<_> = books
                .books
                .values()
                .filter_map(|it| Some((it.in_force()?.clone(), it.standing()?)))
                .collect();
            drop(books);
            for (contract, standing) in all {
                let (name, now) = (&contract.terms.tenant, weir_contract::now().as_secs());
                let holders = control.node.tenants().contracts.holders.get(name).cloned();
                let checked = holders.map(|it| it.check(&contract, now, standing.contract.since_ms / 1000));
                if let Some(Err(refusal)) = checked
                    && matches!(refusal.reason, Reason::ExpiredChecklist | Reason::RevokedChecklist)
                    && let by = Caller::operator(refusal.reason.name())
                    && let Ok(turn) = control.changes.turn(control, &by)
                    && self.of(name).is_some_and(|still| Arc::ptr_eq(&still, &contract))
                {
                    self.end(control, (&turn, &by), name, Ending::Proof);
                }
            }
            due = Instant::now() + PROOF_PERIOD;
        }
    }

    /// The logs close before the host's own rules come back. The contract need not be in force here.
    fn end(&self, control: &Control, (_turn, by): (&Turn, &Caller), name: &str, ending: Ending) {
        let mut state = self.state.lock();
        let book = state.books.get_mut(name).filter(|book| book.in_force().is_some());
        if let Some((book, key)) = book.zip(self.key.as_ref()) {
            book.end(&control.node, key, ending);
            let mut plan = Plan::clone(&control.node.shared.plan.load());
            plan.amend(Amendment::Contract(book.tenant, None), &mut crate::keys::random);
            control.node.shared.publish(plan);
            tracing::warn!(tenant = name, "the contract has ended: {ending}");
        }
        let Some(stored) = state.stored.get_mut(name).filter(|stored| stored.ended.is_none()) else { return };
        (stored.ended, stored.terms) = (Some(ending), None);
        let stored = stored.clone();
        // Other tenants' rounds do not wait for the disk or for etcd.
        drop(state);
        if let Err(cause) = stored.save(control, by, name) {
            tracing::error!(tenant = name, "the contract's end is not stored yet: {cause}");
            self.state.lock().unsaved.insert(name.into(), stored);
        }
    }

    fn save_ends(&self, control: &Control) {
        let by = Caller::operator("the gate");
        if self.state.lock().unsaved.is_empty()
            || control.store.cluster().is_some_and(|it| !it.is_reachable())
        {
            return;
        }
        let Ok(_turn) = control.changes.turn(control, &by) else { return };
        let unsaved = std::mem::take(&mut self.state.lock().unsaved);
        for (name, ended) in unsaved {
            // A later version may have come meanwhile.
            if self.state.lock().stored.get(&name).is_some_and(|it| it.digest == ended.digest) {
                let (is_saved, mut state) = (ended.save(control, &by, &name).is_ok(), self.state.lock());
                state.unsaved.extend((!is_saved).then(|| (name.clone(), ended.clone())));
                state.stored.insert(name, ended);
            }
        }
    }
}

impl Control {
    /// Takes up the records of contracts that other members have stored. The caller has the turn to make changes.
    pub(super) fn follow_contracts(&self, records: &[Record]) {
        let read = |record: &Record| Some((record.key.clone(), serde_json::from_str(&record.value).ok()?));
        self.contracts.state.lock().stored.extend(records.iter().filter_map(read));
    }
}

impl State {
    fn ended_elsewhere(&self) -> Option<(String, Ending)> {
        self.books.iter().find_map(|(name, book)| {
            let (terms, stored) = (&book.in_force()?.terms, self.stored.get(name)?);
            let is_same_or_later = stored.rules_version >= terms.rules_version
                || *stored.key_sha256 != sha256(&[&terms.scope.key]);
            Some((name.clone(), stored.ended.filter(|_| is_same_or_later)?))
        })
    }

    fn describe(&self, name: &str, with_rules: bool) -> Option<api::Contract> {
        let Stored { rules_version, digest, ended, terms, .. } = self.stored.get(name)?;
        let book = self
            .books
            .get(name)
            .filter(|book| book.latest().is_some_and(|it| it.digest == *digest) || book.in_force().is_some());
        book.and_then(|book| book.describe(with_rules)).or_else(|| {
            let terms =
                terms.clone().and_then(|terms| Offer { terms, proof: None }.open().ok()).map(|it| it.terms);
            Some(api::Contract {
                tenant: name.into(),
                state: ended.map_or("awaits_tenant", Ending::name).into(),
                rules_version: *rules_version,
                digest: digest.to_string(),
                since_ms: None,
                stateless: terms.as_ref().is_some_and(|terms| terms.stateless),
                neighbours: Vec::new(),
                rules: terms.filter(|_| with_rules).map(|terms| terms.rules),
            })
        })
    }

    fn logs(&self) -> usize {
        self.books.values().map(Book::logs).sum()
    }
}

impl Stored {
    fn save(&self, control: &Control, by: &Caller, name: &str) -> Result<(), Refusal> {
        let action = if self.ended.is_some() { "contract end" } else { "contract" };
        let note = Note { by, tenant: Some(name), action, detail: format!("version {}", self.rules_version) };
        let value = serde_json::to_string(self).map_err(Refusal::unavailable)?;
        control.store.commit(note, KIND, &[Edit::Put { key: name.into(), value, expires_ms: None }])
    }
}

pub(super) fn list(control: &Control, call: Call<Owner, Nothing>) -> Result<api::ContractList, Refusal> {
    let tenants = control.node.tenants();
    let asked = tenants.of_call(&call.caller, call.query.tenant.as_deref())?;
    let state = control.contracts.state.lock();
    let own = state.stored.keys().filter(|name| asked.is_none_or(|it| it.name.eq_ignore_ascii_case(name)));
    Ok(api::ContractList {
        contracts: own.filter_map(|name| state.describe(name, asked.is_some())).collect(),
    })
}

pub(super) fn end(control: &Control, call: Call<Nothing, Nothing>) -> Result<api::Contract, Refusal> {
    let (turn, name) = (control.changes.turn(control, &call.caller)?, call.name.to_ascii_lowercase());
    let none = || Refusal::not_found(format!("{} has no contract", weir_text::quote(&call.name)));
    let live = control.contracts.state.lock().stored.get(&name).filter(|it| it.ended.is_none()).cloned();
    // The host is told of an end only if that holds on every gate, and after a restart.
    let ended = Stored { ended: Some(Ending::Host), terms: None, ..live.ok_or_else(none)? };
    ended.save(control, &call.caller, &name)?;
    control.contracts.state.lock().stored.insert(name.clone(), ended);
    control.contracts.end(control, (&turn, &call.caller), &name, Ending::Host);
    control.contracts.state.lock().describe(&name, false).ok_or_else(none)
}
