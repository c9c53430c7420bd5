use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use fastrand::Rng;
use weir_flowspec::Teller;
use weir_flowspec::export::{Export, Follower, Limits, from_rules};
use weir_wire::fragment::{FIRST, LATER};
use weir_wire::{Address, Headers};

use crate::model::routed;
use crate::{exported, filtered, own, random, rules};

#[test]
fn routes_drop_nothing_that_the_filter_passes_and_equal_it_unless_reported() {
    let (mut exact, mut dropped) = (0, 0);
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let (text, packets) = (random::rules(rng), random::packets(rng, 150));
        let export = exported(&text);
        let routes = Vec::from_iter(export.routes.iter().map(|(flow, it)| (flow.clone(), Some(*it))));
        exact += usize::from(export.reports.is_empty() && !routes.is_empty());
        for (packet, due) in packets.iter().zip(filtered(&text, &packets)) {
            let got = routed(&routes, packet);
            dropped += usize::from(got == Some(0));
            let may_pass = !export.reports.is_empty();
            assert!(got == due || (may_pass && got.is_none()), "{got:?} {due:?}\n{text}{export}{packet:?}");

            let shimmed = routed(&routes, &Headers { shimmed: true, ..*packet });
            assert!(shimmed.is_none() || shimmed == due, "with an agent's header\n{text}{export}{packet:?}");
            let fragment = packet.fragment | if packet.fragment & FIRST == 0 { 0 } else { LATER };
            assert_eq!(routed(&routes, &Headers { fragment, ..*packet }), got, "{text}{export}{packet:?}");
            let elsewhere = Address { family: packet.family, bits: packet.dst ^ 1 << 104 };
            assert_eq!(routed(&routes, &Headers { dst: elsewhere.bits, ..*packet }), None);
        }
    }
    assert!(exact > 80 && dropped > 5000, "{exact} exact exports, {dropped} drops");
}

#[test]
fn each_shortfall_is_reported_with_its_cause() {
    let ports = Vec::from_iter((0..100).map(|port| (1000 + 2 * port).to_string())).join(",");
    for (text, routes, cause) in [
        ("drop proto udp sport 123", 2, ""),
        ("limit 1mbit dst 203.0.113.0/25 proto udp port 53", 1, ""),
        ("limit 5kpps per-dst dst 203.0.113.1,203.0.113.9", 2, ""),
        ("allow src 198.51.100.7\ndrop dst 203.0.113.0/24", 32, ""),
        ("drop dst 192.0.2.0/24 ttl 3", 0, ""),
        ("drop ttl <5", 0, "not exported: FlowSpec cannot match `ttl`"),
        (
            "allow dst 203.0.113.0/25 ttl 255\ndrop",
            2,
            "in part: FlowSpec cannot match `ttl` (it gives way to rules:1)",
        ),
        ("drop 50%\ndrop", 0, "rules:1: not exported: FlowSpec cannot drop a share"),
        ("limit 1mbit per-dst", 0, "no limit for each destination"),
        ("limit 1mbit", 2, "each of its 2 routes has the whole rate"),
        ("drop sport 53", 2, "no ports in SCTP"),
        ("drop proto !tcp", 2, "agent's header"),
        (&format!("drop proto udp dport {ports}"), 0, "309 bytes"),
        ("allow src 2001:db8::1,3001::1,8000::1\ndrop", 0, "more than 256 routes (it gives way to rules:1)"),
    ] {
        let export = exported(text);
        let reports = Vec::from_iter(export.reports.iter().map(ToString::to_string));
        assert_eq!(
            (export.routes.len(), reports.len()),
            (routes, usize::from(!cause.is_empty())),
            "{text}: {reports:?}"
        );
        assert!(reports.concat().contains(cause), "{reports:?}");
    }
}

#[test]
fn a_rule_needs_a_destination_and_room() {
    let text = "drop proto gre\ndrop dst 192.0.2.1,192.0.2.5 # \"; }\ndrop dst 192.0.2.9,192.0.2.17\ndrop dst 192.0.2.33";
    let export = from_rules("f", &rules(text), &[], Limits { routes: 3, routes_of_a_rule: 2 }).unwrap();
    let reports = Vec::from_iter(export.reports.iter().map(ToString::to_string));
    assert_eq!(
        reports,
        [
            "f:1: not exported: a route needs a destination: give `dst` or --prefix",
            "f:3: not exported: with it there would be more than 3 routes"
        ]
    );
    assert_eq!(export.routes.len(), 3);
    assert!(!export.to_string().contains('"'));
    assert!(from_rules("f", &rules(text), &own(), Limits { routes: 0, ..Limits::DEFAULT }).is_err());
}

#[test]
fn a_rate_is_rounded_up() {
    for (rate, community) in [("1bit", "0x80060000, 0x3f800000"), ("16777217pps", "0x800c0000, 0x4b800001")] {
        assert!(exported(&format!("limit {rate}")).to_string().contains(community), "{rate}");
    }
}

#[test]
fn a_follower_retries_holds_and_then_withdraws() {
    let (written, said, fails) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()), Cell::new(true));
    let deliver = |text: &str| {
        ensure!(!fails.get(), "full");
        written.borrow_mut().push(text.matches("route flow").count());
        Ok(())
    };
    let say = |line: &str| said.borrow_mut().push(line.to_owned());
    let (mut follower, start) =
        (Follower::new(Duration::from_secs(60), &deliver, Teller::new(&say)), Instant::now());
    let mut round = |second, export: Option<Export>| {
        follower.round(export.ok_or_else(|| anyhow!("gone")), start + Duration::from_secs(second));
        written.borrow().clone()
    };
    assert_eq!(round(0, Some(exported("drop"))), [0; 0]);
    fails.set(false);
    assert_eq!(round(1, Some(exported("drop"))), [2]);
    assert_eq!(round(2, Some(exported("drop"))), [2]);
    assert_eq!(round(61, None), [2]);
    assert_eq!(round(62, None), [2, 0]);
    assert_eq!(round(63, Some(exported("drop"))), [2, 0, 2]);
    assert_eq!(said.borrow().iter().filter(|line| *line == "warning: gone").count(), 1);
}
