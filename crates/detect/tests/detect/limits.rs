use std::time::Duration;

use fastrand::Rng;
use weir_detect::{
    Capture, Learning, MAX_GAUGES, MAX_INCIDENTS, MAX_KEPT, MAX_SAMPLE, MAX_WAITING, Thresholds,
};
use weir_wire::{Headers, Time};

use crate::gate::{Gate, HOST, HOST6, LINK_BPS, Stream, settings, text};
use crate::scoring::{parse, report};
use crate::traffic::*;

#[test]
fn a_flood_over_endless_addresses_fills_the_table_and_hides_no_other_victim() {
    let mut low = settings(100 * LINK_BPS);
    low.host = Thresholds::for_link(1_000_000);
    let mut gate = Gate::new(1, [settings(100_000), low]);
    let carpet = Stream::new(50_000.0, "2001:db8::/32", NTP);
    gate.run(1.0, &[&carpet]);
    assert_eq!(gate.judge.usage().gauges, MAX_GAUGES);
    assert!(gate.delay(0.5, &[&carpet, &Stream::new(300.0, HOST, NTP).for_tenant(1)]).is_some());
    assert_eq!(gate.victims(), ["the whole tenant", HOST]);
    assert_eq!((gate.judge.usage().gauges, gate.judge.usage().lost_draws), (MAX_GAUGES, 0));
    assert!(gate.events.iter().all(|event| event.incident.sample.len() <= MAX_SAMPLE));
}

#[test]
fn incidents_beyond_the_limit_are_counted() {
    let mut gate = Gate::new(1, vec![settings(100_000); MAX_INCIDENTS + 10]);
    let floods: Vec<_> =
        (0..MAX_INCIDENTS as u32 + 10).map(|n| Stream::new(300.0, HOST, NTP).for_tenant(n)).collect();
    gate.run(0.5, &floods.iter().collect::<Vec<_>>());
    assert_eq!(gate.started().len(), MAX_INCIDENTS);
    assert!(gate.judge.usage().unreported >= 10);
}

#[test]
fn a_worker_goes_on_while_the_judge_stands_still() {
    let mut gate = Gate::new(1, [settings(LINK_BPS)]);
    let mut watcher = gate.judge.watcher(&mut || 1);
    let headers = Headers::default();
    (0..20_000).for_each(|n| watcher.watch(Time(n * 10_000_000), 1, |_| (0, &headers)));
    assert_eq!(gate.judge.usage().lost_draws, 20_000 - MAX_WAITING as u64);
    drop(watcher);
    assert!(gate.judge.tick(Time(200_000_000_000)).is_empty() && gate.judge.tick(Time(5)).is_empty());
}

#[test]
fn a_long_capture_is_kept_in_bounded_memory() {
    let (mut capture, flood) = (Capture::default(), packets(10_000, 1, HOST, UDP));
    (0..300_000).for_each(|n| capture.add(Duration::from_micros(n), &flood[n as usize % flood.len()]));
    assert!(capture.sample().len() <= MAX_KEPT && capture.volume().packets == 300_000.0);
}

#[test]
fn no_packet_time_or_setting_causes_a_panic_or_a_rule_that_does_not_parse() {
    for seed in 0..6 {
        let (mut r, to) = (Rng::with_seed(seed), [HOST, HOST6, "0.0.0.0/0"][seed as usize % 3]);
        let mut own = settings([0, u64::MAX][seed as usize % 2]);
        (own.ipv4_prefix_length, own.ipv6_prefix_length) = (r.u8(..), r.u8(..));
        (own.patience, own.hold, own.host.bps) = (Duration::ZERO, Duration::MAX, 0);
        own.learning = Some(Learning { rise: f32::NAN, warm_up: Duration::ZERO, doubling: Duration::ZERO });
        let mut gate = Gate::new(seed, [own]);
        gate.run(1.5, &[&Stream::new(3_000.0, to, junk), &Stream::new(100.0, to, junk).for_tenant(u32::MAX)]);
        gate.victims().first().inspect(|_| _ = parse(&text(&gate.advice())));

        let mut capture = Capture::default();
        for headers in packets(3_000, seed, to, junk) {
            capture.add([Duration::ZERO, Duration::MAX][r.usize(..1 + seed as usize % 2)], &headers);
        }
        let report = report(&capture, None);
        parse(&report.to_rules());
        report.to_html().unwrap();
    }
}
