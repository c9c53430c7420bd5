//! Rules, routes and packets from a few values each, so that they often meet.

use fastrand::Rng;
use weir_flowspec::route::{Component, Flow, Term, Treatment};
use weir_wire::{Address, Family, Headers, Transport};

const PORTS: [u16; 7] = [0, 52, 53, 54, 123, 1024, 65_535];

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

pub(crate) fn rules(rng: &mut Rng) -> String {
    const PORTS: &[&str] = &["53", "53,123", "<1024", "!=53", "54-65535"];
    const MATCHES: &[(&str, u8, &[&str])] = &[
        ("dst", 2, &["203.0.113.0/25", "203.0.113.7", "203.0.0.0/16", "2001:db8:1::/50,203.0.113.128/26"]),
        ("src", 5, &["128.0.0.0/2", "192.0.0.0/4,2000::/3", "198.51.100.1", "any"]),
        ("proto", 2, &["tcp", "udp", "tcp,udp", "tcp,udp", "icmp,icmpv6", "!tcp", "sctp"]),
        ("port", 8, PORTS),
        ("sport", 5, PORTS),
        ("dport", 5, PORTS),
        ("icmp-type", 14, &["8", "!=3"]),
        ("icmp-code", 20, &["0", ">0"]),
        ("tcp-flags", 7, &["syn", "syn,!ack", "=syn", "none", "rst,fin+ack", "ae", "syn,!syn+ack,rst"]),
        ("length", 7, &["<100", ">=1400", "100-1400"]),
        ("dscp", 12, &["0", "ef,cs1"]),
        (
            "fragment",
            5,
            &[
                "any-fragment",
                "is-fragment",
                "!any-fragment",
                "first-fragment,last-fragment",
                "!dont-fragment",
            ],
        ),
        ("ttl", 25, &["<10", "64"]),
    ];
    let mut text = String::new();
    for _ in 0..rng.usize(1..6) {
        let rare = pick(rng, &["drop 50%", "drop 100%", "drop 0%", "limit 8kbit per-dst", "limit 500pps"]);
        text += pick(rng, &["allow", "allow", "drop", "drop", "drop", "limit 8mbit", rare]);
        for (keyword, odds, values) in MATCHES {
            if rng.u8(..odds) == 0 {
                text += &format!(" {keyword} {}", pick(rng, values));
            }
        }
        text += "\n";
    }
    text
}

pub(crate) fn route(rng: &mut Rng) -> (Flow, Option<Treatment>) {
    let (dst, src) = match rng.bool() {
        true => (["203.0.113.0/24", "203.0.113.0/25"], ["0.0.0.0/0", "198.51.100.0/24"]),
        false => (["2001:db8:1::/48", "2001:db8:1::/50"], ["::/0", "2000::/3"]),
    };
    let (dst, src) = (pick(rng, &dst).parse().unwrap(), pick(rng, &src).parse().unwrap());
    let mut flow = Flow { dst, src: (rng.u8(..4) == 0).then_some(src), components: [].into() };
    let ports = PORTS.map(u32::from);
    let fragments = &[1, 2, 4, 8][usize::from(flow.dst.family() == Family::V6)..];
    for (component, operators, values) in [
        (Component::Proto, 0..8, &[1, 6, 17, 58][..]),
        (Component::Port, 0..8, &ports),
        (Component::Dport, 0..8, &ports),
        (Component::Sport, 0..8, &ports),
        (Component::IcmpType, 0..8, &[3, 8]),
        (Component::TcpFlags, 0..4, &[1, 2, 0x12, 0x104]),
        (Component::Length, 0..8, &[100, 1400]),
        (Component::Dscp, 0..8, &[0, 46]),
        (Component::Fragment, 1..3, fragments),
    ] {
        if rng.u8(..5) == 0 {
            let count = rng.usize(1..4);
            let term = |index| Term {
                and: index > 0 && rng.bool(),
                operator: rng.u8(operators.clone()),
                value: pick(rng, values),
            };
            flow.components.insert(component, (0..count).map(term).collect());
        }
    }
    (flow, pick(rng, &[None, Some(Treatment::Discard), Some(Treatment::Discard)]))
}

pub(crate) fn packets(rng: &mut Rng, count: usize) -> Vec<Headers> {
    (0..count).map(|_| packet(rng)).collect()
}

fn packet(rng: &mut Rng) -> Headers {
    let (dst, src) = match rng.bool() {
        true => (
            ["203.0.113.7", "203.0.113.8", "203.0.113.130", "203.0.113.255"],
            ["198.51.100.1", "128.0.0.1", "10.0.0.1"],
        ),
        false => (
            ["2001:db8:1::", "2001:db8:1::7", "2001:db8:1:8000::", "2001:db8:1:ffff::"],
            ["2001:db8::1", "fd00::1", "::1"],
        ),
    };
    let (dst, src): (Address, Address) = (pick(rng, &dst).parse().unwrap(), pick(rng, &src).parse().unwrap());
    let mut packet = Headers {
        family: dst.family,
        src: src.bits,
        dst: dst.bits,
        proto: pick(rng, &[6, 6, 6, 17, 17, 1, 58, 132, 47]),
        length: pick(rng, &[60, 99, 100, 1400, 1500]),
        ttl: pick(rng, &[1, 64, 255]),
        tos: pick(rng, &[0, 8, 46]) << 2,
        fragment: pick(rng, &[0, 0, 0, 4, 2, 10]) | u8::from(dst.family == Family::V4 && rng.bool()),
        ..Headers::default()
    };
    match (packet.proto, packet.family) {
        _ if packet.fragment & 2 != 0 => {}
        (6, _) => {
            packet.transport = Transport::Tcp;
            packet.tcp_flags = pick(rng, &[0, 2, 2, 0x12, 0x11, 4, 0xc2, 0x106]);
        }
        (17 | 132, _) => packet.transport = Transport::Ports,
        (1, Family::V4) | (58, Family::V6) => {
            (packet.transport, packet.icmp_type, packet.icmp_code) =
                (Transport::Icmp, pick(rng, &[0, 3, 8]), rng.u8(..2));
        }
        _ => {}
    }
    if packet.has_ports() {
        (packet.sport, packet.dport) = (pick(rng, &PORTS), pick(rng, &PORTS));
    }
    packet
}
