//! When a record's packets passed, from whichever of the many kinds of time it has.

use super::fields::{Field, Values};
use super::flow::is_packet;
use crate::clock::between;
use crate::stream::{Header, Stream};

/// A record with no times is taken to cover so many seconds, which is the usual active timeout.
const UNTIMED: f64 = 60.0;
/// From 1900 to 1970.
const NTP_EPOCH: u32 = 2_208_988_800;

/// In seconds on the collector's clock.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: f64,
    pub(super) end: f64,
    /// What is earlier does not count.
    pub(super) floor: f64,
    /// The start as it was written.
    pub(super) stamp: Option<u64>,
}

pub(super) fn span(values: &Values, header: &Header, stream: &mut Stream) -> Option<Span> {
    let pair = |start, end| values.number(start).zip(values.number(end));
    let (date, sent) = (header.unix_seconds?, stream.date.sent());
    let since_1970 = |seconds: f64| sent + (seconds - f64::from(date));
    let ntp = |time: u64| {
        let seconds = ((time >> 32) as u32).wrapping_sub(NTP_EPOCH);
        since_1970(f64::from(seconds) + f64::from(time as u32) / 2f64.powi(32))
    };
    let (stamp, start, end) = if let Some((start, end)) = pair(Field::StartUptime, Field::EndUptime) {
        let length = between(start as u32, end as u32);
        if let Some(uptime) = header.uptime_ms {
            let end = stream.uptime.sent() + between(uptime, end as u32);
            return Some(Span {
                start: end - length,
                end,
                floor: stream.uptime.cover(end),
                stamp: Some(start),
            });
        }
        let end = stream.estimate?.time(end as u32);
        (Some(start), end - length, end)
    } else if let Some((start, end)) = pair(Field::StartMilliseconds, Field::EndMilliseconds) {
        (Some(start), since_1970(start as f64 / 1e3), since_1970(end as f64 / 1e3))
    } else if let Some((start, end)) = pair(Field::StartNtp, Field::EndNtp) {
        (Some(start), ntp(start), ntp(end))
    } else if let Some((start, end)) = pair(Field::StartSeconds, Field::EndSeconds) {
        // Both were rounded down, so it may have lasted a second longer.
        (Some(start), since_1970(start as f64), since_1970(end as f64 + 1.0))
    } else if let Some((start, end)) = pair(Field::StartAgeMicroseconds, Field::EndAgeMicroseconds) {
        (None, sent - start as f64 / 1e6, sent - end as f64 / 1e6)
    } else {
        let milliseconds = values.number(Field::DurationMilliseconds).map(|length| length as f64 / 1e3);
        let length =
            milliseconds.or(values.number(Field::DurationMicroseconds).map(|length| length as f64 / 1e6));
        (None, sent - length.unwrap_or(if is_packet(values) { 0.0 } else { UNTIMED }), sent)
    };
    Some(Span { start, end, floor: stream.date.cover(end), stamp })
}
