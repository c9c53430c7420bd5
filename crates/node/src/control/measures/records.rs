//! The measures in the store. A record's key is the kind and the prefix, such as `blackhole 192.0.2.7/32`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_control::store::{Edit, Note, Record, now_ms};
use weir_control::{Caller, Refusal};
use weir_wire::Time;

use super::actor;
use crate::control::Control;
use crate::measures::{Book, Key, Kind, Measure};

pub(in crate::control) const KIND: &str = "measure";
/// However the clock has been set since.
const LONGEST: Duration = Duration::from_hours(24 * 24);
/// Each is a line of the history.
const LEAST_RENEWAL: Duration = Duration::from_secs(1);

/// When each measure ends by its record.
pub(super) struct Stored(BTreeMap<Key, Time>);

#[derive(Serialize, Deserialize)]
struct Value {
    tenant: String,
    by: String,
    since_ms: u64,
    holds: u32,
}

/// The book's clock starts now. What has expired meanwhile ends in its first round.
pub(super) fn restore(records: &[Record]) -> (Book, Stored) {
    let mut book = Book::default();
    for record in records.iter().filter(|record| record.kind == KIND) {
        match read(record) {
            Some((key, measure)) => book.put(key, measure),
            None => tracing::warn!("a stored measure cannot be read: {}", weir_text::quote(&record.key)),
        }
    }
    let stored = Stored(book.all().map(|(key, measure)| (*key, measure.until)).collect());
    (book, stored)
}

impl Stored {
    pub(super) fn put(
        &mut self,
        control: &Control,
        by: &Caller,
        (key, measure): (Key, &Measure),
        now: Time,
    ) -> Result<(), Refusal> {
        let (Measure { tenant, since_ms, holds, until, .. }, left) = (measure.clone(), measure.until - now);
        let value = serde_json::json!(Value { tenant, by: measure.by.clone(), since_ms, holds }).to_string();
        let edit = Edit::Put { key: name(key), value, expires_ms: Some(now_ms() + left.as_millis() as u64) };
        let action = format!("{}{}", key.0.name(), if self.0.contains_key(&key) { " renew" } else { "" });
        let detail = format!("{} for {}s", key.1, left.as_secs_f64().round());
        control.store.commit(
            Note { by, tenant: Some(&measure.tenant), action: &action, detail },
            KIND,
            &[edit],
        )?;
        self.0.insert(key, until);
        Ok(())
    }

    /// A record that cannot be removed still has its expiry.
    pub(super) fn delete(
        &mut self,
        control: &Control,
        by: &Caller,
        (key, measure): &(Key, Measure),
    ) -> Result<(), Refusal> {
        self.0.remove(key);
        let (action, detail) = (format!("{} end", key.0.name()), key.1.to_string());
        let note = Note { by, tenant: Some(&measure.tenant), action: &action, detail };
        control.store.commit(note, KIND, &[Edit::Delete { key: name(*key) }])
    }

    /// Stores what the gate has done by itself. A record is renewed once it has less than half of its measure's time.
    /// The store reports its own faults, and what fails is not tried again before the next renewal.
    pub(super) fn follow(&mut self, control: &Control, book: &Book, now: Time, ended: &[(Key, Measure)]) {
        for ended in ended {
            self.delete(control, &actor(ended.0.0), ended).ok();
        }
        for (&key, measure) in book.all() {
            let lag = ((measure.until - now) / 2).max(LEAST_RENEWAL);
            if self.0.get(&key).is_none_or(|&stored| stored + lag <= measure.until) {
                self.put(control, &actor(key.0), (key, measure), now).ok();
                self.0.insert(key, measure.until);
            }
        }
    }
}

fn name((kind, prefix): Key) -> String {
    format!("{} {prefix}", kind.name())
}

fn read(record: &Record) -> Option<(Key, Measure)> {
    let ((kind, prefix), value) = (record.key.split_once(' ')?, serde_json::from_str(&record.value).ok()?);
    let Value { tenant, by, since_ms, holds } = value;
    let until = Time(0) + Duration::from_millis(record.expires_ms?.saturating_sub(now_ms())).min(LONGEST);
    Some(((Kind::named(kind)?, prefix.parse().ok()?), Measure { tenant, by, since_ms, until, holds }))
}
