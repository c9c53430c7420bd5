//! What the status and the metrics show of the changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Key;
use super::shortfall::{self, Shortfalls};
use crate::config::Shelf;
use crate::control::Tenants;

#[derive(Default)]
pub(in crate::control) struct Notices {
    /// Stored entries that are not in force, with the cause.
    pub left_out: Vec<(Key, String)>,
    /// Only of the owners that have any.
    pub shortfalls: Shortfalls,
    /// Why this member runs other tenants or policies than its cluster has.
    pub behind: Option<String>,
    /// Changes that did not undo themselves.
    pub stuck: BTreeMap<u64, String>,
    pub pending: usize,
    /// By the added rules' numbers, what they had matched when their owner's rules were last compiled.
    pub earlier_hits: HashMap<u32, u64>,
    /// The files in use.
    pub shelf: Arc<Shelf>,
}

impl Notices {
    /// Returns the problem.
    pub(super) fn fall_behind(&mut self, cause: &str) -> String {
        let problem =
            format!("the cluster's latest tenants and policies are not in force on this member: {cause}");
        tracing::error!("{problem}");
        self.behind.insert(problem).clone()
    }

    pub(super) fn leave_out(&mut self, key: Key, cause: String) {
        tracing::error!("the stored {key} is not in force: {cause}");
        self.left_out.push((key, cause));
    }

    /// Takes the shortfalls of the owners whose rules have just been compiled, and returns their problems.
    pub(super) fn fall_short(&mut self, new: Shortfalls, tenants: &Tenants) -> Vec<String> {
        let (before, problems) = (
            Vec::from_iter(shortfall::problems(&self.shortfalls)),
            Vec::from_iter(shortfall::problems(&new)),
        );
        problems
            .iter()
            .filter(|problem| !before.contains(problem))
            .for_each(|problem| tracing::error!("{problem}"));
        self.shortfalls.extend(new);
        self.shortfalls
            .retain(|owner, own| !own.is_empty() && (owner.is_empty() || tenants.find(owner).is_some()));
        problems
    }

    pub(in crate::control) fn problems(&self) -> Vec<String> {
        let left_out =
            self.left_out.iter().map(|(key, cause)| format!("the stored {key} is not in force: {cause}"));
        let stuck =
            self.stuck.iter().map(|(number, cause)| format!("change {number} cannot undo itself: {cause}"));
        left_out
            .chain(shortfall::problems(&self.shortfalls))
            .chain(stuck)
            .chain(self.behind.clone())
            .collect()
    }
}
