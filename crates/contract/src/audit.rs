//! Pairs each round that a party saw with the gates' reports of it.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use weir_audit::{Auditor, Comparison, Seen, Sketch};

use crate::follower::Follower;
use crate::{Ending, Finding, Outcome, Party, Received, Scope};

/// A report is given up when the party has seen this many later rounds.
const PATIENCE: usize = 2;
/// Of one gate. More wait only if the party has stopped seeing.
const MAX_WAITING: usize = 32;
/// No start or restart takes more rounds in a row.
const MAX_UNAUDITED: u32 = 8;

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
    /// In a row.
    unaudited: u32,
}

struct Gate {
    address: SocketAddr,
    has_left: bool,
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
    pub(crate) fn new(party: Arc<Party>, scope: Scope) -> Self {
        let auditor = Auditor::new(party.side(), party.allowed);
        let gates = party.gates.iter().map(|&address| Gate::new(address, false)).collect();
        let (seen, last, open, unaudited) = Default::default();
        Self { party, scope, is_outdated: false, auditor, gates, seen, last, open, unaudited }
    }

    pub(crate) fn take_seen(&mut self, seen: Seen) {
        self.seen.push_back(seen);
    }

    pub(crate) fn take_report(&mut self, gate: usize, received: Received) {
        let reports = &mut self.gates[gate].reports;
        if received.report.round_ms != self.scope.round_ms {
            return;
        }
        // The gate's clock has been set back.
        while reports.pop_back_if(|last| last.report.round > received.report.round).is_some() {}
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
    pub(crate) fn is_drained(&self) -> bool {
        self.gates.iter().all(|gate| gate.reports.is_empty())
    }

    /// For a contract that has ended against the tenant's will, unless the gates' reports have said so.
    pub(crate) fn unreported_end(&self) -> Option<Finding> {
        let (now, detail) = (crate::now(), "the contract has ended, and no report says why");
        let finding =
            Finding::unaudited(&self.party.tenant, self.party.side(), self.scope.rounds().at(now), detail);
        let finding = Finding { outcome: Outcome::Interrupted, at_ms: now.as_millis() as u64, ..finding };
        self.gates.iter().all(|gate| gate.ended.is_none()).then_some(finding)
    }

    /// Returns the findings that can be made. At the end of its input, a party waits for nothing.
    pub(crate) fn conclude(&mut self, is_last: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        while let Some(round) = self.seen.front().map(|seen| seen.round) {
            let has_come = |gate: &Gate| gate.reports.back().is_some_and(|last| last.report.round >= round);
            let is_ready =
                self.gates.iter().all(|gate| has_come(gate) || gate.ended.is_some() || gate.has_left);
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
        findings.iter_mut().for_each(|finding| self.finish(finding));
        findings
    }

    /// Takes what a poll has shown of the gate in this place, which may be the next.
    pub(crate) fn follow(&mut self, place: usize, follower: &Follower) {
        if place == self.gates.len() {
            self.gates
                .push(Gate::new(follower.session.address, self.gates.iter().any(|gate| gate.has_begun)));
        }
        let gate = &mut self.gates[place];
        (gate.problem, gate.has_left) = (follower.problem.clone(), follower.has_left);
        gate.ended.take_if(|_| !follower.has_ended);
    }

    /// Takes the scope of the contract that is now in force.
    pub(crate) fn hold_to(&mut self, scope: &Scope) {
        self.is_outdated = *scope != self.scope;
    }

    /// A host must not be able to keep a live audit from judging, and go unnoticed.
    fn finish(&mut self, finding: &mut Finding) {
        let now = crate::now();
        finding.at_ms = now.as_millis() as u64;
        let is_live = self.scope.rounds().at(now).abs_diff(finding.round) < MAX_WAITING as u64;
        let is_aborted = self.gates.iter().any(|gate| gate.ended == Some(Ending::Tenant));
        let counts = finding.outcome == Outcome::Unaudited && is_live && !is_aborted;
        self.unaudited = if counts { self.unaudited.saturating_add(1) } else { 0 };
        if self.unaudited > MAX_UNAUDITED {
            finding.outcome = Outcome::Interrupted;
            finding.detail = format!("{} rounds in a row are unaudited: {}", self.unaudited, finding.detail);
        }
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
        let is_alone = self.gates.len() == 1;
        for gate in &mut self.gates {
            match gate.log_of(seen.round, &mut finding) {
                Ok(log) => sum.merge(&log),
                Err(lack) if is_alone => lacks.push(lack),
                Err(Lack(outcome, cause)) => lacks.push(Lack(outcome, format!("{}: {cause}", gate.address))),
            }
        }
        finding.unlogged = seen.unlogged;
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
    fn new(address: SocketAddr, has_begun: bool) -> Self {
        Self { address, has_left: false, reports: VecDeque::new(), problem: None, has_begun, ended: None }
    }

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
            (Some(Received { report, .. }), _) if report.whole => {
                (if had_begun { interrupted } else { unaudited })("the gate no longer has its log")
            }
            (Some(Received { report, .. }), _) if report.opens && !had_begun => {
                unaudited("the log began in it")
            }
            (Some(_), _) => interrupted("the gate's log is not whole"),
            (None, _) if self.has_left && std::mem::take(&mut self.has_begun) => {
                interrupted("the gate has left")
            }
            // If it still forwards, its packets show as injected.
            (None, _) if self.has_left => Ok(Sketch::default()),
            (None, _) if next.is_some_and(|next| next.follows_restart) => interrupted("the gate restarted"),
            (None, _) if next.is_some() && !had_begun => unaudited("the gate's reports begin after it"),
            (None, _) => match &self.problem {
                Some(problem) => interrupted(&format!("no report came: {problem}")),
                None => interrupted("the gate has no report of it"),
            },
        }
    }
}
