//! Pairs each round that a party saw with the gates' reports of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use weir_audit::{Auditor, Comparison, Seen, Sketch};

use crate::{Ending, Finding, Outcome, Party, Received, Scope};

/// A report is given up when the party has seen this many later rounds.
const PATIENCE: usize = 2;
/// Of one gate. More wait only if the party has stopped seeing.
const MAX_WAITING: usize = 32;

pub(crate) struct Audit {
    party: Arc<Party>,
    scope: Scope,
    is_outdated: bool,
    auditor: Auditor,
    gates: Vec<Gate>,
    seen: VecDeque<Seen>,
    /// The last round that was taken from there.
    last: Option<u64>,
    /// The rounds that the auditor has, and has not settled.
    open: BTreeMap<u64, Finding>,
}

#[derive(Default)]
struct Gate {
    reports: VecDeque<Received>,
    problem: Option<String>,
    /// Whether a report has been due since the audit began, or since the tenant last aborted.
    has_begun: bool,
    ended: Option<Ending>,
}

/// Why a gate has no whole log of a round.
struct Lack(Outcome, String);

impl Audit {
    /// The party's observer must follow the scope.
    pub(crate) fn new(party: Arc<Party>, scope: Scope, gates: usize) -> Self {
        let (auditor, gates) =
            (Auditor::new(party.side(), party.allowed), (0..gates).map(|_| Gate::default()));
        let (seen, last, open) = Default::default();
        Self { party, scope, is_outdated: false, auditor, gates: gates.collect(), seen, last, open }
    }

    pub(crate) fn take_seen(&mut self, seen: Seen) {
        self.seen.push_back(seen);
    }

    pub(crate) fn take_report(&mut self, gate: usize, received: Received) {
        let reports = &mut self.gates[gate].reports;
        if reports.len() == MAX_WAITING {
            reports.pop_front();
        }
        reports.push_back(received);
    }

    /// Whether the gate has shown a report from after this round.
    pub(crate) fn is_past(&self, gate: usize, round: u64) -> bool {
        self.gates[gate].reports.back().is_some_and(|last| last.report.round > round)
    }

    /// Whether each gate's last report of the contract has been concluded.
    pub(crate) fn is_over(&self) -> bool {
        self.gates.iter().all(|gate| gate.reports.is_empty())
    }

    /// Returns the findings that can be made. At the end of its input, a party waits for nothing.
    pub(crate) fn conclude(&mut self, is_last: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        while let Some(round) = self.seen.front().map(|seen| seen.round) {
            let has_come = |gate: &Gate| gate.reports.back().is_some_and(|last| last.report.round >= round);
            let is_ready = self.gates.iter().all(|gate| has_come(gate) || gate.ended.is_some());
            let Some(seen) = self
                .seen
                .pop_front_if(|_| is_ready)
                .or_else(|| (is_last || self.seen.len() > PATIENCE).then(|| self.seen.pop_front()).flatten())
            else {
                break;
            };
            if let Some(skipped) = self.last.replace(round).map(|last| last + 1).filter(|&next| next < round)
            {
                self.settle(None, &mut findings);
                let detail = format!("the party has no log from it until round {round}");
                findings.push(Finding::unaudited(&self.party.tenant, self.party.side(), skipped, &detail));
            }
            let (comparison, finding) = self.compare(seen);
            let is_open = comparison.is_some();
            self.open.insert(round, finding);
            self.settle(comparison, &mut findings);
            findings.extend((!is_open).then(|| self.open.remove(&round)).flatten());
        }
        if is_last {
            self.settle(None, &mut findings);
        }
        findings.iter_mut().for_each(|finding| finding.at_ms = crate::now().as_millis() as u64);
        findings
    }

    pub(crate) fn set_problem(&mut self, gate: usize, problem: Option<String>) {
        self.gates[gate].problem = problem;
    }

    /// Takes the scope of the contract that is now in force.
    pub(crate) fn hold_to(&mut self, scope: &Scope) {
        self.is_outdated = *scope != self.scope;
    }

    fn settle(&mut self, next: Option<Comparison>, findings: &mut Vec<Finding>) {
        for (round, estimate) in self.auditor.take(next) {
            findings.extend(self.open.remove(&round).map(|finding| match estimate {
                Some(estimate) => finding.judged(estimate, self.party.allowed),
                None => finding,
            }));
        }
    }

    /// The finding is final if there is no comparison.
    fn compare(&mut self, seen: Seen) -> (Option<Comparison>, Finding) {
        let detail = "a round beside it is not whole, so packets on their way cannot be placed";
        let mut finding = Finding::unaudited(&self.party.tenant, self.party.side(), seen.round, detail);
        let (mut sum, mut lacks) = (Sketch::default(), Vec::new());
        for (place, gate) in self.gates.iter_mut().enumerate() {
            match gate.log_of(seen.round, &mut finding) {
                Ok(log) => sum.merge(&log),
                Err(Lack(outcome, cause)) => lacks.push(match self.party.gates.get(place) {
                    Some(address) if self.party.gates.len() > 1 => {
                        Lack(outcome, format!("{address}: {cause}"))
                    }
                    _ => Lack(outcome, cause),
                }),
            }
        }
        if self.is_outdated {
            let cause = "a new contract has other prefixes, rounds or paths: start the audit again";
            lacks = vec![Lack(Outcome::Interrupted, cause.into())];
        }
        lacks.extend((!seen.is_whole).then(|| Lack(Outcome::Unaudited, "the party saw only a part".into())));
        match lacks.into_iter().min_by_key(|Lack(outcome, _)| *outcome != Outcome::Interrupted) {
            Some(Lack(outcome, detail)) => (None, Finding { outcome, detail, ..finding }),
            None => (Some(Comparison::new(sum, seen)), finding),
        }
    }
}

impl Gate {
    /// Adds what the round's reports say to the finding.
    fn log_of(&mut self, round: u64, finding: &mut Finding) -> Result<Sketch, Lack> {
        let (mut found, mut restarted, had_begun) = (None, false, self.has_begun);
        while let Some(received) = self.reports.pop_front_if(|first| first.report.round <= round) {
            let Received { report, .. } = &received;
            (self.ended, restarted) = (report.ended, restarted || received.follows_restart);
            if report.round == round {
                self.has_begun = report.ended != Some(Ending::Tenant);
                finding.gate += &report.counts;
                finding.level =
                    finding.level.filter(|&lowest| report.level.meets(lowest)).or(Some(report.level));
                finding.rules_version = report.contracts.last().map(|contract| contract.rules_version);
                found = Some(received);
            }
        }
        let next = self.reports.front();
        let interrupted = |cause: &str| Err(Lack(Outcome::Interrupted, cause.into()));
        let unaudited = |cause: &str| Err(Lack(Outcome::Unaudited, cause.into()));
        match (found, self.ended) {
            _ if restarted && had_begun => interrupted("the gate restarted"),
            (_, Some(Ending::Tenant)) => unaudited("the tenant has aborted the contract"),
            (_, Some(Ending::Host)) => interrupted("the host has ended the contract"),
            (_, Some(Ending::Proof)) => interrupted("the contract's checklist has expired or is revoked"),
            (Some(Received { report, log: Some(log), .. }), _) if report.whole => Ok(log),
            (Some(Received { report, .. }), _) if report.whole => unaudited("the gate no longer has its log"),
            (Some(Received { report, .. }), _) if report.opens && !had_begun => {
                unaudited("the log began in it")
            }
            (Some(_), _) => interrupted("the gate's log is not whole"),
            (None, _) if next.is_some_and(|next| next.follows_restart) => interrupted("the gate restarted"),
            (None, _) if next.is_some() && !had_begun => unaudited("the gate's reports begin after it"),
            (None, _) => match &self.problem {
                Some(problem) => interrupted(&format!("no report came: {problem}")),
                None => interrupted("the gate has no report of it"),
            },
        }
    }
}
