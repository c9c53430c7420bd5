//! The mark at a packet's end, and the part of the packet that it covers.
//!
//! ```text
//! token 22 | check 4, or key 32 and signature 64 | second 4 | number 4 | seal 8 or 64 | balance 2 | footer 8
//! ```
//!
//! The balance keeps the transport's checksum as it was. A NAT thus sees a valid packet, and taking the mark off
//! changes only the IP header.

use aegis::aegis128l::Aegis128L;
use weir_wire::{Family, Headers, checksum, ip, proto};

use crate::token::field;
use crate::{Scheme, Token};

pub(crate) const FIXED_LEN: usize = 4 + 4 + 2 + FOOTER_LEN;
/// The length of what follows the IP headers, the kind, and [`MAGIC`].
const FOOTER_LEN: usize = 8;
const MAGIC: [u8; 5] = *b"\xa5Wmk1";
const ASYMMETRIC: u8 = 1;
const PROBE: u8 = 2;
const TCP_HEADER_LEN: usize = 20;
/// Without the ECN flags, which routers change.
const TCP_FLAGS: u16 = 0x3f;

/// A marked packet.
#[derive(Clone, Copy)]
pub struct Marked<'a> {
    pub scheme: Scheme,
    /// It only asks the gate how it would take a mark.
    pub is_probe: bool,
    mark: &'a [u8],
    /// The transport's payload, without the mark.
    data: &'a [u8],
}

/// What a seal covers beside the data: nothing that a NAT or a router changes.
pub(crate) struct Cover([u8; 32]);

/// What an agent adds to a packet, but for the balance and the footer.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub scheme: Scheme,
    pub is_probe: bool,
    /// The token with what vouches for it.
    pub pass: &'a [u8],
    pub second: u32,
    pub number: u32,
    pub seal: &'a [u8],
}

impl<'a> Marked<'a> {
    /// `frame` is what the headers were parsed from.
    #[inline(always)]
    pub fn find(headers: &Headers, frame: &'a [u8]) -> Option<Self> {
        let payload = headers.payload(frame);
        let &[high, low, kind, magic @ ..] = payload.last_chunk::<FOOTER_LEN>()?;
        let is_ours = magic == MAGIC && usize::from(u16::from_be_bytes([high, low])) == payload.len();
        if !is_ours || kind > (ASYMMETRIC | PROBE) || headers.is_fragment() {
            return None;
        }
        let scheme = if kind & ASYMMETRIC == 0 { Scheme::Symmetric } else { Scheme::Asymmetric };
        let (segment, mark) = payload.split_at(payload.len().checked_sub(scheme.mark_len())?);
        Some(Self { scheme, is_probe: kind & PROBE != 0, mark, data: data_of(headers, segment)? })
    }

    #[inline(always)]
    pub fn token(&self) -> Token {
        Token::decode(&self.token_bytes())
    }

    /// When it was made, since 1970.
    #[inline(always)]
    pub fn second(&self) -> u32 {
        u32::from_be_bytes(field(self.mark, self.scheme.pass_len()))
    }

    /// Within its limit's window.
    #[inline(always)]
    pub fn number(&self) -> u32 {
        u32::from_be_bytes(field(self.mark, self.scheme.pass_len() + 4))
    }

    #[inline(always)]
    pub fn seal(&self) -> &'a [u8] {
        &self.mark[self.scheme.pass_len() + 8..][..self.scheme.seal_len()]
    }

    #[inline(always)]
    pub(crate) fn token_bytes(&self) -> [u8; Token::LEN] {
        field(self.mark, 0)
    }

    #[inline(always)]
    pub(crate) fn pass(&self) -> &'a [u8] {
        &self.mark[..self.scheme.pass_len()]
    }

    #[inline(always)]
    pub(crate) fn covered(&self, headers: &Headers) -> (Cover, &'a [u8]) {
        (Cover::new(headers, self.data, (self.second(), self.number())), self.data)
    }
}

impl Cover {
    #[inline(always)]
    pub(crate) fn new(headers: &Headers, data: &[u8], (second, number): (u32, u32)) -> Self {
        let service = headers.dport | u16::from_be_bytes([headers.icmp_type, headers.icmp_code]);
        let mut bytes = [0; 32];
        bytes[..16].copy_from_slice(&headers.dst.to_be_bytes());
        bytes[16..20].copy_from_slice(&second.to_be_bytes());
        bytes[20..24].copy_from_slice(&number.to_be_bytes());
        bytes[24..26].copy_from_slice(&(data.len() as u16).to_be_bytes());
        bytes[26..28].copy_from_slice(&service.to_be_bytes());
        (bytes[28], bytes[29]) = (headers.proto, (headers.tcp_flags & TCP_FLAGS) as u8);
        bytes[30] = headers.family as u8;
        Self(bytes)
    }

    /// The tag of AEGIS-128L, cut to 64 bits. Its nonce is the cover's second half, its message the destination, and
    /// its associated data the payload. It needs no key schedule, which counts when each packet has another key.
    #[inline(always)]
    pub(crate) fn mac(&self, key: &[u8; 16], data: &[u8]) -> [u8; 8] {
        let (mut destination, nonce) = (field::<16>(&self.0, 0), field(&self.0, 16));
        field(&Aegis128L::<16>::new(key, &nonce).encrypt_in_place(&mut destination, data), 0)
    }

    /// What the asymmetric scheme signs.
    pub(crate) fn message<'a>(&self, data: &[u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        scratch.extend_from_slice(&self.0);
        scratch.extend_from_slice(data);
        scratch
    }
}

impl Stamp<'_> {
    /// `packet` is the IP packet that the headers were parsed from, and must stay below 64 KiB with the mark.
    /// A marked packet may not be fragmented, since no piece would show its mark.
    pub fn append(&self, packet: &mut Vec<u8>, headers: &Headers) {
        let (start, added) = (packet.len(), self.scheme.mark_len());
        let before = start - usize::from(headers.l4);
        self.write(packet, before);
        // Every checksum but that of ICMP in IPv4 also covers the length.
        let has_pseudo_header = (headers.family, headers.proto) != (Family::V4, proto::ICMP);
        let grown = if has_pseudo_header { added as u16 } else { 0 };
        let grown = if before % 2 == 1 { grown.swap_bytes() } else { grown };
        let balance = checksum::finish(checksum::sum(&packet[start..]) + u64::from(grown));
        packet[start + added - FOOTER_LEN - 2..][..2].copy_from_slice(&balance.to_be_bytes());
        ip::set_length(packet, headers.family, start + added);
        ip::forbid_fragments(packet, headers.family);
    }

    /// For a datagram that has been sealed as [`bare`].
    pub fn append_bare(&self, datagram: &mut Vec<u8>) {
        self.write(datagram, datagram.len());
    }

    /// `before` is the length of what follows the IP headers so far.
    fn write(&self, packet: &mut Vec<u8>, before: usize) {
        let kind = u8::from(self.scheme == Scheme::Asymmetric) | if self.is_probe { PROBE } else { 0 };
        let [second, number] = [self.second, self.number].map(u32::to_be_bytes);
        let length = ((before + self.scheme.mark_len()) as u16).to_be_bytes();
        for part in [self.pass, &second, &number, self.seal, &[0; 2], &length, &[kind], &MAGIC] {
            packet.extend_from_slice(part);
        }
    }
}

/// Headers under which a seal covers every byte of a datagram, and nothing else.
pub fn bare(datagram: &[u8]) -> Headers {
    Headers { length: datagram.len() as u32, ..Headers::default() }
}

/// Takes the mark off a packet in which [`Marked::find`] has found one. The frame keeps it as padding.
#[inline(always)]
pub fn strip(frame: &mut [u8], headers: &mut Headers, scheme: Scheme) {
    headers.length -= scheme.mark_len() as u32;
    ip::set_length(&mut frame[headers.l3.into()..], headers.family, headers.length as usize);
}

/// The payload in a transport's segment. `None` if its header is cut short.
#[inline(always)]
pub(crate) fn data_of<'a>(headers: &Headers, segment: &'a [u8]) -> Option<&'a [u8]> {
    let header_len = match (headers.proto, headers.family) {
        (proto::TCP, _) => (usize::from(segment.get(12)? >> 4) * 4).max(TCP_HEADER_LEN),
        (proto::UDP, _) | (proto::ICMP, Family::V4) | (proto::ICMPV6, Family::V6) => 8,
        (proto::SCTP, _) => 12,
        _ => 0,
    };
    segment.get(header_len..)
}
