//! One party's reports on one tenant. They go on from one contract to the next, until the gate stops.

use std::cell::Cell;

use weir_attest::{Base64, Hex, Key, sha256};
use weir_audit::Sketch;
use weir_contract::messages::{Opening, PAGE, Reported};
use weir_contract::{Counts, Report, Signed};
use weir_engine::{Outcomes, Reason};
use weir_wire::Address;

use super::archive::{Archive, KEPT_LOGS};

/// A party may be behind by the longer of these. Its poll can wait 13 s for another gate.
const LAG_ROUNDS: u64 = 4;
const LAG_MS: u64 = 15_000;

pub(super) struct Chain {
    pub party: Base64,
    pub grantor: Option<Address>,
    pub opening: Opening,
    /// Whether the next report is the first of a log.
    pub opens: bool,
    /// False for a neighbour that the configuration no longer has.
    pub is_kept: bool,
    next_index: u64,
    /// The party has shown that it has the reports before this one.
    collected: Cell<u64>,
    previous: Option<Hex>,
    pub kept: Archive,
}

impl Chain {
    pub(super) fn new(party: Base64, grantor: Option<Address>, opening: Opening) -> Self {
        Self {
            party,
            grantor,
            opening,
            opens: true,
            is_kept: true,
            next_index: 0,
            collected: Cell::new(0),
            previous: None,
            kept: Archive::default(),
        }
    }

    /// Fills in the party's part of the report, and signs it.
    pub(super) fn append(&mut self, key: &Key, report: Report, sketch: &Sketch, serial: u64) {
        let log = sketch.encode();
        let report = Report {
            grantor: self.grantor.map(weir_contract::Written),
            party: Hex(sha256(&[&self.party]).into()),
            level: self.opening.level,
            index: self.next_index,
            previous: self.previous.clone(),
            opens: std::mem::take(&mut self.opens),
            logged: sketch.packets(),
            log: Hex(sha256(&[&log]).into()),
            ..report
        };
        let Ok(report) = Signed::new(&report, key) else { return };
        (self.next_index, self.previous) = (self.next_index + 1, Some(report.digest()));
        self.kept.push(serial, &report, Base64(log));
    }

    pub(super) fn is_collected(&self, round_ms: u64) -> bool {
        self.next_index - self.collected.get() <= LAG_ROUNDS.max(LAG_MS / round_ms.max(1))
    }

    pub(super) fn page(&self, from_index: Option<u64>, with_logs: bool) -> Vec<Reported> {
        self.collected.update(|known| known.max(from_index.unwrap_or(0).min(self.next_index)));
        let newer = from_index.map_or(KEPT_LOGS as u64, |index| self.next_index.saturating_sub(index));
        self.kept.last(newer.try_into().unwrap_or(usize::MAX), with_logs).take(PAGE).collect()
    }
}

pub(super) fn counts(outcomes: &Outcomes) -> Counts {
    let mut counts = Counts { arrived: outcomes.arrived, forwarded: outcomes.forwarded, ..Counts::default() };
    for (reason, &packets) in Reason::ALL.iter().zip(&*outcomes.dropped).filter(|(_, packets)| **packets > 0)
    {
        match reason.stage() {
            "filter" => counts.filter_drops += packets,
            "assay" | "admit" | "police" | "schedule" => {
                _ = counts.stateful_drops.insert(reason.name().into(), packets)
            }
            _ => _ = counts.other_drops.insert(reason.name().into(), packets),
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use weir_attest::Level;

    use super::*;

    #[test]
    fn what_a_stage_refuses_is_no_failure_to_deliver() {
        let mut outcomes = Outcomes::default();
        outcomes.dropped.fill(1);
        let Counts { stateful_drops, other_drops, .. } = counts(&outcomes);
        assert!(["mark_forged", "mark_probe", "unmarked"].iter().all(|it| stateful_drops.contains_key(*it)));
        for reason in Reason::ALL.iter().filter(|reason| other_drops.contains_key(reason.name())) {
            assert!(["parse", "deliver", "tunnel", "system"].contains(&reason.stage()), "{}", reason.name());
        }
    }

    #[test]
    fn reports_count_as_collected_only_while_the_party_asks_for_later_ones() {
        let opening = Opening { key: [0; weir_audit::Key::LEN], level: Level::Simulated };
        let mut chain = Chain::new(Base64(Vec::new()), None, opening);
        chain.next_index = 5;
        assert!(chain.is_collected(1000) && !chain.is_collected(10_000));
        for (from_index, is_collected) in [(None, false), (Some(0), false), (Some(u64::MAX), true)] {
            chain.page(from_index, false);
            assert_eq!(chain.is_collected(10_000), is_collected);
        }
        chain.next_index = 10;
        chain.page(Some(5), false);
        assert!(!chain.is_collected(10_000));
    }
}
