//! Turns the first matching rule into a verdict.

use weir_wire::Headers;

use crate::classifier::{BATCH, NO_RULE};
use crate::{Action, Classifier, Limit, Rules, Share};

/// A rule set, ready for packets.
pub struct Filter {
    classifier: Classifier,
    /// An index into `effects` for each rule, and a last one for packets that match none. Most rules share
    /// their effect, so a packet reads four bytes that may miss the cache.
    choices: Vec<u32>,
    effects: Vec<Effect>,
    lines: Vec<u32>,
    limits: Vec<Limit>,
    key: [u8; 16],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The index of the first rule that matched.
    pub rule: Option<u32>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Allow,
    Drop,
    /// An index into [`Filter::limits`].
    Limit(u32),
}

/// The outcome stands apart from the share, so that it is copied without a branch on its kind.
#[derive(Clone, Copy)]
struct Effect {
    outcome: Outcome,
    /// Packets outside this share are allowed.
    only: Option<Share>,
}

impl Filter {
    /// The key decides which connections a `drop N%` rule drops.
    pub fn new(rules: &Rules, key: [u8; 16]) -> Self {
        let rules = rules.rules();
        let mut limits = Vec::new();
        let actions = rules.iter().map(|rule| rule.action).chain([Action::Allow]);
        let mut effects =
            [Outcome::Allow, Outcome::Drop].map(|outcome| Effect { outcome, only: None }).to_vec();
        let choices = actions.map(|action| {
            effects.push(match action {
                Action::Allow => return 0,
                Action::Drop => return 1,
                Action::DropShare(share) => Effect { outcome: Outcome::Drop, only: Some(share) },
                Action::Limit(limit) => {
                    limits.push(limit);
                    Effect { outcome: Outcome::Limit(limits.len() as u32 - 1), only: None }
                }
            });
            effects.len() as u32 - 1
        });
        Self {
            classifier: Classifier::new(rules.iter().map(|rule| &rule.matches)),
            choices: choices.collect(),
            effects,
            lines: rules.iter().map(|rule| rule.line).collect(),
            limits,
            key,
        }
    }

    /// Writes one verdict for each packet, and panics if `verdicts` is too short for that.
    pub fn judge(&self, headers: &[Headers], verdicts: &mut [Verdict]) {
        let verdicts = &mut verdicts[..headers.len()];
        if self.lines.is_empty() {
            return verdicts.fill(Verdict::default());
        }
        let mut rules = [NO_RULE; BATCH];
        for (headers, verdicts) in headers.chunks(BATCH).zip(verdicts.chunks_mut(BATCH)) {
            self.classifier.classify(headers, &mut rules);
            for ((headers, verdict), &rule) in headers.iter().zip(verdicts).zip(&rules) {
                let effect =
                    &self.effects[self.choices[(rule as usize).min(self.choices.len() - 1)] as usize];
                *verdict = Verdict { rule: (rule != NO_RULE).then_some(rule), outcome: effect.outcome };
                if effect.only.is_some_and(|share| !share.takes(headers, &self.key)) {
                    verdict.outcome = Outcome::Allow;
                }
            }
        }
    }

    /// The line of the rule that a verdict names.
    pub fn line(&self, rule: u32) -> u32 {
        self.lines[rule as usize]
    }

    /// Whether the key decides what that rule does.
    pub fn is_fractional(&self, rule: u32) -> bool {
        self.effects[self.choices[rule as usize] as usize].only.is_some()
    }

    /// The rates of the `limit` rules, in their order.
    pub fn limits(&self) -> impl Iterator<Item = Limit> {
        self.limits.iter().copied()
    }
}
