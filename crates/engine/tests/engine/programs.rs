//! Grants that a program enforces.

use std::sync::Arc;

use weir_engine::{Enforcement, PoliceSettings, Policy, Programs, Receipts, Role, Settings};
use weir_wire::{Decision, Grant, ProgramId, Terms, shim};

use crate::harness::*;
use crate::packets::*;

/// Loads each shipped program under another name.
fn programs(names: &[(&str, &str)]) -> Arc<Programs> {
    let load = |shipped| Arc::new(weir_enforce::shipped(shipped).unwrap().unwrap());
    Arc::new(names.iter().map(|&(name, shipped)| (ProgramId::of(name), load(shipped))).collect())
}

/// Every flow gets ten packets a second to UDP port 80 for two seconds, enforced by the program "mine".
fn with_program(mut settings: Settings, shipped: Option<&str>) -> Settings {
    let terms = Terms {
        program: ProgramId::of("mine"),
        secondary_bps: 4000,
        params: Terms::ports(&[80], &[]).unwrap(),
    };
    let grant = Grant { terms: Some(terms), ..Grant::new(80_000, 4000, 2000) };
    settings.tenants[0].policy = Policy::new(&[(matches(""), Decision::Grant(grant))], 0);
    Settings { programs: programs(shipped.map(|shipped| ("mine", shipped)).as_slice()), ..settings }
}

fn gate(shipped: Option<&str>) -> Node {
    Node::new(with_program(settings(2, vec![tenant(1, Enforcement::Always)]), shipped))
}

#[test]
fn a_remote_grantors_terms_reach_the_gates_program() {
    for ((ends, ipip), pair) in tunnels().zip(PAIRS.repeat(2)) {
        let [gate, grantor] = [Role::Gate, Role::Grantor]
            .map(|role| with_program(tunnelled(role, 2, ends, ipip), Some("udp-services")));
        let mut net = Pair::of(Node::new(gate), Node::with_seed(grantor, 2), ends);
        [80, 80, 81, 80].into_iter().for_each(|dport| net.send(Udp { dport, ..udp(pair) }));
        assert_eq!(net.delivered.len(), 3);
        assert_eq!(net.stop(), [vec![("unwanted", 1)], vec![]]);
    }
}

#[test]
fn a_bare_shim_earns_no_decision_and_passes_a_program() {
    let mut settings = with_program(settings(2, vec![tenant(1, Enforcement::Always)]), Some("udp-services"));
    settings.tenants[0].police =
        Some(PoliceSettings { receipts: Receipts::Agent, ..PoliceSettings::default() });
    let (mut gate, client) = (Node::new(settings), udp(PAIRS[0]));
    let bare = [crate::shims::shimmed(client, shim::BARE, shim::Kind::Request, shim::Tag::NONE)];
    gate.receive(&bare);
    assert_eq!(gate.counters().decisions, Default::default());
    gate.send(client);
    gate.wait(50);
    gate.receive(&bare);
    assert_eq!((gate.take_sent().len(), gate.stop()), (3, vec![]));
}

#[test]
fn debt_outlasts_the_grant_and_then_ends() {
    let mut gate = gate(Some("grantedv2"));
    gate.run(60, |gate, _| gate.send(udp(PAIRS[0])));
    gate.wait(2500);
    gate.take_sent();
    // The first is the request for a new grant.
    gate.run(3, |gate, _| gate.send(udp(PAIRS[0])));
    assert_eq!((gate.take_sent().len(), gate.counters().decisions.granted), (1, 2));
    gate.wait(4000);
    gate.run(3, |gate, _| gate.send(udp(PAIRS[0])));
    assert_eq!(gate.take_sent().len(), 3);
    assert_eq!(gate.stop_with_reasons(), ["over_budget"]);
}

#[test]
fn a_flow_does_not_inherit_the_debt_of_the_one_it_replaces() {
    let settings = with_program(settings(1, vec![tenant(1, Enforcement::Always)]), Some("grantedv2"));
    let mut gate = Node::new(Settings { flows: 1, ..settings });
    for source in (0..100).map(|n| udp(PAIRS[0]).nth(n)) {
        gate.run(60, |gate, _| gate.send(source));
        assert!(gate.sent_of(source) >= 5);
    }
    assert_eq!(gate.stop_with_reasons(), ["over_budget"]);
}

#[test]
fn a_replaced_program_takes_over_its_flows_at_once() {
    let mut gate = gate(Some("granted"));
    gate.run(2, |gate, _| gate.send(udp(PAIRS[0])));
    let newer = programs(&[("other", "web"), ("mine", "declined")]);
    gate.set_programs(&Arc::new(programs(&[("mine", "granted")]).extended(&newer).unwrap()));
    gate.send(udp(PAIRS[0]));
    assert_eq!(gate.take_sent().len(), 2);
    assert_eq!(gate.stop(), [("unwanted", 1)]);
}

#[test]
fn a_grant_whose_program_is_missing_keeps_its_rate() {
    let mut gate = gate(None);
    gate.run(10, |gate, _| gate.send(udp(PAIRS[0])));
    assert_eq!((gate.take_sent().len(), gate.counters().decisions.unenforced), (1 + 4, 1));
    assert_eq!(gate.stop(), [("over_budget", 5)]);
}
