//! NetFlow v9 (RFC 3954) and IPFIX (RFC 7011), which differ in their headers and in how templates are written.

mod fields;
mod flow;
mod rates;
mod template;
mod times;

use fields::{Field, Values};
pub(crate) use rates::Rates;
pub(crate) use template::Templates;

use crate::Reason;
use crate::clock::Estimate;
use crate::ledger::{Arrival, Ledger};
use crate::reader::Reader;
use crate::stream::{Header, Stream, StreamId};

const IPFIX: u16 = 10;
const FIRST_DATA_SET: u16 = 256;
/// In one datagram.
const MAX_RECORDS: usize = 4_096;

pub(crate) struct Message<'a> {
    pub(crate) header: Header,
    sets: Vec<(u16, Reader<'a>)>,
}

impl<'a> Message<'a> {
    /// `None` unless the lengths of the message and of all its sets agree.
    pub(crate) fn frame(port: u16, datagram: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(datagram);
        // In v9 the second field counts records, and exporters disagree on which.
        let (version, length) = (reader.u16()?, reader.u16()?);
        let uptime_ms = if version == IPFIX {
            reader = Reader(datagram.get(4..length.into())?);
            None
        } else {
            Some(reader.u32()?)
        };
        let (unix_seconds, sequence, domain) = (Some(reader.u32()?), reader.u32()?, reader.u32()?);
        let mut sets = Vec::new();
        while reader.0.iter().any(|&byte| byte != 0) {
            let (id, length) = (reader.u16()?, reader.u16()?);
            sets.push((id, Reader(reader.bytes(usize::from(length).checked_sub(4)?)?)));
        }
        let id = StreamId { version, port, domain };
        Some(Self { header: Header { id, sequence, uptime_ms, unix_seconds }, sets })
    }

    pub(crate) fn read(&self, arrival: Arrival, stream: &mut Stream, rates: &mut Rates, ledger: &mut Ledger) {
        let (mut flows, mut options) = (Vec::new(), Vec::new());
        for &(id, set) in &self.sets {
            let outcome = match (self.header.id.version, id) {
                (9, 0 | 1) | (IPFIX, 2 | 3) => stream.templates.define(id, set),
                (_, ..FIRST_DATA_SET) => Ok(()),
                _ => stream.templates.records(id, set, MAX_RECORDS - flows.len() - options.len()).map(
                    |(is_options, records)| {
                        if is_options {
                            options.extend(records);
                        } else {
                            flows.extend(records.into_iter().map(|values| (id, values)));
                        }
                    },
                ),
            };
            outcome.unwrap_or_else(|reason| ledger.counts.ignore(reason));
        }
        rates.learn(arrival, &options, ledger);
        if stream.templates.take_awaited() {
            ledger.widen_view();
        }
        if self.header.uptime_ms.is_none() {
            estimate_uptime(arrival, &flows, stream, ledger);
        }
        for (template, values) in &flows {
            let span = times::span(values, &self.header, stream);
            for record in flow::records(values) {
                let timed = record.and_then(|mut record| {
                    let span = span.ok_or(Reason::Implausible)?;
                    (record.start, record.end, record.stamp) = (span.start, span.end, span.stamp);
                    record.rate = rates.of(arrival.stream, *template, values, record.start);
                    Ok((record, span.floor))
                });
                ledger.enter(arrival, timed);
            }
        }
    }
}

fn estimate_uptime(arrival: Arrival, flows: &[(u16, Values)], stream: &mut Stream, ledger: &mut Ledger) {
    let ends = flows.iter().filter_map(|(_, values)| values.number(Field::EndUptime)).map(|end| end as u32);
    let later = |a: u32, b: u32| if b.wrapping_sub(a).cast_signed() > 0 { b } else { a };
    let Some(latest) = ends.reduce(later) else { return };
    let sent = stream.date.sent();
    let older = stream.estimate.get_or_insert(Estimate::new(sent, latest)).refine(sent, latest);
    if older > 0.0 {
        ledger.timeline.backdate(arrival.now, arrival.stream, older);
    }
}
