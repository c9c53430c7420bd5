//! The benchmark's packets: the smallest Ethernet frames, drawn from the rules.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use weir_filter::{Filter, Outcome, Verdict};
use weir_wire::{Address, Family, Headers, Transport, ip, proto};

/// 64 bytes on the wire, where the last four are the checksum that the NIC removes.
pub const FRAME_LEN: usize = 60;
const ECHO_REQUEST: u8 = 8;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Bytes(pub [u8; FRAME_LEN]);

/// All that differs between packets. A hundred million whole frames would not fit in memory beside their flows.
#[derive(Clone, Copy)]
pub struct Tuple {
    addresses: [u32; 2],
    ports: [u16; 2],
    tcp_flags: u16,
    proto: u8,
}

pub struct Drawn {
    pub packets: Vec<Tuple>,
    /// The number of different rules that the packets match, and of packets that match one.
    pub rules_hit: usize,
    pub matched: usize,
}

impl Tuple {
    pub fn of(headers: &Headers) -> Self {
        let addresses = [headers.src, headers.dst].map(|bits| (bits >> 96) as u32);
        Self {
            addresses,
            ports: [headers.sport, headers.dport],
            tcp_flags: headers.tcp_flags,
            proto: headers.proto,
        }
    }

    pub fn headers(self) -> Headers {
        let Self { addresses, ports: [sport, dport], tcp_flags, proto } = self;
        let ([src, dst], length) = (addresses.map(|bits| Address::v4(bits).bits), FRAME_LEN as u32 - 14);
        let (transport, icmp_type) = match proto {
            proto::ICMP => (Transport::Icmp, ECHO_REQUEST),
            proto::TCP => (Transport::Tcp, 0),
            _ => (Transport::Ports, 0),
        };
        Headers {
            src,
            dst,
            proto,
            transport,
            sport,
            dport,
            tcp_flags,
            icmp_type,
            length,
            ttl: 64,
            ..Headers::default()
        }
    }

    pub fn frame(self) -> Bytes {
        frame(&self.headers())
    }
}

/// Tells flows apart.
pub fn flow(headers: &Headers) -> u64 {
    (headers.src >> 64 | headers.dst >> 96) as u64
}

/// Draws packets that get this outcome from the filter. No two have the same `identity`.
pub fn draw(
    sample: impl Fn(&mut fastrand::Rng) -> Headers,
    (filter, outcome): (&Filter, Outcome),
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
            if packets.len() < count && verdict.outcome == outcome && seen.insert(identity(headers)) {
                packets.push(Tuple::of(headers));
                hit.extend(verdict.rule);
                matched += usize::from(verdict.rule.is_some());
                fruitless = 0;
            }
        }
        ensure!(fruitless < 1000, "so few rules give only {} different flows: use more rules", packets.len());
    }
    // Narrow rules run out of new flows early, and would otherwise all be at the start.
    rng.shuffle(&mut packets);
    Ok(Drawn { packets, rules_hit: hit.len(), matched })
}

pub fn to_web_port(headers: Headers, tcp_flags: u16) -> Headers {
    Headers { proto: proto::TCP, transport: Transport::Tcp, dport: 443, tcp_flags, ..headers }
}

pub fn frame(headers: &Headers) -> Bytes {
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
pub fn stretched(Bytes(small): &Bytes, len: usize) -> Vec<u8> {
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
