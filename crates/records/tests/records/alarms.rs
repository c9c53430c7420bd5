//! Floods are found, whatever the format.

use std::net::IpAddr;

use weir_detect::{Caution, Change, synthesize};

use crate::rig::Rig;
use crate::router::{FLOW_FORMATS, FORMATS, Format, Packet, Router, download, ntp};

/// Downloads that fill a fifth of the link.
fn beside_clients(flood: impl IntoIterator<Item = (Packet, u32)>) -> Vec<(Packet, u32)> {
    (0..4).map(|client| (download(client), 500)).chain(flood).collect()
}

#[test]
fn each_format_names_the_victim_and_the_vector() {
    let tcp = |flags| Packet { proto: 6, flags, length: 60, ports: (50_000, 443), ..ntp("2001:db8:2::7") };
    let floods = [
        (ntp("198.19.0.7"), "198.19.0.7 ntp"),
        (tcp(0x02), "2001:db8:2::7 syn"),
        (tcp(0x04), "2001:db8:2::7 reset"),
        (tcp(0x29), "2001:db8:2::7 odd-flags"),
        (Packet { proto: 1, ports: (0x0800, 0x0800), ..ntp("198.19.0.7") }, "198.19.0.7 icmp"),
    ];
    for format in FORMATS {
        for (flood, expected) in floods {
            let (mut rig, mut router) = (Rig::new(), Router::new(format, 1_000));
            router.active_ms = 5_000;
            router.run(&mut rig, 30, |second| beside_clients((second >= 20).then_some((flood, 60_000))));
            assert_eq!(rig.incidents(), [expected], "{format:?}");
            let timeout = if format == Format::Sflow { 1_000 } else { 5_000 };
            let delay = rig.times(Change::Started)[0] - 20_000 - timeout;
            assert!(delay <= 2_000, "{format:?} {expected} {delay}");
        }
    }
}

#[test]
fn one_record_among_thousands_is_an_alarm_with_its_true_rate_and_a_rule() {
    let (mut rig, mut router) = (Rig::new(), Router::new(Format::V9, 1));
    router.active_ms = 2_000;
    let crowd = (0..3_000).map(|client| (download(client), 1));
    router.run(&mut rig, 2, |_| crowd.clone().chain([(ntp("198.19.0.7"), 500_000)]).collect());
    rig.wait(4_000);
    assert_eq!(rig.incidents(), ["198.19.0.7 ntp"]);
    let incident = rig.judge.incidents().next().unwrap();
    assert!((450e3..501e3).contains(&incident.peak.pps), "{}", incident.peak);
    let advice = synthesize(&rig.judge.evidence(incident).unwrap(), &[], Caution::default());
    assert!(advice.rules().next().unwrap().starts_with("drop dst 198.19.0.7/32 proto udp sport 123"));
}

#[test]
fn a_flood_of_one_packet_flows_over_a_prefix_is_one_incident() {
    for format in FLOW_FORMATS {
        let (mut rig, mut router) = (Rig::new(), Router::new(format, 1_000));
        router.inactive_ms = 3_000;
        let syn =
            |n: u32| Packet { dst: IpAddr::from([198, 19, 1, n as u8]), flags: 2, length: 40, ..download(n) };
        router.run(&mut rig, 10, |second| (0..100).map(|n| (syn(second * 100 + n), 1_000)).collect());
        assert_eq!(rig.incidents(), ["198.19.1.0/24 syn"], "{format:?}");
    }
}

#[test]
fn a_lasting_attack_is_one_incident_however_seldom_it_is_exported() {
    for (format, active_s, keeps_start) in
        [(Format::V9, 120, false), (Format::IpfixUptime, 60, true), (Format::Ipfix, 600, false)]
    {
        let (mut rig, mut router) = (Rig::new(), Router::new(format, 100));
        (router.active_ms, router.keeps_start) = (active_s * 1_000, keeps_start);
        router.run(&mut rig, 1_200, |_| vec![(ntp("198.19.0.7"), 5_000)]);
        assert_eq!((rig.incidents().len(), rig.times(Change::Ended).len()), (1, 0), "{format:?}");
        router.run(&mut rig, 2 * active_s + 80, |_| vec![]);
        assert_eq!((rig.incidents().len(), rig.times(Change::Ended).len()), (1, 1), "{format:?}");
    }
}

#[test]
fn an_incident_outlasts_the_pause_in_which_the_delay_grows() {
    let (mut rig, mut router) = (Rig::new(), Router::new(Format::V9, 1));
    (router.active_ms, router.inactive_ms) = (120_000, 1_000);
    let short = |second| Packet { ports: (123, 1_024 + second as u16), ..ntp("198.19.0.7") };
    router.run(&mut rig, 300, |second| beside_clients([(short(second), 5_000)]));
    assert_eq!((rig.incidents().len(), rig.times(Change::Ended).len()), (1, 0));
    assert!(rig.times(Change::Started)[0] < 4_000 && rig.counts().delay_ms > 120_000);
}

#[test]
fn the_delay_shrinks_again_and_no_rate_grows_meanwhile() {
    let (mut rig, mut router) = (Rig::new(), Router::new(Format::V9, 1));
    router.run(&mut rig, 61, |_| vec![(download(1), 9_000)]);
    router.active_ms = 2_000;
    router.run(&mut rig, 1_800, |_| vec![(download(1), 9_000)]);
    assert!(rig.counts().delay_ms < 3_000);
    rig.assert_quiet(89.0..95.0);
}

#[test]
fn learned_limits_apply_to_records() {
    let (mut rig, mut router) = (Rig::new(), Router::new(Format::Ipfix, 1));
    router.active_ms = 5_000;
    router.run(&mut rig, 330, |_| beside_clients([]));
    router.run(&mut rig, 15, |_| beside_clients([(ntp("198.19.0.7"), 800)]));
    assert_eq!(rig.incidents(), ["198.19.0.7 ntp"]);
    assert!(rig.events[0].1.incident.cause.is_learned);
}

#[test]
fn a_record_that_began_an_hour_ago_delays_no_other() {
    let (mut rig, mut lasting) = (Rig::new(), Router::new(Format::V9, 1));
    lasting.active_ms = 3_600_000;
    lasting.run(&mut rig, 3_602, |_| vec![(download(1), 1)]);
    assert_eq!(rig.counts().counted, 1);
    lasting.active_ms = 2_000;
    lasting.run(&mut rig, 10, |_| vec![(ntp("198.19.0.7"), 60_000)]);
    assert_eq!(rig.incidents(), ["198.19.0.7 ntp"]);
}
