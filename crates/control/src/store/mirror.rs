//! The store of a cluster's member. A shared change goes to etcd first, and the file mirrors it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Edit, Note, Record, Store, database, to_forget};
use crate::Refusal;
use crate::api::Change;
use crate::cluster::{self, Advance, Cluster, Image, Position, Settings, to_json};

/// What concerns one member alone is numbered from here, so that shared changes have one number everywhere.
pub const FIRST_LOCAL_CHANGE: u64 = 1_000_000_001;

/// The kinds of the mirror's own records. The first has one, which says where the mirror stands.
const MARK: &str = "mirror";
const POSTED: &str = "posted";
/// How often expired records are removed, and a disk that has failed is tried again.
const SWEEP: Duration = Duration::from_secs(10);

pub(super) struct Mirror {
    pub cluster: Arc<Cluster>,
    pub local_kinds: &'static [&'static str],
    unsaved: Mutex<Unsaved>,
    swept: Mutex<Instant>,
}

/// A failing disk does not keep a member from following. What it has missed goes with the next write.
#[derive(Default)]
struct Unsaved {
    records: BTreeMap<(String, String), Edit>,
    changes: BTreeMap<u64, Change>,
    forgotten: BTreeSet<u64>,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    instance: String,
    position: Position,
}

impl Store {
    /// Like [`Self::open`], with the cluster's records. Those of the `local_kinds` stay on this member.
    pub fn join(
        path: &Path,
        settings: &Settings,
        role: &str,
        local_kinds: &'static [&'static str],
    ) -> Result<(Self, Vec<Record>)> {
        let (mut store, mut records) = Self::open(path)?;
        let mut take =
            |kinds: &[&str]| Vec::from_iter(records.extract_if(.., |it| kinds.contains(&&*it.kind)));
        let (mark, posted, mut local) = (take(&[MARK]).pop(), take(&[POSTED]), take(local_kinds));
        let mark = mark.map(|mark| serde_json::from_str::<Mark>(&mark.value)).transpose();
        let mark = mark.with_context(|| format!("{}: damaged", path.display()))?;
        let history = store.history.get_mut();
        let shared = history.iter().filter(|change| is_shared(change)).cloned().collect();
        interleave(history);
        let known = mark.map(|mark| (mark.instance, Image::new(mark.position, records, shared)));
        let cluster = Arc::new(Cluster::join(settings, role, known, posted)?);
        let mirror = Mirror { cluster, local_kinds, unsaved: Mutex::default(), swept: Instant::now().into() };
        for (kind, key) in store.expired.get_mut().drain(..) {
            mirror.unsaved.lock().edit(kind, Edit::Delete { key });
        }
        let advance = mirror.cluster.advance();
        store.absorb(&mirror, &advance);
        local.extend(mirror.cluster.records());
        store.mirror = Some(mirror);
        Ok((store, local))
    }

    /// Founds a cluster with this store's history, and these records. The file stays as it is.
    pub fn export(&self, settings: &Settings, note: &Note, records: Vec<Record>) -> Result<()> {
        let mut history = self.history(None, super::MAX_HISTORY - 1);
        history.push(self.next_change(note));
        cluster::found(settings, records, history)
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.mirror.as_ref().map(|mirror| &mirror.cluster)
    }

    pub fn has_news(&self) -> bool {
        self.cluster().is_some_and(|cluster| cluster.has_news())
    }

    /// Returns the edits that other members have made, in order and each with its kind, as far as they have been
    /// fetched. The caller applies them before it judges or commits a change.
    pub fn take_news(&self) -> Vec<(String, Edit)> {
        let Some(mirror) = self.mirror.as_ref().filter(|_| self.has_news()) else { return Vec::new() };
        let advance = mirror.cluster.advance();
        self.absorb(mirror, &advance);
        advance.edits
    }

    /// Saves what the placer has posted, and removes what has expired. No commit may run meanwhile.
    pub fn tend_mirror(&self) {
        let Some(mirror) = &self.mirror else { return };
        let (posts, mut swept) = (mirror.cluster.take_unsaved_posts(), mirror.swept.lock());
        if posts.is_empty() && swept.elapsed() < SWEEP {
            return;
        }
        *swept = Instant::now();
        let mut unsaved = mirror.unsaved.lock();
        posts.into_iter().for_each(|edit| unsaved.edit(POSTED.into(), edit));
        mirror.cluster.expire().into_iter().for_each(|(kind, key)| unsaved.edit(kind, Edit::Delete { key }));
        if !unsaved.records.is_empty() {
            self.save(&mut unsaved);
        }
    }

    pub(super) fn commit_shared<E: AsRef<[Edit]>>(
        &self,
        mirror: &Mirror,
        note: &Note,
        kind: &str,
        edits: impl FnOnce(u64) -> E,
    ) -> Result<u64, Refusal> {
        let number = mirror.cluster.applied() + 1;
        let advance = mirror.cluster.append(self.next_change(note), kind, edits(number).as_ref());
        let advance = advance.map_err(|refusal| match note.by.scope {
            // A tenant has no business with etcd's addresses.
            Some(_) => Refusal::new(refusal.status, refusal.error.split(" (").next().unwrap_or_default()),
            None => refusal,
        })?;
        self.absorb(mirror, &advance);
        Ok(number)
    }

    fn absorb(&self, mirror: &Mirror, advance: &Advance) {
        let mut unsaved = mirror.unsaved.lock();
        advance.edits.iter().for_each(|(kind, edit)| unsaved.edit(kind.clone(), edit.clone()));
        let mark = Mark { instance: mirror.cluster.instance().into(), position: mirror.cluster.reached() };
        unsaved.edit(MARK.into(), Edit::Put { key: String::new(), value: to_json(&mark), expires_ms: None });
        let mut history = self.history.lock();
        if advance.is_whole {
            history
                .iter()
                .filter(|change| is_shared(change))
                .for_each(|change| unsaved.forget(change.number));
            history.retain(|change| !is_shared(change));
        }
        for change in &advance.changes {
            tracing::debug!(by = change.by, tenant = change.tenant, "{}: {}", change.action, change.detail);
            if let Some(forgotten) = to_forget(&history) {
                history.retain(|old| old.number != forgotten);
                unsaved.forget(forgotten);
            }
            history.push_back(change.clone());
            unsaved.changes.insert(change.number, change.clone());
        }
        if advance.is_whole {
            interleave(&mut history);
        }
        drop(history);
        self.save(&mut unsaved);
    }

    fn save(&self, unsaved: &mut Unsaved) {
        let written = self.disk.lock().write(&self.path, |open| {
            let records = unsaved.records.iter().map(|((kind, _), edit)| (kind.as_str(), edit));
            database::write(open, unsaved.changes.values(), unsaved.forgotten.iter().copied(), records)
        });
        if self.note_outcome(written).is_ok() {
            *unsaved = Unsaved::default();
        }
    }
}

impl Unsaved {
    fn edit(&mut self, kind: String, edit: Edit) {
        self.records.insert((kind, edit.key().into()), edit);
    }

    fn forget(&mut self, number: u64) {
        if self.changes.remove(&number).is_none() {
            self.forgotten.insert(number);
        }
    }
}

fn is_shared(change: &Change) -> bool {
    change.number < FIRST_LOCAL_CHANGE
}

/// Puts local changes among the shared ones by their time. Each sort keeps its own order, whatever the clocks said.
fn interleave(history: &mut VecDeque<Change>) {
    let (shared, mut local): (VecDeque<_>, VecDeque<_>) = history.drain(..).partition(is_shared);
    for change in shared {
        history.extend(std::iter::from_fn(|| local.pop_front_if(|own| own.time_ms < change.time_ms)));
        history.push_back(change);
    }
    history.extend(local);
}
