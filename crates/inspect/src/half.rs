//! What becomes of each segment in one direction of TCP: in order, apart, repeated or at odds with another.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Reason;
use crate::matcher::Matcher;
use crate::pieces::overlay;
use crate::reassembly::{CONTEXT, Reassembly};
use crate::stream::Stream;

const MAX_OTHER_VERSIONS: usize = 32;
const MAX_EARLY_MATCHES: usize = 1024;

pub(crate) struct Half {
    pub bytes: Reassembly,
    /// Whether the handshake was seen, and so where the bytes begin.
    opened: bool,
    /// The rules that matched out of order, and where, so that they do not alert again in order.
    early: Vec<(u64, Range<u64>)>,
    /// In detection, the segments that differed from earlier ones. Nobody knows which the receiver took.
    other_versions: VecDeque<(u64, Vec<u8>)>,
    /// In detection, the last segment with a wrong checksum.
    doubtful: Option<(u32, Vec<u8>)>,
}

/// Takes a direction's bytes in order.
pub(crate) trait Reader {
    fn read(&mut self, bytes: &[u8], matcher: &mut Matcher);
    fn skip_gap(&mut self, matcher: &Matcher);
}

impl Half {
    pub(crate) fn new(next_seq: u32, opened: bool) -> Self {
        Self {
            bytes: Reassembly::new(next_seq),
            opened,
            early: Vec::new(),
            other_versions: VecDeque::new(),
            doubtful: None,
        }
    }

    /// Returns whether any of the bytes are new. After an error, none of them is kept.
    pub(crate) fn receive(
        &mut self,
        (seq, bytes): (u32, &[u8]),
        reader: &mut impl Reader,
        matcher: &mut Matcher,
    ) -> Result<bool, Reason> {
        self.believe_doubtful(seq, reader, matcher);
        let (strict, limit) = (matcher.settings.prevents(), limit(matcher));
        let at = self.bytes.position(seq);
        if self.bytes.is_keep_alive(at, bytes) {
            return Ok(false);
        }
        if strict && self.opened && self.bytes.precedes_syn(at) {
            return Err(Reason::Overlap);
        }
        // The hole may be wider than the limit, so that nothing behind it would be kept.
        if strict && at > self.bytes.next() && self.gives_up(at, false, strict) {
            self.bytes.skip_to(at);
            reader.skip_gap(matcher);
        }
        let (stale, unverifiable) = self.bytes.stale(at, bytes.len());
        let (at, bytes) = (at + stale as u64, &bytes[stale..]);
        let (overlap, end) = (self.bytes.overlap(at, bytes), at + bytes.len() as u64);
        let new = bytes.len() - overlap.len;
        if strict && (overlap.differs || unverifiable) {
            return Err(Reason::Overlap);
        }
        let in_order = (self.bytes.oldest()..=self.bytes.next()).contains(&at);
        let fits = in_order || self.bytes.fits_apart(new, limit);
        // A segment that is larger than the limit must be able to pass on its own.
        let alone = in_order && !self.bytes.awaits_ack();
        if strict && new > 0 && !(fits && (alone || self.bytes.fits_window(end, limit))) {
            return Err(Reason::NoRoom);
        }

        if overlap.differs {
            self.keep_other_version(at, bytes);
        }
        if (new > 0 || overlap.differs) && !self.other_versions.is_empty() {
            self.search_other_versions(at, bytes, matcher);
        }
        if new == 0 {
            return Ok(overlap.differs);
        }
        if in_order && !self.bytes.has_apart() {
            self.deliver(&bytes[overlap.len..], reader, matcher);
        } else {
            if !in_order || self.bytes.began_earlier(at) {
                self.search_apart(at, bytes, matcher);
            }
            self.bytes.keep_apart(at, bytes);
        }
        self.advance(!fits, reader, matcher);
        Ok(true)
    }

    /// Searches a segment that the receiver probably discards, and leaves the stream as it is.
    pub(crate) fn doubt(
        &mut self,
        (seq, bytes): (u32, &[u8]),
        reader: &mut impl Reader,
        matcher: &mut Matcher,
    ) {
        self.believe_doubtful(seq, reader, matcher);
        let at = self.bytes.position(seq);
        if at < self.bytes.next() {
            _ = self.receive((seq, bytes), reader, matcher);
        } else {
            self.search_apart(at, bytes, matcher);
            self.doubtful = Some((seq, bytes.into()));
        }
    }

    /// Delivers what is in order. It gives up holes that will not fill, and in detection all of them if `full`.
    pub(crate) fn advance(&mut self, full: bool, reader: &mut impl Reader, matcher: &mut Matcher) {
        while self.bytes.has_apart() {
            if let Some(piece) = self.bytes.take_ready() {
                self.deliver(&piece, reader, matcher);
                continue;
            }
            let gives_up = |&end: &u64| self.gives_up(end, full, matcher.settings.prevents());
            let Some(end) = self.bytes.hole_end().filter(gives_up).or(full.then(|| self.bytes.next())) else {
                break;
            };
            self.bytes.skip_to(end);
            reader.skip_gap(matcher);
        }
        self.bytes.trim(limit(matcher), matcher.settings.prevents());
    }

    /// Whether a reset with this number is where the receiver expects it, perhaps after a FIN.
    pub(crate) fn ends_at(&self, seq: u32) -> bool {
        seq.wrapping_sub(self.bytes.next_seq()) <= 1
    }

    pub(crate) fn held(&self) -> usize {
        let versions = self.other_versions.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        let doubtful = self.doubtful.as_ref().map_or(0, |(_, bytes)| bytes.len());
        self.bytes.held() + size_of_val(&self.early[..]) + versions + doubtful
    }

    /// Prevention has seen all that the receiver has, unless the connection is older than it.
    fn gives_up(&self, hole_end: u64, full: bool, strict: bool) -> bool {
        if strict {
            !self.opened && self.bytes.is_claimed(hole_end)
        } else {
            full || self.bytes.was_missed(hole_end)
        }
    }

    /// A sender that goes on from a segment shows that the capture's checksum was wrong, and not the wire's.
    fn believe_doubtful(&mut self, next_seq: u32, reader: &mut impl Reader, matcher: &mut Matcher) {
        let continued = |(seq, bytes): &mut (u32, Vec<u8>)| seq.wrapping_add(bytes.len() as u32) == next_seq;
        if let Some((seq, bytes)) = self.doubtful.take_if(continued)
            && self.bytes.position(seq) >= self.bytes.next()
        {
            _ = self.receive((seq, &bytes), reader, matcher);
        }
    }

    fn deliver(&mut self, bytes: &[u8], reader: &mut impl Reader, matcher: &mut Matcher) {
        let (start, first) = (self.bytes.next(), matcher.found.matches.len());
        self.bytes.append(bytes);
        reader.read(bytes, matcher);
        if self.early.is_empty() {
            return;
        }
        let end = self.bytes.next();
        let repeats = matcher.found.matches.extract_if(first.., |found| {
            let id = matcher.rules.list[found.rule as usize].id();
            let known = self.early.iter().position(|early| covers(early, id, &(start..end)));
            known.filter(|_| !found.tls).map(|index| self.early.remove(index)).is_some()
        });
        repeats.for_each(drop);
        self.early.retain(|(_, range)| range.end + CONTEXT as u64 > end);
    }

    fn keep_other_version(&mut self, at: u64, bytes: &[u8]) {
        if self.other_versions.len() == MAX_OTHER_VERSIONS {
            self.other_versions.pop_front();
        }
        self.other_versions.push_back((at, bytes.into()));
    }

    fn search_other_versions(&mut self, at: u64, bytes: &[u8], matcher: &mut Matcher) {
        let floor = at.min(self.bytes.next()) - 2 * CONTEXT as u64;
        self.other_versions.retain(|(start, bytes)| start + bytes.len() as u64 > floor);
        let (start, text) = self.bytes.around(at, bytes);
        let mut other = text.clone();
        self.other_versions.iter().for_each(|(at, bytes)| overlay((start, &mut other), (*at, bytes)));
        if other != text {
            let split = (at - start) as usize;
            let (mut rules, known) =
                (Stream::try_out(&other, split, matcher), Stream::try_out(&text, split, matcher));
            rules.retain(|rule| !known.contains(rule));
            self.report(rules, at..at + bytes.len() as u64, matcher);
        }
    }

    /// The hole may never fill, and the packet that completes a match is the one to drop.
    fn search_apart(&mut self, at: u64, bytes: &[u8], matcher: &mut Matcher) {
        let (start, text) = self.bytes.around(at, bytes);
        let end = start + text.len() as u64;
        let mut runs = self.bytes.known_runs(at, end).into_iter().peekable();
        let first_new = runs.next_if(|run| run.start == at).map_or(at, |run| run.end);
        let index = |position: u64| (position - start) as usize;
        let mut rules = Stream::try_out(&text, index(first_new), matcher);
        // What matches without the new bytes has had its turn.
        while !rules.is_empty()
            && let Some(run) = runs.next()
        {
            let known = Stream::try_out(&text[index(run.start)..index(run.end)], 0, matcher);
            rules.retain(|rule| !known.contains(rule));
        }
        self.report(rules, first_new..end, matcher);
    }

    fn report(&mut self, rules: Vec<u32>, range: Range<u64>, matcher: &mut Matcher) {
        for index in rules {
            let id = matcher.rules.list[index as usize].id();
            if !self.early.iter().any(|early| covers(early, id, &range))
                && self.early.len() < MAX_EARLY_MATCHES
            {
                self.early.push((id, range.clone()));
                matcher.note(index);
            }
        }
    }
}

fn covers((rule, covered): &(u64, Range<u64>), id: u64, range: &Range<u64>) -> bool {
    *rule == id && covered.start < range.end && range.start < covered.end
}

/// Each direction has this much for its history, and as much for bytes that are apart.
fn limit(matcher: &Matcher) -> usize {
    matcher.settings.limits.connection_bytes / 4
}
