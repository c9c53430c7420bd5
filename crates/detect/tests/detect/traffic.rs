//! Seeded traffic as it arrives at a victim: ordinary mixes, and floods.

use std::ops::RangeInclusive;

use fastrand::Rng;
use weir_detect::Vector;
use weir_wire::{Address, Family, Headers, Prefix, Transport, fragment, proto, tcp};

/// The rest of a mix is clients of a web server.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mix {
    pub(crate) name: &'static str,
    /// In per cent of packets: answers to outbound TCP, QUIC both ways, DNS replies, and a game's players.
    outbound: f64,
    quic: f64,
    dns: f64,
    game: f64,
    /// In per cent of the DNS replies: those of 512 to 1,400 bytes, and those in two fragments.
    large: f64,
    fragmented: f64,
    resolvers: u64,
}

pub(crate) const WEB: Mix = Mix {
    name: "web",
    outbound: 10.0,
    quic: 8.0,
    dns: 4.0,
    game: 0.0,
    large: 5.0,
    fragmented: 0.2,
    resolvers: 2,
};
pub(crate) const OFFICE: Mix =
    Mix { name: "office", outbound: 60.0, quic: 20.0, dns: 10.0, large: 10.0, fragmented: 0.5, ..WEB };
pub(crate) const RESOLVER: Mix =
    Mix { name: "resolver", dns: 40.0, large: 15.0, fragmented: 0.1, resolvers: 5_000, ..WEB };
pub(crate) const GAME: Mix = Mix { name: "game", game: 60.0, ..WEB };
/// Of its packets, 0.15% are first fragments and as many later ones. They are over 0.4% of its bytes.
pub(crate) const SIGNED: Mix = Mix { name: "signed", dns: 25.0, fragmented: 0.6, resolvers: 200, ..WEB };
pub(crate) const MIXES: [Mix; 4] = [WEB, OFFICE, RESOLVER, GAME];
pub(crate) const GAME_PORT: u16 = 27_015;

pub(crate) type Flood = fn(&mut Rng, Address) -> Headers;

/// Each with the vector that it must be named as. A rule can stop them all.
pub(crate) const FLOODS: [(&str, &str, Flood); 17] = [
    ("NTP", "ntp", NTP),
    ("NTP at one port", "ntp", |r, to| Headers { dport: 80, ..NTP(r, to) }),
    ("memcached", "memcached", |r, to| reflected(r, to, 11_211, 1_400..=1_428)),
    ("CLDAP", "cldap", |r, to| in_pieces(reflected(r, to, 389, 1_500..=1_500), r)),
    ("SSDP", "ssdp", |r, to| reflected(r, to, 1900, 280..=420)),
    ("chargen", "chargen", |r, to| reflected(r, to, 19, 60..=1_500)),
    ("DNS in fragments", "dns", |r, to| in_pieces(reflected(r, to, 53, 1_500..=1_500), r)),
    ("an unlisted amplifier", "udp", |r, to| reflected(r, to, 37_810, 700..=900)),
    ("UDP at random", "udp", UDP),
    ("UDP at one port", "udp", |r, to| Headers { dport: 80, length: 1_052, ..UDP(r, to) }),
    ("short UDP", "udp", |r, to| Headers { length: 60, ..UDP(r, to) }),
    ("pings", "icmp", PINGS),
    ("GRE", "gre", |r, to| ip(stranger(r, to), to, 47, r.u32(540..=600))),
    ("rare protocols", "other-protocol", |r, to| ip(stranger(r, to), to, r.u8(140..), 1_000)),
    ("odd flags", "odd-flags", ODD_FLAGS),
    ("fragments", "fragment", |r, to| later(ip(stranger(r, to), to, proto::UDP, 1_500))),
    ("UDP in fragments", "fragment", |r, to| in_pieces(Headers { length: 1_500, ..UDP(r, to) }, r)),
];

pub(crate) const NTP: Flood = |r, to| reflected(r, to, 123, 468..=468);
pub(crate) const UDP: Flood =
    |r, to| udp(stranger(r, to), to, (r.u16(1024..), r.u16(1..)), r.u32(60..=1_400));
pub(crate) const PINGS: Flood = |r, to| ping(stranger(r, to), to, r.u32(1_000..=1_100));
pub(crate) const SYNS: Flood = |r, to| segment(stranger(r, to), to, (r.u16(1024..), 443), tcp::SYN, 60);
pub(crate) const ACKS: Flood = |r, to| segment(stranger(r, to), to, (r.u16(1024..), 443), tcp::ACK, 52);
pub(crate) const SYN_ACKS: Flood =
    |r, to| segment(stranger(r, to), to, (80, r.u16(1024..)), tcp::SYN | tcp::ACK, 44);
pub(crate) const ODD_FLAGS: Flood =
    |r, to| Headers { tcp_flags: [0, 0x29, 0x03, 0x3f][r.usize(..4)], ..ACKS(r, to) };

impl Mix {
    /// `site` decides who its clients and servers are.
    pub(crate) fn packet(&self, r: &mut Rng, site: u64, to: Address) -> Headers {
        let peer = r.u64(..300);
        let mut own = Rng::with_seed(site << 20 | peer);
        let (from, port, mut roll) = (stranger(&mut own, to), own.u16(32_768..61_000), 100.0 * r.f64());
        let mut is = |percent| {
            roll -= percent;
            roll < 0.0
        };
        if is(self.dns) {
            let server = stranger(&mut Rng::with_seed(!site ^ r.u64(..self.resolvers) << 32), to);
            let reply = udp(server, to, (53, r.u16(1024..)), 70 + r.u32(..20) * r.u32(..20));
            match 100.0 * r.f64() {
                roll if roll < self.fragmented => {
                    Headers { length: 1_500, fragment: fragment::FIRST, ..reply }
                }
                roll if roll < 2.0 * self.fragmented => later(Headers { length: r.u32(60..1_100), ..reply }),
                roll if roll > 100.0 - self.large => Headers { length: r.u32(512..=1_400), ..reply },
                _ => reply,
            }
        } else if is(self.quic) {
            udp(
                from,
                to,
                if peer.is_multiple_of(2) { (443, port) } else { (port, 443) },
                r.u32(60..2_400).min(1_280),
            )
        } else if is(self.game) {
            udp(from, to, (port, GAME_PORT), r.u32(60..300))
        } else if is(0.1) {
            udp(from, to, (123, port), 76)
        } else if is(0.2) {
            ping(from, to, 84)
        } else {
            let (ports, first) =
                if is(self.outbound) { ((443, port), tcp::SYN | tcp::ACK) } else { ((port, 443), tcp::SYN) };
            match r.u8(..50) {
                0..4 => segment(from, to, ports, first, 60),
                4 => segment(from, to, ports, tcp::RST, 40),
                5..8 => segment(from, to, ports, tcp::FIN | tcp::ACK, 52),
                8..28 => segment(from, to, ports, tcp::ACK, 52),
                _ => segment(from, to, ports, tcp::PSH | tcp::ACK, r.u32(100..3_000).min(1_500)),
            }
        }
    }

    pub(crate) fn packets(&self, count: usize, seed: u64, to: &str) -> Vec<Headers> {
        packets(count, seed, to, |r, to| self.packet(r, seed, to))
    }
}

/// To addresses all over a prefix.
pub(crate) fn packets(
    count: usize,
    seed: u64,
    to: &str,
    make: impl Fn(&mut Rng, Address) -> Headers,
) -> Vec<Headers> {
    let (mut r, to) = (Rng::with_seed(seed), prefix(to));
    let packet = |_| {
        let to = within(&mut r, to);
        make(&mut r, to)
    };
    (0..count).map(packet).collect()
}

pub(crate) fn prefix(text: &str) -> Prefix {
    text.parse().unwrap()
}

pub(crate) fn vector(name: &str) -> Vector {
    name.parse().unwrap()
}

pub(crate) fn within(r: &mut Rng, prefix: Prefix) -> Address {
    let bits = prefix.first() | r.u128(..) & (prefix.last() ^ prefix.first());
    if prefix.family() == Family::V4 { Address::v4((bits >> 96) as u32) } else { Address::v6(bits) }
}

pub(crate) fn stranger(r: &mut Rng, like: Address) -> Address {
    within(r, Prefix::all(like.family))
}

pub(crate) fn reflected(r: &mut Rng, to: Address, port: u16, lengths: RangeInclusive<u32>) -> Headers {
    udp(stranger(r, to), to, (port, r.u16(1024..)), r.u32(lengths))
}

pub(crate) fn udp(from: Address, to: Address, (sport, dport): (u16, u16), length: u32) -> Headers {
    Headers { transport: Transport::Ports, sport, dport, ..ip(from, to, proto::UDP, length) }
}

pub(crate) fn segment(from: Address, to: Address, ports: (u16, u16), tcp_flags: u16, length: u32) -> Headers {
    Headers { transport: Transport::Tcp, proto: proto::TCP, tcp_flags, ..udp(from, to, ports, length) }
}

fn ping(from: Address, to: Address, length: u32) -> Headers {
    let (proto, icmp_type) = if to.family == Family::V4 { (proto::ICMP, 8) } else { (proto::ICMPV6, 128) };
    Headers { transport: Transport::Icmp, icmp_type, ..ip(from, to, proto, length) }
}

fn ip(from: Address, to: Address, proto: u8, length: u32) -> Headers {
    Headers { family: to.family, src: from.bits, dst: to.bits, proto, length, ttl: 55, ..Headers::default() }
}

fn later(whole: Headers) -> Headers {
    Headers { fragment: fragment::LATER, transport: Transport::None, sport: 0, dport: 0, ..whole }
}

/// One of a datagram's three pieces.
pub(crate) fn in_pieces(whole: Headers, r: &mut Rng) -> Headers {
    match r.u8(..3) {
        0 => Headers { fragment: fragment::FIRST, ..whole },
        1 => later(whole),
        _ => Headers { length: r.u32(60..1_400), fragment: fragment::LATER | fragment::LAST, ..later(whole) },
    }
}

/// Any values at all, also those that no parser gives.
pub(crate) fn junk(r: &mut Rng, to: Address) -> Headers {
    let edge = |r: &mut Rng| [0, 1, 53, 1023, u16::MAX, r.u16(..)][r.usize(..6)];
    Headers {
        length: [0, 1, 65_535, u32::MAX, r.u32(..2_000)][r.usize(..5)],
        sport: edge(r),
        dport: edge(r),
        tcp_flags: r.u16(..),
        icmp_type: r.u8(..),
        icmp_code: r.u8(..),
        transport: [Transport::None, Transport::Ports, Transport::Tcp, Transport::Icmp][r.usize(..4)],
        fragment: if r.bool() { 0 } else { r.u8(..) },
        ..ip(stranger(r, to), to, [1, 6, 17, 58, r.u8(..)][r.usize(..5)], 0)
    }
}
