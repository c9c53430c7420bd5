//! The measures that the gate begins and renews by itself.

use std::collections::BTreeMap;

use weir_wire::Time;

use super::{Book, Key, Kind, Measure, Terms};

/// A measure that the configuration allows, and that an attack calls for.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub key: Key,
    pub tenant: String,
}

/// The steps for one victim, from the mildest on.
pub(crate) type Ladder = Vec<Claim>;

/// One round of decisions.
pub(crate) struct Climber<'a> {
    pub book: &'a mut Book,
    pub terms: &'a BTreeMap<Kind, Terms>,
    pub now: Time,
    pub now_ms: u64,
    pub begun: Vec<Key>,
    /// Why a measure that was called for has no room.
    pub obstacles: Vec<String>,
}

impl Climber<'_> {
    pub(crate) fn divert(&mut self, claims: &[Claim]) {
        for claim in claims {
            if self.is_open(claim) {
                self.begin(claim, "detection");
            }
            self.renew(claim, self.now);
        }
    }

    /// Takes at most one step, for the first victim that has one left. `waited_since` is when the uplink filled up or the
    /// last step was taken, whichever is later. Returns whether any step was left.
    pub(crate) fn escalate(&mut self, ladders: &[Ladder], waited_since: Time) -> bool {
        ladders.iter().flatten().for_each(|claim| _ = self.book.call(claim.key, self.now));
        let next = ladders.iter().find_map(|ladder| {
            ladder.iter().find(|claim| self.is_open(claim)).map(|claim| (ladder, claim.key))
        });
        // An uplink may have been full for hours before this victim's attack.
        if let Some((ladder, key @ (kind, _))) = next
            && self.now - waited_since.max(self.book.call(key, self.now)) >= self.terms[&kind].after
        {
            for claim in ladder.iter().filter(|claim| claim.key.0 == kind) {
                if self.is_open(claim) {
                    self.begin(claim, "escalation");
                }
            }
        }
        // Steps end in reverse order. An attack that outlasts a blackhole then still meets the milder ones.
        for ladder in ladders {
            let mut from = self.now;
            for rung in ladder.chunk_by(|a, b| a.key.0 == b.key.0).rev() {
                from = rung.iter().map(|claim| self.renew(claim, from)).fold(from, Time::max);
            }
        }
        next.is_some()
    }

    fn is_open(&mut self, Claim { key, tenant }: &Claim) -> bool {
        if self.book.covering(*key).is_some() || self.book.is_barred(*key) {
            return false;
        }
        let room = self.book.check_room(key.0, tenant, &self.terms[&key.0]);
        room.map_err(|cause| self.obstacles.push(format!("no {} for {}: {cause}", key.0.name(), key.1)))
            .is_ok()
    }

    fn begin(&mut self, Claim { key, tenant }: &Claim, by: &str) {
        let (tenant, by, holds) = (tenant.clone(), by.into(), self.book.holds_for(key));
        self.book.put(*key, Measure { tenant, by, since_ms: self.now_ms, until: self.now, holds });
        self.begun.push(*key);
    }

    fn renew(&mut self, claim: &Claim, from: Time) -> Time {
        let hold = self.terms[&claim.key.0].hold;
        self.book.covering(claim.key).map_or(from, |key| self.book.extend(&key, from, hold))
    }
}
