//! The view of one packet that rules test, and the resets that answer it.

use weir_wire::{Address, Family, Flow, Headers, Link, Transport, checksum, ip, proto, tcp};

use crate::rules::field::{Field, Test};
use crate::rules::rule::Protocol;

const TCP_LEN: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Packet<'a> {
    pub headers: Headers,
    pub ip: &'a [u8],
    /// The transport header and the payload.
    pub segment: &'a [u8],
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct End {
    pub address: Address,
    pub port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checksum {
    Right,
    /// Left for the network card to fill in, or not captured whole.
    Unfinished,
    Wrong,
}

impl<'a> Packet<'a> {
    /// A `captured` packet may be cut short.
    pub(crate) fn parse(bytes: &'a [u8], captured: bool) -> Option<Self> {
        let parsed = match captured {
            true => weir_wire::parse_captured(Link::Raw, bytes, stated_len(bytes)?),
            false => weir_wire::parse(Link::Raw, bytes),
        };
        let headers = parsed.ok()??;
        let segment = headers.payload(bytes);
        let header_len = match (headers.transport, headers.proto) {
            (Transport::Tcp, _) => {
                Some(usize::from(segment.get(12)? >> 4) * 4).filter(|&len| len >= TCP_LEN)?
            }
            (_, proto::TCP) if !headers.is_fragment() => return None,
            (Transport::Icmp, _) => segment.len().min(8),
            (Transport::Ports, proto::UDP) => 8,
            _ => 0,
        };
        let mut payload = segment.get(header_len..).or(captured.then_some(&[]))?;
        if headers.proto == proto::UDP && header_len == 8 {
            let stated = read(segment, 4, 2).and_then(|len| segment.get(8..len as usize));
            payload = stated.unwrap_or(payload);
        }
        Some(Self { headers, ip: headers.ip(bytes), segment, payload })
    }

    pub(crate) fn protocol(&self) -> Protocol {
        match (self.headers.proto, self.headers.family) {
            (proto::TCP, _) => Protocol::Tcp,
            (proto::UDP, _) => Protocol::Udp,
            (proto::ICMP, Family::V4) | (proto::ICMPV6, Family::V6) => Protocol::Icmp,
            _ => Protocol::Ip,
        }
    }

    /// The sender and the receiver.
    pub(crate) fn ends(&self) -> [End; 2] {
        let headers = &self.headers;
        [
            End { address: headers.source(), port: headers.sport },
            End { address: headers.destination(), port: headers.dport },
        ]
    }

    pub(crate) fn has(&self, flags: u16) -> bool {
        self.headers.tcp_flags & flags != 0
    }

    pub(crate) fn seq(&self) -> u32 {
        read(self.segment, 4, 4).unwrap_or(0)
    }

    pub(crate) fn ack(&self) -> u32 {
        read(self.segment, 8, 4).unwrap_or(0)
    }

    pub(crate) fn tcp_checksum(&self) -> Checksum {
        let pseudo = checksum::pseudo_header(&self.headers.flow(), proto::TCP, self.segment.len());
        let stated = read(self.segment, 16, 2).unwrap_or(0) as u16;
        if checksum::finish(pseudo + checksum::sum(self.segment)) == 0 {
            Checksum::Right
        } else if [0, !checksum::finish(pseudo)].contains(&stated)
            || self.ip.len() < self.headers.length as usize
        {
            Checksum::Unfinished
        } else {
            Checksum::Wrong
        }
    }

    pub(crate) fn passes(&self, test: &Test) -> bool {
        let headers = &self.headers;
        match test {
            Test::Number(field, comparison) => {
                self.field(*field).is_some_and(|value| comparison.holds(value.into()))
            }
            Test::TcpFlags(bits) => {
                headers.transport == Transport::Tcp && bits.hold(headers.tcp_flags & 0xff)
            }
            Test::FragmentBits(bits) => bits.hold(match headers.family {
                Family::V4 => read(self.ip, 6, 1).unwrap_or(0) as u16 >> 5,
                Family::V6 => {
                    (headers.is_fragment() && headers.fragment & weir_wire::fragment::LAST == 0).into()
                }
            }),
            Test::IpOption(wanted) => {
                self.ip_options().any(|kind| wanted.is_none_or(|wanted| kind == wanted))
            }
            Test::SameIp => headers.src == headers.dst,
        }
    }

    fn field(&self, field: Field) -> Option<u32> {
        let headers = &self.headers;
        let of = |transport, at, len| read(self.segment, at, len).filter(|_| headers.transport == transport);
        let echo =
            if headers.family == Family::V4 { [0, 8] } else { [128, 129] }.contains(&headers.icmp_type);
        match field {
            Field::PayloadLen => Some(headers.length - (self.ip.len() - self.payload.len()) as u32),
            Field::Ttl => Some(headers.ttl.into()),
            Field::Tos => Some(headers.tos.into()),
            Field::Id if headers.family == Family::V4 => read(self.ip, 4, 2),
            Field::Id => None,
            Field::Protocol => Some(headers.proto.into()),
            Field::FragmentOffset => Some(headers.fragment_offset.into()),
            Field::IcmpType => of(Transport::Icmp, 0, 1),
            Field::IcmpCode => of(Transport::Icmp, 1, 1),
            Field::IcmpId => of(Transport::Icmp, 4, 2).filter(|_| echo),
            Field::IcmpSeq => of(Transport::Icmp, 6, 2).filter(|_| echo),
            Field::Seq => of(Transport::Tcp, 4, 4),
            Field::Ack => of(Transport::Tcp, 8, 4),
            Field::Window => of(Transport::Tcp, 14, 2),
        }
    }

    fn ip_options(&self) -> impl Iterator<Item = u8> {
        let header_len =
            self.ip.first().filter(|_| self.headers.family == Family::V4).map_or(0, |byte| byte & 15);
        let mut rest = self.ip.get(20..usize::from(header_len) * 4).unwrap_or_default();
        std::iter::from_fn(move || {
            let kind = *rest.first()?;
            let len = match rest {
                [1, ..] => 1,
                [2..=255, len @ 2..=255, ..] => usize::from(*len),
                _ => rest.len(),
            };
            rest = rest.get(len..).unwrap_or_default();
            Some(kind)
        })
    }
}

pub(crate) fn reset([from, to]: [End; 2], seq: u32, ack: u32) -> Vec<u8> {
    let flow = Flow { family: from.address.family, src: from.address.bits, dst: to.address.bits };
    let ports = u32::from(from.port) << 16 | u32::from(to.port);
    let words = [ports, seq, ack, 5 << 28 | u32::from(tcp::RST | tcp::ACK) << 16, 0];
    let mut segment = words.map(u32::to_be_bytes).concat();
    let sum = checksum::finish(checksum::pseudo_header(&flow, proto::TCP, TCP_LEN) + checksum::sum(&segment));
    segment[16..18].copy_from_slice(&sum.to_be_bytes());
    let mut packet = [vec![0; flow.family.header_len()], segment].concat();
    ip::write_header(&mut packet, &flow, proto::TCP, 0);
    packet
}

/// The length that the IP header states, or that of the bytes if segmentation offload left it zero.
pub(crate) fn stated_len(bytes: &[u8]) -> Option<usize> {
    let (at, fixed) = if bytes.first()? >> 4 == 4 { (2, 0) } else { (4, 40) };
    read(bytes, at, 2).map(|len| if len == 0 { bytes.len() } else { len as usize + fixed })
}

/// A number of up to four bytes in network order.
pub(crate) fn read(bytes: &[u8], at: usize, len: usize) -> Option<u32> {
    Some(bytes.get(at..at + len)?.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte)))
}
