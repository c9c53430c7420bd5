//! Replies to a tenant's own packets, under reflection.

use weir_engine::{Enforcement, Policy, Role, Settings, TenantSettings};
use weir_wire::{Basis, Decision, Grant, tcp};

use crate::harness::*;
use crate::packets::*;
use crate::siege::{Siege, generous};

/// A remote server's packet to a client of the first tenant.
fn reply(pair: (&str, &str), sport: u16) -> Udp {
    Udp { sport, dport: 40_000, ..udp(pair) }
}

#[test]
fn only_a_clients_packets_grant_their_replies() {
    let (web, dns) = (reply(PAIRS[0], 443).reversed(), reply(PAIRS[0], 53).reversed());
    let service = Udp { sport: 53, dport: 40_000, ..dns };
    let cases = [
        (web.segment(tcp::SYN | tcp::ECE | tcp::CWR, 1), true),
        (web.segment(tcp::ACK, 1), true),
        (dns.frame(), true),
        (web.segment(tcp::SYN | tcp::ACK, 1), false),
        (web.segment(tcp::RST, 1), false),
        (service.segment(tcp::ACK, 1), false),
        (service.frame(), false),
        (dns.too_big(), false),
        (Udp { src: ip("198.18.8.1"), ..dns }.frame(), false),
    ];
    for (outbound, grants) in cases {
        let mut gate = Node::new(settings(3, vec![tenant(1, Enforcement::Always)]));
        gate.observe(&outbound);
        gate.run(20, |gate, _| gate.send(dns.reversed()));
        assert_eq!(gate.take_sent().len(), if grants { 20 } else { 0 });
    }
}

#[test]
fn a_remote_grantor_grants_replies_at_the_worker_that_will_get_them() {
    for ((ends, ipip), pair) in tunnels().zip(PAIRS.repeat(2)) {
        for hand_over in [true, false] {
            let [gate, grantor] = [Role::Gate, Role::Grantor]
                .map(|role| Settings { hand_over, ..tunnelled(role, 3, ends, ipip) });
            let mut net = Pair::of(Node::new(gate), Node::with_seed(grantor, 2), ends);
            net.wait(300);
            let servers = (0..10).map(|n| reply(pair, 443).nth(n));
            servers.clone().for_each(|server| net.grantor.observe(&server.reversed().segment(tcp::SYN, 1)));
            net.wait(2);
            servers.for_each(|server| net.send(server));
            assert_eq!((net.delivered.len(), net.grantor.counters().decisions.solicited), (10, 10));
            assert_eq!(net.stop(), [vec![], vec![]]);
        }
    }
}

#[test]
fn reflectors_share_one_budget_at_their_target_which_binds_no_known_or_solicited_server() {
    let grant = Grant { basis: Basis::Reply, ..Grant::new(800_000, 20_000, 600_000) };
    let tenant =
        TenantSettings { policy: Policy::new(&[(matches(""), Decision::Grant(grant))], 0), ..generous(1) };
    let (mut siege, known) = (Siege::new(PAIRS[0], vec![tenant]), reply(PAIRS[0], 53));
    let (solicited, download) = (known.nth(1), known.nth(2));
    (siege.per_ms, siege.sources) = (0, 200);
    siege.gate.run(1000, |gate, ms| {
        if ms % 100 == 0 {
            gate.send(known);
        }
    });
    let reflect = |siege: &mut Siege| {
        let frames: Vec<_> = (0..10).map(|_| Udp { sport: 53, ..siege.forged() }.frame()).collect();
        siege.gate.receive(&frames);
    };
    siege.run(1000, |siege, _| reflect(siege));
    siege.clear();
    siege.gate.observe(&solicited.reversed().frame());
    siege.gate.receive(&[download.segment(tcp::SYN | tcp::ACK, 1)]);
    siege.run(2000, |siege, ms| {
        reflect(siege);
        if ms % 20 == 5 {
            siege.gate.receive(&[
                known.frame(),
                solicited.frame(),
                download.segment(tcp::ACK | tcp::PSH, ms),
            ]);
        }
    });
    assert_eq!([known, solicited, download].map(|server| siege.delivered_of(server)), [100, 100, 101]);
    let reflected = siege.delivered.values().sum::<u32>() - 301;
    assert!((36..=40).contains(&reflected), "2% of the link is 38 packets, not {reflected}");
}
