//! How long a proposed rule stays in force.

use std::time::Duration;

use weir_wire::Time;

/// A rule's hits are averaged over at least this long.
const WINDOW: Duration = Duration::from_secs(1);
/// Hits count as an attack only from so many times those that normal traffic is expected to cause.
const ABOVE_NORMAL: f64 = 4.0;
/// And from this part of the highest rate, for when nothing is known of normal traffic.
const OF_PEAK: f64 = 0.002;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expiry {
    /// How long a rule outlasts its attack. It doubles each time that the attack comes back.
    pub linger: Duration,
    pub longest_linger: Duration,
    /// Fewer hits are no attack.
    pub least_pps: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It matches an attack.
    Active,
    /// It expires at that time, unless the attack comes back.
    Lingering(Time),
    /// It is to be removed. Only [`Life::renew`] leaves this stage.
    Expired,
}

#[derive(Clone, Debug)]
pub struct Life {
    expiry: Expiry,
    stage: Stage,
    linger: Duration,
    floor_pps: f64,
    /// The start of the window, and the rule's hits until then.
    mark: (Time, u64),
    pps: f64,
}

impl Life {
    /// For a rule that has no hits yet. `normal_pps` is [`crate::Proposal::normal_pps`].
    pub fn new(now: Time, normal_pps: f64, expiry: Expiry) -> Self {
        let floor_pps = expiry.least_pps.max(ABOVE_NORMAL * normal_pps);
        Self { expiry, stage: Stage::Active, linger: expiry.linger, floor_pps, mark: (now, 0), pps: 0.0 }
    }

    /// Takes the rule's hits so far. A count that falls has started again, as it does with a new rule set.
    pub fn observe(&mut self, now: Time, hits: u64) -> Stage {
        let (start, before) = self.mark;
        if self.stage == Stage::Expired || now < start + WINDOW {
            return self.stage;
        }
        self.mark = (now, hits);
        self.pps = hits.checked_sub(before).unwrap_or(hits) as f64 / (now - start).as_secs_f64();
        self.floor_pps = self.floor_pps.max(self.pps * OF_PEAK);
        self.stage = match self.stage {
            Stage::Lingering(end) if self.pps >= self.floor_pps => {
                // A short lull is no reason to wait longer.
                if end - now < self.linger / 2 {
                    self.lengthen();
                }
                Stage::Active
            }
            _ if self.pps >= self.floor_pps => Stage::Active,
            Stage::Lingering(end) if now >= end => Stage::Expired,
            Stage::Lingering(end) => Stage::Lingering(end),
            _ => Stage::Lingering(start + self.linger),
        };
        self.stage
    }

    /// For an expired rule that is put in force again, with no hits.
    pub fn renew(&mut self, now: Time, normal_pps: f64) {
        *self = Self { linger: self.linger, ..Self::new(now, normal_pps, self.expiry) };
        self.lengthen();
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The hits a second in the last window.
    pub fn pps(&self) -> f64 {
        self.pps
    }

    fn lengthen(&mut self) {
        self.linger = self.linger.saturating_mul(2).min(self.expiry.longest_linger).max(self.expiry.linger);
    }
}

impl Default for Expiry {
    fn default() -> Self {
        Self { linger: Duration::from_mins(1), longest_linger: Duration::from_mins(30), least_pps: 10.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a rule expires under spells of so many seconds and hits a second, and then silence.
    fn end(mut life: Life, spells: &[(usize, u64)]) -> usize {
        let rates = spells.iter().flat_map(|&(seconds, pps)| std::iter::repeat_n(pps, seconds));
        let (mut now, mut hits) = life.mark;
        let is_expired = |pps| {
            (now, hits) = (now + WINDOW, hits + pps);
            life.observe(now, hits) == Stage::Expired
        };
        1 + rates.chain(std::iter::repeat(0)).position(is_expired).unwrap()
    }

    fn life(normal_pps: f64) -> Life {
        Life::new(Time(0), normal_pps, Expiry::default())
    }

    #[test]
    fn a_rule_stays_while_it_matches_an_attack_and_a_minute_more() {
        assert_eq!(end(life(0.0), &[(5_000, 100_000), (100, 2_000)]), 5_160);
        assert_eq!(end(life(0.0), &[]), 60);
    }

    #[test]
    fn the_normal_traffic_that_a_rule_drops_does_not_keep_it() {
        assert_eq!(end(life(100.0), &[(10, 5_000), (1_000, 150)]), 70);
        assert_eq!(end(life(0.0), &[(10, 1_000_000), (1_000, 150)]), 70);
    }

    #[test]
    fn an_attack_that_comes_back_is_waited_for_longer() {
        assert_eq!(end(life(0.0), &[(10, 1_000), (5, 0), (10, 1_000)]), 25 + 60);
        assert_eq!(end(life(0.0), &[(10, 1_000), (50, 0), (10, 1_000)]), 70 + 120);
        let mut renewed = life(0.0);
        (0..20).for_each(|_| renewed.renew(Time(0), 0.0));
        assert_eq!(end(renewed, &[]), 1_800);
    }

    #[test]
    fn a_count_that_starts_again_is_no_lull() {
        let mut life = life(0.0);
        life.observe(Time(0) + WINDOW, 9_000);
        assert_eq!((life.observe(Time(0) + 2 * WINDOW, 500), life.pps()), (Stage::Active, 500.0));
    }
}
