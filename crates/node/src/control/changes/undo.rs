//! Rolling back, confirming, and what ends by itself.

use weir_control::store::{Note, now_ms};
use weir_control::{Caller, Refusal, api};

use super::apply::{Files, Room};
use super::entries::{Edits, Key, Kind};
use super::journal::Step;
use super::{Changes, KIND, Turn, forget, remember};
use crate::control::Control;

/// After a change has failed to undo itself.
const RETRY_MS: u64 = 10_000;

impl Changes {
    /// A token sees the changes that its tenant's tokens made, and a read-only one for the node sees all.
    pub(in crate::control) fn undoable(&self, by: &Caller, tenant: Option<&str>) -> Vec<api::Undoable> {
        let (state, now) = (self.state.lock(), now_ms());
        let shown =
            state.journal.steps.iter().rev().filter(|(_, step)| step.is_of(tenant) && may_undo(by, step));
        let mut shown: Vec<_> =
            shown.take(api::PAGE).map(|(&number, step)| step.describe(number, now)).collect();
        shown.reverse();
        shown
    }

    /// Ends what has expired, and undoes what was not confirmed in time.
    pub(in crate::control) fn tend(&self, control: &Control) {
        let timer = Caller::operator("timeout");
        let Ok(mut turn) = self.local_turn(control, &timer) else { return };
        let expired = turn.state.entries.expired(now_ms());
        if !expired.is_empty() {
            control.store.forget_expired(KIND, expired.keys().map(Key::to_string));
            turn.force(expired);
        }
        if turn.due().is_empty() {
            return;
        }
        // Another member may have undone or confirmed it by now.
        drop(turn);
        let Ok(mut turn) = self.turn(control, &timer) else { return };
        for number in turn.due() {
            match turn.undo(number, true) {
                Ok(undone) => {
                    tracing::warn!("change {number} was not confirmed, and is undone: {}", undone.what)
                }
                Err(cause) => {
                    tracing::error!("change {number} was not confirmed, and cannot be undone: {cause}");
                    self.notices.lock().stuck.insert(number, cause.error);
                    turn.state
                        .journal
                        .steps
                        .entry(number)
                        .and_modify(|step| step.deadline_ms = Some(now_ms() + RETRY_MS));
                }
            }
        }
    }
}

impl Turn<'_> {
    pub(in crate::control) fn roll_back(
        &mut self,
        tenant: Option<&str>,
        change: Option<u64>,
    ) -> Result<api::Undoable, Refusal> {
        let latest =
            self.choose(tenant, change).max_by_key(|&(number, step)| (step.after.unwrap_or(number), number));
        let number = latest.map(|(number, _)| number).ok_or_else(|| match change {
            Some(number) => {
                Refusal::not_found(format!("change {number} is not among those that can be rolled back"))
            }
            None => Refusal::not_found("there is no change to roll back"),
        })?;
        if let Some((_, lists)) = self
            .state
            .lists_read
            .as_ref()
            .filter(|(read, _)| *read > number && change.is_none() && self.by.scope.is_none())
        {
            return Err(Refusal::conflict(format!(
                "the latest change was to {lists}, and only restoring the file undoes it; to undo change {number}, give that number"
            )));
        }
        if let Some(later) = self.state.journal.covering(number) {
            return Err(Refusal::conflict(format!(
                "change {later} has changed the same thing since: roll that back first"
            )));
        }
        let step = &self.state.journal.steps[&number];
        let (is_reload, undo) = (step.files.is_some(), step.undo.clone());
        self.check_others_can_undo(&undo, is_reload, Some(number))?;
        self.undo(number, is_reload)
    }

    pub(in crate::control) fn confirm(
        &mut self,
        tenant: Option<&str>,
        change: Option<u64>,
    ) -> Result<Vec<api::Undoable>, Refusal> {
        let waiting = self.choose(tenant, change).filter(|(number, step)| {
            step.deadline_ms.is_some() && !self.state.undone_alone.contains_key(number)
        });
        let kept: Vec<_> =
            waiting.map(|(number, step)| (number, Step { deadline_ms: None, ..step.clone() })).collect();
        let Some((_, first)) = kept.first() else {
            return Err(Refusal::not_found(
                "no such change waits for confirmation: the history shows if it was undone",
            ));
        };
        let stored = kept.iter().filter(|(_, step)| step.files.is_none());
        let records: Vec<_> = stored.map(|(number, step)| remember(*number, step)).collect();
        let tenant =
            first.tenant.as_deref().filter(|&name| kept.iter().all(|(_, step)| step.is_of(Some(name))));
        let detail = kept.iter().map(|(number, _)| number.to_string()).collect::<Vec<_>>().join(", ");
        let note = Note { by: self.by, tenant, action: "confirm", detail };
        if records.is_empty() {
            self.store_anyway(note, records);
        } else {
            self.store(&note, records, None)?;
        }
        let described = kept.iter().map(|(number, step)| step.describe(*number, 0)).collect();
        self.state.journal.steps.extend(kept);
        Ok(described)
    }

    /// Refuses what could keep this change or an earlier one from undoing itself.
    pub(super) fn check_undo_is_safe(
        &self,
        edits: &Edits,
        is_reload: bool,
        is_pending: bool,
    ) -> Result<(), Refusal> {
        if is_pending && edits.keys().any(|key| can_be_named(key) && self.entries().get(key).is_none()) {
            return Err(Refusal::invalid(
                "a new list or program has no effect until it is named, and needs no confirmation",
            ));
        }
        self.check_others_can_undo(edits, is_reload, None)
    }

    fn check_others_can_undo(&self, edits: &Edits, is_reload: bool, own: Option<u64>) -> Result<(), Refusal> {
        let is_code = |key: &Key| matches!(key.kind, Kind::Policy | Kind::Program | Kind::File);
        let removed: Vec<_> = edits
            .iter()
            .filter(|(key, entry)| can_be_named(key) && entry.is_none())
            .map(|(key, _)| key)
            .collect();
        let needs = |step: &Step, gone: &Key| {
            step.undo.keys().any(|key| key.owner == gone.owner || gone.kind == Kind::Program)
        };
        let is_in_the_way = |&(number, step): &(u64, &Step)| {
            Some(number) != own
                && (edits.keys().any(|key| step.undo.contains_key(key))
                    || (step.files.is_some() && (is_reload || edits.keys().any(is_code)))
                    || (edits.keys().any(is_code) && step.undo.keys().any(|key| key.kind == Kind::File))
                    || removed.iter().any(|gone| needs(step, gone)))
        };
        match self.state.journal.pending().find(is_in_the_way) {
            Some((number, _)) => Err(Refusal::conflict(format!(
                "change {number} waits for confirmation, and this could keep it from undoing itself: confirm it or roll it back first"
            ))),
            None => Ok(()),
        }
    }

    /// Without a number, only the changes that were made in the caller's way: with a token or without.
    fn choose(&self, tenant: Option<&str>, change: Option<u64>) -> impl Iterator<Item = (u64, &Step)> {
        let steps = self.state.journal.steps.iter().map(|(&number, step)| (number, step));
        steps.filter(move |&(number, step)| {
            let is_meant = change.map_or(step.by_token == self.by.scope.is_some(), |meant| meant == number);
            is_meant && step.is_of(tenant) && may_undo(self.by, step)
        })
    }

    fn undo(&mut self, number: u64, even_unstored: bool) -> Result<api::Undoable, Refusal> {
        let (step, now) = (self.state.journal.steps[&number].clone(), now_ms());
        let mut edits = step.undo.clone();
        edits.values_mut().for_each(|entry| drop(entry.take_if(|entry| entry.left_ms(now) == Some(0))));
        let prepared = self.prepare(
            step.files.as_ref().map_or(Files::Same, |files| Files::Kept(files.reopened(&[]))),
            edits,
            if self.by.scope.is_some() { Room::Checked } else { Room::Unchecked },
        )?;
        let mut records = self.records(&prepared.undo);
        records.push(forget(number));
        let detail = format!("{number}: {}", step.what);
        let note = Note { by: self.by, tenant: step.tenant.as_deref(), action: "rollback", detail };
        let is_shared = step.files.is_none() && self.control.store.cluster().is_some();
        if even_unstored && is_shared {
            // The change may be what has cut etcd off, so it ends here in any case.
            if self.store(&note, records, None).is_err() {
                self.state.undone_alone.entry(number).or_insert_with(|| prepared.undo.clone());
                self.install(prepared);
                return Ok(step.describe(number, now));
            }
        } else if even_unstored {
            self.store_anyway(note, records);
        } else if let Err(refusal) = self.store(&note, records, None) {
            self.state.entries.swap(prepared.undo);
            return Err(refusal);
        }
        self.state.journal.steps.remove(&number);
        self.state.undone_alone.remove(&number);
        self.install(prepared);
        Ok(Step { deadline_ms: None, ..step }.describe(number, now))
    }

    /// The latest first. One that this member has undone alone is due again when etcd is back.
    fn due(&self) -> Vec<u64> {
        let is_cut_off = self.control.store.cluster().is_some_and(|cluster| !cluster.is_reachable());
        let due = self.state.journal.pending().rev().filter(|(_, step)| step.deadline_ms <= Some(now_ms()));
        let due = due.map(|(number, _)| number);
        due.filter(|number| !is_cut_off || !self.state.undone_alone.contains_key(number)).collect()
    }
}

fn can_be_named(key: &Key) -> bool {
    matches!(key.kind, Kind::List | Kind::Program)
}

fn may_undo(by: &Caller, step: &Step) -> bool {
    step.by_token || by.own_tenant().is_none()
}
