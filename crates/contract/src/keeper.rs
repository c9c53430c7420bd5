//! Keeps a contract, or a neighbour's log, in place at each gate, and collects the reports.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use parking_lot::Mutex;
use weir_attest::Hex;
use weir_audit::Seen;

use crate::audit::Audit;
use crate::bundle::Writer;
use crate::chain::Chain;
use crate::messages::{Answer, Reported};
use crate::{Contract, Finding, InForce, Outcome, Part, Party, Reason, Received, Refusal, Scope, Session};

/// The versions that a gate's reports may still name.
const KNOWN_CONTRACTS: usize = 32;
const MAX_INPUTS: usize = 16;

pub struct Keeper {
    shared: Shared,
    gates: Vec<Gate>,
    alarms_in_a_row: u32,
}

pub enum Input {
    Seen(Box<Seen>),
    /// A new version, to be submitted.
    Terms(Arc<Contract>),
    /// No more will be seen, so what waits is to be concluded.
    End,
    Stop,
}

struct Shared {
    party: Arc<Party>,
    with_logs: bool,
    /// The highest version that the party's file or any gate has shown.
    newest: Mutex<Option<Arc<Contract>>>,
    /// No version up to this one is submitted again, since the tenant has aborted it.
    aborted: Mutex<u64>,
}

struct Gate {
    session: Session,
    chain: Chain,
    bundle: Option<Writer>,
    /// The contracts that have been checked, and are in the bundle.
    known: VecDeque<Hex>,
    is_engaged: bool,
    has_ended: bool,
    /// The last poll's, so that it is logged once.
    problem: Option<String>,
}

impl Keeper {
    pub fn new(party: Arc<Party>, with_logs: bool) -> Self {
        let gate = |&address| Gate {
            session: Session::new(party.clone(), address),
            chain: Chain::default(),
            bundle: party.bundles.as_ref().map(|folder| Writer::new(folder, &party, address)),
            known: VecDeque::new(),
            is_engaged: false,
            has_ended: false,
            problem: None,
        };
        let (gates, newest) = (party.gates.iter().map(gate).collect(), party.contract().cloned().into());
        let shared = Shared { with_logs: with_logs || party.keeps_logs, party, newest, aborted: 0.into() };
        Self { shared, gates, alarms_in_a_row: 0 }
    }

    /// For a command, which should fail at once if no gate will deal with the party. Returns the contract.
    pub fn begin(&mut self) -> Result<Arc<Contract>> {
        let outcomes = self.at_each_gate(|gate, shared| gate.engage(shared).context(gate.session.address));
        if outcomes.iter().all(Result::is_err) {
            outcomes.into_iter().collect::<Result<()>>()?;
        }
        self.shared.newest.lock().clone().context("no gate has a contract")
    }

    /// Returns each gate's new reports, with what kept it from giving more. A gate that has restarted is attested
    /// and given the contract again.
    pub fn poll(&mut self) -> Vec<(Vec<Received>, Option<String>)> {
        self.at_each_gate(|gate, shared| {
            let mut received = Vec::new();
            let problem = gate.poll(shared, &mut received).err().map(|error| format!("{error:#}"));
            if let Some(news) = problem.as_ref().filter(|_| problem != gate.problem) {
                tracing::warn!(tenant = shared.party.tenant, "gate {}: {news}", gate.session.address);
            }
            gate.problem.clone_from(&problem);
            (received, problem)
        })
    }

    /// Audits until the inputs end or `take` breaks, or if asked until the contract has ended.
    pub fn audit(
        &mut self,
        scope: Scope,
        inputs: &Receiver<Input>,
        stops_at_end: bool,
        mut take: impl FnMut(Finding) -> ControlFlow<()>,
    ) {
        let (pause, mut audit) =
            (Self::pause(&scope), Audit::new(self.shared.party.clone(), scope, self.gates.len()));
        loop {
            let first = match inputs.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let mut is_last = false;
            for input in first.into_iter().chain(inputs.try_iter().take(MAX_INPUTS)) {
                match input {
                    Input::Seen(seen) => audit.take_seen(*seen),
                    Input::Terms(contract) => self.shared.offer(contract),
                    Input::End => is_last = true,
                    Input::Stop => return,
                }
            }
            let is_broken = self.settle(&mut audit, is_last).into_iter().try_for_each(&mut take).is_break();
            if is_broken || is_last || (stops_at_end && self.has_ended() && audit.is_over()) {
                return;
            }
        }
    }

    /// Polls for the audit, and aborts the contract if its findings call for that.
    fn settle(&mut self, audit: &mut Audit, is_last: bool) -> Vec<Finding> {
        for (gate, (received, problem)) in self.poll().into_iter().enumerate() {
            received.into_iter().for_each(|received| audit.take_report(gate, received));
            audit.set_problem(gate, problem);
        }
        if let Some(newest) = &*self.shared.newest.lock() {
            audit.hold_to(&newest.terms.scope);
        }
        let findings = audit.conclude(is_last);
        let Part::Tenant { abort_after: Some(limit), .. } = self.shared.party.part else { return findings };
        for finding in &findings {
            match finding.outcome {
                Outcome::Alarm => self.alarms_in_a_row += 1,
                Outcome::Clean | Outcome::GateLoss => self.alarms_in_a_row = 0,
                Outcome::Interrupted | Outcome::Unaudited => {}
            }
            if self.alarms_in_a_row >= limit {
                tracing::warn!(
                    tenant = self.shared.party.tenant,
                    "aborting the contract after {limit} alarms"
                );
                (*self.shared.aborted.lock(), self.alarms_in_a_row) = (self.shared.newest_version(), 0);
                // A gate that this misses is told when it is next polled.
                self.at_each_gate(|gate, _| gate.session.abort().is_ok());
            }
        }
        findings
    }

    /// Whether the contract has ended at every gate.
    pub fn has_ended(&self) -> bool {
        self.gates.iter().all(|gate| gate.has_ended)
    }

    /// The time between two polls.
    pub fn pause(scope: &Scope) -> Duration {
        (scope.rounds().length() / 4).min(Duration::from_secs(1))
    }

    fn at_each_gate<T: Send>(&mut self, work: impl Fn(&mut Gate, &Shared) -> T + Sync) -> Vec<T> {
        let (shared, work) = (&self.shared, &work);
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.gates.iter_mut().map(|gate| scope.spawn(move || work(gate, shared))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
                .collect()
        })
    }
}

impl Input {
    pub fn channel() -> (SyncSender<Self>, Receiver<Self>) {
        mpsc::sync_channel(MAX_INPUTS)
    }
}

impl Shared {
    /// Of two contracts with one version, the later stays.
    fn offer(&self, contract: Arc<Contract>) {
        let mut newest = self.newest.lock();
        if newest.as_ref().is_none_or(|newest| newest.terms.rules_version <= contract.terms.rules_version) {
            *newest = Some(contract);
        }
    }

    fn newest_version(&self) -> u64 {
        self.newest.lock().as_ref().map_or(0, |newest| newest.terms.rules_version)
    }
}

impl Gate {
    fn engage(&mut self, shared: &Shared) -> Result<()> {
        let newest = shared.newest.lock().clone();
        let answer = match newest.filter(|_| shared.party.contract().is_some()) {
            None => self.session.join(),
            Some(newest) if newest.terms.rules_version <= *shared.aborted.lock() => {
                Err(Reason::Ended.because("the tenant has aborted the contract").into())
            }
            Some(newest) => self.session.submit(&newest).or_else(|error| match reason(&error) {
                // A later version may be in force, which is then the one to keep.
                Some(Reason::OldVersion) => self.session.status().map_err(|_| error).inspect(|_| {
                    tracing::warn!(tenant = shared.party.tenant, "the gate has other terms than the file")
                }),
                _ => Err(error),
            }),
        };
        self.has_ended = answer.as_ref().is_err_and(|error| reason(error) == Some(Reason::Ended));
        self.learn(shared, &answer?.standing.contract)?;
        self.is_engaged = true;
        Ok(())
    }

    fn poll(&mut self, shared: &Shared, received: &mut Vec<Received>) -> Result<()> {
        let mut answer = self.fetch(shared);
        let is_lacking = |error: &Error| matches!(reason(error), Some(Reason::NoContract | Reason::NoLog));
        if answer.as_ref().map_or_else(is_lacking, |_| !self.is_engaged) {
            match self.engage(shared) {
                // The last reports are still to be had.
                Err(_) if self.has_ended && answer.is_ok() => self.is_engaged = true,
                engaged => answer = engaged.and_then(|()| self.fetch(shared)),
            }
        }
        let Answer { standing, reports, .. } = answer?;
        for reported in reports {
            received.push(self.follow(shared, reported)?);
        }
        let version = standing.contract.rules_version;
        self.has_ended = standing.ended.is_some();
        match standing.ended {
            Some(crate::Ending::Tenant) => {
                let mut aborted = shared.aborted.lock();
                *aborted = version.max(*aborted);
            }
            None if shared.party.contract().is_some() && version <= *shared.aborted.lock() => {
                self.session.abort()?;
            }
            _ => {}
        }
        // This gate may have been away when the others got a later version.
        self.is_engaged &= shared.party.contract().is_none() || version >= shared.newest_version();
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
        // Reports that the gate no longer has leave a hole, which no bundle may have.
        let has_hole = self.chain.next().is_some_and(|next| report.index > next);
        if has_hole || self.bundle.as_ref().is_some_and(Writer::is_full) {
            self.bundle.iter_mut().for_each(Writer::close);
            self.known.clear();
        }
        if has_hole {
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
        let (now, accepted) = (crate::now().as_secs(), named.since_ms / 1000);
        shared.party.holders.check(&contract, now, accepted)?;
        self.bundle.iter_mut().for_each(|bundle| bundle.add_contract(&contract.offer));
        self.known.truncate(KNOWN_CONTRACTS);
        self.known.push_front(named.digest.clone());
        shared.offer(contract);
        Ok(())
    }
}

fn reason(error: &Error) -> Option<Reason> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.reason)
}
