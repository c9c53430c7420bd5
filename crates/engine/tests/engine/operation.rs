//! Changing, watching and restarting a gate that runs.

use std::sync::Arc;

use weir_engine::*;
use weir_wire::{Decision, Grant, Link, Prefix, ProgramId, Rank, Terms, tcp};

use crate::harness::*;
use crate::packets::*;
use crate::siege::{Siege, generous};

fn random() -> impl FnMut() -> u64 {
    let mut rng = fastrand::Rng::with_seed(7);
    move || rng.u64(..)
}

fn amend(gate: &mut Node, amendment: Amendment) {
    let mut plan = Plan::clone(&gate.plan);
    plan.amend(amendment, &mut random());
    gate.set_plan(plan);
}

fn explain(gate: &Node, frame: &[u8]) -> Explanation {
    let headers = weir_wire::parse(Link::Ethernet, frame).unwrap().unwrap();
    let all =
        gate.workers.iter().filter_map(|worker| worker.gate().unwrap().explain(gate.now, &headers, frame));
    all.max_by_key(|explanation| explanation.flow.is_some()).unwrap()
}

fn flows(gate: &Node) -> Vec<FlowReport> {
    gate.workers
        .iter()
        .flat_map(|worker| worker.gate().unwrap().report_flows(gate.now, 0..usize::MAX))
        .collect()
}

#[test]
fn a_thousand_changes_under_a_flood_lose_no_granted_packet() {
    let mut siege = Siege::new(PAIRS[0], vec![generous(1)]);
    let client = siege.client;
    siege.gate.run(500, |gate, ms| gate.send(Udp { length: 100, ..client.nth(ms % 5) }));
    siege.wait(500);
    siege.clear();
    siege.run(1000, |siege, ms| {
        let gate = &mut siege.gate;
        if ms % 2 == 0 {
            // Bursts, so that some are always queued.
            gate.receive(&(0..5).map(|n| client.nth(n).frame()).filter(|_| ms % 20 == 0).collect::<Vec<_>>());
            amend(gate, Amendment::Rules(Some(0), &rules(&format!("drop dport {}", 1000 + ms))));
        } else {
            let mut tenants = vec![generous(2 + (ms % 7) as u8), generous(1)];
            tenants[1].link_bps += u64::from(ms / 500) * 100_000;
            let settings = Settings { flows: 1000, ..settings(2, tenants) };
            gate.set_plan(gate.plan.succeeded(settings, &mut random()).unwrap());
        }
    });
    assert_eq!([0, 1, 2, 3, 4].map(|n| siege.delivered_of(client.nth(n))), [50; 5]);
    assert!(
        siege.delivered_bytes < 250 * 1060 + 100_000,
        "admission stayed engaged: {}",
        siege.delivered_bytes
    );
    siege.gate.stop();
}

#[test]
fn tenants_come_and_go_and_keep_their_index() {
    let own = |numbers: &[u8]| settings(2, numbers.iter().map(|&n| tenant(n, Enforcement::Always)).collect());
    let mut gate = Node::new(own(&[1, 2]));
    let to = |n: u8| udp(("198.18.9.1", &format!("198.18.{n}.1")));
    for (numbers, indices) in [([3, 2], [(1, "t2"), (2, "t3")]), ([1, 3], [(0, "t1"), (2, "t3")])] {
        // What is queued for a tenant that goes is still delivered.
        gate.receive(&(0..8).map(|n| to(2).nth(n).frame()).collect::<Vec<_>>());
        gate.set_plan(gate.plan.succeeded(own(&numbers), &mut random()).unwrap());
        assert!(gate.plan.tenants(gate.now).iter().map(|tenant| (tenant.index, tenant.name)).eq(indices));
        gate.wait(200);
        assert_eq!(gate.take_sent().len(), 8);
        (1..=3).for_each(|n| gate.send(to(n)));
        gate.wait(200);
        assert_eq!([1, 2, 3].map(|n| gate.sent_of(to(n)) == 1), [1, 2, 3].map(|n| numbers.contains(&n)));
        gate.take_sent();
    }
    let larger = gate.plan.succeeded(Settings { flows: 1 << 20, ..own(&[1]) }, &mut random());
    assert_eq!(larger.err(), Some(NeedsRestart("`flows`")));
    assert_eq!(gate.stop(), [("no_tenant", 2)]);
}

#[test]
fn monitor_mode_forwards_everything_at_once_and_counts_what_it_would_drop() {
    let mut counts = Vec::new();
    for monitors in [true, false] {
        let tenant =
            TenantSettings { monitors, rules: rules("drop dport 7"), ..tenant(1, Enforcement::Always) };
        let (mut gate, client) = (Node::new(settings(2, vec![tenant])), udp(PAIRS[0]));
        gate.send(client);
        gate.run(1000, |gate, ms| {
            let others = [Udp { dport: 7, ..client }.frame(), Udp { dport: 19, ..client.nth(1) }.frame()];
            gate.receive(
                &[&others[..], &[client.frame(), client.nth(10 + ms).segment(tcp::SYN | tcp::PSH, 1)]]
                    .concat(),
            );
            assert!(
                !monitors || gate.world.sent.iter().filter(|sent| sent.0 == 1).count() as u32 == 5 + 4 * ms
            );
        });
        let TenantCounters { forwarded, dropped, pardoned } = gate.tenant_counters(0);
        assert_eq!(forwarded.packets, gate.counters().forwarded);
        counts.push(if monitors { pardoned } else { dropped }.map(|volume| volume.packets));
        assert_eq!(gate.stop().is_empty(), monitors);
    }
    for reason in [Reason::Rule, Reason::OverBudget, Reason::Declined, Reason::Challenged] {
        let [would, did] = [0, 1].map(|run| counts[run][reason as usize]);
        assert!(did > 900 && would.abs_diff(did) < 20, "{reason:?}: {would} and {did}");
    }
}

#[test]
fn a_grantor_drops_nothing_that_a_gate_monitors() {
    let mut net = Pair::new(1, ENDS[0], false);
    amend(&mut net.gate, Amendment::Monitor(0, true));
    (0..3).for_each(|_| net.send(Udp { dport: 19, ..udp(PAIRS[0]) }));
    assert_eq!(
        (net.delivered.len(), net.gate.tenant_counters(0).pardoned[Reason::Declined as usize].packets),
        (3, 2)
    );
    assert_eq!(net.stop(), [[], []]);
}

#[test]
fn an_exempt_source_or_destination_passes_rules_and_admission() {
    let tenant = TenantSettings { rules: rules("drop dport 19"), ..tenant(1, Enforcement::Always) };
    let mut gate = Node::new(settings(2, vec![tenant]));
    let packets = [PAIRS[0], ("198.18.9.2", "198.18.1.2"), ("198.18.9.2", "198.18.1.1")]
        .map(|pair| Udp { dport: 19, ..udp(pair) });
    amend(
        &mut gate,
        Amendment::Exempt(
            Some(0),
            &[Prefix::host(packets[0].src.into()), Prefix::host(packets[1].dst.into())],
        ),
    );
    gate.run(100, |gate, ms| gate.send(packets[ms as usize % 3]));
    assert_eq!(packets.map(|packet| gate.sent_of(packet)), [34, 33, 0]);
    assert!(explain(&gate, &packets[0].frame()).exempt);
    amend(&mut gate, Amendment::Exempt(Some(0), &[]));
    gate.send(packets[0]);
    assert_eq!(gate.stop(), [("rule", 34)]);
}

#[test]
fn an_explanation_is_what_then_happens_and_spends_nothing() {
    let tenant = TenantSettings { rules: rules("\ndrop dport 7"), ..tenant(1, Enforcement::Always) };
    let (mut gate, client) = (Node::new(settings(2, vec![tenant])), udp(PAIRS[1]));
    let ruled = explain(&gate, &Udp { dport: 7, ..client }.frame());
    assert_eq!((ruled.outcome, ruled.rule), (Err(Reason::Rule), Some(2)));
    let first = explain(&gate, &client.frame());
    assert!(matches!(
        (first.outcome, first.flow, first.decision),
        (Ok(Rank::Request(_)), None, Some(Decision::Grant(_)))
    ));
    gate.send(client);
    for _ in 0..4 {
        assert!((0..10).all(|_| explain(&gate, &client.frame()).outcome == Ok(Rank::Budgeted)));
        gate.send(client);
    }
    let spent = explain(&gate, &client.frame());
    assert_eq!(
        (spent.outcome, spent.flow.map(|flow| flow.state)),
        (Err(Reason::OverBudget), Some(FlowState::Granted))
    );
    gate.send(client);
    assert_eq!(gate.stop(), [("over_budget", 1)]);

    let mut siege = Siege::new(PAIRS[0], vec![generous(1)]);
    siege.wait(700);
    assert_eq!(explain(&siege.gate, &siege.client.segment(tcp::SYN, 1)).outcome, Err(Reason::Challenged));
}

#[test]
fn rules_count_their_hits_and_a_rare_drop_is_sampled_amid_a_flood() {
    let tenant = TenantSettings {
        rules: rules("drop dport 7\nlimit 1pps dport 8\nallow dport 80"),
        ..tenant(1, Enforcement::Never)
    };
    let (mut gate, client) = (Node::new(settings(1, vec![tenant])), Udp { length: 100, ..udp(PAIRS[0]) });

    gate.run(1000, |gate, ms| {
        gate.receive(
            &(0..20).map(|n| Udp { dport: 7, ..client.nth(1 + ms * 20 + n) }.frame()).collect::<Vec<_>>(),
        );
        gate.receive(&[Udp { dport: 8, ..client }.frame(), client.frame()]);
    });
    assert!(gate.plan.configured_rules(0).unwrap().hits().eq([(1, 20_000), (2, 1000), (3, 1000)]));
    let drawn: Vec<_> = gate.world.samples.iter().filter(|sample| sample.1.is_some()).collect();
    let estimate: u32 = drawn.iter().filter_map(|sample| sample.1).sum();
    assert!(drawn.len() < 2000 && estimate.abs_diff(22_000) < 1500, "{} for {estimate}", drawn.len());
    let forwarded = drawn.iter().find(|sample| sample.0 == Fate::Forwarded && sample.2 == Some(3)).unwrap();
    assert_eq!(forwarded.3, Udp { ttl: 63, ..client }.frame()[14..]);
    assert!(gate.world.samples.len() - drawn.len() <= 1 + 100 + 20);

    let rare = Udp { dport: 8, ..client.nth(30_000) };
    gate.world.samples.clear();
    gate.send(rare);
    assert!(matches!(gate.world.samples[..], [(Fate::Dropped(Reason::Limit), _, Some(2), _)]));
    gate.wait(300);
    gate.run(300, |gate, _| gate.send(client));
    assert_eq!(gate.world.samples.last().unwrap().1, Some(1), "in quiet times every packet is drawn");
}

#[test]
fn what_is_added_for_all_tenants_comes_before_a_tenants_own_and_outlasts_new_settings() {
    let own = || settings(2, vec![TenantSettings { rules: rules("drop"), ..tenant(1, Enforcement::Never) }]);
    let (mut gate, client) = (Node::new(own()), udp(PAIRS[0]));
    amend(&mut gate, Amendment::Rules(None, &rules("drop dport 1").renumbered(|_| 50)));
    amend(&mut gate, Amendment::Rules(Some(0), &rules("allow dport 1,2").renumbered(|_| 60)));
    amend(&mut gate, Amendment::Exempt(Some(0), &[Prefix::host(client.nth(1).src.into())]));
    gate.set_plan(gate.plan.succeeded(own(), &mut random()).unwrap());
    let packets =
        [(0, 1), (0, 2), (0, 3), (1, 1), (1, 3)].map(|(n, dport)| Udp { dport, ..client.nth(n) }.frame());
    let found = packets
        .each_ref()
        .map(|frame| explain(&gate, frame))
        .map(|found| (found.rule, found.outcome.is_ok()));
    assert_eq!(
        found,
        [(Some(50), false), (Some(60), true), (Some(1), false), (Some(50), false), (None, true)]
    );
    gate.receive(&packets);
    assert!(gate.plan.added_rules(None).next().unwrap().hits().eq([(50, 2)]));
    assert_eq!(gate.stop(), [("rule", 3)]);
}

#[test]
fn flows_can_be_listed_and_forgotten() {
    let (mut gate, client) = (Node::new(settings(3, vec![tenant(1, Enforcement::Always)])), udp(PAIRS[0]));
    gate.run(1000, |gate, ms| gate.send(Udp { length: 40, dport: 80 + ms as u16 % 2, ..client.nth(ms) }));
    let count = |gate: &Node, state| flows(gate).iter().filter(|flow| flow.state == state).count();
    assert_eq!([FlowState::Granted, FlowState::Declined].map(|state| count(&gate, state)), [500, 500]);
    let chosen: Prefix = "198.18.10.0/24".parse().unwrap();
    let forget = |worker: &mut Worker| {
        worker.gate_mut().unwrap().forget_flows(0..usize::MAX, |flow| chosen.contains(flow.source()))
    };
    assert_eq!((gate.workers.iter_mut().map(forget).sum::<usize>(), flows(&gate).len()), (256, 744));
}

#[test]
fn saved_flows_keep_their_decisions_and_debt_among_other_workers_and_programs() {
    let with_programs = |workers, names: &[&str]| {
        let terms = Some(Terms { program: ProgramId::of("grantedv2"), secondary_bps: 0, params: [0; 32] });
        let grant = Grant::new(80_000, 4000, 20_000);
        let entries = [
            (matches("dport 80"), Decision::Grant(grant)),
            (matches("dport 81"), Decision::Grant(Grant { terms, ..grant })),
        ];
        let load =
            |name: &&str| (ProgramId::of(name), Arc::new(weir_enforce::shipped(name).unwrap().unwrap()));
        let tenant = TenantSettings { policy: Policy::new(&entries, 5000), ..tenant(1, Enforcement::Always) };
        Settings { programs: Arc::new(names.iter().map(load).collect()), ..settings(workers, vec![tenant]) }
    };
    let mut old = Node::new(with_programs(2, &["grantedv2"]));
    let packets = [80, 81, 82].map(|dport| Udp { dport, ..udp(PAIRS[1]).nth(dport.into()) });
    old.run(90, |gate, ms| gate.send(packets[ms as usize % 3]));
    let saved: Vec<_> =
        old.workers.iter().flat_map(|worker| worker.gate().unwrap().save_flows(0..usize::MAX)).collect();
    for (names, passes) in [(&["declined", "grantedv2"][..], [1, 0, 0]), (&[], [1, 1, 0])] {
        let mut new = Node::with_seed(with_programs(3, names), 5);
        new.now = old.now + MS * 500;
        let restore = |worker: &mut Worker| {
            saved.iter().filter(|flow| worker.gate_mut().unwrap().restore_flow(new.now, flow)).count()
        };
        assert_eq!(new.workers.iter_mut().map(restore).sum::<usize>(), 3);
        packets.iter().for_each(|&packet| new.send(packet));
        assert_eq!(packets.map(|packet| new.sent_of(packet)), passes);
        assert_eq!(new.counters().decisions.granted, passes[1] as u64);
    }
}
