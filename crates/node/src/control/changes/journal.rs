//! The changes that can still be undone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_control::api;

use super::entries::{Edits, Entry, Key};
use crate::config::Shelf;

const MAX_STEPS_OF_ONE_OWNER: usize = 100;
/// Each keeps the files of a whole configuration.
const MAX_RELOADS: usize = 8;
/// For operators' changes, and as much again for those of all tokens.
const MAX_BYTES: usize = 64 << 20;
/// Of one tenant's changes by token that wait for confirmation.
const MAX_PENDING_BYTES: usize = 2 << 20;
const STEP_BYTES: usize = 1024;

/// Stored as JSON, unless it is a reload.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    pub tenant: Option<String>,
    pub by_token: bool,
    pub what: String,
    pub undo: Edits,
    /// When it undoes itself. Since 1970.
    pub deadline_ms: Option<u64>,
    /// What a reload replaced.
    #[serde(skip)]
    pub files: Option<Arc<Shelf>>,
    /// For a member's reload, the last shared change before it.
    #[serde(skip)]
    pub after: Option<u64>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// By their numbers in the history.
    pub steps: BTreeMap<u64, Step>,
}

impl Step {
    pub(super) fn describe(&self, number: u64, now_ms: u64) -> api::Undoable {
        let undo_in_ms = self.deadline_ms.map(|deadline| deadline.saturating_sub(now_ms));
        api::Undoable { number, tenant: self.tenant.clone(), what: self.what.clone(), undo_in_ms }
    }

    /// Whether it is a tenant's, or any if none is named.
    pub(super) fn is_of(&self, tenant: Option<&str>) -> bool {
        tenant.is_none_or(|name| self.tenant.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }

    fn overlaps(&self, other: &Self) -> bool {
        let shared = |key: &Key| self.undo.contains_key(key);
        (self.files.is_some() && other.files.is_some()) || other.undo.keys().any(shared)
    }

    /// Operators' changes are counted apart, so that no token can push one out.
    fn owner(&self) -> (Option<&str>, bool) {
        (self.tenant.as_deref(), self.by_token)
    }

    fn bytes(&self) -> usize {
        STEP_BYTES + self.undo.values().map(|entry| 128 + Entry::bytes(entry.as_ref())).sum::<usize>()
    }
}

impl Journal {
    pub(super) fn pending(&self) -> impl DoubleEndedIterator<Item = (u64, &Step)> {
        self.steps.iter().filter(|(_, step)| step.deadline_ms.is_some()).map(|(&number, step)| (number, step))
    }

    /// A later change that has changed the same thing again.
    pub(super) fn covering(&self, number: u64) -> Option<u64> {
        let later = self.steps.range(number + 1..).rev();
        later.filter(|(_, later)| self.steps[&number].overlaps(later)).map(|(&later, _)| later).next()
    }

    /// The steps that must go to make room for a new one, or `None` if those that wait for confirmation leave none.
    pub(super) fn to_forget(&self, new: &Step) -> Option<Vec<u64>> {
        let waiting =
            self.pending().map(|(_, step)| step).filter(|step| step.owner() == new.owner()).chain([new]);
        if new.by_token
            && new.deadline_ms.is_some()
            && waiting.map(Step::bytes).sum::<usize>() > MAX_PENDING_BYTES
        {
            return None;
        }
        let mut by_owner: HashMap<_, (usize, Vec<_>)> = HashMap::new();
        let (mut bytes, mut own, mut reloads, mut gone) =
            (new.bytes(), 1, usize::from(new.files.is_some()), Vec::new());
        for (&number, step) in self.steps.iter().rev().filter(|(_, step)| step.by_token == new.by_token) {
            own += usize::from(step.owner() == new.owner());
            reloads += usize::from(step.files.is_some());
            let is_extra = (step.owner() == new.owner() && own > MAX_STEPS_OF_ONE_OWNER)
                || (step.files.is_some() && reloads > MAX_RELOADS);
            if step.deadline_ms.is_some() {
                bytes += step.bytes();
            } else if is_extra {
                gone.push(number);
            } else {
                let (held, steps) = by_owner.entry(step.owner()).or_default();
                (bytes, *held) = (bytes + step.bytes(), *held + step.bytes());
                steps.push((number, step.bytes()));
            }
        }
        while bytes > MAX_BYTES {
            let Some((held, steps)) =
                by_owner.values_mut().filter(|(held, _)| *held > 0).max_by_key(|(held, _)| *held)
            else {
                if new.deadline_ms.is_some() {
                    return None;
                }
                break;
            };
            let (oldest, freed) = steps.pop()?;
            (bytes, *held) = (bytes - freed, *held - freed);
            gone.push(oldest);
        }
        Some(self.with_those_beneath(gone))
    }

    /// Undoing a change would also undo a later one to the same thing, so it goes when that is forgotten.
    fn with_those_beneath(&self, mut gone: Vec<u64>) -> Vec<u64> {
        let mut next = 0;
        while let Some(&number) = gone.get(next) {
            let earlier = self.steps.range(..number).filter(|(_, step)| step.overlaps(&self.steps[&number]));
            let beneath: Vec<_> =
                earlier.map(|(&earlier, _)| earlier).filter(|earlier| !gone.contains(earlier)).collect();
            gone.extend(beneath);
            next += 1;
        }
        gone
    }
}

#[cfg(test)]
mod tests {
    use super::super::entries::Kind;
    use super::*;

    fn step(tenant: &str, by_token: bool, name: u64, mib: usize) -> Step {
        let undo =
            Edits::from([(Kind::List.key(tenant, name), Some(Entry::new("x".repeat(mib << 20), None)))]);
        Step {
            tenant: Some(tenant.into()),
            by_token,
            what: String::new(),
            undo,
            deadline_ms: None,
            files: None,
            after: None,
        }
    }

    fn push(journal: &mut Journal, number: u64, step: Step) {
        journal.to_forget(&step).unwrap().iter().for_each(|gone| drop(journal.steps.remove(gone)));
        journal.steps.insert(number, step);
    }

    #[test]
    fn a_busy_token_pushes_out_only_its_own_and_what_those_cover() {
        let mut journal = Journal::default();
        push(&mut journal, 1, step("a", false, 1, 0));
        push(&mut journal, 2, step("a", false, 10, 0));
        push(&mut journal, 3, Step { deadline_ms: Some(1), ..step("a", true, 3, 0) });
        push(&mut journal, 4, step("b", true, 4, 1));
        (10..50).for_each(|number| push(&mut journal, number, step("a", true, number, 0)));
        assert_eq!([1, 2].map(|number| journal.covering(number)), [None, Some(10)]);
        (50..300).for_each(|number| push(&mut journal, number, step("a", true, number, 0)));
        assert!(journal.steps.keys().copied().eq([1, 3, 4].into_iter().chain(200..300)));
        (300..310).for_each(|number| push(&mut journal, number, step("a", true, number, 20)));
        assert!(journal.steps.keys().copied().eq([1, 3, 4, 307, 308, 309]));
    }

    #[test]
    fn changes_that_wait_for_confirmation_are_bounded_too() {
        let waiting = |tenant, by_token, number, mib| Step {
            deadline_ms: Some(1),
            ..step(tenant, by_token, number, mib)
        };
        let mut journal = Journal::default();
        push(&mut journal, 1, waiting("a", true, 1, 1));
        (2..4).for_each(|number| push(&mut journal, number, waiting("a", false, number, 30)));
        let fits = |step| journal.to_forget(&step).is_some();
        assert_eq!(
            [("a", true, 1), ("b", true, 1), ("a", false, 30)]
                .map(|(tenant, by_token, mib)| fits(waiting(tenant, by_token, 4, mib))),
            [false, true, false]
        );
        assert!(fits(step("b", false, 4, 30)));
    }
}
