//! The gauges of hosts and prefixes, in a table of fixed size that all tenants share.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use weir_wire::Time;

use super::Victim;
use super::gauge::Gauge;

/// Hosts and prefixes that have gauges. Beyond it, the quietest of a few makes room.
pub const MAX_GAUGES: usize = 16_384;

/// Traffic at a floor has a gauge after this long on average, and slighter traffic later. So a flood over endless
/// addresses makes few gauges, and the busy ones are there at once.
const ENTRY_SECONDS: f32 = 0.01;
const CANDIDATES: usize = 8;
const FORGOTTEN_AFTER: Duration = Duration::from_hours(24);

pub(super) type Key = (u32, Victim);

#[derive(Default)]
pub(super) struct Table {
    places: HashMap<Key, usize>,
    pub(super) gauges: Vec<(Key, Gauge)>,
}

impl Table {
    /// Where the key's gauge is, if it has or now gets one. A gauge that awaits judgement keeps its place.
    pub(super) fn find(
        &mut self,
        key: Key,
        since: Time,
        seconds_of_floor: impl FnOnce() -> f32,
        random: &mut Rng,
    ) -> Option<usize> {
        if let Some(&place) = self.places.get(&key) {
            return Some(place);
        }
        if random.f32() * ENTRY_SECONDS >= seconds_of_floor() {
            return None;
        }
        let mut place = self.gauges.len();
        if place < MAX_GAUGES {
            self.gauges.push((key, Gauge::new(since)));
        } else {
            let candidates = (0..CANDIDATES).map(|_| random.usize(..MAX_GAUGES));
            let idle = candidates.filter(|&place| !self.gauges[place].1.is_touched);
            place = idle.min_by(|&a, &b| self.gauges[a].1.worth.total_cmp(&self.gauges[b].1.worth))?;
            self.places.remove(&std::mem::replace(&mut self.gauges[place], (key, Gauge::new(since))).0);
        }
        self.places.insert(key, place);
        Some(place)
    }

    pub(super) fn forget_silent(&mut self, now: Time) {
        self.retain(|(_, gauge)| now - gauge.seen < FORGOTTEN_AFTER);
    }

    pub(super) fn forget_tenant(&mut self, tenant: u32) {
        self.retain(|((own, _), _)| *own != tenant);
    }

    fn retain(&mut self, keep: impl FnMut(&(Key, Gauge)) -> bool) {
        self.gauges.retain(keep);
        if self.gauges.len() < self.places.len() {
            self.places.clear();
            self.places.extend(self.gauges.iter().enumerate().map(|(place, (key, _))| (*key, place)));
        }
    }
}
