//! A short cut for nearly all frames on a wire: untagged, with a plain IP header, and whole.
//!
//! It gives what the general parser would, or nothing. Protocols are looked up in a table and their fields are masked,
//! since a branch on the protocol is often mispredicted.

use super::ip::is_extension;
use super::transport::fixed_header;
use crate::{Family, Headers, Transport, fragment, shim};

const L3: usize = 14;
/// Of a transport header, up to the end of TCP's flags.
const HEAD: usize = 14;

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Shape {
    /// Of the IP packet. None is long enough in a protocol that needs the general parser.
    least_length: u32,
    /// Masks for the fields that the protocol has.
    ports: u32,
    flags: u16,
    icmp: u16,
    kind: Transport,
}

/// By family and protocol.
static SHAPES: [[Shape; 256]; 2] = [Shape::all(Family::V4), Shape::all(Family::V6)];

/// Takes an Ethernet frame. If it returns false, [`super::parse_into`] must decide.
#[inline(always)]
pub fn parse_usual(frame: &[u8], headers: &mut Headers) -> bool {
    let Some(start) = frame.first_chunk::<{ L3 + 20 + HEAD }>() else { return false };
    let half = |at: usize| u16::from_be_bytes([start[at], start[at + 1]]);
    let word = |at: usize| u32::from_be_bytes([start[at], start[at + 1], start[at + 2], start[at + 3]]);
    if word(12) >> 8 == 0x08_0045 && half(L3 + 6) & 0x3fff == 0 {
        let ip = Headers {
            src: u128::from(word(L3 + 12)) << 96,
            dst: u128::from(word(L3 + 16)) << 96,
            length: half(L3 + 2).into(),
            tos: start[L3 + 1],
            fragment: if start[L3 + 6] & 0x40 == 0 { 0 } else { fragment::DONT },
            ttl: start[L3 + 8],
            proto: start[L3 + 9],
            ..Headers::default()
        };
        return finish(frame, ip, headers);
    }
    let (0x86_dd6, Some([src, dst, ..])) = (word(12) >> 12, frame.get(L3 + 8..).map(|it| it.as_chunks().0))
    else {
        return false;
    };
    let ip = Headers {
        family: Family::V6,
        src: u128::from_be_bytes(*src),
        dst: u128::from_be_bytes(*dst),
        length: u32::from(half(L3 + 4)) + 40,
        tos: (half(L3) >> 4) as u8,
        proto: start[L3 + 6],
        ttl: start[L3 + 7],
        ..Headers::default()
    };
    finish(frame, ip, headers)
}

#[inline(always)]
fn finish(frame: &[u8], ip: Headers, headers: &mut Headers) -> bool {
    let (l4, shape) = (L3 + ip.family.header_len(), &SHAPES[ip.family as usize][usize::from(ip.proto)]);
    let Some(head) = frame.get(l4..).and_then(<[u8]>::first_chunk::<HEAD>) else { return false };
    if ip.length < shape.least_length || L3 + ip.length as usize > frame.len() {
        return false;
    }
    let ports = u32::from_be_bytes([head[0], head[1], head[2], head[3]]) & shape.ports;
    let [icmp_type, icmp_code] = (u16::from_le_bytes([head[0], head[1]]) & shape.icmp).to_le_bytes();
    *headers = Headers {
        l3: L3 as u16,
        l4: l4 as u16,
        transport: shape.kind,
        sport: (ports >> 16) as u16,
        dport: ports as u16,
        tcp_flags: u16::from_be_bytes([head[12], head[13]]) & shape.flags,
        icmp_type,
        icmp_code,
        ..ip
    };
    true
}

impl Shape {
    const fn all(family: Family) -> [Self; 256] {
        let (mut shapes, mut proto) = ([Self::of(0, family); 256], 0);
        while proto < u8::MAX {
            proto += 1;
            shapes[proto as usize] = Self::of(proto, family);
        }
        shapes
    }

    const fn of(proto: u8, family: Family) -> Self {
        let (kind, fixed_len) = fixed_header(proto, family);
        let (ports, flags, icmp) = match kind {
            Transport::None => (0, 0, 0),
            Transport::Ports => (u32::MAX, 0, 0),
            Transport::Tcp => (u32::MAX, 0x0fff, 0),
            Transport::Icmp => (0, 0, u16::MAX),
        };
        let is_plain = proto != shim::PROTO && !(matches!(family, Family::V6) && is_extension(proto));
        let least_length = if is_plain { (family.header_len() + fixed_len) as u32 } else { u32::MAX };
        Self { least_length, ports, flags, icmp, kind }
    }
}
