//! What a host is assumed to receive when nothing is known about it. The shares are estimates, not measurements.

use std::ops::RangeInclusive;

use weir_wire::{Family, Headers, Transport, fragment, proto, tcp};

use crate::vector::{ESP, GRE};
use crate::{Drawn, Vector};

/// UDP ports that carry honest traffic in bulk: DNS, NTP, QUIC, VPNs and calls.
pub(super) const USUAL_PORTS: [u16; 10] = [53, 123, 443, 500, 853, 1194, 3478, 4500, 5060, 51_820];
/// Rare protocols that a network may depend on: IGMP, IP in IP, AH, OSPF, PIM, VRRP, L2TP and SCTP.
pub(super) const USUAL_PROTOCOLS: [u8; 9] = [2, 4, 41, 51, 89, 103, 112, 115, 132];

/// Stand for the ports of clients.
const CLIENT: u16 = 47_111;
const OTHER_CLIENT: u16 = 58_333;
/// No band of lengths in a rule is narrower, so none falls between the packets.
const LENGTH_STEP: usize = 32;

type Lengths = &'static [(RangeInclusive<u32>, f32)];

const ANY: Lengths = &[(44..=199, 0.45), (200..=1_199, 0.3), (1_200..=1_500, 0.25)];
const BULK: Lengths = &[(52..=127, 0.3), (128..=1_199, 0.15), (1_200..=1_500, 0.55)];
const SHORT: Lengths = &[(28..=127, 0.97), (128..=1_500, 0.03)];
const DNS_REPLY: Lengths =
    &[(56..=255, 0.85), (256..=511, 0.115), (512..=1_279, 0.032), (1_280..=1_500, 0.003)];
const NTP: Lengths = &[(76..=127, 0.99), (128..=1_100, 0.01)];
const FULL: Lengths = &[(1_280..=1_500, 1.0)];
const TAIL: Lengths = &[(28..=767, 0.7), (768..=1_500, 0.3)];

#[derive(Default)]
struct Mix(Vec<Drawn>);

/// Weighted packets. A flood's `targets` are UDP ports, each of which may well be a service of the victim's.
pub(super) fn ordinary(targets: &[u16]) -> Vec<Drawn> {
    let mut mix = Mix::default();
    let segment = |tcp_flags| Headers { transport: Transport::Tcp, tcp_flags, ..bare(proto::TCP) };
    mix.add(82.0, segment(tcp::ACK), &[(52..=52, 0.55), (1_500..=1_500, 0.45)]);
    mix.add(0.005, segment(tcp::ACK | tcp::URG), SHORT);
    mix.add(0.001, segment(tcp::ACK | tcp::FIN | tcp::RST), SHORT);
    mix.add_udp(targets);
    for (family, proto, [echo, reply, unreachable, exceeded]) in
        [(Family::V4, proto::ICMP, [8, 0, 3, 11]), (Family::V6, proto::ICMPV6, [128, 129, 1, 3])]
    {
        for (icmp_type, percent) in [(echo, 0.15), (reply, 0.1), (unreachable, 0.1), (exceeded, 0.03)] {
            mix.add(percent, Headers { family, transport: Transport::Icmp, icmp_type, ..bare(proto) }, SHORT);
        }
    }
    mix.add(0.1, bare(GRE), ANY);
    mix.add(0.25, bare(ESP), ANY);
    USUAL_PROTOCOLS.into_iter().for_each(|proto| mix.add(0.02, bare(proto), ANY));
    mix.0
}

impl Mix {
    fn add_udp(&mut self, targets: &[u16]) {
        self.add(5.0, udp(53, CLIENT), DNS_REPLY);
        self.add(0.05, udp(53, 53), DNS_REPLY);
        self.add(0.015, Headers { fragment: fragment::FIRST, ..udp(53, CLIENT) }, FULL);
        self.add(0.02, Headers { fragment: fragment::FIRST, ..udp(4500, 4500) }, FULL);
        self.add(0.1, Headers { fragment: fragment::LATER, ..bare(proto::UDP) }, TAIL);
        for proto in [proto::ICMP, proto::TCP, GRE, ESP] {
            self.add(0.005, Headers { fragment: fragment::LATER, ..bare(proto) }, TAIL);
        }
        self.add(2.0, udp(CLIENT, 53), SHORT);
        for (sport, dport) in [(123, CLIENT), (123, 123), (CLIENT, 123)] {
            self.add(0.06, udp(sport, dport), NTP);
        }
        self.add(4.0, udp(443, CLIENT), BULK);
        self.add(4.0, udp(CLIENT, 443), BULK);
        for port in USUAL_PORTS.into_iter().filter(|port| ![53, 123, 443].contains(port)) {
            self.add(0.1, udp(port, CLIENT), ANY);
            self.add(0.1, udp(CLIENT, port), ANY);
        }
        for vector in Vector::all() {
            if let Vector::Amplified(amplifier) = vector {
                self.add(0.002, udp(amplifier.port(), CLIENT), ANY);
            }
        }
        self.add(0.15, udp(OTHER_CLIENT, CLIENT), ANY);
        targets.iter().for_each(|&port| self.add(0.1, udp(OTHER_CLIENT, port), ANY));
    }

    fn add(&mut self, percent: f32, headers: Headers, lengths: Lengths) {
        for (span, share) in lengths {
            let lengths = span.clone().step_by(LENGTH_STEP);
            let weight = percent * share / lengths.clone().count() as f32;
            let packet = |length| Drawn::new(Default::default(), Headers { length, ..headers }, weight);
            self.0.extend(lengths.map(packet));
        }
    }
}

fn bare(proto: u8) -> Headers {
    Headers { proto, ..Headers::default() }
}

fn udp(sport: u16, dport: u16) -> Headers {
    Headers { transport: Transport::Ports, sport, dport, ..bare(proto::UDP) }
}
