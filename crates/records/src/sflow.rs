//! sFlow version 5.

use weir_wire::{Address, Family, Headers, Link, fragment, proto};

use crate::Reason;
use crate::reader::Reader;
use crate::record::{Record, sampled, settle_transport};
use crate::stream::{Header, StreamId};

const FLOW_SAMPLE: u32 = 1;
const EXPANDED_FLOW_SAMPLE: u32 = 3;
const RAW_HEADER: u32 = 1;
const SAMPLED_IPV4: u32 = 3;
const SAMPLED_IPV6: u32 = 4;

/// The header and each flow sample, as yet without times. `None` if the datagram is malformed.
pub(crate) fn decode(datagram: &[u8]) -> Option<(Header, Vec<Result<Record, Reason>>)> {
    let mut reader = Reader(datagram.get(4..)?);
    let agent_len = *[0, 4, 16].get(reader.u32()? as usize)?;
    let agent = reader.bytes(agent_len)?.iter().fold(0u32, |sum, &byte| sum.rotate_left(8) ^ u32::from(byte));
    // Nothing depends on the port, so an agent may change it freely.
    let id = StreamId { version: 5, port: 0, domain: agent.rotate_left(16) ^ reader.u32()? };
    let header = Header { id, sequence: reader.u32()?, uptime_ms: Some(reader.u32()?), unix_seconds: None };
    let mut samples = Vec::new();
    for _ in 0..reader.u32()? {
        let (format, body) = (reader.u32()?, reader.opaque()?);
        if matches!(format, FLOW_SAMPLE | EXPANDED_FLOW_SAMPLE) {
            samples.push(sample(body, format == EXPANDED_FLOW_SAMPLE)?.ok_or(Reason::Incomplete));
        }
    }
    Some((header, samples))
}

/// The inner `None` is for a sample that describes no IP packet.
fn sample(mut reader: Reader, is_expanded: bool) -> Option<Option<Record>> {
    // An index with a kind other than zero is no single interface. The compact form has both in one word.
    let interface = |reader: &mut Reader, index_bits: u32| {
        let word = reader.u32()?;
        let (kind, index) = if is_expanded { (word, reader.u32()?) } else { (word >> index_bits, word) };
        Some(if kind == 0 { index } else { 0 })
    };
    let (_sequence, source) = (reader.u32()?, interface(&mut reader, 24)?);
    let (rate, _pool, _drops) = (reader.u32()?, reader.u32()?, reader.u32()?);
    let (input, output) = (interface(&mut reader, 30)?, interface(&mut reader, 30)?);
    let (mut raw, mut summary) = (None, None);
    for _ in 0..reader.u32()? {
        match (reader.u32()?, reader.opaque()?) {
            (RAW_HEADER, body) => raw = raw.or(raw_header(body)),
            (SAMPLED_IPV4, body) => summary = summary.or(sampled_ip(body, Family::V4)),
            (SAMPLED_IPV6, body) => summary = summary.or(sampled_ip(body, Family::V6)),
            _ => {}
        }
    }
    Some(raw.or(summary).map(|headers| Record {
        headers,
        packets: 1,
        start: 0.0,
        end: 0.0,
        stamp: None,
        rate: (rate > 0).then_some(rate.into()),
        input,
        is_egress: source != 0 && source == output && source != input,
    }))
}

fn raw_header(mut reader: Reader) -> Option<Headers> {
    let link = match reader.u32()? {
        1 => Link::Ethernet,
        11 | 12 => Link::Raw,
        _ => return None,
    };
    let (frame_len, _stripped) = (reader.u32()?, reader.u32()?);
    sampled(link, reader.opaque()?.0, frame_len as usize)
}

fn sampled_ip(mut reader: Reader, family: Family) -> Option<Headers> {
    let (length, proto) = (reader.u32()?, reader.u32()?.try_into().ok()?);
    let mut address = || match family {
        Family::V4 => reader.u32().map(|bits| Address::v4(bits).bits),
        Family::V6 => reader.array().map(u128::from_be_bytes),
    };
    let (src, dst) = (address()?, address()?);
    let [sport, dport, tcp_flags, tos] =
        [reader.u32()?, reader.u32()?, reader.u32()?, reader.u32()?].map(|n| n as u16);
    let tos = tos as u8;
    let mut headers =
        Headers { family, src, dst, length, proto, sport, dport, tcp_flags, tos, ..Headers::default() };
    if matches!(proto, proto::TCP | proto::UDP) && (sport, dport) == (0, 0) {
        headers.fragment = fragment::LATER;
    }
    settle_transport(&mut headers, 1, Some([sport as u8, dport as u8]));
    (length <= u16::MAX.into()).then_some(headers)
}
