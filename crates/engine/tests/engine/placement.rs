//! A gate that is one of many: its cells, and its share of a link.

use weir_engine::*;
use weir_place::{Cell, within};

use crate::harness::*;
use crate::packets::*;

const RULES: &str =
    "allow dst 198.18.1.1 dport 1\ndrop dst 198.18.1.200 dport 2\ndrop dport 1\ndrop 50% dport 3";

fn amend(node: &mut Node, amendment: Amendment) {
    let mut plan = Plan::clone(&node.plan);
    plan.amend(amendment, &mut || 1);
    node.set_plan(plan);
}

#[test]
fn cells_change_no_verdict_and_count_their_bytes_and_the_packets_outside_them() {
    let hosted =
        || TenantSettings { rules: rules(RULES), filter_key: [9; 16], ..tenant(1, Enforcement::Never) };
    let mut node = Node::new(settings(2, vec![hosted()]));
    let packet = |n: u16| Udp {
        dport: n % 4,
        sport: n,
        ..udp((PAIRS[0].0, ["198.18.1.1", "198.18.1.200"][usize::from(n / 4 % 2)]))
    };
    let passed = |node: &mut Node| {
        node.receive(&(0..64).map(|n| packet(n).frame()).collect::<Vec<_>>());
        node.take_sent()
    };
    let (before, cells) = (passed(&mut node), [Cell::to("198.18.1.0/25".parse().unwrap())]);
    amend(&mut node, Amendment::Cells(0, Some((&cells, &within(&rules(RULES), &cells)))));
    assert_eq!(passed(&mut node), before);
    assert_eq!(node.plan.cells(0).unwrap().read(), (vec![32_000], 32));
    let hits: Vec<_> = node.plan.configured_rules(0).unwrap().hits().collect();
    assert_eq!(hits, [(1, 8), (3, 0), (4, 8)]);

    let next = |tenant| node.plan.succeeded(settings(2, vec![tenant]), &mut || 2).unwrap();
    assert!(next(hosted()).cells(0).is_some());
    assert!(next(TenantSettings { rules: rules("drop"), ..hosted() }).cells(0).is_none());
}

#[test]
fn a_gate_fills_only_its_share_of_a_link_also_after_a_reload() {
    let generous = || {
        let grant = weir_wire::Decision::Grant(weir_wire::Grant::new(1 << 30, 100_000, 20_000));
        TenantSettings { policy: Policy::constant(grant), proof: None, ..tenant(1, Enforcement::Always) }
    };
    let mut node = Node::new(settings(1, vec![generous()]));
    let second = |node: &mut Node| {
        node.run(1000, |node, _| (0..2).for_each(|_| node.send(udp(PAIRS[0]))));
        node.take_sent().len()
    };
    assert!(second(&mut node) > 900);
    amend(&mut node, Amendment::LinkShare(0, 0.25));
    node.set_plan(node.plan.succeeded(settings(1, vec![generous()]), &mut || 2).unwrap());
    let sent = second(&mut node);
    assert!((200..300).contains(&sent), "{sent}");
}
