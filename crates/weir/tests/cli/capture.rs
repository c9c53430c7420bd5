//! Builds packets and pcap files.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::PacketBuilder;

pub(crate) type Packet = (Duration, Vec<u8>);

const START: Duration = Duration::from_secs(1_700_000_000);
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const VERSION_2_4: u32 = 4 << 16 | 2;
const ETHERNET: u32 = 1;

/// An Ethernet frame. Both ends are written as `ADDRESS:PORT`.
pub(crate) fn udp(from: &str, to: &str, payload_bytes: usize) -> Vec<u8> {
    carrying(from, to, &vec![0; payload_bytes])
}

pub(crate) fn carrying(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    let [from, to] = [from, to].map(|end| end.parse::<SocketAddr>().unwrap());
    let link = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let ip = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("{from} and {to} are of two families"),
    };
    let mut frame = Vec::new();
    ip.udp(from.port(), to.port()).write(&mut frame, payload).unwrap();
    frame
}

pub(crate) fn spaced(gap: Duration, frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Packet> {
    (0..).map(|index| gap * index).zip(frames).collect()
}

pub(crate) fn pcap(packets: &[Packet]) -> Vec<u8> {
    snapped(packets, 65_535)
}

pub(crate) fn snapped(packets: &[Packet], snap_bytes: usize) -> Vec<u8> {
    let header = [NANOSECOND_MAGIC, VERSION_2_4, 0, 0, snap_bytes as u32, ETHERNET];
    let mut file = header.map(u32::to_le_bytes).concat();
    for (time, frame) in packets {
        let (time, kept) = (START + *time, &frame[..frame.len().min(snap_bytes)]);
        let record = [time.as_secs() as u32, time.subsec_nanos(), kept.len() as u32, frame.len() as u32];
        file.extend(record.map(u32::to_le_bytes).as_flattened());
        file.extend(kept);
    }
    file
}
