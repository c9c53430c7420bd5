//! The default mode, in which admission waits for pressure.

use std::time::Duration;

use weir_engine::{Capacity, Change, Enforcement, TenantSettings};

use crate::harness::*;
use crate::packets::*;

const UNDER_PRESSURE: Enforcement =
    Enforcement::UnderPressure(weir_engine::Trigger { threshold: 1.15, hold: Duration::from_secs(3) });

/// Ten packets a millisecond, which is ten times the link, from 200 sources to a service that is not offered.
fn flood(gate: &mut Node, target: Udp, ms: u32) {
    let packets = (0..10).map(|n| Udp { dport: 19, ..target.nth(1000 + (ms * 10 + n) % 200) }.frame());
    gate.receive(&packets.collect::<Vec<_>>());
}

#[test]
fn in_peacetime_nothing_is_dropped_or_delayed_whatever_the_policy_says() {
    let mut gate = Node::new(settings(2, vec![tenant(1, UNDER_PRESSURE)]));
    let (bulk, unlisted) = (udp(PAIRS[0]), Udp { dport: 19, length: 100, ..udp(PAIRS[1]) });
    gate.run(5000, |gate, _| {
        gate.receive(&[bulk.frame(), unlisted.frame()]);
        assert_eq!(gate.take_sent().len(), 2);
    });
    let decisions = gate.counters().decisions;
    assert_eq!((decisions.granted, decisions.declined, gate.changes.len()), (1, 5, 0));
    assert_eq!(gate.stop(), []);
}

#[test]
fn a_flood_binds_its_target_alone_and_admission_lets_go_after_the_hold_time() {
    for (pair, neighbour) in PAIRS.into_iter().zip(["198.18.1.2", "2001:db8:1::2"]) {
        let mut gate = Node::new(settings(2, vec![tenant(1, UNDER_PRESSURE), tenant(3, UNDER_PRESSURE)]));
        let (client, greedy) = (udp(pair), udp(pair).nth(1));
        let (bystander, other_tenant) = (udp((pair.0, neighbour)), udp(("198.18.9.1", "198.18.3.1")));
        let traffic = |gate: &mut Node, ms: u32| {
            for (packet, period) in [(client, 200), (greedy, 10), (bystander, 2), (other_tenant, 1)] {
                ms.is_multiple_of(period).then(|| gate.send(packet));
            }
        };
        gate.run(400, |gate, ms| (flood(gate, client, ms), traffic(gate, ms)).0);
        assert!(matches!(gate.changes[..], [(ref tenant, None, Change::Engaged { busiest, .. })]
            if tenant == "t1" && busiest == Some(client.dst.into())));

        gate.take_sent();
        gate.run(4000, |gate, ms| (flood(gate, client, ms), traffic(gate, ms)).0);
        let sent = [client, greedy, bystander, other_tenant].map(|packet| gate.sent_of(packet));
        assert_eq!((sent, gate.take_sent().len()), ([20, 40, 2000, 4000], 6060));

        gate.run(2900, traffic);
        assert_eq!(gate.changes.len(), 1);
        gate.run(300, traffic);
        assert_eq!(gate.changes[1..], [("t1".into(), None, Change::Released)]);
        gate.take_sent();
        gate.run(1000, traffic);
        assert_eq!(gate.sent_of(greedy), 100);
        assert_eq!(gate.stop_with_reasons(), ["declined", "over_budget"]);
    }
}

#[test]
fn an_address_is_held_to_its_own_capacity_while_the_link_has_room() {
    let prefix = "198.18.1.1".parse().unwrap();
    let capacities = vec![Capacity { prefix, rate_bps: 8_000_000 }];
    let tenant =
        TenantSettings { link_bps: 1_000_000_000, capacities, proof: None, ..tenant(1, UNDER_PRESSURE) };
    let mut gate = Node::new(settings(1, vec![tenant]));
    let (small, large) = (udp(PAIRS[0]), udp(("198.18.9.1", "198.18.1.2")));
    // 300 granted flows want three times the capacity.
    let traffic = |gate: &mut Node, ms: u32| {
        (0..5).for_each(|n| gate.receive(&[small.nth(1 + (ms * 5 + n) % 300).frame(), large.frame()]));
    };
    gate.run(1000, traffic);
    assert!(matches!(gate.changes[0], (_, engaged, Change::Engaged { .. }) if engaged == Some(prefix)));
    gate.take_sent();
    gate.run(1000, traffic);
    assert_eq!(gate.sent_of(large), 5000);
    let held = gate.take_sent().len() - 5000;
    // At most 99% of the capacity, less what the queue's random early drops leave unused.
    assert!((960..=995).contains(&held), "{held}");
    assert_eq!(gate.stop_with_reasons(), ["over_budget", "granted_channel", "shutdown"]);
}
