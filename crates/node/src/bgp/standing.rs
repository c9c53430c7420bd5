//! When a gate may renew its lease, and when a prefix may return.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use weir_wire::Prefix;

use crate::config::Bgp;

/// A gate that holds the lease renews it whenever it is healthy. One that does not must first stay healthy for a
/// while, so that a daemon that crashes or hangs again and again attracts no traffic.
pub(super) struct Standing {
    lease: Duration,
    settle: Duration,
    renewed_at: Option<Instant>,
    healthy_since: Option<Instant>,
}

/// The prefixes that have had an obstacle lately, each with the time since which it has had none.
#[derive(Default)]
pub(super) struct Damper(BTreeMap<Prefix, Option<Instant>>);

impl Standing {
    pub(super) fn new(Bgp { lease, settle, .. }: Bgp) -> Self {
        Self { lease, settle, renewed_at: None, healthy_since: None }
    }

    pub(super) fn holds(&self) -> bool {
        self.renewed_at.is_some()
    }

    /// Call this often.
    pub(super) fn may_renew(&mut self, now: Instant, is_healthy: bool) -> bool {
        // A process that was frozen has seen no bad moment, but its lease has run out all the same.
        if self.renewed_at.is_some_and(|at| now - at >= self.lease) {
            (self.renewed_at, self.healthy_since) = (None, None);
        }
        self.healthy_since = is_healthy.then(|| self.healthy_since.unwrap_or(now));
        self.healthy_since.is_some_and(|since| self.holds() || now - since >= self.settle)
    }

    pub(super) fn renewed(&mut self, now: Instant) {
        self.renewed_at = Some(now);
    }

    /// Whether it may make the lease last through a restart. A crash is not `asked` for.
    pub(super) fn earns_grace(&self, now: Instant, was_asked: bool) -> bool {
        was_asked && self.healthy_since.is_some() && self.renewed_at.is_some_and(|at| now - at < self.lease)
    }
}

impl Damper {
    pub(super) fn update(&mut self, now: Instant, settle: Duration, blocked: impl Iterator<Item = Prefix>) {
        let blocked: BTreeMap<_, _> = blocked.map(|prefix| (prefix, None)).collect();
        self.0.retain(|_, clear_since| now - *clear_since.get_or_insert(now) < settle);
        self.0.extend(blocked);
    }

    pub(super) fn holds_back(&self, prefix: &Prefix) -> bool {
        self.0.contains_key(prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One character a second: `+` healthy, `-` hung, and a space frozen. In the result, `R` is a renewal.
    fn play(seconds: &str) -> String {
        let (lease, settle) = (Duration::from_secs(4), Duration::from_secs(2));
        let mut standing = Standing::new(Bgp { table: 87, lease, settle, restart_grace: Duration::ZERO });
        let start = Instant::now();
        let step = |(second, state)| {
            let now = start + Duration::from_secs(second);
            let renews = state != ' ' && standing.may_renew(now, state == '+');
            renews.then(|| standing.renewed(now)).map_or('.', |()| 'R')
        };
        (0..).zip(seconds.chars()).map(step).collect()
    }

    #[test]
    fn only_a_healthy_gate_that_is_asked_to_stop_earns_the_grace() {
        let (lease, now) = (Duration::from_secs(4), Instant::now());
        let mut standing = Standing::new(Bgp { table: 87, lease, settle: lease, restart_grace: lease });
        standing.may_renew(now, true);
        assert!(!standing.earns_grace(now, true));
        standing.renewed(now);
        assert!(standing.earns_grace(now, true));
        assert!(!standing.earns_grace(now, false) && !standing.earns_grace(now + lease, true));
        standing.may_renew(now, false);
        assert!(!standing.earns_grace(now, true));
    }

    #[test]
    fn a_prefix_that_flaps_stays_away_until_it_has_settled() {
        let (mut damper, start) = (Damper::default(), Instant::now());
        let prefix = "192.0.2.0/24".parse().unwrap();
        let step = |(second, state)| {
            let blocked = (state == '-').then_some(prefix).into_iter();
            damper.update(start + Duration::from_secs(second), Duration::from_secs(2), blocked);
            if damper.holds_back(&prefix) { '.' } else { 'A' }
        };
        assert_eq!((0..).zip("+-++-+-++++".chars()).map(step).collect::<String>(), "A........AA");
    }

    #[test]
    fn a_gate_that_keeps_failing_never_takes_the_lease() {
        assert_eq!(play("++-++-++-+++"), "...........R");
    }

    #[test]
    fn a_hang_shorter_than_the_lease_costs_nothing() {
        assert_eq!(play("+++--+  +"), "..R..R..R");
    }

    #[test]
    fn after_the_lease_has_run_out_the_gate_settles_again() {
        assert_eq!(play("+++---+++"), "..R.....R");
        assert_eq!(play("+++   +++"), "..R.....R");
    }
}
