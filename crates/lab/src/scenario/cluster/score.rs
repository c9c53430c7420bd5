//! From what was seen to the report.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::changes::{Answer, Change, Findings};
use super::{GRANTED, LONGEST_FAILOVER, SCENARIO};
use crate::phase::milliseconds;
use crate::workload::game::Record;
use crate::{Counters, Report, Totals};

pub(super) struct Loss {
    pub name: &'static str,
    /// From the blow until every connection has been heard from.
    pub away: Range<Instant>,
    /// The same from the start of the repair.
    pub back: Range<Instant>,
    /// Until the cluster had given the lost gates up, and the router had the new steering.
    pub noticed: Option<Duration>,
    pub longest_stall: Duration,
}

pub(super) struct Evidence {
    /// Quiet, undefended and defended.
    pub phases: [Range<Instant>; 3],
    /// While the daemons ran.
    pub protected: Range<Instant>,
    pub losses: Vec<Loss>,
    pub granted: Record,
    pub barred: [Record; 2],
    pub connections: usize,
    pub broken_connections: usize,
    /// Whether two gates held the rules between them, before the first loss.
    pub are_spread: bool,
    pub changes: Vec<Change>,
    pub findings: Findings,
    pub without_quorum: Range<Instant>,
    /// Whether each gate said why it takes no change then.
    pub are_refused: bool,
    /// Whether the gate that restarted then dropped packets by an added rule.
    pub kept_rules: bool,
}

impl Evidence {
    /// Takes the gates' counters and the grantors'.
    pub(super) fn tabulate(&self, [mut gates, mut grantors]: [Vec<Counters>; 2]) -> Report {
        let [quiet, undefended, defended] = self.phases.each_ref().map(|period| self.granted.during(period));
        let floods = [("quiet", &quiet), ("undefended", &undefended), ("defended", &defended)];
        let phases = floods.map(|(name, phase)| (name, phase.clone())).into_iter();
        let phases = phases.chain(self.losses.iter().map(|it| (it.name, self.granted.during(&it.away))));
        let mut report = Report::new(SCENARIO.name, phases);
        report.label = "Granted datagrams echoed";
        report.check("quiet, no granted packet is lost", quiet.all_completed());
        report.check("undefended, over half of the granted packets are lost", undefended.mostly_failed());
        report.check("defended, no granted packet is lost", defended.all_completed());
        self.failovers(&mut report);
        self.rules(&mut report);
        self.changes(&mut report);
        let add_up = gates.iter().chain(&grantors).all(Counters::add_up);
        report.check("each member's counters add up", add_up);
        gates.pop().into_iter().for_each(|gate| report.account(Totals { gate, grantor: grantors.pop() }));
        report
    }

    fn failovers(&self, report: &mut Report) {
        let mut row = |label, name, time: &dyn Fn(&Loss) -> Option<Duration>| {
            let values = self.losses.iter().filter_map(|loss| Some((loss.name, milliseconds(time(loss)?))));
            report.row(label, name, &values.collect::<Vec<_>>());
        };
        row("Watched for (ms)", "watched_ms", &|loss| Some(loss.away.end - loss.away.start));
        row("Failover (ms)", "failover_ms", &|loss| Some(self.lossy_until(&loss.away)));
        row("Longest TCP stall (ms)", "stall_ms", &|loss| Some(loss.longest_stall));
        row("Cluster caught up after (ms)", "noticed_ms", &|loss| loss.noticed);
        row("Longest wait for a change (ms)", "change_wait_ms", &|loss| {
            loss.noticed.map(|_| self.longest_without_change(&loss.away))
        });
        let lost = |loss: &Loss| {
            let phase = self.granted.during(&loss.back);
            (loss.name, phase.failed() as f64)
        };
        report.row(
            "Datagrams lost at its return",
            "return_lost",
            &Vec::from_iter(self.losses.iter().map(lost)),
        );

        let failover = self.losses.iter().map(|loss| self.lossy_until(&loss.away)).max().unwrap_or_default();
        report.figure("failover_ms", milliseconds(failover));
        report.figure("connections", self.connections as f64);
        report.figure("broken_connections", self.broken_connections as f64);
        report.check("no connection breaks", self.broken_connections == 0);
        report.check("each failover takes under three seconds", failover < LONGEST_FAILOVER);
    }

    fn rules(&self, report: &mut Report) {
        let passed = |period| self.barred.iter().map(move |record| record.during(period).completed());
        let leaked: usize = passed(&self.protected).sum();
        report.figure("leaked_packets", leaked as f64);
        report.check("the rules are spread over two gates, within their limit", self.are_spread);
        report.check("the closed ports answer without the gates", passed(&self.phases[1]).all(|n| n > 0));
        report.check("no packet that a rule names gets through", leaked == 0);
        report.check("a gate that restarts without etcd keeps its rules", self.kept_rules);
    }

    fn changes(&self, report: &mut Report) {
        let count =
            |answers: &[Answer]| self.changes.iter().filter(|it| answers.contains(&it.answer)).count();
        let is_outside = |change: &Change| {
            change.period.start < self.without_quorum.start || change.period.end > self.without_quorum.end
        };
        let Findings { lost, astray } = self.findings;
        report.figure("acknowledged_changes", count(&[Answer::Acknowledged]) as f64);
        report.figure("refused_changes", count(&[Answer::NoQuorum, Answer::Refused]) as f64);
        report.figure("unanswered_changes", count(&[Answer::Unknown]) as f64);
        report.figure("lost_changes", lost as f64);
        report.check("every gate enforces every acknowledged change", lost == 0);
        report.check("no change is made twice, in part, or in spite of its refusal", astray == 0);
        let are_refused = self.are_refused && self.acknowledged().all(is_outside);
        report.check("without a quorum, each gate refuses changes and says why", are_refused);
    }

    /// From the start of `period` until the datagram after the last lost one was sent.
    fn lossy_until(&self, period: &Range<Instant>) -> Duration {
        self.granted.last(period, false).map_or(Duration::ZERO, |sent| sent + GRANTED.tick - period.start)
    }

    /// The longest part of `period` in which no gate acknowledged a change.
    fn longest_without_change(&self, period: &Range<Instant>) -> Duration {
        let inside = self.acknowledged().map(|change| change.period.end).filter(|end| period.contains(end));
        let mut times: Vec<_> = inside.chain([period.start, period.end]).collect();
        times.sort_unstable();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    fn acknowledged(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.answer == Answer::Acknowledged)
    }
}
