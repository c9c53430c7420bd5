//! The files of a configuration, as they were when it was read.
//!
//! A daemon builds its tables again when a list changes, a policy is uploaded or a reload is undone. It then reads
//! from here, so that nothing else that was saved meanwhile takes effect by accident.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_text::Diagnostic;

use crate::files;

/// The appliance sets this variable, and starts its gate in the configuration's folder.
const FILES_BELOW_ONLY: &str = "WEIR_FILES_BELOW_ONLY";

#[derive(Default)]
pub struct Shelf {
    /// What is taken in place of the file on the disk.
    earlier: BTreeMap<PathBuf, Kept>,
    read: Mutex<BTreeMap<PathBuf, Kept>>,
}

/// It differs after a file was written, replaced or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub modified_ms: u64,
    changed: (i64, i64),
    inode: u64,
    bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The daemon follows its changes.
    List,
    Other,
}

#[derive(Clone)]
struct Kept {
    bytes: Arc<Vec<u8>>,
    kind: Kind,
    stamp: Stamp,
}

impl Shelf {
    /// For another reading, which takes the files that are `fresh` from the disk.
    pub(crate) fn reopened(&self, fresh: &[PathBuf]) -> Arc<Self> {
        let mut earlier = self.earlier.clone();
        earlier.extend(self.read.lock().clone());
        fresh.iter().for_each(|path| drop(earlier.remove(path)));
        Arc::new(Self { earlier, read: Mutex::default() })
    }

    pub(super) fn is_new(&self) -> bool {
        self.earlier.is_empty()
    }

    pub(crate) fn get(
        &self,
        path: &Path,
        kind: Kind,
        read: impl FnOnce() -> Result<Vec<u8>, String>,
    ) -> Result<Arc<Vec<u8>>, String> {
        let known = self.read.lock().get(path).or(self.earlier.get(path)).cloned();
        // Stamped first, so that a write during the reading shows later.
        let stamp = Stamp::of(path);
        let kept = known.map_or_else(|| read().map(|bytes| Kept { bytes: bytes.into(), kind, stamp }), Ok)?;
        self.read.lock().insert(path.into(), kept.clone());
        Ok(kept.bytes)
    }

    pub(super) fn read(&self, path: &Path, kind: Kind, max_bytes: u64) -> Result<Vec<u8>, String> {
        let is_below = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_below && std::env::var_os(FILES_BELOW_ONLY).is_some() {
            return Err("only files below the configuration's folder can be named here".into());
        }
        self.get(path, kind, || files::read(path, max_bytes)).map(|bytes| bytes.to_vec())
    }

    pub(super) fn read_text(&self, path: &Path, max_bytes: u64) -> Result<String, Diagnostic> {
        let bytes = self.read(path, Kind::Other, max_bytes);
        bytes.map(weir_text::decode).map_err(|cause| Diagnostic::of_file(path.display(), cause))
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.read.lock().keys().cloned().collect()
    }

    pub(crate) fn lists(&self) -> Vec<(PathBuf, Stamp)> {
        let read = self.read.lock();
        let lists = read.iter().filter(|(_, kept)| kept.kind == Kind::List);
        lists.map(|(path, kept)| (path.clone(), kept.stamp)).collect()
    }
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        path.metadata().map_or_else(
            |_| Self::default(),
            |found| Self {
                modified_ms: (found.mtime().saturating_mul(1000).max(0) + found.mtime_nsec() / 1_000_000)
                    as u64,
                changed: (found.ctime(), found.ctime_nsec()),
                inode: found.ino(),
                bytes: found.len(),
            },
        )
    }
}
