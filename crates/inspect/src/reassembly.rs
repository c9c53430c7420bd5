//! The bytes of one direction of TCP, by their position.

use std::collections::VecDeque;
use std::ops::Range;

use crate::pieces::{Overlap, Pieces, overlay};

/// Leaves room for bytes that turn up before the first.
const FIRST_POSITION: u64 = 1 << 32;
/// How much is taken from each side of a segment that is searched out of order.
pub(crate) const CONTEXT: usize = 2048;
const CONTEXT_PIECES: usize = 32;
/// In detection, how much is kept, and waits for a hole to fill, while the other direction is not seen.
const ONE_WAY_BYTES: usize = 256 << 10;
/// A history with no more capacity than this is not worth shrinking while there is room.
const SMALL_HISTORY: usize = 8 << 10;

pub(crate) struct Reassembly {
    /// The position of the first byte that is not yet in order, and its sequence number.
    next: u64,
    next_seq: u32,
    /// The bytes before `next` that the receiver may still lack, and some more.
    history: VecDeque<u8>,
    /// Bytes before this position were seen, and are no longer in the history.
    forgotten: u64,
    /// The receiver's last acknowledgement, and its highest that was plausible.
    claimed: u64,
    acked: Option<u64>,
    /// Bytes behind a hole, or before the first.
    apart: Pieces,
}

impl Reassembly {
    pub(crate) fn new(next_seq: u32) -> Self {
        let (history, apart) = Default::default();
        Self { next: FIRST_POSITION, next_seq, history, forgotten: 0, claimed: 0, acked: None, apart }
    }

    pub(crate) fn position(&self, seq: u32) -> u64 {
        self.next.wrapping_add_signed(seq.wrapping_sub(self.next_seq).cast_signed().into())
    }

    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    pub(crate) fn next_seq(&self) -> u32 {
        self.next_seq
    }

    pub(crate) fn first_seq(&self) -> u32 {
        self.next_seq.wrapping_sub((self.next - FIRST_POSITION) as u32)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.next == FIRST_POSITION && !self.has_apart()
    }

    /// Whether the number is that of a byte in order, or of the next.
    pub(crate) fn spans(&self, seq: u32) -> bool {
        (FIRST_POSITION..=self.next).contains(&self.position(seq))
    }

    /// A keep-alive may have the SYN's own position, but nothing lies before that.
    pub(crate) fn precedes_syn(&self, at: u64) -> bool {
        at + 1 < FIRST_POSITION
    }

    /// The position of the oldest byte in the history.
    pub(crate) fn oldest(&self) -> u64 {
        self.next - self.history.len() as u64
    }

    pub(crate) fn acknowledge(&mut self, ack: u32) {
        self.claimed = self.position(ack);
        // A FIN takes a sequence number.
        if self.claimed <= self.next + 1 {
            self.acked = self.acked.max(Some(self.claimed.min(self.next)));
        }
    }

    /// A keep-alive may repeat the last byte with any value.
    pub(crate) fn is_keep_alive(&self, at: u64, bytes: &[u8]) -> bool {
        bytes.len() == 1 && at + 1 == self.next && self.acked == Some(self.next)
    }

    /// How many of a segment's first bytes are forgotten, and whether the receiver could still take any.
    pub(crate) fn stale(&self, at: u64, len: usize) -> (usize, bool) {
        let len = self.forgotten.saturating_sub(at).min(len as u64);
        (len as usize, len > 0 && self.acked.is_none_or(|acked| acked < at + len))
    }

    pub(crate) fn overlap(&self, at: u64, bytes: &[u8]) -> Overlap {
        if at >= self.next && self.apart.len() == 0 {
            return Overlap::default();
        }
        Overlap::of(at, bytes, self.known(at, at + bytes.len() as u64))
    }

    /// Whether all that the receiver may lack would still be within `limit`.
    pub(crate) fn fits_window(&self, end: u64, limit: usize) -> bool {
        end <= self.acked.map_or(self.next, |acked| acked.max(self.oldest())) + limit as u64
    }

    pub(crate) fn awaits_ack(&self) -> bool {
        self.acked.is_some_and(|acked| acked < self.next)
    }

    pub(crate) fn fits_apart(&self, len: usize, limit: usize) -> bool {
        self.apart.held() + len + Pieces::OVERHEAD <= limit
    }

    pub(crate) fn has_apart(&self) -> bool {
        self.apart.len() > 0
    }

    /// Whether bytes from before the first are near, which the stream in order has not seen.
    pub(crate) fn began_earlier(&self, at: u64) -> bool {
        at < self.oldest() + CONTEXT as u64 && self.apart.before(self.oldest()).next().is_some()
    }

    /// Keeps the bytes that are not in the history.
    pub(crate) fn keep_apart(&mut self, at: u64, bytes: &[u8]) {
        let index = |position: u64| position.saturating_sub(at).min(bytes.len() as u64) as usize;
        let (before, after) = (index(self.oldest()), index(self.next));
        self.apart.insert(at, &bytes[..before]);
        self.apart.insert(at + after as u64, &bytes[after..]);
    }

    /// The piece that continues the stream. It is not yet appended.
    pub(crate) fn take_ready(&mut self) -> Option<Box<[u8]>> {
        self.apart.take(self.next)
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.history.extend(bytes);
        self.next += bytes.len() as u64;
        self.next_seq = self.next_seq.wrapping_add(bytes.len() as u32);
    }

    /// Forgets what the receiver has, and anything beyond `limit`.
    pub(crate) fn trim(&mut self, limit: usize, strict: bool) {
        // Prevention must be able to compare any retransmission.
        let one_way = if strict { limit } else { ONE_WAY_BYTES };
        let wanted = self.acked.map_or(one_way, |acked| (self.next - acked) as usize + CONTEXT);
        if let Some(excess @ 1..) = self.history.len().checked_sub(wanted.min(limit)) {
            self.history.drain(..excess);
            self.forgotten = self.oldest();
            self.apart.forget_before(self.forgotten);
        }
        if self.history.capacity() > (4 * self.history.len()).max(SMALL_HISTORY) {
            self.history.shrink_to(2 * self.history.len());
        }
    }

    /// Spares a history with bytes in flight, which would be copied again for each segment.
    pub(crate) fn compact(&mut self) {
        if self.history.len() <= SMALL_HISTORY {
            self.history.shrink_to_fit();
        }
    }

    /// The end of the first hole.
    pub(crate) fn hole_end(&self) -> Option<u64> {
        self.apart.from(self.next).next().map(|(at, _)| at)
    }

    /// Whether the receiver says that it has the bytes up to there.
    pub(crate) fn is_claimed(&self, position: u64) -> bool {
        self.claimed >= position
    }

    /// Whether the bytes up to there seem to have gone by unseen.
    pub(crate) fn was_missed(&self, hole_end: u64) -> bool {
        self.is_claimed(hole_end) || (self.acked.is_none() && self.apart.held() > ONE_WAY_BYTES)
    }

    pub(crate) fn skip_to(&mut self, position: u64) {
        self.next_seq = self.next_seq.wrapping_add(position.wrapping_sub(self.next) as u32);
        (self.next, self.forgotten) = (position, 0);
        if self.is_claimed(position) {
            self.acked = Some(position);
        }
        self.history.clear();
        self.apart.forget_before(position);
    }

    /// The segment between the known bytes that touch it, and the position of the result. Known bytes prevail.
    pub(crate) fn around(&self, at: u64, bytes: &[u8]) -> (u64, Vec<u8>) {
        let (mut start, mut end) = (at, at + bytes.len() as u64);
        let (floor, ceiling) = (start - CONTEXT as u64, end + CONTEXT as u64);
        let history = || (self.oldest(), self.next);
        let span = |(at, piece): (u64, &[u8])| (at, at + piece.len() as u64);
        for _ in 0..CONTEXT_PIECES {
            let touching = self.apart.before(start).next().map(span).into_iter().chain([history()]);
            let Some(first) = touching.filter(|span| span.0 < start && span.1 >= start).min() else { break };
            // Starting with a whole piece gives a message that begins there its first byte.
            start = if first == history() { first.0.max(floor) } else { first.0 };
            if start <= floor {
                break;
            }
        }
        for _ in 0..CONTEXT_PIECES {
            let touching = self.apart.before(end + 1).next().map(span).into_iter().chain([history()]);
            let Some(last) = touching.filter(|span| span.0 <= end && span.1 > end).min() else { break };
            end = last.1.min(ceiling);
        }
        let mut text = vec![0; (end - start) as usize];
        [(at, bytes)]
            .into_iter()
            .chain(self.known(start, end))
            .for_each(|piece| overlay((start, &mut text), piece));
        (start, text)
    }

    /// The stretches without holes that are known between two positions.
    pub(crate) fn known_runs(&self, start: u64, end: u64) -> Vec<Range<u64>> {
        let spans = self.known(start, end).map(|(at, piece)| at.max(start)..end.min(at + piece.len() as u64));
        let mut runs: Vec<_> = spans.filter(|span| !span.is_empty()).collect();
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start == run.end;
            run.end = if touches { next.end } else { run.end };
            touches
        });
        runs
    }

    pub(crate) fn held(&self) -> usize {
        self.history.capacity() + self.apart.held()
    }

    fn known(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let (front, back) = self.history.as_slices();
        let history = [(self.oldest(), front), (self.next - back.len() as u64, back)];
        history.into_iter().chain(self.apart.overlapping(start, end))
    }
}
