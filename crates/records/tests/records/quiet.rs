//! What exporters do to ordinary traffic raises no alarm, and the judge still sees that traffic.

use std::net::SocketAddr;

use weir_records::{Exporter, Reason};

use crate::rig::{FROM, Rig, exporter};
use crate::router::{FLOW_FORMATS, FORMATS, Format, Packet, Router, data, download, ntp, sample};

/// 96 Mbit/s from too many sources to pass for a transfer. Twice as much is an alarm.
fn busy(_: u32) -> Vec<(Packet, u32)> {
    (0..24).map(|client| (download(client), 400)).collect()
}

/// The same, with half of it in flows of one second.
fn mixed(second: u32) -> Vec<(Packet, u32)> {
    (0..24).map(|n| (download(if n < 12 { n } else { second * 24 + n }), 400)).collect()
}

fn pair(format: Format, rate: u32) -> (Rig, Router) {
    (Rig::new(), Router::new(format, rate))
}

#[test]
fn long_and_short_flows_that_take_turns_do_not_add_up() {
    for format in FLOW_FORMATS {
        let (mut rig, mut router) = pair(format, 1);
        router
            .run(&mut rig, 280, |second| vec![(download(if second % 90 < 60 { 0 } else { second }), 9_600)]);
        rig.assert_quiet(95.0..100.0);
    }
}

#[test]
fn a_flush_and_a_restart_are_no_burst() {
    for format in FORMATS {
        let (mut rig, mut router) = pair(format, 400);
        for seconds in [100, 7, 59, 70] {
            router.run(&mut rig, seconds, mixed);
            router.restart(&mut rig);
        }
        router.run(&mut rig, 80, |_| vec![]);
        rig.assert_quiet(95.0..125.0);
        assert!((0.9..1.001).contains(&(rig.packets / (236.0 * 9_600.0))), "{format:?} {}", rig.packets);
        assert!(rig.counts().restarts >= 3, "{format:?}");
    }
}

#[test]
fn templates_from_before_a_restart_are_not_used() {
    for format in FLOW_FORMATS {
        let (mut rig, mut router) = pair(format, 1);
        router.active_ms = 5_000;
        router.run(&mut rig, 20, busy);
        router.restart(&mut rig);
        (router.swaps_counts, router.sends_templates) = (true, false);
        router.run(&mut rig, 10, busy);
        assert_eq!(rig.ignored(), [(Reason::NoTemplate, 48)], "{format:?}");
        router.sends_templates = true;
        router.run(&mut rig, 10, busy);
        assert_eq!((rig.counts().restarts, rig.counts().counted), (1, 6 * 24));
        rig.assert_quiet(95.0..100.0);
    }
}

#[test]
fn traffic_that_was_hidden_during_the_warm_up_is_no_rise() {
    let hide: [fn(&mut Router, bool); 3] = [
        |router, is_hidden| router.sends_templates = !is_hidden,
        |router, is_hidden| router.announced = (!is_hidden).then_some(100),
        |router, is_hidden| router.copies = (!is_hidden).into(),
    ];
    for hide in hide {
        let (mut rig, mut router) = pair(Format::V9, 100);
        hide(&mut router, true);
        router.run(&mut rig, 400, busy);
        assert!(rig.peak_bps < 1e6);
        hide(&mut router, false);
        router.run(&mut rig, 130, busy);
        rig.assert_quiet(95.0..100.0);
    }
}

#[test]
fn a_rate_that_is_never_stated_or_is_wrong_can_be_configured() {
    for (format, announced) in [(Format::V9, None), (Format::Ipfix, Some(5_000))] {
        let mut rig = Rig::with(Exporter { sampling: Some(100), ..exporter() }, 100_000_000);
        let mut router = Router::new(format, 100);
        router.announced = announced;
        router.run(&mut rig, 70, busy);
        rig.assert_quiet(95.0..100.0);
        assert_eq!((rig.counts().sampling, rig.counts().without_rate), (Some(100), 0));
    }
}

#[test]
fn a_change_of_rate_overstates_nothing() {
    for (format, old, new) in [(Format::V9, 10, 400), (Format::Ipfix, 400, 10), (Format::Sflow, 400, 100)] {
        let (mut rig, mut router) = pair(format, old);
        router.run(&mut rig, 70, mixed);
        // A lower rate is announced late, when short flows that were sampled at it are already waiting.
        router.rate = new;
        router.run(&mut rig, if new < old { 40 } else { 0 }, mixed);
        router.announced = Some(new);
        router.run(&mut rig, 110, mixed);
        rig.assert_quiet(95.0..100.0);
        assert_eq!(rig.counts().sampling, Some(new));
    }
}

#[test]
fn a_few_samples_at_a_high_rate_are_no_alarm() {
    for format in FORMATS {
        let (mut rig, mut router) = pair(format, 10_000);
        router.active_ms = 1_000;
        let samples = |second| [(10, 1), (50, 12)].iter().find(|own| own.0 == second).map_or(0, |own| own.1);
        router.run(&mut rig, 60, |second| vec![(ntp("198.19.0.7"), samples(second) * 10_000)]);
        rig.assert_quiet(400.0..450.0);
    }
}

#[test]
fn wrapping_counters_are_no_restart() {
    for format in FORMATS {
        let (mut rig, mut router) = pair(format, 400);
        (router.uptime_ms, router.sequence) = (u32::MAX - 90_000, u32::MAX - 40);
        router.run(&mut rig, 180, busy);
        router.run(&mut rig, 65, |_| vec![]);
        rig.assert_quiet(95.0..100.0);
        assert_eq!((rig.counts().restarts, rig.ignored()), (0, vec![]));
        assert!((0.99..1.001).contains(&(rig.packets / (180.0 * 9_600.0))), "{format:?} {}", rig.packets);
    }
}

#[test]
fn a_wrong_clock_that_is_set_right_does_no_harm() {
    for format in FLOW_FORMATS {
        let (mut rig, mut router) = pair(format, 1);
        (router.active_ms, router.inactive_ms) = (15_000, 5_000);
        for date_ms in [5_000_000, 1_700_000_000_000, 1_699_999_970_000, 1_700_003_600_000] {
            router.date_ms = date_ms;
            let before = rig.packets;
            router.run(&mut rig, 40, busy);
            assert!(rig.packets - before > 20.0 * 9_600.0, "{format:?}");
        }
        rig.assert_quiet(95.0..100.0);
    }
}

#[test]
fn datagrams_that_were_held_up_are_no_burst() {
    for held_ms in [4_000, 25_000] {
        let (mut rig, mut router) = pair(Format::Sflow, 400);
        router.run(&mut rig, 5, busy);
        let sample = sample(download(1), 400, 0);
        let backlog: Vec<_> = (1..=held_ms / 1_000)
            .map(|n| router.message(rig.now_ms + n * 1_000, &vec![sample.clone(); 24]))
            .collect();
        rig.wait(held_ms);
        backlog.iter().for_each(|datagram| rig.send(datagram));
        router.run(&mut rig, 40, busy);
        rig.assert_quiet(95.0..100.0);
    }
}

#[test]
fn copies_of_datagrams_count_once() {
    for format in FORMATS {
        let (mut rig, mut router) = pair(format, 400);
        router.copies = 3;
        router.run(&mut rig, 70, busy);
        rig.assert_quiet(95.0..100.0);
        assert_eq!(rig.ignored(), [(Reason::Duplicate, rig.counts().datagrams / 3 * 2)]);
    }
}

#[test]
fn packets_that_are_reported_in_and_out_count_once_and_egress_alone_counts() {
    for format in FORMATS {
        for directions in [&[true, false][..], &[true]] {
            let (mut rig, mut router) = pair(format, 400);
            let both = |(packet, count)| {
                directions.iter().map(move |&is_egress| (Packet { is_egress, ..packet }, count))
            };
            router.run(&mut rig, 70, |second| busy(second).into_iter().flat_map(both).collect());
            rig.assert_quiet(95.0..100.0);
        }
    }
}

#[test]
fn only_listed_exporters_and_interfaces_count() {
    for format in FORMATS {
        let mut rig = Rig::with(Exporter { interfaces: vec![7, 1], ..exporter() }, 100_000_000);
        let mut router = Router::new(format, 400);
        let inner = (Packet { input: 2, ..ntp("198.19.0.7") }, 20_000);
        router.run(&mut rig, 70, |second| [busy(second), vec![inner, (ntp("198.19.99.7"), 20_000)]].concat());
        let reasons: Vec<_> = rig.ignored().into_iter().map(|(reason, _)| reason).collect();
        assert_eq!(reasons, [Reason::OtherInterface, Reason::NoTenant]);
        rig.collector.configure(vec![Exporter { address: [198, 18, 255, 2].into(), ..exporter() }]);
        router.run(&mut rig, 70, |_| vec![(ntp("198.19.0.7"), 20_000)]);
        assert!(rig.collector.counts().unlisted >= 70 && rig.counts().datagrams == 0);
        rig.assert_quiet(95.0..100.0);
    }
}

#[test]
fn templates_outlive_a_reload_and_belong_to_their_port() {
    let (mut rig, mut router) = pair(Format::V9, 1);
    let fields = download(1).fields(10);
    rig.send(&router.message(0, &[router.template(256, &fields)]));
    rig.collector.configure(vec![Exporter { sampling: Some(2), ..exporter() }]);
    let mapped = "::ffff:198.18.255.1".parse().unwrap();
    rig.send_from(SocketAddr::new(mapped, FROM.port()), &router.message(0, &[data(256, &fields)]));
    rig.send_from(SocketAddr::new(FROM.ip(), 1), &router.message(0, &[data(256, &fields)]));
    assert_eq!((rig.counts().counted, rig.ignored()), (1, vec![(Reason::NoTemplate, 1)]));
}

#[test]
fn the_union_of_a_connections_flags_is_no_flood() {
    // Whole; reset after its FIN; with urgent data; the ACKs of an upload; from hardware that reports no flags.
    for flags in [0x1b, 0x1f, 0x16, 0x3b, 0x12, 0xd2, 0x14, 0] {
        let (mut rig, mut router) = pair(Format::V9, 1);
        router.active_ms = 2_000;
        router.run(&mut rig, 6, |_| vec![(Packet { flags, length: 52, ..download(1) }, 100_000)]);
        rig.assert_quiet(41.0..43.0);
    }
}

#[test]
fn two_sequences_in_one_stream_are_not_endless_restarts() {
    let (mut rig, mut router) = pair(Format::Ipfix, 1);
    for second in 0..10 {
        router.sequence = if second % 2 == 0 { 90_000 + second } else { second };
        router.run(&mut rig, 1, busy);
    }
    assert_eq!(rig.counts().restarts, 1);
}

#[test]
fn an_uptime_that_stands_still_does_not_put_two_seconds_in_one() {
    let (mut rig, mut router) = pair(Format::Sflow, 400);
    router.run(&mut rig, 5, busy);
    router.uptime_ms -= 1_000;
    router.run(&mut rig, 1, busy);
    router.uptime_ms += 1_000;
    router.run(&mut rig, 5, busy);
    rig.assert_quiet(95.0..100.0);
}
