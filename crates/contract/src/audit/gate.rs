//! What one gate's reports give to the audit of a round.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use weir_audit::Sketch;

use crate::{Ending, Finding, Outcome, Received};

pub(super) struct Gate {
    pub address: SocketAddr,
    pub has_left: bool,
    pub reports: VecDeque<Received>,
    pub problem: Option<String>,
    /// Whether a report has been due since the audit began, or since the tenant last aborted.
    pub has_begun: bool,
    pub ended: Option<Ending>,
    /// By its report of the round that was last asked for.
    pub rules_version: Option<u64>,
    pub is_unwatched: bool,
    /// The rounds in which it was last taken to have sent nothing, as it had left.
    excused: Option<RangeInclusive<u64>>,
}

/// Why a gate has no whole log of a round.
pub(super) struct Lack(pub Outcome, pub String);

impl Gate {
    pub(super) fn new(address: SocketAddr, has_begun: bool) -> Self {
        let (has_left, reports, problem, ended, rules_version, is_unwatched, excused) = Default::default();
        Self { address, has_left, reports, problem, has_begun, ended, rules_version, is_unwatched, excused }
    }

    /// Adds what the round's reports say to the finding.
    pub(super) fn log_of(&mut self, round: u64, finding: &mut Finding) -> Result<Sketch, Lack> {
        let (mut found, mut restarted, had_begun) = (None, false, self.has_begun);
        let mut has_gone_on = false;
        (self.rules_version, self.is_unwatched) = (None, false);
        while let Some(received) = self.reports.pop_front_if(|first| first.report.round <= round) {
            let Received { report, .. } = &received;
            (self.ended, restarted) = (report.ended, restarted || received.follows_restart);
            has_gone_on |=
                report.logged > 0 && self.excused.as_ref().is_some_and(|it| it.contains(&report.round));
            if report.round == round {
                self.has_begun = report.ended != Some(Ending::Tenant);
                finding.gate += &report.counts;
                finding.level =
                    finding.level.filter(|&lowest| report.level.meets(lowest)).or(Some(report.level));
                self.rules_version = report.contracts.last().map(|contract| contract.rules_version);
                self.is_unwatched = report.unwatched;
                finding.rules_version = finding.rules_version.into_iter().chain(self.rules_version).min();
                found = Some(received);
            }
        }
        let next = self.reports.front();
        let interrupted = |cause: &str| Err(Lack(Outcome::Interrupted, cause.into()));
        let unaudited = |cause: &str| Err(Lack(Outcome::Unaudited, cause.into()));
        match (found, self.ended) {
            _ if has_gone_on => interrupted("the gate had packets in rounds that were judged without it"),
            _ if restarted && had_begun => interrupted("the gate restarted"),
            (_, Some(Ending::Tenant)) => unaudited("the tenant has aborted the contract"),
            (_, Some(Ending::Host)) => interrupted("the host has ended the contract"),
            (_, Some(Ending::Proof)) => interrupted("the contract's checklist has expired or is revoked"),
            (Some(Received { report, log: Some(log), .. }), _) if report.whole => {
                self.excused = None;
                Ok(log)
            }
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
            // If it still forwards, its packets show as injected. If they are discarded, it tells its neighbours.
            (None, _) if self.has_left => {
                self.excused = Some(self.excused.as_ref().map_or(round, |it| *it.start())..=round);
                Ok(Sketch::default())
            }
            (None, _) if next.is_some_and(|next| next.follows_restart) => interrupted("the gate restarted"),
            (None, _) if next.is_some() && !had_begun => unaudited("the gate's reports begin after it"),
            (None, _) => match &self.problem {
                Some(problem) => interrupted(&format!("no report came: {problem}")),
                None => interrupted("the gate has no report of it"),
            },
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use weir_attest::files::Version;
    use weir_attest::{Hex, Level};
    use weir_audit::Side;

    use super::*;
    use crate::{Counts, InForce, Report};

    pub(in crate::audit) fn gate(port: u16) -> Gate {
        Gate::new(([192, 0, 2, 1], port).into(), true)
    }

    pub(in crate::audit) fn received(round: u64, rules_version: u64) -> Received {
        let report = Report {
            version: Version,
            tenant: "shop".into(),
            neighbour: None,
            grantor: None,
            party: Hex::default(),
            level: Level::Simulated,
            index: round,
            previous: None,
            round,
            round_ms: 1000,
            opens: false,
            whole: true,
            ended: None,
            unwatched: false,
            contracts: vec![InForce { rules_version, digest: Hex::default(), since_ms: 0 }],
            counts: Counts::default(),
            logged: 1,
            log: Hex::default(),
        };
        Received { report, log: Some(Sketch::default()), follows_restart: false }
    }

    #[test]
    fn a_gate_that_had_left_and_shows_packets_of_that_time_interrupts_the_audit() {
        let (mut gate, mut finding) = (gate(1), Finding::unaudited("shop", Side::Tenant, 0, ""));
        gate.has_left = true;
        assert_eq!([1, 2, 3].map(|round| gate.log_of(round, &mut finding).is_ok()), [false, true, true]);
        gate.reports.extend([2, 4, 5].map(|round| received(round, 1)));
        assert_eq!([4, 5].map(|round| gate.log_of(round, &mut finding).is_ok()), [false, true]);
    }
}
