use super::{Malformed, be16};
use crate::{Family, Headers, Transport, fragment, proto};

/// Reads the transport fields. A packet or first fragment must hold its whole fixed transport header, so
/// that nobody can hide a field from the filter in a second fragment (RFC 1858, RFC 7112).
#[inline(always)]
pub(super) fn read(segment: &[u8], ip_header_len: usize, headers: &mut Headers) -> Result<(), Malformed> {
    if headers.fragment & fragment::LATER != 0 {
        return Ok(());
    }
    let (kind, fixed_len) = fixed_header(headers.proto, headers.family);
    if kind == Transport::None {
        return Ok(());
    }
    if (headers.length as usize) < ip_header_len + fixed_len {
        return Err(Malformed::TransportCut);
    }
    // From here on, bytes are missing only where a capture's snap length cut them.
    if kind == Transport::Icmp {
        if let &[icmp_type, icmp_code, ..] = segment {
            (headers.transport, headers.icmp_type, headers.icmp_code) = (kind, icmp_type, icmp_code);
        }
    } else if let (Some(sport), Some(dport)) = (be16(segment, 0), be16(segment, 2)) {
        (headers.transport, headers.sport, headers.dport) = (Transport::Ports, sport, dport);
        if let (Transport::Tcp, Some(word)) = (kind, be16(segment, 12)) {
            (headers.transport, headers.tcp_flags) = (kind, word & 0x0fff);
        }
    }
    Ok(())
}

/// With its length.
#[inline(always)]
pub(super) const fn fixed_header(proto: u8, family: Family) -> (Transport, usize) {
    match (proto, family) {
        (proto::TCP, _) => (Transport::Tcp, 20),
        (proto::UDP, _) => (Transport::Ports, 8),
        (proto::SCTP, _) => (Transport::Ports, 12),
        (proto::ICMP, Family::V4) | (proto::ICMPV6, Family::V6) => (Transport::Icmp, 4),
        _ => (Transport::None, 0),
    }
}
