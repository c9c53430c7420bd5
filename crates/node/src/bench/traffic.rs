//! The benchmark's packets: the smallest Ethernet frames, drawn from the rules.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use weir_filter::{Filter, Outcome, Verdict};
use weir_wire::{Family, Headers, Transport, ip, proto};

/// 64 bytes on the wire, where the last four are the checksum that the NIC removes.
pub(super) const FRAME_LEN: usize = 60;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Bytes(pub(super) [u8; FRAME_LEN]);

pub(super) struct Drawn {
    pub(super) packets: Vec<Bytes>,
    /// The number of different rules that the packets match, and of packets that match one.
    pub(super) rules_hit: usize,
    pub(super) matched: usize,
}

/// Draws packets that the filter allows, so that each goes through every stage. No two have the same `identity`.
pub(super) fn draw(
    sample: impl Fn(&mut fastrand::Rng) -> Headers,
    filter: &Filter,
    count: usize,
    identity: fn(&Headers) -> u64,
) -> Result<Drawn> {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut seen, mut hit) =
        (HashSet::with_capacity_and_hasher(count, Default::default()), HashSet::default());
    let (mut packets, mut matched, mut fruitless) = (Vec::with_capacity(count), 0, 0);
    while packets.len() < count {
        let candidates: [Headers; 64] = std::array::from_fn(|_| sample(&mut rng));
        let mut verdicts = [Verdict::default(); 64];
        filter.judge(&candidates, &mut verdicts);
        fruitless += 1;
        for (headers, verdict) in candidates.iter().zip(verdicts) {
            if packets.len() < count && verdict.outcome == Outcome::Allow && seen.insert(identity(headers)) {
                packets.push(frame(headers));
                hit.extend(verdict.rule);
                matched += usize::from(verdict.rule.is_some());
                fruitless = 0;
            }
        }
        ensure!(
            fruitless < 1000,
            "so few rules allow only {} different flows: use more rules",
            packets.len()
        );
    }
    // Narrow rules run out of new flows early, and would otherwise all be at the start.
    rng.shuffle(&mut packets);
    Ok(Drawn { packets, rules_hit: hit.len(), matched })
}

pub(super) fn to_web_port(headers: Headers, tcp_flags: u16) -> Headers {
    Headers { proto: proto::TCP, transport: Transport::Tcp, dport: 443, tcp_flags, ..headers }
}

pub(super) fn frame(headers: &Headers) -> Bytes {
    let mut bytes = [0; FRAME_LEN];
    bytes[12..14].copy_from_slice(&Family::V4.ethertype().to_be_bytes());
    ip::write_header(&mut bytes[14..], &headers.flow(), headers.proto, 0);
    let transport = &mut bytes[34..];
    match headers.transport {
        Transport::Icmp => transport[..2].copy_from_slice(&[headers.icmp_type, headers.icmp_code]),
        Transport::Tcp => {
            transport[..4]
                .copy_from_slice([headers.sport, headers.dport].map(u16::to_be_bytes).as_flattened());
            transport[12..14].copy_from_slice(&(0x5000 | headers.tcp_flags).to_be_bytes());
        }
        Transport::Ports | Transport::None => ip::write_udp_header(transport, headers.sport, headers.dport),
    }
    Bytes(bytes)
}

/// The same packet with zeros after its headers.
pub(super) fn stretched(Bytes(small): &Bytes, len: usize) -> Vec<u8> {
    let mut frame = small.to_vec();
    frame.resize(len, 0);
    if let Ok(Some(headers)) = weir_wire::parse(weir_wire::Link::Ethernet, small) {
        ip::write_header(&mut frame[14..], &headers.flow(), headers.proto, 0);
        if headers.proto == proto::UDP {
            ip::write_udp_header(&mut frame[34..], headers.sport, headers.dport);
        }
    }
    frame
}
