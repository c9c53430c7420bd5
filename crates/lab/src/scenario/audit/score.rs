//! Holds what the audits found against what the host did.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::cheats::Cheat;
use super::{ROUND, SCENARIO, round_at, start_of};
use crate::auditor::Party;
use crate::watch::{Finding, Segment, Verdict};
use crate::{Outcome, Phase, Report};

/// An alarm is in time until the end of this many rounds after the one in which the cheat began.
const ROUNDS_TO_CATCH: u64 = 2;

/// A cheat as it was committed. Times count from 1970.
pub(super) struct Deed {
    pub cheat: Cheat,
    pub began: Duration,
    pub ended: Duration,
    pub packets: u64,
}

/// All that one audit found.
pub(super) struct Record {
    pub party: Party,
    pub tenant: &'static str,
    pub findings: Vec<Finding>,
}

pub(super) struct Score {
    /// Those that every audit should have judged.
    pub rounds: RangeInclusive<u64>,
    pub deeds: Vec<Deed>,
    pub records: Vec<Record>,
}

impl Score {
    pub(super) fn report(&self) -> Report {
        let honest = self.honest_phase();
        let phases = self.deeds.iter().map(|deed| (deed.cheat.words().0, self.phase(deed)));
        let phases = [("honest", honest.clone())].into_iter().chain(phases);
        let mut report = Report::new(SCENARIO.name, phases);
        report.label = "Right findings";
        let mut row = |label, name, count: &dyn Fn(&Deed) -> u64| {
            let values: Vec<_> =
                self.deeds.iter().map(|deed| (deed.cheat.words().0, count(deed) as f64)).collect();
            report.row(label, name, &values);
        };
        row("Packets cheated", "packets", &|deed| deed.packets);
        row("Found to be dropped", "dropped", &|deed| self.alarms(deed).map(|alarm| alarm.dropped).sum());
        row("Found to be injected", "injected", &|deed| self.alarms(deed).map(|alarm| alarm.injected).sum());

        let delays: Vec<_> = self.deeds.iter().filter_map(|deed| self.rounds_to_catch(deed)).collect();
        let caught = delays.iter().filter(|&&rounds| rounds <= ROUNDS_TO_CATCH).count();
        let false_alarms = self.records.iter().flat_map(|record| self.false_alarms(record)).count();
        report.figure("cheats", self.deeds.len() as f64);
        report.figure("cheats_placed", delays.len() as f64);
        report.figure("cheats_caught", caught as f64);
        report.figure("false_alarms", false_alarms as f64);
        report.figure("honest_rounds", self.honest_rounds().count() as f64);
        report.figure("longest_catch_rounds", delays.iter().copied().max().unwrap_or_default() as f64);
        report.check(
            "each cheat is caught within two rounds, by just those whom it wrongs",
            caught == self.deeds.len(),
        );
        report.check("no alarm is false", false_alarms == 0);
        report.check("in every honest round, each audit finds that the logs agree", honest.all_completed());
        report
    }

    /// Each alarm, and each other finding that is not as it should be, in words.
    pub(super) fn remarks(&self) -> impl Iterator<Item = String> {
        self.rounds.clone().flat_map(move |round| {
            let deed = self.deeds.iter().find(|deed| deed.rounds().contains(&round));
            let phase = deed.map_or("honest", |deed| deed.cheat.words().0);
            self.records.iter().filter_map(move |record| {
                let finding = record.of(round).filter(|finding| finding.outcome != Verdict::Clean)?;
                Some(format!("  {phase}: {}: {}", record.party.name(record.tenant), finding.detail))
            })
        })
    }

    fn honest_rounds(&self) -> impl Iterator<Item = u64> {
        self.rounds.clone().filter(|round| !self.deeds.iter().any(|deed| deed.rounds().contains(round)))
    }

    /// An attempt for each audit and honest round, timed from the round's end.
    fn honest_phase(&self) -> Phase {
        let judge = |round: u64, record: &Record| {
            let agrees = |finding: &&Finding| matches!(finding.outcome, Verdict::Clean | Verdict::GateLoss);
            outcome(record.of(round).filter(agrees), start_of(round + 1))
        };
        self.honest_rounds()
            .flat_map(|round| self.records.iter().map(move |record| judge(round, record)))
            .collect()
    }

    /// An attempt for each audit that must raise an alarm, timed from the cheat's start.
    fn phase(&self, deed: &Deed) -> Phase {
        self.wronged(deed).map(|record| outcome(record.alarms(deed).next(), deed.began)).collect()
    }

    /// From the round in which the cheat began to that of the last party's alarm. None if one raised none, or if a
    /// false alarm points elsewhere.
    fn rounds_to_catch(&self, deed: &Deed) -> Option<u64> {
        let mut misplaced = self.records.iter().flat_map(|record| self.false_alarms(record));
        if misplaced.any(|alarm| deed.rounds().contains(&alarm.round)) {
            return None;
        }
        let alarms = self.wronged(deed).map(|record| record.alarms(deed).next().map(Finding::time));
        let last = alarms.collect::<Option<Vec<_>>>()?.into_iter().max()?;
        Some(round_at(last).saturating_sub(round_at(deed.began)))
    }

    fn wronged(&self, deed: &Deed) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| deed.cheat.wrongs(record.party))
    }

    fn alarms(&self, deed: &Deed) -> impl Iterator<Item = &Finding> {
        self.records.iter().flat_map(|record| record.alarms(deed))
    }

    fn false_alarms<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Finding> {
        let is_due = |alarm: &Finding| self.deeds.iter().any(|deed| deed.explains(record.party, alarm));
        record.findings.iter().filter(move |finding| finding.outcome == Verdict::Alarm && !is_due(finding))
    }
}

impl Record {
    fn of(&self, round: u64) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.round == round)
    }

    /// Those that this cheat made due.
    fn alarms(&self, deed: &Deed) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.outcome == Verdict::Alarm && deed.explains(self.party, finding))
    }
}

impl Deed {
    fn rounds(&self) -> RangeInclusive<u64> {
        round_at(self.began)..=round_at(self.ended)
    }

    fn explains(&self, party: Party, alarm: &Finding) -> bool {
        let segment =
            if matches!(party, Party::Neighbour(_)) { Segment::NeighbourGate } else { Segment::GateTenant };
        self.cheat.wrongs(party) && alarm.segment == segment && self.rounds().contains(&alarm.round)
    }
}

/// A finding that never came counts as one that came just too late.
fn outcome(finding: Option<&Finding>, since: Duration) -> Outcome {
    let time =
        finding.map_or(ROUND * (ROUNDS_TO_CATCH as u32 + 1), |finding| finding.time().saturating_sub(since));
    Outcome { completed: finding.is_some(), time }
}

#[cfg(test)]
mod tests {
    use super::Segment::{GateTenant, NeighbourGate};
    use super::*;

    /// The cheats placed and caught and the false alarms, if the host drops b's packets in round 10. An alarm is by a
    /// neighbour, about a round and a segment, and made at a time.
    fn scored(alarms: &[(&str, u64, Segment, u64)]) -> [f64; 3] {
        let record = |name| {
            let own = alarms.iter().filter(|&&(party, ..)| party == name);
            let findings = own.map(|&(_, round, segment, at_ms)| {
                let (outcome, detail) = (Verdict::Alarm, String::new());
                Finding { round, outcome, at_ms, segment, detail, sent: 1, dropped: 1, injected: 0 }
            });
            Record { party: Party::Neighbour(name), tenant: "shop", findings: findings.collect() }
        };
        let [began, ended] = [10_100, 10_600].map(Duration::from_millis);
        let deeds = vec![Deed { cheat: Cheat::Discriminate, began, ended, packets: 1 }];
        let score = Score { rounds: 8..=12, deeds, records: ["a", "b"].map(record).into() };
        let figures = &serde_json::to_value(score.report()).unwrap()["figures"];
        ["cheats_placed", "cheats_caught", "false_alarms"].map(|name| figures[name].as_f64().unwrap())
    }

    #[test]
    fn a_cheat_is_caught_only_in_time_by_the_right_party_on_the_right_segment() {
        let due = ("b", 10, NeighbourGate, 12_999);
        assert_eq!(scored(&[due]), [1.0, 1.0, 0.0]);
        assert_eq!(scored(&[]), [0.0, 0.0, 0.0]);
        assert_eq!(scored(&[("b", 10, NeighbourGate, 13_000)]), [1.0, 0.0, 0.0]);
        assert_eq!(scored(&[("b", 10, GateTenant, 12_000)]), [0.0, 0.0, 1.0]);
        assert_eq!(scored(&[due, ("a", 10, NeighbourGate, 12_000)]), [0.0, 0.0, 1.0]);
        assert_eq!(scored(&[due, ("b", 11, NeighbourGate, 13_000)]), [1.0, 1.0, 1.0]);
    }
}
