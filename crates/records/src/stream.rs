//! One exporting process or line card: its clocks and templates, and whether it has restarted.

use crate::clock::{Clock, Estimate, between};
use crate::netflow::Templates;

/// Datagrams overtake each other by no more seconds than this.
const REORDERING: f64 = 2.0;
/// A sequence number that leaps further has started again.
const MOST_LOST: u32 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamId {
    pub(crate) version: u16,
    pub(crate) port: u16,
    /// The source id, observation domain or sub-agent.
    pub(crate) domain: u32,
}

/// What a datagram's header says. sFlow has no date, and IPFIX no uptime.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) id: StreamId,
    pub(crate) sequence: u32,
    pub(crate) uptime_ms: Option<u32>,
    pub(crate) unix_seconds: Option<u32>,
}

pub(crate) struct Stream {
    last: Header,
    pub(crate) heard: f64,
    pub(crate) uptime: Clock,
    pub(crate) date: Clock,
    pub(crate) estimate: Option<Estimate>,
    pub(crate) templates: Templates,
}

impl Stream {
    pub(crate) fn new(now: f64, header: Header) -> Self {
        let (uptime, date) = (Clock::UNSET, Clock::UNSET);
        Self { last: header, heard: now, uptime, date, estimate: None, templates: Templates::default() }
    }

    /// Returns whether it has restarted. Its templates are then forgotten, since their ids may be used anew.
    pub(crate) fn hear(&mut self, now: f64, header: Header) -> bool {
        let last = std::mem::replace(&mut self.last, header);
        let silence = now - std::mem::replace(&mut self.heard, now);
        let uptime = last.uptime_ms.zip(header.uptime_ms).map(|(from, to)| between(from, to));
        let date =
            last.unix_seconds.zip(header.unix_seconds).map(|(from, to)| f64::from(to) - f64::from(from));
        let has_stepped = uptime.is_some_and(|advance| self.uptime.read(now, advance));
        if let Some(advance) = date {
            self.date.read(now, advance);
        }
        let has_rebooted = has_stepped && header.uptime_ms < last.uptime_ms;
        // A datagram that was overtaken is a little older than the last, and comes soon after it.
        let advance = uptime.or(date).unwrap_or_default();
        let is_overtaken = silence <= REORDERING && (-REORDERING..=0.0).contains(&advance);
        let has_restarted = match header.sequence.wrapping_sub(last.sequence).cast_signed() {
            leap if leap.unsigned_abs() > MOST_LOST => true,
            leap => has_rebooted || (leap < 0 && !is_overtaken),
        };
        if has_restarted {
            (self.templates, self.estimate) = (Templates::default(), None);
            self.uptime.reset(now);
        }
        has_restarted
    }
}
