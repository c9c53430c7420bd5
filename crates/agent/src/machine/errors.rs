//! ICMP errors that quote a packet with a shim. The kernel finds no socket for them, so they are rewritten.

use weir_wire::shim::{self, Shim};
use weir_wire::{Address, Family, Flow, Headers, Link, Transport, checksum, icmp, ip, parse, proto};

use super::packet::{join, restate};

const ICMP_LEN: usize = 8;

pub(super) struct Complaint<'a> {
    /// Of the quoted packet.
    pub(super) pair: Flow,
    pub(super) shim: Shim,
    pub(super) meaning: Meaning,
    reporter: u128,
    message: [u8; ICMP_LEN],
    quoted_header: &'a [u8],
    quoted_bytes: usize,
    /// What is quoted from behind the shim.
    quoted_rest: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    TooBig {
        mtu: u32,
    },
    Expired,
    /// Perhaps only because of the shim. If not, the next plain packet earns the same error.
    Refused,
}

impl<'a> Complaint<'a> {
    pub(super) fn read(packet: &'a [u8], headers: &Headers) -> Option<Self> {
        let (family, payload) = (headers.family, headers.payload(packet));
        let (&message, quote) =
            payload.split_first_chunk().filter(|_| headers.transport == Transport::Icmp)?;
        let [.., a, b, c, d]: [u8; ICMP_LEN] = message;
        let meaning = match (family, headers.icmp_type) {
            (Family::V4, _) if icmp::is_too_big(headers) => {
                Meaning::TooBig { mtu: u32::from_be_bytes([0, 0, c, d]) }
            }
            (Family::V6, 2) => Meaning::TooBig { mtu: u32::from_be_bytes([a, b, c, d]) },
            (Family::V4, 11) | (Family::V6, 3) => Meaning::Expired,
            (Family::V4, 3 | 12) | (Family::V6, 1 | 4) => Meaning::Refused,
            _ => return None,
        };
        let (pair, _, header_len, quoted_bytes) =
            read_quote(quote, family).filter(|it| it.1 == shim::PROTO)?;
        let (quoted_header, rest) = quote.split_at_checked(header_len)?;
        let (shim, quoted_rest) = (Shim::read(rest)?, rest.get(shim::LEN..)?);
        let is_whole = !headers.is_fragment() && sum(&headers.flow(), payload) == 0;
        let reporter = headers.src;
        (is_whole && pair.src == headers.dst).then_some(Self {
            pair,
            shim,
            meaning,
            reporter,
            message,
            quoted_header,
            quoted_bytes,
            quoted_rest,
        })
    }

    /// The error that the packet would have earned without its shim.
    pub(super) fn translate<'o>(&self, out: &'o mut Vec<u8>) -> &'o [u8] {
        let (family, mut message, mut from) = (self.pair.family, self.message, self.reporter);
        if let Meaning::TooBig { mtu } = self.meaning {
            let least = if family == Family::V6 { 1280 } else { 0 };
            message[4..].copy_from_slice(&mtu.saturating_sub(shim::LEN as u32).max(least).to_be_bytes());
            // The reporter may be this host, and the kernel takes nothing from a device in its own name.
            from = self.pair.dst;
        }
        message[2..4].fill(0);
        let at = family.header_len();
        join(&[&[0; 40][..at], &message, self.quoted_header, self.quoted_rest], out);
        let header = &mut out[at + ICMP_LEN..][..self.quoted_header.len()];
        restate(header, family, self.shim.next, self.quoted_bytes.saturating_sub(shim::LEN));
        let flow = Flow { family, src: from, dst: self.pair.src };
        let sum = sum(&flow, &out[at..]);
        out[at + 2..at + 4].copy_from_slice(&sum.to_be_bytes());
        ip::write_header(out, &flow, if family == Family::V6 { proto::ICMPV6 } else { proto::ICMP }, 0);
        out
    }
}

/// Tells an application to leave room for a mark. The kernel takes nothing from a device in its own name, so the error
/// comes in the destination's. The agent hears it too, and knows it by that and by a TTL that no router has lowered.
pub(crate) fn own_too_big(mtu: u16, about: &Headers, packet: &[u8]) -> Vec<u8> {
    let mut error = vec![0; icmp::error_len(about)];
    icmp::write(&mut error, icmp::Error::TooBig { mtu }, about.destination(), about, packet);
    let (family, length) = (about.family, error.len());
    let (ttl_at, protocol) = if family == Family::V6 { (7, proto::ICMPV6) } else { (8, proto::ICMP) };
    error[ttl_at] = u8::MAX;
    restate(&mut error[..family.header_len()], family, protocol, length);
    error
}

/// The path's ICMP "too big" about one of this host's packets.
pub(crate) struct TooBig {
    pub(crate) to: Address,
    /// From behind the IP header.
    pub(crate) quoted: [u8; 8],
    pub(crate) mtu: u32,
}

impl TooBig {
    pub(crate) fn read(packet: &[u8]) -> Option<Self> {
        let headers = parse(Link::Raw, packet).ok()?.filter(icmp::is_too_big)?;
        let (&[.., high, low], quote) = headers.payload(packet).split_first_chunk::<ICMP_LEN>()?;
        let (pair, _, header_len, _) =
            read_quote(quote, headers.family).filter(|it| it.0.src == headers.dst)?;
        let (quoted, mtu) =
            (*quote.get(header_len..)?.first_chunk()?, u16::from_be_bytes([high, low]).into());
        let is_own = (headers.src, headers.ttl) == (pair.dst, u8::MAX);
        (!is_own).then_some(Self { to: pair.destination(), quoted, mtu })
    }
}

/// The addresses, the protocol, the header's length and the packet's. A quote is cut, so it cannot be parsed.
fn read_quote(quote: &[u8], family: Family) -> Option<(Flow, u8, usize, usize)> {
    let header = quote.get(..family.header_len())?;
    let word = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
    let (addresses, header_len, length, next) = match family {
        Family::V4 if word(6) & 0x1fff != 0 => return None,
        Family::V4 => (&header[12..], usize::from(header[0] & 15) * 4, word(2), header[9]),
        Family::V6 => (&header[8..], header.len(), header.len() + word(4), header[6]),
    };
    let bits =
        |bytes: &[u8]| u128::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
    let (src, dst) = addresses.split_at(addresses.len() / 2);
    let pair = Flow { family, src: bits(src), dst: bits(dst) };
    (header_len >= header.len()).then_some((pair, next, header_len, length))
}

fn sum(flow: &Flow, message: &[u8]) -> u16 {
    let pseudo_header = match flow.family {
        Family::V4 => 0,
        Family::V6 => checksum::pseudo_header(flow, proto::ICMPV6, message.len()),
    };
    checksum::finish(pseudo_header + checksum::sum(message))
}
