//! A rules file, parsed.

use crate::{Match, Share};

/// The rules of one file, in order.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub(crate) file: String,
    pub(crate) rules: Vec<Rule>,
    pub(crate) digest: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    /// Counted from 1.
    pub line: u32,
    pub action: Action,
    pub matches: Match,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Drop,
    /// Drops a share of the connections, and allows the others.
    DropShare(Share),
    Limit(Limit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub rate: LimitRate,
    /// Whether each destination address has the rate to itself.
    pub per_destination: bool,
}

/// Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitRate {
    BitsPerSecond(u64),
    PacketsPerSecond(u64),
}

impl Rules {
    /// Gives every rule the line that `line` makes of its own.
    pub fn renumbered(mut self, line: impl Fn(u32) -> u32) -> Self {
        self.rules.iter_mut().for_each(|rule| rule.line = line(rule.line));
        Self { digest: None, ..self }
    }

    /// The rules that `keep` picks, in their order and with their lines.
    pub fn only(&self, mut keep: impl FnMut(&Rule) -> bool) -> Self {
        let rules = self.rules.iter().filter(|rule| keep(rule)).cloned().collect();
        Self { file: self.file.clone(), rules, digest: None }
    }

    /// Of the text and the lists that these were read from, unless they have been changed since.
    pub fn digest(&self) -> Option<u64> {
        self.digest
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }
}
