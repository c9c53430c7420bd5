//! What a gate asks of a contract before it takes it.

use std::sync::Arc;

use weir_attest::{Base64, Hex, sha256};
use weir_contract::messages::{Answer, Opening};
use weir_contract::{Contract, Holders, Reason, Refusal, Written};
use weir_control::Caller;
use weir_engine::{Agreed, Amendment, Plan};
use weir_filter::PrefixSet;

use super::{MAX_LOGS, State, Stored};
use crate::control::{Control, Tenants};

pub(super) struct Submission {
    pub contract: Contract,
    pub rules_key: [u8; 16],
    pub log: Opening,
}

/// Nothing costly is done before the key is known to be the tenant's.
pub(super) fn take(
    control: &Control,
    party: &Base64,
    by: &Caller,
    submission: Submission,
) -> Result<Answer, Refusal> {
    let (Submission { contract, rules_key, log }, now) = (submission, weir_contract::now());
    let (terms, name) = (&contract.terms, contract.terms.tenant.clone());
    Reason::WrongKey
        .unless(terms.scope.key == *party, "only the key that signed a contract can submit it")?;
    let is_committed = sha256(&[&rules_key]) == *terms.scope.rules_key_sha256;
    Reason::Malformed.unless(is_committed, "the rules' key is not the one that the terms name")?;
    let holders = holders(&control.node.tenants(), &name)?.clone();
    holders.check(&contract, now.as_secs(), now.as_secs())?;

    // A gate that restarts without etcd must be able to take the contract that it had.
    let is_known =
        control.contracts.state.lock().stored.get(&name).is_some_and(|it| it.digest == contract.digest);
    let turn =
        if is_known { control.changes.local_turn(control, by) } else { control.changes.turn(control, by) };
    let _turn = turn.map_err(|refusal| Reason::Busy.because(refusal))?;
    let tenants = control.node.tenants();
    fits(&contract, &tenants)?;
    let (index, key) =
        tenants.find(&name).map(|it| it.index).zip(control.contracts.key.as_ref()).ok_or_else(not_offered)?;
    let stored = Stored {
        key_sha256: Hex(sha256(&[party]).into()),
        rules_version: terms.rules_version,
        digest: contract.digest.clone(),
        ended: None,
        terms: control.store.cluster().map(|_| contract.offer.terms.clone()),
    };
    let (is_in_force, is_stored) = control.contracts.state.lock().admit(&contract, &stored)?;
    if !is_in_force {
        let rules = terms.compile("the rules").map_err(|(reason, fault)| reason.because(fault))?;
        let (exempt, mut plan) =
            (&Written::all(&terms.exempt), Plan::clone(&control.node.shared.plan.load()));
        let (monitors, is_stateless, takes_feeds) = (terms.monitor, terms.stateless, terms.feeds);
        let agreed = Agreed { rules: &rules, key: rules_key, exempt, monitors, is_stateless, takes_feeds };
        plan.amend(Amendment::Contract(index, Some(agreed)), &mut crate::keys::random);
        if !is_stored {
            stored.save(control, by, &name).map_err(|refusal| Reason::Busy.because(refusal))?;
        }
        tracing::info!(tenant = name, "version {} of the contract is in force", terms.rules_version);
        // No round ends between the change of rules and its record.
        let mut state = control.contracts.state.lock();
        control.node.shared.publish(plan);
        state.stored.insert(name.clone(), stored);
        let book = state.books.entry(name.clone()).or_default();
        book.tenant = index;
        book.accept(&control.node, key, Arc::new(contract), (log, now));
    }
    let standing = control.contracts.state.lock().books.get(&name).and_then(|book| book.standing());
    standing.map(Answer::from).ok_or_else(not_offered)
}

/// Whether the configuration can carry the contract.
pub(super) fn fits(contract: &Contract, tenants: &Tenants) -> Result<(), Refusal> {
    let (terms, scope) = (&contract.terms, &contract.terms.scope);
    let tenant = tenants.find(&terms.tenant).ok_or_else(not_offered)?;
    let is_pinned_elsewhere =
        matches!(holders(tenants, &terms.tenant)?, Holders::Pinned(key) if *key != scope.key);
    Reason::WrongKey.unless(!is_pinned_elsewhere, "the contract's key is not the pinned one")?;
    let (agreed, configured) = (scope.prefixes(), PrefixSet::new(tenant.prefixes.clone()));
    let listed = crate::control::input::summary(configured.all().iter());
    Reason::OtherPrefixes.unless(agreed == configured, format_args!("the gate's tenant has {listed}"))?;

    let mut grantors = [scope.grantors(), tenant.tunnels.iter().map(|&(_, grantor)| grantor).collect()];
    grantors.iter_mut().for_each(|grantors| grantors.sort_unstable());
    let way = match &grantors[1][..] {
        [] => "directly, so the contract must name no `grantors`".into(),
        some => format!(
            "by tunnels, so the contract's `grantors` must be {}",
            crate::control::input::summary(some.iter())
        ),
    };
    Reason::OtherPath.unless(grantors[0] == grantors[1], format_args!("the gate delivers {way}"))?;
    let detail =
        "the gate runs a Lua policy for the tenant, which can read feeds: sign `feeds` or `stateless`";
    Reason::HostPolicy.unless(tenant.script.is_none() || terms.feeds || terms.stateless, detail)
}

impl State {
    /// Returns whether this very contract is in force, and whether it is stored.
    fn admit(&self, contract: &Contract, new: &Stored) -> Result<(bool, bool), Refusal> {
        let (book, terms) = (self.books.get(&contract.terms.tenant), &contract.terms);
        let last = self.stored.get(&terms.tenant).filter(|last| last.key_sha256 == new.key_sha256);
        let is_stored = last.is_some_and(|last| last.digest == new.digest);
        if let Some(Stored { rules_version, ended, .. }) =
            last.filter(|last| new.rules_version <= last.rules_version)
        {
            if let Some(ending) = ended {
                let detail =
                    format_args!("version {rules_version} is {ending}: a new contract needs a higher one");
                return Err(Reason::Ended.because(detail));
            }
            let detail =
                format_args!("the gate has had version {rules_version}: other terms need a higher one");
            Reason::OldVersion.unless(is_stored, detail)?;
        }
        let Some((book, in_force)) = book.and_then(|book| Some((book, book.in_force()?))) else {
            let logs = self.logs() + terms.scope.grantors().len().max(1);
            Reason::Busy.unless(logs <= MAX_LOGS, format_args!("the gate keeps at most {MAX_LOGS} logs"))?;
            return Ok((false, is_stored));
        };
        let detail = "a contract keeps its key, prefixes, path, round and cover: abort it first";
        Reason::OtherScope.unless(in_force.terms.scope == terms.scope, detail)?;
        if in_force.digest != contract.digest {
            book.ensure_room_for_version()?;
        }
        Ok((in_force.digest == contract.digest, is_stored))
    }
}

fn holders<'a>(tenants: &'a Tenants, name: &str) -> Result<&'a Holders, Refusal> {
    tenants.contracts.holders.get(name).ok_or_else(not_offered)
}

fn not_offered() -> Refusal {
    Reason::NotOffered.because("the gate's configuration offers this tenant no contract")
}
