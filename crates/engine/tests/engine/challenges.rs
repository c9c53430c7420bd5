//! What a challenge looks like, and what counts as its answer.

use etherparse::{SlicedPacket, TransportSlice};
use weir_engine::{Enforcement, Reason, TenantSettings};
use weir_wire::tcp;

use crate::harness::*;
use crate::packets::*;
use crate::siege::generous;

const QUERY: &[u8] =
    b"\x12\x34\x01\x20\0\x01\0\0\0\0\0\x01\x07example\x03net\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0";

/// A gate that asks for proof during the next ten seconds, and whose queues are empty.
fn strained() -> Node {
    let mut gate =
        Node::new(settings(2, vec![TenantSettings { enforcement: Enforcement::Always, ..generous(1) }]));
    strain(&mut gate);
    gate
}

fn strain(gate: &mut Node) {
    (5000..5100).for_each(|n| gate.send(udp(PAIRS[0]).nth(gate.now.0 as u32 % 999 * 100 + n)));
    gate.wait(500);
    gate.take_sent();
}

/// Sends a frame, and returns what comes back on its own port.
fn answer(gate: &mut Node, frame: &[u8]) -> Option<Vec<u8>> {
    gate.receive(&[frame.into()]);
    let answer = gate.world.sent.drain(..).find(|sent| sent.0 == 0)?.1;
    assert!(answer.len() <= frame.len());
    assert_eq!((&answer[..6], &answer[6..12]), (&CLIENT_MAC[..], &OWN_MAC[..]));
    Some(answer)
}

fn cookie(gate: &mut Node, client: Udp, flags: u16) -> Option<u32> {
    let frame = answer(gate, &client.segment(flags, 7))?;
    let Some(TransportSlice::Tcp(segment)) = SlicedPacket::from_ethernet(&frame).unwrap().transport else {
        panic!()
    };
    let mut header = segment.to_header();
    assert_eq!(outer(&frame), (client.dst, client.src, 0));
    assert_eq!((header.source_port, header.destination_port), (client.dport, client.sport));
    assert!(header.syn && header.ack && !header.rst && !header.ece);
    let stated = std::mem::take(&mut header.checksum);
    let checksum = match (client.dst, client.src) {
        (std::net::IpAddr::V4(src), std::net::IpAddr::V4(dst)) => {
            header.calc_checksum_ipv4_raw(src.octets(), dst.octets(), &[])
        }
        (std::net::IpAddr::V6(src), std::net::IpAddr::V6(dst)) => {
            header.calc_checksum_ipv6_raw(src.octets(), dst.octets(), &[])
        }
        _ => unreachable!(),
    };
    assert_eq!(checksum.ok(), Some(stated));
    Some(header.acknowledgment_number)
}

fn is_accepted(gate: &mut Node, client: Udp, cookie: u32) -> bool {
    let count = |gate: &Node| gate.counters().dropped().find(|drop| drop.0 == Reason::ChallengeAnswered);
    let before = count(gate);
    gate.receive(&[client.segment(tcp::RST, cookie)]);
    count(gate) != before
}

#[test]
fn a_syn_is_challenged_whatever_its_ecn_flags_and_no_other_segment_is() {
    for pair in PAIRS {
        let mut gate = strained();
        let flags = [
            tcp::SYN,
            tcp::SYN | tcp::ECE | tcp::CWR,
            tcp::SYN | tcp::PSH,
            tcp::SYN | tcp::ACK,
            tcp::ACK,
            tcp::RST,
        ];
        let challenged = flags.map(|flags| cookie(&mut gate, udp(pair).nth(flags.into()), flags).is_some());
        assert_eq!(challenged, [true, true, true, false, false, false]);
        gate.stop();
    }
}

#[test]
fn nothing_is_sent_to_a_group_or_to_no_host() {
    let mut gate = strained();
    let sources = [
        ("224.0.0.1", 0),
        ("255.255.255.255", 0),
        ("0.0.0.0", 0),
        ("127.0.0.1", 0),
        ("ff02::1", 1),
        ("::", 1),
    ];
    for (source, version) in sources {
        assert_eq!(cookie(&mut gate, udp((source, PAIRS[version].1)), tcp::SYN), None);
    }
}

#[test]
fn a_cookie_holds_only_for_its_address_pair_and_its_lifetime() {
    for (pair, neighbour) in PAIRS.into_iter().zip(["198.18.1.2", "2001:db8:1::2"]) {
        let (mut gate, client) = (strained(), udp(pair));
        let cookie = cookie(&mut gate, client, tcp::SYN).unwrap();
        assert!(is_accepted(&mut gate, client, cookie));
        let wrong = [(client, cookie ^ 2), (client.nth(1), cookie), (udp((pair.0, neighbour)), cookie)];
        assert!(wrong.iter().all(|&(sender, cookie)| !is_accepted(&mut gate, sender, cookie)));
        gate.wait(3000);
        assert!(is_accepted(&mut gate, client, cookie));
        gate.wait(5500);
        strain(&mut gate);
        assert!(!is_accepted(&mut gate, client, cookie));
    }
}

#[test]
fn one_forged_address_draws_only_a_hundred_challenges_a_second() {
    let (mut gate, mut count) = (strained(), 0);
    // Each goes to another of the tenant's addresses.
    gate.run(2000, |gate, ms| {
        let victim = udp(("2001:db8:9::1", &format!("2001:db8:1::{ms:x}")));
        count += usize::from(cookie(gate, victim, tcp::SYN).is_some());
    });
    assert_eq!(count, 100 + 200);
}

#[test]
fn one_forged_address_does_not_spend_the_tenants_challenges() {
    let proof = Some(weir_engine::Proof { challenges_per_second: 2000 });
    let mut gate = Node::new(settings(
        1,
        vec![TenantSettings { enforcement: Enforcement::Always, proof, ..generous(1) }],
    ));
    strain(&mut gate);
    let flood: Vec<_> = (0..1000).map(|n| udp(PAIRS[0]).segment(tcp::SYN, n)).collect();
    gate.receive(&flood);
    gate.take_sent();
    assert!(cookie(&mut gate, udp(PAIRS[0]).nth(1), tcp::SYN).is_some());
}

#[test]
fn a_dns_query_gets_its_own_question_back_as_truncated() {
    for pair in PAIRS {
        let (mut gate, resolver) = (strained(), Udp { dport: 53, ..udp(pair) });
        let frame = answer(&mut gate, &resolver.carrying(QUERY)).unwrap();
        let message = [b"\x12\x34\x83\0\0\x01\0\0\0\0\0\0", &QUERY[12..29]].concat();
        assert_eq!(frame[12..], resolver.reversed().carrying(&message)[12..]);
    }
}

#[test]
fn what_is_no_plain_query_gets_no_answer() {
    let (mut gate, mut resolver) = (strained(), Udp { dport: 53, ..udp(PAIRS[0]) });
    let changed = |at: usize, byte| [&QUERY[..at], &[byte], &QUERY[at + 1..]].concat();
    let long_name = [&QUERY[..12], &b"\x01a".repeat(128), b"\0\0\x01\0\x01"].concat();
    // A response, an update, two questions, a compressed name, and a name that is too long or cut short.
    let messages = [changed(2, 0x81), changed(2, 0x28), changed(5, 2), changed(12, 0xc0), long_name];
    for message in messages.into_iter().chain((0..29).map(|length| QUERY[..length].into())) {
        resolver = resolver.nth(1);
        assert_eq!(answer(&mut gate, &resolver.carrying(&message)), None);
    }
}
