//! Putting a shim into a packet, and taking it out. Each function that makes a packet does so in `out`.

use weir_wire::shim::{self, Shim};
use weir_wire::{Family, Flow, Headers, Prefix, checksum, ip};

/// Addresses that mean something only on one host or link, or name a group.
const SPECIAL: [&str; 7] =
    ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/8", "fe80::/10", "ff00::/8"];

pub(crate) fn special_prefixes() -> impl Iterator<Item = Prefix> {
    SPECIAL.into_iter().flat_map(str::parse)
}

/// A shim would shift the offsets of a datagram's other fragments, and a receiver never sees extension headers.
pub(super) fn can_wrap(headers: &Headers) -> bool {
    let has_extensions = headers.family == Family::V6 && usize::from(headers.l4) != Family::V6.header_len();
    !(headers.is_fragment()
        || has_extensions
        || headers.shimmed
        || matches!(headers.proto, shim::PROTO | shim::BARE))
}

pub(super) fn can_unwrap(headers: &Headers) -> bool {
    !headers.is_fragment()
        && (headers.family == Family::V4 || headers.shim_at() == Some(Family::V6.header_len()))
}

pub(super) fn wrap<'a>(packet: &[u8], headers: &Headers, shim: &Shim, out: &'a mut Vec<u8>) -> &'a [u8] {
    let (header, payload) = packet.split_at(headers.l4.into());
    join(&[header, &shim.encode(), payload], out);
    restate(&mut out[..header.len()], headers.family, shim::PROTO, packet.len() + shim::LEN);
    out
}

pub(super) fn unwrap<'a>(packet: &[u8], headers: &Headers, out: &'a mut Vec<u8>) -> &'a [u8] {
    let (header, rest) = packet.split_at(usize::from(headers.l4) - shim::LEN);
    join(&[header, &rest[shim::LEN..]], out);
    restate(&mut out[..header.len()], headers.family, headers.proto, packet.len() - shim::LEN);
    out
}

pub(super) fn bare<'a>(pair: &Flow, shim: &Shim, body: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    join(&[&[0; 40][..pair.family.header_len()], &shim.encode(), body], out);
    ip::write_header(out, pair, shim::PROTO, 0);
    out
}

/// The body of a request, the same in both directions. A NAT cannot mend the checksums behind a shim, and breaks this
/// one as it would theirs.
pub(super) fn seal(pair: &Flow) -> [u8; 2] {
    checksum::finish(checksum::pseudo_header(pair, shim::BARE, 0)).to_be_bytes()
}

pub(super) fn join(parts: &[&[u8]], out: &mut Vec<u8>) {
    out.clear();
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// Gives a whole IP header another protocol and length.
pub(super) fn restate(header: &mut [u8], family: Family, proto: u8, packet_bytes: usize) {
    match family {
        Family::V4 => {
            header[2..4].copy_from_slice(&(packet_bytes as u16).to_be_bytes());
            header[9..12].copy_from_slice(&[proto, 0, 0]);
            let sum = checksum::finish(checksum::sum(header));
            header[10..12].copy_from_slice(&sum.to_be_bytes());
        }
        Family::V6 => {
            let payload_bytes = packet_bytes.saturating_sub(header.len()) as u16;
            header[4..6].copy_from_slice(&payload_bytes.to_be_bytes());
            header[6] = proto;
        }
    }
}
