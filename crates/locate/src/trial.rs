//! What the findings say while one announcement stands.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use weir_audit::Rounds;
use weir_contract::{Finding, Outcome};

use crate::Asn;

/// A clean round counts only if the known loss would have taken this many of its packets.
const MIN_EXPECTED: f64 = 10.0;
/// Stands for the known loss until that has been measured.
const ASSUMED_LOSS: f64 = 0.1;
/// A round that lost this share shows a broken path, not a lossy one.
const ALL_LOST: f64 = 0.99;
/// After a broken path, an audit's calls to the gate have to time out before it judges rounds again.
const RECOVERY: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub round: Duration,
    /// For BGP to converge after a change.
    pub settle: Duration,
    /// So many rounds in a row must agree.
    pub agreeing: u32,
    /// An AS is avoided no longer than this without a finding that shows packets arriving.
    pub silence: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "step", content = "asn")]
pub enum Step {
    /// Nothing has been changed yet.
    Confirm,
    Avoid(Asn),
    GoBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Lossy,
    Clean,
    /// Traffic has stopped, or the reports of it have.
    CutOff,
    /// Too few rounds told anything, or they disagreed.
    Unclear,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    #[serde(flatten)]
    pub step: Step,
    pub reading: Reading,
    /// The rounds that gave the reading, and their sums. In an unclear trial, all that were judged.
    pub rounds: Vec<u64>,
    pub sent: u64,
    pub dropped: u64,
}

/// A trial that has no reading yet. Times count from 1970.
pub(crate) struct Open {
    pace: Pace,
    /// The share that the usual path loses.
    known_loss: Option<f64>,
    first_round: u64,
    deadline: Duration,
    last_sign_of_life: Duration,
    streak: Trial,
    all: Trial,
}

impl Pace {
    /// A finding is due each round, so this bears with one that is missing.
    pub fn usual_silence(round: Duration) -> Duration {
        2 * round + Duration::from_secs(3)
    }

    /// The longest that a trial takes.
    pub(crate) fn limit(&self, step: Step) -> Duration {
        let judging = self.round * (4 * self.agreeing + 6) + self.silence;
        match step {
            Step::Confirm => judging,
            Step::Avoid(_) => self.settle + judging,
            Step::GoBack => self.settle + judging + RECOVERY,
        }
    }
}

impl Open {
    /// The step has been taken just now.
    pub(crate) fn new(step: Step, pace: Pace, known_loss: Option<f64>, now: Duration) -> Self {
        let settled = if step == Step::Confirm { now } else { now + pace.settle };
        Self {
            pace,
            known_loss,
            first_round: Rounds::new(pace.round).at(settled) + 1,
            deadline: now + pace.limit(step),
            last_sign_of_life: now,
            streak: Trial::empty(step, Reading::Unclear),
            all: Trial::empty(step, Reading::Unclear),
        }
    }

    pub(crate) fn take(&mut self, finding: &Finding, now: Duration) {
        let has_arrived = finding.seen > 0 && (finding.dropped as f64) < ALL_LOST * finding.sent as f64;
        if !finding.outcome.is_judged() || !has_arrived {
            return;
        }
        self.last_sign_of_life = now;
        // A later round can only come from a clock that is ahead, and may then lie before the change.
        if !(self.first_round..=Rounds::new(self.pace.round).at(now)).contains(&finding.round) {
            return;
        }
        self.all.add(finding);
        let Some(reading) = self.read(finding) else { return };
        if reading != self.streak.reading {
            self.streak = Trial::empty(self.all.step, reading);
        }
        self.streak.add(finding);
    }

    pub(crate) fn close(&self, now: Duration) -> Option<Trial> {
        let is_silent = now.saturating_sub(self.last_sign_of_life) > self.pace.silence;
        if self.streak.rounds.len() >= self.pace.agreeing as usize {
            Some(self.streak.clone())
        } else if is_silent && matches!(self.all.step, Step::Avoid(_)) {
            Some(Trial::empty(self.all.step, Reading::CutOff))
        } else {
            (now >= self.deadline).then(|| self.all.clone())
        }
    }

    /// None if the round cannot tell whether the known loss goes on.
    fn read(&self, finding: &Finding) -> Option<Reading> {
        let &Finding { outcome, sent, dropped, injected, smallest_visible_loss: visible, .. } = finding;
        let expected = |share: f64| share * sent as f64;
        // An alarm can also be about injection alone.
        if outcome == Outcome::Alarm && (injected == 0 || dropped >= visible) {
            let is_comparable = dropped as f64 >= self.known_loss.map_or(0.0, expected) / 4.0;
            return is_comparable.then_some(Reading::Lossy);
        }
        let expected = expected(self.known_loss.unwrap_or(ASSUMED_LOSS));
        let would_show = expected >= MIN_EXPECTED.max(visible as f64);
        (would_show && dropped as f64 <= expected / 2.0).then_some(Reading::Clean)
    }
}

impl Trial {
    pub(crate) fn loss(&self) -> f64 {
        self.dropped as f64 / self.sent.max(1) as f64
    }

    fn empty(step: Step, reading: Reading) -> Self {
        Self { step, reading, rounds: Vec::new(), sent: 0, dropped: 0 }
    }

    fn add(&mut self, finding: &Finding) {
        self.rounds.push(finding.round);
        self.sent = self.sent.saturating_add(finding.sent);
        self.dropped = self.dropped.saturating_add(finding.dropped);
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirm => f.write_str("confirming the loss"),
            Self::Avoid(asn) => write!(f, "avoiding {asn}"),
            Self::GoBack => f.write_str("going back"),
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reading, rounds, sent, dropped, .. } = self;
        let word = match reading {
            Reading::CutOff => return f.write_str("cut off: no finding shows packets arriving"),
            Reading::Unclear if rounds.is_empty() => {
                return f.write_str("unclear: no round in which packets arrived was judged");
            }
            Reading::Unclear => "unclear",
            Reading::Lossy => "lossy",
            Reading::Clean => "clean",
        };
        let (percent, rounds) = (100.0 * self.loss(), rounds.len());
        write!(f, "{word}: {dropped} of {sent} dropped ({percent:.2}%) in {rounds} rounds")
    }
}
