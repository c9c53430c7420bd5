//! Well-behaved agents.

use weir_agent::Settings;
use weir_table::PrefixMap;
use weir_wire::shim::{self, Kind};
use weir_wire::{Fragments, Time, ip};

use crate::gate::Gate;
use crate::path::*;

const PRIVILEGED: u8 = 26;

#[test]
fn applications_get_their_packets_unchanged_in_both_directions() {
    for ends in PAIRS {
        let mut path = Path::established(ends);
        let mut packet = udp(ends, 777);
        path.send(&packet);
        path.reply(333);
        path.wait(STEP_MS);
        assert_eq!(path.upward[0].len(), packet.len() + shim::LEN);
        assert!(headers(&path.downward[0]).shimmed);
        ip::lower_ttl(&mut packet, headers(&path.upward[0]).family);
        assert_eq!(path.server.host.delivered, [packet]);
        assert_eq!(path.client.host.delivered, [udp((ends.1, ends.0), 333)]);
    }
}

#[test]
fn every_tag_returns_to_the_gate_and_earns_privilege() {
    for (ends, gap_ms) in PAIRS.into_iter().flat_map(|ends| [(ends, 5), (ends, 100)]) {
        let mut path = Path::new(ends);
        path.upload(3000, gap_ms);
        path.forget();
        path.upload(2000, gap_ms);
        path.wait(200);
        assert!(path.marked.iter().all(|packet| headers(packet).dscp() == PRIVILEGED));
        let counts = path.gate.counts(path.now);
        assert!(counts.tags >= 40);
        assert_eq!((counts.receipts, counts.requests), (counts.tags, 1));
        assert_eq!(path.server.host.delivered.len() as u32, 2000 / gap_ms);
    }
}

#[test]
fn tags_ride_on_packets_that_go_anyway() {
    let mut path = Path::established(PAIRS[0]);
    for _ in 0..100 {
        path.upload(10, 10);
        path.reply(10);
    }
    assert!(path.client.counters().returned > 30, "{:?}", path.client.counters());
    assert!(path.upward.iter().chain(&path.downward).all(|packet| headers(packet).proto != shim::BARE));
}

#[test]
fn each_retry_doubles_the_work_up_to_the_limit_and_the_gate_honours_it() {
    for ends in PAIRS {
        let mut path = Path::new(ends);
        (path.client.host.has_seed, path.beyond) = (true, |_| None);
        path.upload(1700, 100);
        assert_eq!(path.client.host.difficulties, [2, 3, 4, 5, 6, 6, 6]);
        let requests = path.marked.iter().map(|packet| headers(packet)).filter(|headers| headers.shimmed);
        assert_eq!(requests.map(|headers| headers.dscp()).collect::<Vec<_>>(), [PRIVILEGED; 7]);

        path.beyond = Some;
        path.upload(500, 100);
        path.beyond = |_| None;
        path.client.host.difficulties.clear();
        path.upload(2000, 100);
        assert_eq!(
            path.client.host.difficulties[..2],
            [2, 3],
            "an answer makes the next request cheap again"
        );
    }
}

#[test]
fn a_server_without_an_agent_gets_every_packet_plain_and_few_requests() {
    let mut path = Path::new(PAIRS[0]);
    path.beyond = |packet| (!headers(&packet).shimmed).then_some(packet);
    path.upload(60_000, 100);
    assert_eq!(path.server.host.delivered.len(), 600);
    assert!((15..25).contains(&path.client.counters().requests));

    path.beyond = Some;
    path.upload(8500, 100);
    assert!(path.is_shimming());
}

#[test]
fn requests_end_when_the_applications_do() {
    let mut path = Path::new(PAIRS[0]);
    path.beyond = |_| None;
    path.upload(100, 100);
    path.wait(11_000);
    path.forget();
    path.wait(120_000);
    assert!(path.upward.is_empty());
    assert_eq!(path.client.agent.poll(path.now, &mut path.client.host), Time::NEVER);
}

#[test]
fn a_sender_falls_back_when_shims_stop_getting_through() {
    for ends in PAIRS {
        let mut path = Path::established(ends);
        path.beyond = |packet| (!headers(&packet).shimmed).then_some(packet);
        path.upload(3500, 100);
        assert!(path.is_shimming(), "a share's first period can be lost whole");
        path.upload(1000, 100);
        assert!(!path.is_shimming());
        assert_eq!(path.client.counters().fallbacks, 1);
    }
}

#[test]
fn a_receiver_falls_back_when_its_sender_has_gone_and_forgets_it() {
    let mut path = Path::established(PAIRS[1]);
    assert_eq!(path.server.host.diverted, [PAIRS[1].0.parse().unwrap()].into());
    path.wait(30_000);
    assert!((0..5).all(|_| path.is_replying_with_shims()), "a pause alone is no sign");
    path.wait(1000);
    assert!(!path.is_replying_with_shims());
    path.upload(100, 100);
    assert!(path.is_replying_with_shims());
    path.wait(121_000);
    assert!(path.server.host.diverted.is_empty());
}

#[test]
fn a_request_that_passed_a_nat_or_no_gate_is_not_answered() {
    let mut path = Path::new(PAIRS[1]);
    path.beyond = |mut packet| {
        packet[23] ^= 2;
        Some(packet)
    };
    path.upload(1000, 100);
    for request in path.upward.clone() {
        path.server.take(path.now, request);
    }
    assert!(path.client.counters().requests > 1);
    assert_eq!(path.server.counters().echoed, 0);
}

#[test]
fn a_restarted_gate_or_receiver_loses_no_packet() {
    let mut path = Path::established(PAIRS[0]);
    path.gate = Gate::new(tenant(), 2);
    path.upload(1000, 50);
    path.server.agent = End::new(&Settings { served: tenant(), ..Settings::default() }).agent;
    path.server.host.diverted.clear();
    path.upload(3000, 50);
    assert_eq!(path.server.host.delivered.len(), 80);
    assert!(path.server.host.delivered.last().is_some_and(|packet| headers(packet).dscp() == PRIVILEGED));
    assert_eq!(path.client.counters().fallbacks, 0);
}

#[test]
fn a_withheld_sender_is_served_but_loses_its_privilege_until_it_is_let_off() {
    let mut path = Path::established(PAIRS[0]);
    let last_mark = |path: &Path| headers(path.server.host.delivered.last().unwrap()).dscp();
    path.upload(3000, 20);
    assert_eq!(last_mark(&path), PRIVILEGED);
    path.server.agent.withhold(PrefixMap::new([("198.18.9.0/24".parse().unwrap(), 0)]));
    path.upload(6000, 20);
    assert_eq!((last_mark(&path), path.server.host.delivered.len()), (0, 450));
    assert!(path.server.counters().withheld > 100 && !path.is_shimming());

    path.server.agent.withhold(PrefixMap::new([]));
    path.upload(9000, 20);
    assert!(path.is_shimming());
}

#[test]
fn fragments_and_packets_for_others_go_as_they_are() {
    let mut path = Path::established(PAIRS[0]);
    let mut datagram = udp(PAIRS[0], 2000);
    datagram[6] = 0;
    let pieces = Fragments::new(&datagram, 1400).unwrap();
    let piece = |index| {
        let mut piece = vec![0; pieces.length(index)];
        pieces.write(index, &mut piece);
        piece
    };
    let packets = [piece(0), piece(1), udp((PAIRS[0].0, "198.18.2.1"), 100)];
    packets.iter().for_each(|packet| path.send(packet));
    assert_eq!(path.client.host.sent, packets);
}

#[test]
fn two_protected_hosts_earn_privilege_from_each_others_gates_and_then_fall_silent() {
    let (ends, other) = (PAIRS[0], vec!["198.18.9.0/24".parse().unwrap()]);
    let both = |protected, served| End::new(&Settings { protected, served, ..Settings::default() });
    let mut hosts = [both(tenant(), other.clone()), both(other.clone(), tenant())];
    let mut gates = [Gate::new(tenant(), 1), Gate::new(other, 2)];
    let (mut now, mut last_packet) = (Time(0), Time(0));
    for step in 0..2000 {
        for (from, ends) in [ends, (ends.1, ends.0)].into_iter().enumerate() {
            if step < 800 && step % 7 == from {
                hosts[from].agent.send(now, &udp(ends, 1100), &mut hosts[from].host);
            }
            for packet in gates[from].pass(now, hosts[from].work(now)) {
                hosts[1 - from].take(now, packet);
                last_packet = now;
            }
        }
        now.0 += 5_000_000;
    }
    assert!(last_packet.0 < 5_000_000_000);
    for (host, gate) in hosts.iter().zip(&gates) {
        let (last, counts) = (headers(host.host.delivered.last().unwrap()), gate.counts(now));
        assert_eq!((last.dscp(), counts.receipts), (PRIVILEGED, counts.tags));
    }
}

#[test]
fn a_returned_tag_goes_as_best_effort_and_claims_nothing() {
    let mut path = Path::established(PAIRS[0]);
    path.upload(3000, 50);
    let kinds = path.upward.iter().map(|packet| shim_of(packet).unwrap());
    assert!(kinds.into_iter().all(|shim| shim.kind == Kind::BestEffort && !shim.stamped));
}
