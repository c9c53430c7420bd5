//! From a data record's fields to the packet that is typical of it.

use weir_wire::{Address, Family, Headers, Link, fragment, proto};

use super::fields::{Field, Values};
use crate::Reason;
use crate::record::{Record, sampled, settle_transport};

const IPV6_FRAGMENT: u8 = 44;
const EGRESS: u64 = 1;
/// Mean lengths. A probe behind receive offload sees packets of 64 KiB.
const LENGTHS: std::ops::RangeInclusive<u64> = 20..=65_600;

/// One record, or two for a biflow, as yet without times or rate.
pub(super) fn records(values: &Values) -> impl Iterator<Item = Result<Record, Reason>> {
    let has_reverse = values.is_set(Field::ReversePackets);
    let forward = (!has_reverse || values.is_set(Field::Packets)).then(|| record(values, false));
    forward.into_iter().chain(has_reverse.then(|| record(values, true)))
}

/// Whether it reports one sampled packet (RFC 5477), and no flow.
pub(super) fn is_packet(values: &Values) -> bool {
    let has_start = values.is_set(Field::FrameStart) || values.is_set(Field::PacketStart);
    has_start && values.or_zero(Field::Packets) <= 1
}

fn record(values: &Values, is_reverse: bool) -> Result<Record, Reason> {
    let (headers, packets) = if is_packet(values) {
        (packet(values).ok_or(Reason::Incomplete)?, 1)
    } else {
        flow(values, is_reverse)?
    };
    let [input, output] = [Field::Input, Field::Output].map(|field| values.or_zero(field) as u32);
    // A probe on one interface gives it as both input and output, and calls one direction of each connection egress.
    let is_probe = input == output && values.number(Field::Output).is_some();
    let is_egress = values.or_zero(Field::Direction) == EGRESS && !is_probe;
    let input = if is_reverse { output } else { input };
    Ok(Record { headers, packets, start: 0.0, end: 0.0, stamp: None, rate: None, input, is_egress })
}

fn packet(values: &Values) -> Option<Headers> {
    let frame_len = values.number(Field::FrameLength).unwrap_or(u16::MAX.into()) as usize;
    sampled(Link::Ethernet, values.bytes(Field::FrameStart), frame_len)
        .or_else(|| sampled(Link::Raw, values.bytes(Field::PacketStart), frame_len))
}

fn flow(values: &Values, is_reverse: bool) -> Result<(Headers, u64), Reason> {
    let [bytes, packets, flags] = if is_reverse {
        [Field::ReverseBytes, Field::ReversePackets, Field::ReverseTcpFlags]
    } else {
        [Field::Bytes, Field::Packets, Field::TcpFlags]
    };
    let (Some(bytes), Some(packets @ 1..), Some((family, src, dst))) =
        (values.number(bytes), values.number(packets), addresses(values))
    else {
        return Err(Reason::Incomplete);
    };
    let length = bytes.saturating_add(packets / 2) / packets;
    if !LENGTHS.contains(&length) {
        return Err(Reason::Implausible);
    }
    let [sport, dport] = [Field::SourcePort, Field::DestinationPort].map(|field| values.number(field));
    let mut headers = Headers {
        family,
        src,
        dst,
        length: length as u32,
        sport: sport.unwrap_or_default() as u16,
        dport: dport.unwrap_or_default() as u16,
        tcp_flags: values.or_zero(flags) as u16,
        // Without a protocol, only the totals can be judged. Those of TCP have the same threshold.
        proto: values.number(Field::Protocol).map_or(proto::TCP, |proto| proto as u8),
        ttl: values.or_zero(Field::Ttl) as u8,
        tos: values.or_zero(Field::Tos) as u8,
        ..Headers::default()
    };
    let lacks_ports =
        matches!(headers.proto, proto::TCP | proto::UDP) && (sport, dport) == (Some(0), Some(0));
    let has_offset = values.or_zero(Field::FragmentOffset) & 0x1fff != 0;
    if lacks_ports || has_offset || (family, headers.proto) == (Family::V6, IPV6_FRAGMENT) {
        headers.fragment = fragment::LATER;
    }
    settle_transport(&mut headers, packets, icmp(values));
    if is_reverse {
        headers = Headers { src: dst, dst: src, sport: headers.dport, dport: headers.sport, ..headers };
    }
    Ok((headers, packets))
}

/// A template may have both families' fields, and leave those of one zero.
fn addresses(values: &Values) -> Option<(Family, u128, u128)> {
    let v4 =
        |field| values.bytes(field).try_into().ok().map(|bytes| Address::v4(u32::from_be_bytes(bytes)).bits);
    let v6 = |field| values.bytes(field).try_into().ok().map(u128::from_be_bytes);
    if values.is_set(Field::DestinationV4) {
        Some((Family::V4, v4(Field::SourceV4).unwrap_or_default(), v4(Field::DestinationV4)?))
    } else {
        Some((Family::V6, v6(Field::SourceV6).unwrap_or_default(), v6(Field::DestinationV6)?))
    }
}

/// `None` leaves it to the destination port, where older exporters put both.
fn icmp(values: &Values) -> Option<[u8; 2]> {
    let apart = [Field::IcmpType, Field::IcmpCode].map(|field| values.or_zero(field) as u8);
    let together = (values.or_zero(Field::IcmpTypeAndCode) as u16).to_be_bytes();
    [together, apart].into_iter().find(|&pair| pair != [0, 0])
}
