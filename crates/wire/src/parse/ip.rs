//! Both readers fill in the IP fields and return the length of the header with all that extends it.

use super::Malformed;
use crate::shim::{self, Shim};
use crate::{Family, Headers, fragment, proto};

const MAX_EXTENSIONS: usize = 8;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const DESTINATION_OPTIONS: u8 = 60;
const SHIM6: u8 = 140;

#[inline(always)]
pub(super) fn v4<const CAPTURED: bool>(
    packet: &[u8],
    wire_len: usize,
    headers: &mut Headers,
) -> Result<usize, Malformed> {
    let ip: &[u8; 20] = packet.first_chunk().ok_or(Malformed::IpCut)?;
    if ip[0] >> 4 != 4 {
        return Err(Malformed::Version);
    }
    let header_len = usize::from(ip[0] & 15) * 4;
    let length = match u16::from_be_bytes([ip[2], ip[3]]) {
        0 if CAPTURED => wire_len,
        stated => stated.into(),
    };
    if header_len < ip.len() || length < header_len || length > wire_len {
        return Err(Malformed::Length);
    }
    headers.tos = ip[1];
    headers.length = length as u32;
    headers.ttl = ip[8];
    headers.proto = ip[9];
    headers.src = u128::from(u32::from_be_bytes([ip[12], ip[13], ip[14], ip[15]])) << 96;
    headers.dst = u128::from(u32::from_be_bytes([ip[16], ip[17], ip[18], ip[19]])) << 96;

    let field = u16::from_be_bytes([ip[6], ip[7]]);
    headers.fragment = if field & 0x4000 != 0 { fragment::DONT } else { 0 };
    if field & 0x3fff != 0 {
        let id = u16::from_be_bytes([ip[4], ip[5]]).into();
        note_fragment(
            headers,
            id,
            usize::from(field & 0x1fff) * 8,
            field & 0x2000 != 0,
            (length, length - header_len),
        )?;
    }
    Ok(header_len)
}

#[inline(always)]
pub(super) fn v6<const CAPTURED: bool>(
    packet: &[u8],
    wire_len: usize,
    headers: &mut Headers,
) -> Result<usize, Malformed> {
    let (ip, addresses) = packet.split_first_chunk::<8>().ok_or(Malformed::IpCut)?;
    let [src, dst, ..] = addresses.as_chunks().0 else { return Err(Malformed::IpCut) };
    if ip[0] >> 4 != 6 {
        return Err(Malformed::Version);
    }
    let length = match u16::from_be_bytes([ip[4], ip[5]]) {
        0 if CAPTURED && matches!(ip[6], proto::TCP | proto::UDP | HOP_BY_HOP) => wire_len,
        stated => usize::from(stated) + 40,
    };
    if length > wire_len {
        return Err(Malformed::Length);
    }
    headers.tos = (u16::from_be_bytes([ip[0], ip[1]]) >> 4) as u8;
    headers.length = length as u32;
    headers.proto = ip[6];
    headers.ttl = ip[7];
    headers.src = u128::from_be_bytes(*src);
    headers.dst = u128::from_be_bytes(*dst);
    if is_extension(headers.proto) { skip_extensions(packet, headers) } else { Ok(40) }
}

/// Returns the length of the agent's header, if `rest` starts with one. Nothing behind it may hide the transport.
#[cold]
pub(super) fn skip_shim(rest: &[u8], offset: usize, headers: &mut Headers) -> Result<usize, Malformed> {
    let room = headers.length as usize - offset;
    let rest = &rest[..rest.len().min(room)];
    if headers.fragment & fragment::LATER != 0 || !Shim::begins(rest) {
        return Ok(0);
    }
    if room < shim::LEN || offset + shim::LEN > usize::from(u16::MAX - headers.l3) {
        return Err(Malformed::TransportCut);
    }
    let Some(Shim { next, .. }) = Shim::read(rest) else { return Ok(0) };
    if next == shim::PROTO || (headers.family == Family::V6 && is_extension(next)) {
        return Err(Malformed::Extensions);
    }
    (headers.proto, headers.shimmed) = (next, true);
    Ok(shim::LEN)
}

#[inline(always)]
pub(super) const fn is_extension(proto: u8) -> bool {
    matches!(proto, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION_OPTIONS | SHIM6)
}

fn skip_extensions(packet: &[u8], headers: &mut Headers) -> Result<usize, Malformed> {
    let length = headers.length as usize;
    let (mut offset, mut count, mut seen_fragment) = (40, 0, false);
    // What follows the fragment header of a later fragment is data, whatever its protocol.
    while is_extension(headers.proto) && headers.fragment & fragment::LATER == 0 {
        let kind = headers.proto;
        let misplaced = (kind == HOP_BY_HOP && count > 0) || (kind == FRAGMENT && seen_fragment);
        if misplaced || count == MAX_EXTENSIONS || offset + 8 > length {
            return Err(Malformed::Extensions);
        }
        // Only a capture's snap length can end the bytes before the packet.
        let Some(header) = packet.get(offset..).and_then(<[u8]>::first_chunk::<8>) else { break };
        headers.proto = header[0];
        offset += match kind {
            FRAGMENT => 8,
            AUTHENTICATION => (usize::from(header[1]) + 2) * 4,
            _ => (usize::from(header[1]) + 1) * 8,
        };
        if offset > length {
            return Err(Malformed::Extensions);
        }
        if kind == FRAGMENT {
            seen_fragment = true;
            let field = u16::from_be_bytes([header[2], header[3]]);
            let id = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
            note_fragment(
                headers,
                id,
                usize::from(field & !7),
                field & 1 != 0,
                (length - 48, length - offset),
            )?;
        }
        count += 1;
    }
    Ok(offset)
}

/// `counted` is how much of this packet counts toward the 65,535 bytes that a datagram's length can state.
fn note_fragment(
    headers: &mut Headers,
    id: u32,
    offset: usize,
    more: bool,
    (counted, data_len): (usize, usize),
) -> Result<(), Malformed> {
    // A fragment at offset 8 could replace the TCP flags that the filter judged (RFC 1858).
    // Behind a shim they lie further on.
    let overlaps = (headers.proto == proto::TCP && offset == 8)
        || (headers.proto == shim::PROTO && (8..shim::LEN + 16).contains(&offset));
    if overlaps || offset + counted > usize::from(u16::MAX) {
        return Err(Malformed::Fragment);
    }
    headers.fragment |= match (offset, more) {
        (0, false) => return Ok(()),
        (0, true) => fragment::FIRST,
        (_, true) => fragment::LATER,
        (_, false) => fragment::LATER | fragment::LAST,
    };
    (headers.fragment_id, headers.fragment_offset, headers.fragment_len) =
        (id, offset as u16, data_len as u16);
    Ok(())
}
