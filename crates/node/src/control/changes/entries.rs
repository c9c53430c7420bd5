//! What has been set at run time, on top of the configuration.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use weir_control::Refusal;

const MAX_OWNER_BYTES: usize = 32 << 20;
/// For changes by tokens, so that operators always have room.
const MAX_BYTES_FOR_TOKENS: usize = 128 << 20;
const MAX_BYTES: usize = 192 << 20;
/// What an entry takes beside its value.
const ENTRY_BYTES: usize = 256;
/// No tenant can have this name.
const OWNER_OF_FILES: &str = "(cluster)";
const TEXT: char = ':';
const BASE64: char = '=';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// Named by its number. The value is its place among its owner's rules, a space, and its text.
    Rule,
    /// A prefix on each line.
    List,
    /// Named by its prefix.
    Exemption,
    /// `on` or `off`.
    Monitor,
    Policy,
    /// The object in base64.
    Program,
    /// One of the files that a cluster's tenants are read from. The value is a mark, and the text or its base64.
    File,
}

/// Stored as `KIND/OWNER/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Key {
    pub kind: Kind,
    /// A tenant's name in lower case, or empty for the whole node.
    pub owner: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(String, Option<u64>)", into = "(String, Option<u64>)")]
pub(crate) struct Entry {
    pub value: Arc<str>,
    /// Since 1970.
    pub expires_ms: Option<u64>,
}

/// Each key with what it is to hold, if anything.
pub(crate) type Edits = BTreeMap<Key, Option<Entry>>;

#[derive(Default)]
pub(crate) struct Entries {
    all: BTreeMap<Key, Entry>,
    bytes: usize,
    /// No entry expires before this.
    next_expiry_ms: u64,
}

impl Kind {
    /// With the word for it, and how many one owner can have.
    const ALL: [(Self, &str, usize); 7] = [
        (Self::Rule, "rule", 10_000),
        (Self::List, "list", 64),
        (Self::Exemption, "exemption", 10_000),
        (Self::Monitor, "monitor", 1),
        (Self::Policy, "policy", 1),
        (Self::Program, "program", 128),
        (Self::File, "file", usize::MAX),
    ];

    /// Under a contract.
    pub(super) fn needs_tenants_signature(self) -> bool {
        matches!(self, Self::Rule | Self::Exemption | Self::Monitor)
    }

    pub(crate) fn most(self) -> usize {
        Self::ALL[self as usize].2
    }

    pub(crate) fn key(self, owner: &str, name: impl ToString) -> Key {
        Key { kind: self, owner: owner.to_ascii_lowercase(), name: name.to_string() }
    }
}

impl Key {
    pub(crate) fn of_file(name: &str) -> Self {
        Kind::File.key(OWNER_OF_FILES, name)
    }
}

impl Entry {
    /// A rule whose place is this or more comes after its tenant's file.
    pub(crate) const LAST: i64 = 1 << 40;

    pub(crate) fn new(value: impl Into<Arc<str>>, expires_ms: Option<u64>) -> Self {
        Self { value: value.into(), expires_ms }
    }

    pub(crate) fn of_rule(place: i64, text: &str, expires_ms: Option<u64>) -> Self {
        Self::new(format!("{place} {text}"), expires_ms)
    }

    pub(crate) fn of_file(content: &str, is_base64: bool) -> Self {
        Self::new(format!("{}{content}", if is_base64 { BASE64 } else { TEXT }), None)
    }

    pub(super) fn file(&self) -> Vec<u8> {
        match self.value.strip_prefix(BASE64) {
            Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            None => self.value.strip_prefix(TEXT).unwrap_or_default().into(),
        }
    }

    pub(crate) fn left_ms(&self, now_ms: u64) -> Option<u64> {
        self.expires_ms.map(|expiry| expiry.saturating_sub(now_ms))
    }

    pub(crate) fn is_last(&self) -> bool {
        self.rule().0 >= Self::LAST
    }

    /// A rule's place and text.
    pub(crate) fn rule(&self) -> (i64, &str) {
        let (place, text) = self.value.split_once(' ').unwrap_or_default();
        (place.parse().unwrap_or(0), text)
    }

    pub(super) fn bytes(entry: Option<&Self>) -> usize {
        entry.map_or(0, |entry| ENTRY_BYTES + entry.value.len())
    }
}

impl Entries {
    pub(crate) fn get(&self, key: &Key) -> Option<&Entry> {
        self.all.get(key)
    }

    /// Those of one owner, or of all.
    pub(crate) fn of<'a>(
        &'a self,
        kind: Kind,
        owner: Option<&str>,
    ) -> impl Iterator<Item = (&'a Key, &'a Entry)> + use<'a> {
        let (first, one) = (kind.key(owner.unwrap_or_default(), ""), owner.is_some());
        let rest = self.all.range(first.clone()..);
        rest.take_while(move |(key, _)| key.kind == kind && (!one || key.owner == first.owner))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.all.keys()
    }

    /// Makes the edits, and returns those that take them back.
    pub(super) fn swap(&mut self, edits: Edits) -> Edits {
        let swap = |(key, entry): (Key, Option<Entry>)| {
            self.bytes += Entry::bytes(entry.as_ref());
            let expiry = entry.as_ref().and_then(|entry| entry.expires_ms);
            self.next_expiry_ms = self.next_expiry_ms.min(expiry.unwrap_or(u64::MAX));
            let before = match entry {
                Some(entry) => self.all.insert(key.clone(), entry),
                None => self.all.remove(&key),
            };
            self.bytes -= Entry::bytes(before.as_ref());
            (key, before)
        };
        edits.into_iter().map(swap).collect()
    }

    /// The edits that remove what has expired.
    pub(super) fn expired(&mut self, now_ms: u64) -> Edits {
        if now_ms < self.next_expiry_ms {
            return Edits::new();
        }
        let expiries = self.all.values().filter_map(|entry| entry.expires_ms);
        self.next_expiry_ms = expiries.min().unwrap_or(u64::MAX);
        let gone = self.all.iter().filter(|(_, entry)| entry.left_ms(now_ms) == Some(0));
        gone.map(|(key, _)| (key.clone(), None)).collect()
    }

    /// For edits that have been made, given those that take them back. What frees room is always allowed.
    pub(super) fn check_room(&self, undo: &Edits, by_token: bool) -> Result<(), Refusal> {
        let grew = |(key, before): &(&Key, &Option<Entry>)| {
            Entry::bytes(self.get(key)) > Entry::bytes(before.as_ref())
        };
        let mut grown: Vec<_> = undo.iter().filter(grew).map(|(key, _)| (key.kind, &key.owner)).collect();
        grown.dedup();
        for (kind, owner) in grown {
            let (_, word, most) = Kind::ALL[kind as usize];
            let own = Kind::ALL.iter().flat_map(|(kind, ..)| self.of(*kind, Some(owner)));
            let cause = if self.of(kind, Some(owner)).count() > most {
                format!("one owner can have at most {most} of the kind `{word}`")
            } else if own.map(|(_, entry)| Entry::bytes(Some(entry))).sum::<usize>() > MAX_OWNER_BYTES {
                format!("one owner can store at most {} MiB", MAX_OWNER_BYTES >> 20)
            } else if self.bytes > if by_token { MAX_BYTES_FOR_TOKENS } else { MAX_BYTES } {
                "the node has no room for more rules, lists and policies".into()
            } else {
                continue;
            };
            return Err(Refusal::conflict(cause));
        }
        Ok(())
    }
}

impl From<(String, Option<u64>)> for Entry {
    fn from((value, expires_ms): (String, Option<u64>)) -> Self {
        Self::new(value, expires_ms)
    }
}

impl From<Entry> for (String, Option<u64>) {
    fn from(entry: Entry) -> Self {
        (entry.value.to_string(), entry.expires_ms)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", Kind::ALL[self.kind as usize].1, self.owner, self.name)
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts = text.splitn(3, '/');
        let [word, owner, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let known = Kind::ALL.iter().find(|(_, known, _)| *known == word);
        known
            .map(|(kind, ..)| kind.key(owner, name))
            .ok_or_else(|| format!("the kind {} is unknown", weir_text::quote(word)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exemptions(owner: &str, count: usize, expires_ms: u64) -> Edits {
        let entry = Some(Entry::new("", Some(expires_ms)));
        (0..count).map(|n| (Kind::Exemption.key(owner, format!("::{n:x}/128")), entry.clone())).collect()
    }

    #[test]
    fn owners_with_like_names_stay_apart_and_each_entry_expires_at_its_time() {
        let mut entries = Entries::default();
        for (owner, count, expiry) in [("", 1, 30), ("A", 2, 10), ("a.b", 3, 20)] {
            entries.swap(exemptions(owner, count, expiry));
        }
        let count = |owner| entries.of(Kind::Exemption, owner).count();
        assert_eq!([None, Some(""), Some("a"), Some("A.B")].map(count), [6, 1, 2, 3]);
        assert!(entries.keys().all(|key| Key::try_from(key.to_string()).as_ref() == Ok(key)));
        for (now, gone) in [(9, 0), (10, 2), (19, 0), (40, 4)] {
            let expired = entries.expired(now);
            assert_eq!(entries.swap(expired).len(), gone);
        }
        assert_eq!(entries.bytes, 0);
    }

    #[test]
    fn full_tenants_can_still_remove_and_leave_the_operator_room() {
        let mut entries = Entries::default();
        let mut fits = |edits, by_token| {
            let undo = entries.swap(edits);
            entries.check_room(&undo, by_token).is_ok()
        };
        let list = |owner, mib: usize| {
            Edits::from([(Kind::List.key(owner, "x"), Some(Entry::new("x".repeat(mib << 20), None)))])
        };
        assert!(fits(exemptions("a", 10_000, 1), true) && !fits(exemptions("a", 10_001, 1), true));
        assert!(!fits(list("b", 32), true) && fits(list("b", 31), true));
        assert_eq!(["c", "d", "e", "f"].map(|owner| fits(list(owner, 31), true)), [true, true, true, false]);
        assert!(fits(list("f", 30), true) && fits(list("", 31), false));
    }
}
