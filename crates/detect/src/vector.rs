//! The kinds of traffic that attacks are told apart by. Every packet is of exactly one.

use std::fmt;
use std::str::FromStr;

use weir_wire::{Family, Headers, Transport, fragment, proto, tcp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Vector {
    /// TCP of no other kind: the middle and end of connections.
    Tcp,
    Syn,
    SynAck,
    Reset,
    /// Flags that no TCP sends together, and URG, which has fallen out of use.
    OddFlags,
    /// UDP of no other kind.
    Udp,
    /// Any piece of a datagram, but the first of one from an amplifier's port.
    Fragment,
    Icmp,
    IcmpError,
    Gre,
    Esp,
    OtherProtocol,
    Amplified(Amplifier),
}

/// A UDP service whose replies are much longer than its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amplifier(u8);

/// Ports that also carry calls, games or VPNs are left out, as are those from which Linux and Windows connect.
const AMPLIFIERS: [(u16, &str, &str); 18] = [
    (53, "dns", "DNS"),
    (123, "ntp", "NTP"),
    (17, "qotd", "QOTD"),
    (19, "chargen", "chargen"),
    (111, "portmap", "portmap"),
    (137, "netbios", "NetBIOS"),
    (161, "snmp", "SNMP"),
    (389, "cldap", "CLDAP"),
    (427, "slp", "SLP"),
    (520, "rip", "RIP"),
    (1434, "mssql", "SQL Server browser"),
    (1900, "ssdp", "SSDP"),
    (3283, "arms", "Apple Remote Desktop"),
    (3702, "ws-discovery", "WS-Discovery"),
    (5353, "mdns", "mDNS"),
    (5683, "coap", "CoAP"),
    (10_001, "ubiquiti", "Ubiquiti discovery"),
    (11_211, "memcached", "memcached"),
];

const PLAIN: [(Vector, &str, &str); 12] = [
    (Vector::Tcp, "tcp", "TCP flood"),
    (Vector::Syn, "syn", "SYN flood"),
    (Vector::SynAck, "syn-ack", "SYN-ACK reflection"),
    (Vector::Reset, "reset", "TCP reset flood"),
    (Vector::OddFlags, "odd-flags", "TCP flood with odd flags"),
    (Vector::Udp, "udp", "UDP flood"),
    (Vector::Fragment, "fragment", "fragment flood"),
    (Vector::Icmp, "icmp", "ICMP flood"),
    (Vector::IcmpError, "icmp-error", "flood of ICMP errors"),
    (Vector::Gre, "gre", "GRE flood"),
    (Vector::Esp, "esp", "ESP flood"),
    (Vector::OtherProtocol, "other-protocol", "flood in rare protocols"),
];

pub(crate) const GRE: u8 = 47;
pub(crate) const ESP: u8 = 50;

/// Each is a value and its mask. No TCP sends these.
pub(crate) const INVALID_FLAGS: [(u16, u16); 4] = [
    (0, tcp::SYN | tcp::RST | tcp::ACK),
    (tcp::SYN | tcp::FIN, tcp::SYN | tcp::FIN),
    (tcp::SYN | tcp::RST, tcp::SYN | tcp::RST),
    (tcp::FIN | tcp::RST, tcp::FIN | tcp::RST),
];

impl Vector {
    pub const COUNT: usize = PLAIN.len() + AMPLIFIERS.len();
    pub const DNS: Self = Self::Amplified(Amplifier(0));
    pub const NTP: Self = Self::Amplified(Amplifier(1));

    pub fn of(headers: &Headers) -> Self {
        let is_udp = headers.proto == proto::UDP;
        match Amplifier::at(headers.sport) {
            Some(amplifier) if is_udp && headers.fragment & fragment::LATER == 0 => {
                Self::Amplified(amplifier)
            }
            _ if headers.is_fragment() => Self::Fragment,
            _ if headers.transport == Transport::Tcp => Self::of_flags(headers.tcp_flags),
            _ => match (headers.proto, headers.family, headers.icmp_type) {
                (proto::TCP, ..) => Self::Tcp,
                (proto::UDP, ..) => Self::Udp,
                (proto::ICMP, Family::V4, 3..=5 | 11 | 12) | (proto::ICMPV6, Family::V6, 1..=4) => {
                    Self::IcmpError
                }
                (proto::ICMP, Family::V4, _) | (proto::ICMPV6, Family::V6, _) => Self::Icmp,
                (GRE, ..) => Self::Gre,
                (ESP, ..) => Self::Esp,
                _ => Self::OtherProtocol,
            },
        }
    }

    /// In the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        let amplified = (0..AMPLIFIERS.len() as u8).map(|index| Self::Amplified(Amplifier(index)));
        PLAIN.into_iter().map(|(vector, ..)| vector).chain(amplified)
    }

    /// Below [`Self::COUNT`].
    pub fn index(self) -> usize {
        match self {
            Self::Amplified(Amplifier(index)) => PLAIN.len() + usize::from(index),
            Self::Tcp => 0,
            Self::Syn => 1,
            Self::SynAck => 2,
            Self::Reset => 3,
            Self::OddFlags => 4,
            Self::Udp => 5,
            Self::Fragment => 6,
            Self::Icmp => 7,
            Self::IcmpError => 8,
            Self::Gre => 9,
            Self::Esp => 10,
            Self::OtherProtocol => 11,
        }
    }

    /// For settings and JSON, such as `syn` or `memcached`. [`fmt::Display`] gives words for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amplified(Amplifier(index)) => AMPLIFIERS[usize::from(index)].1,
            _ => PLAIN[self.index()].1,
        }
    }

    /// Whether its threshold is in packets a second. The others' are in bits.
    pub fn is_counted_in_packets(self) -> bool {
        matches!(self, Self::Syn | Self::SynAck | Self::Reset | Self::OddFlags)
    }

    pub(crate) fn is_valid_tcp(self) -> bool {
        matches!(self, Self::Tcp | Self::Syn | Self::SynAck | Self::Reset)
    }

    /// Whether one honest transfer can fill a link with it.
    pub fn carries_transfers(self) -> bool {
        matches!(self, Self::Tcp | Self::Udp | Self::Gre | Self::Esp)
    }

    fn of_flags(flags: u16) -> Self {
        let is_invalid = INVALID_FLAGS.iter().any(|&(value, mask)| flags & mask == value);
        match flags & (tcp::SYN | tcp::ACK) {
            _ if is_invalid || flags & tcp::URG != 0 => Self::OddFlags,
            _ if flags & tcp::RST != 0 => Self::Reset,
            tcp::SYN => Self::Syn,
            tcp::ACK => Self::Tcp,
            _ => Self::SynAck,
        }
    }
}

/// Whether a capture's snap length took its ports or type, so that its vector is a guess.
pub(crate) fn is_cut(headers: &Headers) -> bool {
    let icmp = if headers.family == Family::V4 { proto::ICMP } else { proto::ICMPV6 };
    [proto::TCP, proto::UDP, icmp].contains(&headers.proto)
        && headers.transport == Transport::None
        && headers.fragment & fragment::LATER == 0
}

impl Amplifier {
    #[inline(always)]
    pub fn at(port: u16) -> Option<Self> {
        let (own, index) = BY_PORT[slot(port)];
        (own == port).then_some(Self(index))
    }

    pub fn port(self) -> u16 {
        AMPLIFIERS[usize::from(self.0)].0
    }

    pub fn service(self) -> &'static str {
        AMPLIFIERS[usize::from(self.0)].2
    }
}

/// A perfect hash of the amplifiers' ports, so that the packet path tests for all without a branch.
const fn slot(port: u16) -> usize {
    (port.wrapping_mul(40_509) >> 10) as usize
}

const BY_PORT: [(u16, u8); 64] = {
    // An unused slot holds a port that hashes to another.
    let unused = AMPLIFIERS[0].0;
    let (mut table, mut index) = ([(unused, 0); 64], 1);
    while index < AMPLIFIERS.len() {
        let port = AMPLIFIERS[index].0;
        assert!(table[slot(port)].0 == unused && slot(port) != slot(unused), "choose another multiplier");
        table[slot(port)] = (port, index as u8);
        index += 1;
    }
    table
};

impl fmt::Display for Vector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amplified(amplifier) => write!(f, "{} amplification", amplifier.service()),
            _ => f.write_str(PLAIN[self.index()].2),
        }
    }
}

impl FromStr for Vector {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all().find(|vector| vector.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(Self::name).collect();
            format!("{} is no vector: use one of {}", weir_text::quote(name), names.join(", "))
        })
    }
}

impl serde::Serialize for Vector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_ports_agrees_with_a_scan() {
        for port in 0..=u16::MAX {
            let listed = AMPLIFIERS.iter().any(|&(own, ..)| own == port);
            assert_eq!(Amplifier::at(port).map(Amplifier::port), listed.then_some(port));
        }
    }

    #[test]
    fn every_vector_has_its_own_index_and_name() {
        for (index, vector) in Vector::all().enumerate() {
            assert_eq!((vector.index(), vector.name().parse()), (index, Ok(vector)));
        }
        assert!("smurf".parse::<Vector>().unwrap_err().contains("memcached"));
    }
}
