//! Pairs each round that a party saw with the gates' reports of it.

mod gate;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gate::{Gate, Lack};
use weir_audit::{Auditor, Comparison, Seen, Side, Sketch};

use crate::follower::Follower;
use crate::{Ending, Finding, Outcome, Party, Received, Scope};

/// A report is given up when the party has seen this many later rounds.
const PATIENCE: usize = 2;
/// Of one gate. More wait only if the party has stopped seeing.
const MAX_WAITING: usize = 32;
/// No start or restart takes more rounds in a row.
const MAX_UNAUDITED: u32 = 8;
/// The rounds that a new version may take to reach every gate.
const MAX_LAG: u64 = 2;

pub(crate) struct Audit {
    party: Arc<Party>,
    scope: Scope,
    is_outdated: bool,
    auditor: Auditor,
    gates: Vec<Gate>,
    seen: VecDeque<Seen>,
    /// The last round that was taken from there.
    last: Option<u64>,
    /// The rounds that the auditor has, and has not settled, each with what keeps it from being clean.
    open: BTreeMap<u64, (Finding, Option<Lack>)>,
    doubts: Doubts,
    /// In a row.
    unaudited: u32,
}

/// Looks for what the gates' reports have against a round, even if the logs agree.
#[derive(Default)]
struct Doubts {
    /// A version that not every gate has yet, and the round in which one first had it.
    spreading: Option<(u64, u64)>,
}

impl Audit {
    /// The party's observer must follow the scope.
    pub(crate) fn new(party: Arc<Party>, scope: Scope) -> Self {
        let auditor = Auditor::new(party.side(), party.allowed);
        let gates = party.gates.iter().map(|&address| Gate::new(address, false)).collect();
        let (seen, last, open, doubts, unaudited) = Default::default();
        Self { party, scope, is_outdated: false, auditor, gates, seen, last, open, doubts, unaudited }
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
            self.open.insert(round, (finding, self.doubts.of(round, &self.gates, self.party.side())));
            self.settle(comparison, &mut findings);
            findings.extend((!is_open).then(|| self.open.remove(&round)).flatten().map(|it| it.0));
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
            let Some((mut finding, doubt)) = self.open.remove(&round) else { continue };
            if let Some(estimate) = estimate {
                finding = finding.judged(estimate, self.party.allowed);
            }
            if let Some(Lack(outcome, detail)) = doubt.filter(|_| finding.outcome == Outcome::Clean) {
                (finding.outcome, finding.detail) = (outcome, detail);
            }
            findings.push(finding);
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

impl Doubts {
    fn of(&mut self, round: u64, gates: &[Gate], side: Side) -> Option<Lack> {
        let versions = || gates.iter().filter_map(|gate| Some((gate.rules_version?, gate.address)));
        let ((lowest, laggard), (highest, _)) = versions().min().zip(versions().max())?;
        self.spreading.take_if(|(version, _)| lowest >= *version || highest < *version);
        self.spreading = self.spreading.or((lowest < highest).then_some((highest, round)));
        if self.spreading.is_some_and(|(_, since)| round.saturating_sub(since) >= MAX_LAG) {
            let cause = format!("{laggard} still has version {lowest}, and another gate {highest}");
            return Some(Lack(Outcome::Interrupted, cause));
        }
        let gate = gates.iter().find(|gate| gate.is_unwatched && side == Side::Neighbour)?.address;
        let cause =
            format!("the tenant collects no reports from {gate}: it does not audit, or is kept from it");
        Some(Lack(Outcome::Unwatched, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::gate::tests::{gate, received};
    use super::*;

    fn judge(doubts: &mut Doubts, reports: [Received; 2], side: Side) -> (Option<u64>, Option<Outcome>) {
        let (mut gates, round) = ([1, 2].map(gate), reports[0].report.round);
        let mut finding = Finding::unaudited("shop", side, round, "");
        for (gate, received) in gates.iter_mut().zip(reports) {
            gate.reports.push_back(received);
            assert!(gate.log_of(round, &mut finding).is_ok());
        }
        (finding.rules_version, doubts.of(round, &gates, side).map(|lack| lack.0))
    }

    #[test]
    fn a_finding_has_the_lowest_version_and_a_gate_that_stays_behind_interrupts_the_audit() {
        let (mut doubts, late) = (Doubts::default(), Some(Outcome::Interrupted));
        let rounds = [([1, 2], None), ([2, 3], None), ([2, 3], None), ([2, 4], late), ([4, 4], None)];
        for (round, (versions, due)) in (0..).zip(rounds) {
            let reports = versions.map(|version| received(round, version));
            assert_eq!(judge(&mut doubts, reports, Side::Tenant), (Some(versions[0]), due), "{round}");
        }
    }

    #[test]
    fn a_neighbour_is_told_of_a_gate_whose_reports_the_tenant_does_not_collect() {
        for (side, due) in [(Side::Neighbour, Some(Outcome::Unwatched)), (Side::Tenant, None)] {
            let mut reports = [received(1, 1), received(1, 1)];
            reports[0].report.unwatched = true;
            assert_eq!(judge(&mut Doubts::default(), reports, side).1, due);
        }
    }
}
