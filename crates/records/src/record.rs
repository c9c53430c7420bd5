//! What all formats are decoded to.

use weir_wire::{Family, Headers, Link, Transport, parse_captured, proto, tcp};

/// Packets that are alike. Times are seconds on the collector's clock.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub(crate) headers: Headers,
    /// As the exporter counted them, before any rate is applied.
    pub(crate) packets: u64,
    pub(crate) start: f64,
    pub(crate) end: f64,
    /// Its start as the exporter wrote it, which tells one flow from the next with the same ports.
    pub(crate) stamp: Option<u64>,
    pub(crate) rate: Option<f64>,
    /// Zero if unknown.
    pub(crate) input: u32,
    /// Whether it was observed as it left by another interface than its input.
    pub(crate) is_egress: bool,
}

/// A server repeats an unanswered SYN-ACK five times.
const MOST_SYN_ACKS: u64 = 6;
const LONGEST_TCP_HEADER: usize = 60;

/// The headers in the start of a frame, if it holds IP.
pub(crate) fn sampled(link: Link, start: &[u8], frame_len: usize) -> Option<Headers> {
    // A longer start could overflow the parser's 16-bit offsets, and holds no more headers.
    let start = &start[..start.len().min(1_024)];
    parse_captured(link, start, frame_len.min(1 << 20)).ok().flatten()
}

/// Says which transport fields are valid, and clears the others. `tcp_flags` is the union over so many packets.
pub(crate) fn settle_transport(headers: &mut Headers, packets: u64, icmp: Option<[u8; 2]>) {
    let (ports, flags) = ((headers.sport, headers.dport), std::mem::take(&mut headers.tcp_flags) & 0x0fff);
    (headers.sport, headers.dport) = (0, 0);
    match (headers.proto, headers.family) {
        _ if headers.is_fragment() => {}
        (proto::TCP | proto::UDP | proto::SCTP, _) => {
            (headers.transport, (headers.sport, headers.dport)) = (Transport::Ports, ports);
            // Hardware that does not look at flags reports none.
            if headers.proto == proto::TCP && flags != 0 {
                (headers.transport, headers.tcp_flags) = (Transport::Tcp, typical(flags, packets, headers));
            }
        }
        (proto::ICMP, Family::V4) | (proto::ICMPV6, Family::V6) => {
            headers.transport = Transport::Icmp;
            [headers.icmp_type, headers.icmp_code] = icmp.unwrap_or(ports.1.to_be_bytes());
        }
        _ => {}
    }
}

/// The flags of most packets of a flow, given their union. In doubt, it is an ordinary connection.
fn typical(union: u16, packets: u64, headers: &Headers) -> u16 {
    let is_bare = headers.length as usize <= headers.family.header_len() + LONGEST_TCP_HEADER;
    match union & 0x3f {
        _ if packets == 1 => union,
        flags if flags == tcp::SYN | tcp::ACK && packets <= MOST_SYN_ACKS && is_bare => union,
        flags if flags & tcp::ACK != 0 => union & (tcp::ACK | tcp::PSH),
        // A client that gives up, or answers a SYN-ACK with a reset.
        flags if flags == tcp::SYN | tcp::RST => tcp::SYN,
        _ => union,
    }
}
