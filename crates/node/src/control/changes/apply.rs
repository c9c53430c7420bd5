//! Compiles a change beside what runs, and gives it to the workers.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_control::Refusal;
use weir_engine::Plan;
use weir_text::Diagnostic;

use super::{Edits, Kind, Turn, origin};
use crate::config::Shelf;
use crate::control::reload::{self, Loaded};

/// The files that the configuration is read from.
pub(super) enum Files {
    /// It is not read again unless an entry needs that.
    Same,
    Kept(Arc<Shelf>),
    Disk,
}

/// A change that has been made to the entries, and is ready for the workers.
pub(super) struct Prepared {
    pub undo: Edits,
    pub plan: Plan,
    pub loaded: Option<Loaded>,
    /// Why the cluster's new tenants, sound as they are, must wait for a restart of this member.
    pub deferred: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Room {
    Checked,
    /// For what must not fail for want of room.
    Unchecked,
}

impl Turn<'_> {
    /// After an error the entries are as they were.
    pub(super) fn prepare(&mut self, files: Files, edits: Edits, room: Room) -> Result<Prepared, Refusal> {
        let (node, is_token) = (&self.control.node, self.by.scope.is_some());
        let undo = self.state.entries.swap(edits);
        let entries = &self.state.entries;
        let restart = matches!(files, Files::Disk);
        let shelf = match files {
            Files::Same if !undo.keys().any(|key| entries.is_loaded_with_configuration(key)) => None,
            Files::Same => Some(self.shelf().reopened(&[])),
            Files::Kept(shelf) => Some(shelf),
            Files::Disk => Some(Arc::default()),
        };
        let mut imposed =
            undo.keys().filter(|key| key.kind.needs_tenants_signature() && entries.get(key).is_some());
        let fits = match room {
            Room::Checked => entries.check_room(&undo, is_token).and_then(|()| {
                let what = "rules, exemptions and monitor mode";
                imposed.try_for_each(|key| self.control.contracts.ensure_none(&key.owner, what))
            }),
            Room::Unchecked => Ok(()),
        };
        let mut deferred = None;
        let built = fits.and_then(|()| {
            let Some(shelf) = shelf else {
                let mut plan = Plan::clone(&node.shared.plan.load());
                entries.amend(&mut plan, &node.tenants(), undo.keys()).map_err(Refusal::conflict)?;
                return Ok((plan, None));
            };
            let notices = self.control.changes.notices.lock();
            let left_out =
                notices.left_out.iter().map(|(key, _)| key.clone()).filter(|key| !undo.contains_key(key));
            let left_out: BTreeSet<_> = left_out.collect();
            drop(notices);
            let loaded = reload::load(node, (entries, &left_out), shelf, restart);
            let (mut plan, loaded) = match loaded {
                Err(cause)
                    if !cause.is::<Diagnostic>()
                        && undo.keys().all(|key| key.kind == Kind::File)
                        && !undo.is_empty() =>
                {
                    deferred = Some(format!("{cause:#}"));
                    return Ok((Plan::clone(&node.shared.plan.load()), None));
                }
                loaded => loaded.map_err(|cause| reload::refusal(self.by, &cause))?,
            };
            self.control.contracts.check(&loaded.tenants)?;
            // New settings replace monitor mode, and a tenant that is new to the plan has nothing yet.
            let running = node.tenants();
            let is_new = |owner: &str| !owner.is_empty() && running.find(owner).is_none();
            let new = loaded.tenants.all.iter().filter(|tenant| is_new(&tenant.name));
            let new: Vec<_> = new
                .flat_map(|tenant| [Kind::Rule, Kind::Exemption].map(|kind| kind.key(&tenant.name, "")))
                .collect();
            let monitors = entries.of(Kind::Monitor, None).map(|(key, _)| key);
            entries
                .amend(&mut plan, &loaded.tenants, undo.keys().chain(monitors).chain(&new))
                .map_err(Refusal::conflict)?;
            Ok((plan, Some(loaded)))
        });
        match built {
            Ok((plan, loaded)) => Ok(Prepared { undo, plan, loaded, deferred }),
            Err(refusal) => {
                self.state.entries.swap(undo);
                Err(refusal)
            }
        }
    }

    /// Makes edits that cannot be refused. An owner whose rules do not compile holds up no other's.
    pub(super) fn force(&mut self, edits: Edits) {
        let keys: Vec<_> = edits.keys().cloned().collect();
        let (node, undo) = (&self.control.node, self.state.entries.swap(edits));
        let (mut plan, mut failed) = (Plan::clone(&node.shared.plan.load()), Vec::new());
        for same in keys.chunk_by(|a, b| (a.kind, &a.owner) == (b.kind, &b.owner)) {
            let outcome = self.state.entries.amend(&mut plan, &node.tenants(), same.iter());
            failed.extend(outcome.err().map(|cause| (same[0].kind.key(&same[0].owner, ""), cause)));
        }
        self.install(Prepared { undo, plan, loaded: None, deferred: None });
        failed.into_iter().for_each(|(key, cause)| self.control.changes.notices.lock().leave_out(key, cause));
    }

    /// Returns the configuration's warnings, if it was read from the disk.
    pub(super) fn install(&mut self, Prepared { undo, plan, loaded, deferred }: Prepared) -> Vec<String> {
        let (node, notices) = (&self.control.node, &self.control.changes.notices);
        let (retired, tenants) = (node.shared.plan.load_full(), node.tenants());
        let mut warnings = Vec::new();
        match loaded {
            Some(loaded) => {
                notices.lock().shelf = loaded.shelf.clone();
                notices.lock().behind = None;
                warnings = reload::install(self.control, plan, loaded);
            }
            None => node.shared.publish(plan),
        }
        let (plan, mut notices) = (node.shared.plan.load(), notices.lock());
        warnings.extend(deferred.map(|cause| notices.fall_behind(&cause)));
        for owner in tenants.all.iter().map(|tenant| Some(tenant.index)).chain([None]) {
            let is_replaced = |book: &&Arc<_>| plan.added_rules(owner).all(|now| !Arc::ptr_eq(book, now));
            for (line, packets) in retired.added_rules(owner).filter(is_replaced).flat_map(|book| book.hits())
            {
                *notices.earlier_hits.entry(origin(Some(line)).1.unwrap_or(0)).or_default() += packets;
            }
        }
        for key in undo.keys().filter(|key| key.kind == Kind::Rule && self.state.entries.get(key).is_none()) {
            notices.earlier_hits.remove(&key.name.parse().unwrap_or(0));
        }
        notices.left_out.retain(|(left, _)| {
            !undo.keys().any(|key| {
                (key.kind, &key.owner) == (left.kind, &left.owner) && (left.name.is_empty() || key == left)
            })
        });
        warnings
    }
}
