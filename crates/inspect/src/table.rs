//! The connections, within limits on their number and their bytes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use weir_wire::Time;

use crate::Settings;
use crate::connection::Connection;
use crate::packet::{End, Packet};

/// After this long without a packet, a live connection may have to make room, and any other is forgotten.
const IDLE: Duration = Duration::from_secs(120);
const LIFETIME: Duration = Duration::from_secs(3 * 3600);
/// How many entries are considered for each eviction.
const SAMPLE: usize = 32;

type Key = (u8, [End; 2]);

#[derive(Default)]
pub(crate) struct Table {
    entries: Vec<Entry>,
    index: HashMap<Key, usize>,
    /// Goes round the entries.
    hand: usize,
    /// The entry of the last packet, which spares most packets of a transfer the hash.
    recent: usize,
    /// The entries that have had a packet since they were last compacted.
    loose: BTreeSet<usize>,
    held: usize,
}

struct Entry {
    key: Key,
    seen: Time,
    held: usize,
    is_loose: bool,
    connection: Box<Connection>,
}

impl Table {
    /// Runs `visit` on the packet's connection. `None` if there is no room for that, or for the packet's data.
    pub(crate) fn with<T>(
        &mut self,
        packet: &Packet,
        now: Time,
        settings: &Settings,
        visit: impl FnOnce(&mut Connection) -> T,
    ) -> Option<T> {
        let mut key = (packet.headers.proto, packet.ends());
        key.1.sort();
        let (limits, strict) = (settings.limits, settings.prevents());
        // Acknowledgements free memory, so they always pass.
        if !packet.payload.is_empty() && packet.headers.proto == weir_wire::proto::TCP {
            while self.held + packet.payload.len() > limits.total_bytes
                && (self.compact() || self.evict(&key, now, strict))
            {}
            if self.held + packet.payload.len() > limits.total_bytes {
                if strict {
                    return None;
                }
                self.find(&key).into_iter().for_each(|at| self.remove(at));
            }
        }
        let at = match self.find(&key) {
            Some(at) => at,
            None => {
                self.sweep(now);
                if self.entries.len() >= limits.connections && !self.evict(&key, now, strict) {
                    return None;
                }
                self.index.insert(key, self.entries.len());
                self.entries.push(Entry {
                    key,
                    seen: now,
                    held: 0,
                    is_loose: false,
                    connection: Box::new(Connection::new(packet)),
                });
                self.entries.len() - 1
            }
        };
        let entry = &mut self.entries[at];
        let result = visit(&mut entry.connection);
        self.held -= entry.held;
        (entry.seen, entry.held, self.recent) = (now, entry.connection.held(), at);
        self.held += entry.held;
        if entry.held > 0 && !std::mem::replace(&mut entry.is_loose, true) {
            self.loose.insert(at);
        }
        Some(result)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    fn find(&self, key: &Key) -> Option<usize> {
        let is_recent = self.entries.get(self.recent).is_some_and(|entry| entry.key == *key);
        if is_recent { Some(self.recent) } else { self.index.get(key).copied() }
    }

    /// Looks at more entries than are added, so that old ones go without a timer.
    fn sweep(&mut self, now: Time) {
        for _ in 0..2 {
            let Some(at) = self.advance_hand() else { return };
            let entry = &self.entries[at];
            if now - entry.seen > if entry.connection.is_live() { LIFETIME } else { IDLE } {
                self.remove(at);
            }
        }
    }

    /// Compacts one connection, if any is left to.
    fn compact(&mut self) -> bool {
        let Some(at) = self.loose.pop_first() else { return false };
        let entry = &mut self.entries[at];
        entry.connection.compact();
        self.held -= entry.held;
        (entry.held, entry.is_loose) = (entry.connection.held(), false);
        self.held += entry.held;
        true
    }

    /// If `strict`, it spares live connections, so that a flood of others cannot make one be forgotten.
    fn evict(&mut self, spared: &Key, now: Time, strict: bool) -> bool {
        let mut victim = None;
        for _ in 0..SAMPLE.min(self.entries.len()) {
            let Some(at) = self.advance_hand() else { break };
            let entry = &self.entries[at];
            let rank = (entry.connection.is_live() && now - entry.seen <= IDLE, entry.seen, at);
            if entry.key != *spared && !(strict && rank.0) && victim.is_none_or(|best| rank < best) {
                victim = Some(rank);
            }
        }
        victim.map(|(.., at)| self.remove(at)).is_some()
    }

    fn advance_hand(&mut self) -> Option<usize> {
        self.hand = (self.hand + 1).checked_rem(self.entries.len())?;
        Some(self.hand)
    }

    fn remove(&mut self, at: usize) {
        let entry = self.entries.swap_remove(at);
        self.index.remove(&entry.key);
        self.held -= entry.held;
        self.loose.remove(&at);
        if self.loose.remove(&self.entries.len()) {
            self.loose.insert(at);
        }
        if let Some(moved) = self.entries.get(at) {
            self.index.insert(moved.key, at);
        }
    }
}
