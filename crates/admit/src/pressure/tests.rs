use std::time::Duration;

use weir_wire::Time;

use super::*;

struct Link {
    pressure: Pressure,
    meter: Meter,
    governor: Governor,
    now: Time,
    changes: Vec<Change>,
}

impl Link {
    fn new() -> Self {
        let mut rng = fastrand::Rng::with_seed(3);
        let pressure = Pressure::new(65_536, KeyedHash::new(|| rng.u64(..)));
        let trigger = Trigger { threshold: 1.15, hold: Duration::from_secs(5) };
        let (meter, governor) = (Meter::new(&pressure), Governor::new(80_000_000, trigger, Time(0)));
        Self { pressure, meter, governor, now: Time(0), changes: Vec::new() }
    }

    /// Loads are multiples of the link's rate. Admission passes a hundredth of an engaged destination's load.
    fn run(&mut self, periods: u32, loads: &[(u32, f64)]) {
        for _ in 0..periods {
            for &(host, load) in loads {
                let (address, bytes) = (Address::v4(host), (load * 1e6) as u32);
                let bins = self.pressure.bins(address);
                let passed = if self.pressure.engaged(bins).is_some() { bytes / 100 } else { bytes };
                self.meter.record(address, bins, [bytes, passed]);
            }
            self.meter.report(&self.pressure);
            self.now = self.now + Governor::PERIOD;
            self.changes.extend(self.governor.tick(&self.pressure, self.now));
        }
    }

    fn engaged(&self, hosts: std::ops::Range<u32>) -> usize {
        hosts.filter(|&host| self.pressure.engaged(self.pressure.bins(Address::v4(host))).is_some()).count()
    }
}

#[test]
fn a_full_link_and_slow_starts_overshoot_are_no_pressure() {
    let mut link = Link::new();
    let crowd: Vec<_> = (0..500).map(|host| (host, 0.002)).chain([(999, 0.08)]).collect();
    for _ in 0..10 {
        link.run(3, &[(1, 2.0)]);
        link.run(50, &[(1, 1.05)]);
        link.run(50, &crowd);
    }
    assert_eq!(link.changes, []);
}

#[test]
fn a_flood_engages_its_target_alone_within_two_periods() {
    let mut link = Link::new();
    link.run(2, &[(1, 10.0), (2, 1.0)]);
    assert_eq!(link.changes, [Change::Engaged { offered_bps: 880_000_000, busiest: Some(Address::v4(1)) }]);
    link.run(100, &[(1, 10.0), (2, 0.9)]);
    assert_eq!((link.engaged(1..2), link.engaged(2..65_536)), (1, 0));
}

#[test]
fn short_pulses_engage_at_the_second() {
    let mut link = Link::new();
    link.run(1, &[(1, 100.0)]);
    link.run(40, &[]);
    link.run(1, &[(1, 100.0)]);
    assert_eq!(link.engaged(1..2), 1);
}

#[test]
fn a_small_flood_engages_later() {
    let mut link = Link::new();
    link.run(20, &[(1, 1.3)]);
    assert_eq!(link.engaged(1..2), 0);
    link.run(20, &[(1, 1.3)]);
    assert_eq!(link.engaged(1..2), 1);
}

#[test]
fn a_flood_spread_over_many_addresses_engages_them_all() {
    let mut link = Link::new();
    link.run(3, &(0..20_000).map(|host| (host, 0.0005)).collect::<Vec<_>>());
    assert_eq!(link.engaged(0..20_000), 20_000);
}

#[test]
fn admission_holds_through_the_flood_and_releases_after_the_hold_time() {
    let mut link = Link::new();
    link.run(200, &[(1, 10.0)]);
    link.run(49, &[(1, 0.5)]);
    assert_eq!((link.engaged(1..2), link.changes.len()), (1, 1));
    link.run(1, &[(1, 0.5)]);
    assert_eq!((link.engaged(1..2), &link.changes[1..]), (0, &[Change::Released][..]));
}
