//! Takes up what other members of the cluster have changed.
//!
//! The entries always follow, so that all members judge a change alike. What cannot take effect here is a problem.

use std::sync::LazyLock;

use weir_control::Caller;
use weir_control::store::{Edit, FIRST_LOCAL_CHANGE, Record};

use super::apply::{Files, Room};
use super::entries::{Edits, Kind};
use super::{KIND, Turn};

const CONTRACT: &str = "contract";

static CLUSTER: LazyLock<Caller> = LazyLock::new(|| Caller::operator("the cluster"));

impl Turn<'_> {
    pub(super) fn catch_up(&mut self) {
        let (control, news) = (self.control, self.control.store.take_news());
        if news.is_empty() {
            return;
        }
        control.tokens.follow(&news);
        let of = |wanted| news.iter().filter(move |(kind, _)| kind == wanted).map(|(_, edit)| edit);
        let (caller, edits) = (std::mem::replace(&mut self.by, &CLUSTER), self.read_news(of(KIND)));
        if !edits.is_empty() {
            self.impose(edits);
        }
        self.by = caller;
        control.feeds.turn(&control.node, &control.store).follow(&news);
        let contracts = of(CONTRACT).filter_map(|edit| match edit.clone() {
            Edit::Put { key, value, expires_ms } => {
                Some(Record { kind: CONTRACT.into(), key, value, expires_ms })
            }
            Edit::Delete { .. } => None,
        });
        let contracts: Vec<_> = contracts.collect();
        if !contracts.is_empty() {
            control.follow_contracts(&contracts);
        }
    }

    /// Brings the journal up to date, and returns the edits of the entries.
    fn read_news<'a>(&mut self, news: impl Iterator<Item = &'a Edit>) -> Edits {
        let (mut edits, mut redone) = (Edits::new(), Edits::new());
        for edit in news {
            let number = edit.key().strip_prefix("undo/").and_then(|number| number.parse().ok());
            if number >= Some(FIRST_LOCAL_CHANGE) {
                continue;
            }
            // The cluster has settled what this member undid on its own.
            redone.extend(
                number.and_then(|number| self.state.undone_alone.remove(&number)).unwrap_or_default(),
            );
            match edit {
                Edit::Put { key, value, expires_ms } => {
                    self.state.take(key, Some((value, *expires_ms)), &mut edits)
                }
                Edit::Delete { key } => self.state.take(key, None, &mut edits),
            }
        }
        redone.extend(edits);
        redone
    }

    fn impose(&mut self, edits: Edits) {
        let cause = match self.prepare(Files::Same, edits.clone(), Room::Unchecked) {
            Ok(prepared) => return drop(self.install(prepared)),
            Err(refusal) => refusal.error,
        };
        let keys: Vec<_> = edits.keys().cloned().collect();
        self.force(edits);
        if !keys.iter().any(|key| self.entries().is_loaded_with_configuration(key)) {
            return;
        }
        // If an upload is at fault, the rest loads without it.
        let (notices, mut suspects) = (&self.control.changes.notices, vec![Vec::new()]);
        let is_upload = |kind| matches!(kind, Kind::Policy | Kind::Program);
        let uploads = keys.iter().map(|key| match key.kind {
            Kind::List => Kind::Policy.key(&key.owner, ""),
            _ => key.clone(),
        });
        let uploads: Vec<_> =
            uploads.filter(|key| is_upload(key.kind) && self.entries().get(key).is_some()).collect();
        suspects.extend(Some(uploads).filter(|uploads| !uploads.is_empty()));
        for left_out in suspects {
            let before = notices.lock().left_out.len();
            notices.lock().left_out.extend(left_out.iter().map(|key| (key.clone(), cause.clone())));
            if let Ok(prepared) =
                self.prepare(Files::Kept(self.shelf().reopened(&[])), Edits::new(), Room::Unchecked)
            {
                left_out.iter().for_each(|key| tracing::error!("the stored {key} is not in force: {cause}"));
                return drop(self.install(prepared));
            }
            notices.lock().left_out.truncate(before);
        }
        notices.lock().fall_behind(&cause);
    }
}
