use std::fmt;
use std::net::SocketAddr;

use weir_wire::{Address, Family, Flow, Headers, proto};

/// Each word leaves its top byte free, so that a sum of equal words can be divided again.
pub(crate) type Words = [u64; 6];
pub(crate) const WORD_MASK: u64 = u64::MAX >> 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub flow: Flow,
    pub proto: u8,
    /// Zero in a packet without ports.
    pub sport: u16,
    pub dport: u16,
}

impl Connection {
    #[inline(always)]
    pub(crate) fn words_of(packet: &Headers) -> Words {
        let [a, b, c, d] =
            [packet.src >> 64, packet.src, packet.dst >> 64, packet.dst].map(|half| half as u64);
        let tops = a >> 56 | b >> 56 << 8 | c >> 56 << 16 | d >> 56 << 24;
        let kind = u64::from(packet.proto) << 32 | u64::from(packet.family == Family::V6) << 40;
        let ports = u64::from(packet.sport) << 16 | u64::from(packet.dport);
        [a & WORD_MASK, b & WORD_MASK, c & WORD_MASK, d & WORD_MASK, tops | kind, ports]
    }

    pub(crate) fn from_words(words: Words) -> Self {
        let half = |at: usize| u128::from(words[at] | words[4] >> (8 * at) << 56);
        let family = if words[4] >> 40 & 1 == 1 { Family::V6 } else { Family::V4 };
        Self {
            flow: Flow { family, src: half(0) << 64 | half(1), dst: half(2) << 64 | half(3) },
            proto: (words[4] >> 32) as u8,
            sport: (words[5] >> 16) as u16,
            dport: words[5] as u16,
        }
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.proto {
            proto::TCP => f.write_str("tcp")?,
            proto::UDP => f.write_str("udp")?,
            proto::ICMP | proto::ICMPV6 => f.write_str("icmp")?,
            other => write!(f, "proto {other}")?,
        }
        let end = |address: Address, port| match (self.sport, self.dport) {
            (0, 0) => address.to_string(),
            _ => SocketAddr::new(address.into(), port).to_string(),
        };
        write!(f, " {} > {}", end(self.flow.source(), self.sport), end(self.flow.destination(), self.dport))
    }
}
