//! Keeps a contract, or a neighbour's log, in place at one gate, and collects its reports.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use parking_lot::Mutex;
use weir_attest::Hex;

use crate::bundle::Writer;
use crate::chain::Chain;
use crate::messages::{Answer, Reported};
use crate::{Contract, Ending, InForce, Party, Reason, Received, Refusal, Session};

/// The versions that a gate's reports may still name.
const KNOWN_CONTRACTS: usize = 32;
/// Before terms that a gate has refused are sent again, and between two calls to a gate that has left its cluster.
const REST: Duration = Duration::from_secs(5);

/// What all of a party's followers know.
pub(crate) struct Shared {
    pub party: Arc<Party>,
    pub with_logs: bool,
    /// The highest version that the party's file or any gate has shown.
    pub newest: Mutex<Option<Arc<Contract>>>,
    /// No version up to this one is submitted again, since the tenant has aborted it.
    pub aborted: Mutex<u64>,
}

pub(crate) struct Follower {
    pub session: Session,
    pub has_ended: bool,
    /// What kept the last poll from its end.
    pub problem: Option<String>,
    /// The gates of its cluster, by its last answer.
    pub siblings: Vec<SocketAddr>,
    /// It does not answer, and its cluster no longer has it.
    pub has_left: bool,
    chain: Chain,
    bundle: Option<Writer>,
    /// The contracts that have been checked, and are in the bundle.
    known: VecDeque<Hex>,
    /// The last of those, for a gate that restarts and refuses the newest.
    accepted: Option<Arc<Contract>>,
    is_engaged: bool,
    /// The terms that the gate last refused, and when.
    refused: Option<(Hex, Instant)>,
    polled: Instant,
}

impl Shared {
    /// Of two contracts with one version, the later stays.
    pub(crate) fn offer(&self, contract: Arc<Contract>) {
        let mut newest = self.newest.lock();
        if newest.as_ref().is_none_or(|newest| newest.terms.rules_version <= contract.terms.rules_version) {
            *newest = Some(contract);
        }
    }

    pub(crate) fn newest_version(&self) -> u64 {
        self.newest.lock().as_ref().map_or(0, |newest| newest.terms.rules_version)
    }
}

impl Follower {
    pub(crate) fn new(party: &Arc<Party>, address: SocketAddr) -> Self {
        Self {
            session: Session::new(party.clone(), address),
            has_ended: false,
            problem: None,
            siblings: Vec::new(),
            has_left: false,
            chain: Chain::default(),
            bundle: party.bundles.as_ref().map(|folder| Writer::new(folder, party, address)),
            known: VecDeque::new(),
            accepted: None,
            is_engaged: false,
            refused: None,
            polled: Instant::now(),
        }
    }

    pub(crate) fn engage(&mut self, shared: &Shared) -> Result<()> {
        let newest = shared.newest.lock().clone();
        let answer = match newest.filter(|_| shared.party.contract().is_some()) {
            None => self.session.join(),
            Some(newest) if newest.terms.rules_version <= *shared.aborted.lock() => {
                Err(Reason::Ended.because("the tenant has aborted the contract").into())
            }
            Some(newest) => self.submit(&newest),
        };
        self.has_ended = answer.as_ref().is_err_and(|error| reason(error) == Some(Reason::Ended));
        self.learn(shared, &answer?.standing.contract)?;
        self.is_engaged = true;
        Ok(())
    }

    /// Returns the new reports. A gate that has restarted is attested and given the contract again.
    pub(crate) fn poll(&mut self, shared: &Shared) -> Vec<Received> {
        let mut received = Vec::new();
        if self.has_left && self.polled.elapsed() < REST {
            return received;
        }
        self.siblings.clear();
        let problem = self.collect(shared, &mut received).err().map(|error| format!("{error:#}"));
        if let Some(news) = problem.as_ref().filter(|_| problem != self.problem) {
            tracing::warn!(tenant = shared.party.tenant, "gate {}: {news}", self.session.address);
        }
        (self.problem, self.polled) = (problem, Instant::now());
        received
    }

    fn submit(&mut self, newest: &Contract) -> Result<Answer> {
        let error = match self.session.submit(newest) {
            Err(error) if reason(&error).is_some_and(|reason| reason != Reason::Ended) => error,
            outcome => return outcome,
        };
        if self
            .refused
            .replace((newest.digest.clone(), Instant::now()))
            .is_none_or(|it| it.0 != newest.digest)
        {
            let (terms, gate) = (&newest.terms, self.session.address);
            tracing::warn!(
                tenant = terms.tenant,
                "gate {gate} refuses version {}: {error}",
                terms.rules_version
            );
        }
        match (reason(&error), self.accepted.clone().filter(|accepted| accepted.digest != newest.digest)) {
            // A later version may be in force, which is then the one to keep.
            (Some(Reason::OldVersion), _) => self.session.status().map_err(|_| error),
            (_, Some(accepted)) => self.session.submit(&accepted).map_err(|_| error),
            _ => Err(error),
        }
    }

    fn collect(&mut self, shared: &Shared, received: &mut Vec<Received>) -> Result<()> {
        let newest = shared.newest.lock().as_ref().map(|newest| newest.digest.clone());
        let rests = self
            .refused
            .as_ref()
            .is_some_and(|(terms, at)| newest.as_ref() == Some(terms) && at.elapsed() < REST);
        let Answer { standing, reports, siblings, .. } = match self.fetch(shared) {
            Err(error) if !rests && matches!(reason(&error), Some(Reason::NoContract | Reason::NoLog)) => {
                self.engage(shared).and_then(|()| self.fetch(shared))?
            }
            Ok(_) if !rests && !self.is_engaged => {
                // Whatever the gate says to new terms, it has reports on those before.
                self.is_engaged = self.engage(shared).is_ok() || self.has_ended;
                self.fetch(shared)?
            }
            answer => answer?,
        };
        self.siblings = siblings;
        for reported in reports {
            received.push(self.follow(shared, reported)?);
        }
        let (version, is_tenant) = (standing.contract.rules_version, shared.party.contract().is_some());
        self.has_ended = standing.ended.is_some();
        let mut aborted = shared.aborted.lock();
        *aborted = (*aborted).max(if standing.ended == Some(Ending::Tenant) { version } else { 0 });
        let must_abort = is_tenant && !self.has_ended && version <= *aborted;
        drop(aborted);
        if must_abort {
            self.session.abort()?;
        }
        // This gate may have been away when the others got a later version.
        self.is_engaged &= !is_tenant || version >= shared.newest_version();
        self.learn(shared, &standing.contract)
    }

    fn fetch(&mut self, shared: &Shared) -> Result<Answer> {
        self.session.reports(shared.with_logs, |evidence| {
            self.chain.attested(&evidence.claim.key);
            self.chain.next()
        })
    }

    fn follow(&mut self, shared: &Shared, mut reported: Reported) -> Result<Received> {
        let report = self.chain.open(&reported.report)?;
        // No bundle may have a hole, as reports leave that the gate no longer has, or a clock that was set back.
        let is_broken =
            self.chain.next().is_some_and(|next| report.index > next) || self.chain.goes_back(&report);
        if is_broken || self.bundle.as_ref().is_some_and(Writer::is_full) {
            self.bundle.iter_mut().for_each(Writer::close);
            self.known.clear();
        }
        if is_broken {
            self.chain.start_anew();
        }
        report.contracts.iter().try_for_each(|contract| self.learn(shared, contract))?;
        let received = self.chain.follow(&reported.report, reported.log.as_ref())?;
        reported.log.take_if(|_| !shared.party.keeps_logs);
        if let Some((bundle, (_, evidence))) = self.bundle.as_mut().zip(self.session.attested()) {
            bundle.add_report(evidence, reported);
        }
        Ok(received)
    }

    /// Fetches terms that the gate names, and checks that they are the tenant's.
    fn learn(&mut self, shared: &Shared, named: &InForce) -> Result<()> {
        if self.known.contains(&named.digest) {
            return Ok(());
        }
        let contract = Arc::new(self.session.contract(&named.digest)?);
        shared.party.holders.check(&contract, crate::now().as_secs(), named.since_ms / 1000)?;
        self.bundle.iter_mut().for_each(|bundle| bundle.add_contract(&contract.offer));
        self.known.truncate(KNOWN_CONTRACTS);
        self.known.push_front(named.digest.clone());
        self.accepted.take_if(|accepted| accepted.terms.rules_version <= named.rules_version);
        self.accepted.get_or_insert_with(|| contract.clone());
        shared.offer(contract);
        Ok(())
    }
}

pub(crate) fn reason(error: &Error) -> Option<Reason> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.reason)
}
