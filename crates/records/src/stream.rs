//! One exporting process or line card: its clocks and templates, and whether it has restarted.

use crate::clock::{Clock, Estimate, between};
use crate::netflow::Templates;

/// Datagrams overtake each other by no more seconds than this.
const REORDERING: f64 = 2.0;
/// A sequence number that leaps further has started again.
const MOST_LOST: u32 = 1 << 24;
/// A sequence that is back at its old count from more than this far below has not started again.
const RETURN: u32 = 4_096;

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
    /// The sequence number before the last restart.
    abandoned: u32,
    /// Whether it keeps several counts, such as one for options, so that its sequence tells nothing.
    has_many_counts: bool,
    pub(crate) heard: f64,
    /// When its uptime was first heard to be what it is.
    ticked: f64,
    pub(crate) uptime: Clock,
    pub(crate) date: Clock,
    pub(crate) estimate: Option<Estimate>,
    pub(crate) templates: Templates,
}

impl Stream {
    pub(crate) fn new(now: f64, header: Header) -> Self {
        let (uptime, date) = (Clock::UNSET, Clock::UNSET);
        Self {
            last: header,
            abandoned: 0,
            has_many_counts: false,
            heard: now,
            ticked: now,
            uptime,
            date,
            estimate: None,
            templates: Templates::default(),
        }
    }

    /// Returns whether it has restarted. Its templates are then forgotten, since their ids may be used anew.
    pub(crate) fn hear(&mut self, now: f64, header: Header) -> bool {
        let last = std::mem::replace(&mut self.last, header);
        let silence = now - std::mem::replace(&mut self.heard, now);
        let uptime = last.uptime_ms.zip(header.uptime_ms).map(|(from, to)| between(from, to));
        let date =
            last.unix_seconds.zip(header.unix_seconds).map(|(from, to)| f64::from(to) - f64::from(from));
        if header.uptime_ms != last.uptime_ms {
            self.ticked = now;
        }
        let has_stepped = uptime.is_some_and(|advance| self.uptime.read(now, advance));
        if let Some(advance) = date {
            self.date.read(now, advance);
        }
        let has_rebooted = has_stepped && header.uptime_ms < last.uptime_ms;
        // A datagram that was overtaken is a little older than the last, and comes soon after it.
        let advance = uptime.or(date).unwrap_or_default();
        let is_overtaken = silence <= REORDERING && (-REORDERING..=0.0).contains(&advance);
        let leap = header.sequence.wrapping_sub(last.sequence).cast_signed();
        self.has_many_counts |= last.sequence < self.abandoned.saturating_sub(RETURN)
            && header.sequence.checked_sub(self.abandoned).is_some_and(|lost| lost < RETURN);
        let is_recounted = leap.unsigned_abs() > MOST_LOST || (leap < 0 && !is_overtaken);
        let has_restarted = has_rebooted || (is_recounted && !self.has_many_counts);
        if has_restarted {
            self.abandoned = last.sequence;
            (self.templates, self.estimate) = (Templates::default(), None);
            self.uptime.reset(now);
        }
        has_restarted
    }

    /// When the last datagram's packets were sampled. pmacct's uptime can stand still for a second too long, which
    /// would put the samples of two seconds in one.
    pub(crate) fn sampled(&self) -> f64 {
        self.uptime.sent() + (self.heard - self.ticked).clamp(0.0, 1.0)
    }
}
