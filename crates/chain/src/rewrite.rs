//! Changes one address of a packet, and the checksums that cover it.

use weir_wire::{Family, Headers, Transport, checksum, fragment, proto};

const ICMP_HEADER_LEN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Source,
    Destination,
}

/// `packet` starts with the IP header, and may be cut short after it.
pub(crate) fn set_address(packet: &mut [u8], headers: &mut Headers, end: End, new: u128) {
    let (len, source_at) = if headers.family == Family::V4 { (4, 12) } else { (16, 8) };
    let (at, field) = match end {
        End::Source => (source_at, &mut headers.src),
        End::Destination => (source_at + len, &mut headers.dst),
    };
    let old = std::mem::replace(field, new);
    let Some(place) = packet.get_mut(at..at + len) else { return };
    place.copy_from_slice(&new.to_be_bytes()[..len]);
    let change = checksum::sum(&(!old).to_be_bytes()) + checksum::sum(&new.to_be_bytes());
    if headers.family == Family::V4 {
        adjust(packet, 10, change, false);
    }
    let offset = match (headers.proto, headers.family) {
        _ if headers.fragment & fragment::LATER != 0 => return,
        (proto::TCP, _) => 16,
        (proto::UDP, _) => 6,
        (proto::ICMPV6, Family::V6) => 2,
        _ => return,
    };
    adjust(packet, usize::from(headers.l4) + offset, change, headers.proto == proto::UDP);
}

/// The headers of the packet that an ICMP error quotes, with offsets into the quote.
pub(crate) fn quoted(packet: &[u8], headers: &Headers) -> Option<Headers> {
    let is_error = match headers.family {
        Family::V4 => matches!(headers.icmp_type, 3 | 11 | 12),
        Family::V6 => matches!(headers.icmp_type, 1..=4),
    };
    if headers.transport != Transport::Icmp || !is_error || headers.is_fragment() {
        return None;
    }
    let quote = headers.payload(packet).get(ICMP_HEADER_LEN..)?;
    let inner = weir_wire::parse_captured(weir_wire::Link::Raw, quote, u16::MAX.into()).ok()??;
    (inner.family == headers.family).then_some(inner)
}

/// For an error in which [`quoted`] has found `inner`.
pub(crate) fn set_quoted_address(
    packet: &mut [u8],
    headers: &Headers,
    mut inner: Headers,
    end: End,
    new: u128,
) {
    let (start, stop) = (usize::from(headers.l4), packet.len().min(headers.length as usize));
    let quote = &mut packet[start + ICMP_HEADER_LEN..stop];
    let removed = checksum::finish(checksum::sum(quote));
    set_address(quote, &mut inner, end, new);
    let change = u64::from(removed) + checksum::sum(quote);
    adjust(packet, start + 2, change, false);
}

/// In UDP, zero stands for no checksum.
fn adjust(packet: &mut [u8], at: usize, change: u64, is_udp: bool) {
    let Some(field) = packet.get_mut(at..).and_then(<[u8]>::first_chunk_mut::<2>) else { return };
    *field = match (u16::from_be_bytes(*field), is_udp) {
        (0, true) => 0,
        (old, _) => match checksum::finish(u64::from(!old) + change) {
            0 if is_udp => u16::MAX,
            new => new,
        },
    }
    .to_be_bytes();
}
