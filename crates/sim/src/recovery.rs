//! Repairs losses from selective acknowledgements, which smoltcp's sender ignores.
//!
//! Alone, smoltcp repairs one loss in a window, waits for a timeout after the second, and takes the duplicates of
//! its own retransmissions for new losses. Slow start then ends in a window of two segments, even on an idle link.
//! This stands between a client and the wire, and leaves the congestion window to smoltcp. All segments are full.

use std::collections::VecDeque;
use std::time::Duration;

use smoltcp::wire::{TcpPacket, TcpSeqNumber};
use weir_wire::{Frame, Time};

use crate::tcp::{self, SEGMENT_BYTES};

/// A segment is lost when one has arrived that was sent this many later.
const REORDERING: u64 = 3;

pub(crate) struct Recovery {
    round_trip: Duration,
    /// From the first that is not acknowledged.
    segments: VecDeque<Segment>,
    first: TcpSeqNumber,
    /// Where smoltcp goes on, unless it retransmits.
    next: TcpSeqNumber,
    /// A data segment to make others from.
    pattern: Option<Frame>,
    /// Transmissions are numbered. These are the last, and the latest that has arrived.
    sent: u64,
    arrived: u64,
    duplicate_at: Time,
    episode: Option<Episode>,
}

struct Segment {
    transmission: u64,
    resent_at: Option<Time>,
    has_arrived: bool,
}

/// One reduction of the window, which covers all that was in flight (RFC 6582).
struct Episode {
    until: TcpSeqNumber,
    /// After a timeout, smoltcp itself resends all transmissions before this one.
    repairs_from: u64,
    /// Whether smoltcp is in fast recovery, where a duplicate lets it send new data.
    is_inflating: bool,
}

impl Recovery {
    pub(crate) fn new(round_trip: Duration) -> Self {
        let (segments, first, next, pattern, sent, arrived, episode) = Default::default();
        Self { round_trip, segments, first, next, pattern, sent, arrived, duplicate_at: Time::NEVER, episode }
    }

    /// Notes what smoltcp sends.
    pub(crate) fn note(&mut self, now: Time, frame: &Frame) {
        let segment = tcp::view(frame);
        if segment.payload().is_empty() {
            return;
        }
        let number = segment.seq_number();
        if self.pattern.is_none() {
            (self.pattern, self.first, self.next) = (Some(copy(frame)), number, number);
        }
        self.sent += 1;
        let is_fast = number < self.next && self.duplicate_at == now;
        if number < self.next {
            let until = self.first + self.segments.len() * SEGMENT_BYTES;
            let repairs_from = if is_fast { 0 } else { self.sent };
            self.episode = Some(Episode { until, repairs_from, is_inflating: is_fast });
        }
        if !is_fast {
            self.next = number + SEGMENT_BYTES;
        }
        let (transmission, index) = (self.sent, self.index(number));
        match self.segments.get_mut(index) {
            Some(segment) => (segment.transmission, segment.resent_at) = (transmission, Some(now)),
            None => self.segments.push_back(Segment { transmission, resent_at: None, has_arrived: false }),
        }
    }

    /// Takes an acknowledgement, which pays for at most one retransmission. True if smoltcp is to see it.
    pub(crate) fn acknowledge(&mut self, now: Time, frame: &Frame, sent: &mut Vec<Frame>) -> bool {
        if self.segments.is_empty() {
            return true;
        }
        let segment = tcp::view(frame);
        for (start, end) in segment.selective_ack_ranges().unwrap_or_default().into_iter().flatten() {
            let [start, end] = [start, end].map(|edge| self.index(TcpSeqNumber(edge as i32)));
            self.arrive(now, start..end);
        }
        let advance = self.index(segment.ack_number());
        self.arrive(now, 0..advance);
        self.segments.drain(..advance);
        self.first += advance * SEGMENT_BYTES;
        self.duplicate_at = if advance == 0 { now } else { Time::NEVER };

        self.episode.take_if(|episode| self.first > episode.until);
        let Some(episode) = &mut self.episode else { return true };
        episode.is_inflating &= advance == 0;
        let Episode { repairs_from, is_inflating, .. } = *episode;
        let repair = self.repair(now, repairs_from);
        let is_seen = advance > 0 || is_inflating && repair.is_none();
        sent.extend(repair);
        is_seen
    }

    fn arrive(&mut self, now: Time, indices: std::ops::Range<usize>) {
        for segment in self.segments.range_mut(indices).filter(|segment| !segment.has_arrived) {
            segment.has_arrived = true;
            // An answer within a round trip is to an earlier transmission (RFC 8985).
            if segment.resent_at.is_none_or(|resent_at| now - resent_at >= self.round_trip) {
                self.arrived = self.arrived.max(segment.transmission);
            }
        }
    }

    fn repair(&mut self, now: Time, from: u64) -> Option<Frame> {
        let lost = from..(self.arrived + 1).saturating_sub(REORDERING);
        let is_lost = |segment: &Segment| !segment.has_arrived && lost.contains(&segment.transmission);
        let index = self.segments.iter().position(is_lost)?;
        self.sent += 1;
        self.segments[index] = Segment { transmission: self.sent, resent_at: Some(now), has_arrived: false };
        let mut frame = copy(self.pattern.as_ref()?);
        TcpPacket::new_unchecked(&mut frame.bytes_mut()[tcp::OFFSET..])
            .set_seq_number(self.first + index * SEGMENT_BYTES);
        Some(frame)
    }

    fn index(&self, number: TcpSeqNumber) -> usize {
        ((number.max(self.first) - self.first) / SEGMENT_BYTES).min(self.segments.len())
    }
}

fn copy(frame: &Frame) -> Frame {
    let mut copy = Frame::copy_of(frame.bytes());
    copy.origin = frame.origin;
    copy
}
