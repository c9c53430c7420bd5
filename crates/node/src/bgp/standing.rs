//! When a gate may renew its lease.

use std::time::{Duration, Instant};

use crate::config::Bgp;

/// A gate that holds the lease renews it whenever it is healthy. One that does not must first stay healthy for a
/// while, so that a daemon that crashes or hangs again and again attracts no traffic.
pub(super) struct Standing {
    lease: Duration,
    settle: Duration,
    renewed_at: Option<Instant>,
    healthy_since: Option<Instant>,
}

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
