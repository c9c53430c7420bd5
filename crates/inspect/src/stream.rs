//! Searches one direction's ordered bytes as they come.
//!
//! The prefilter sees each byte once. A rule whose pattern it finds is watched for as long as that pattern is in the
//! window, and is tried whenever new bytes could complete it. A rule never sees the bytes of its own last match.

use crate::http::{Http, Step};
use crate::mail::Mail;
use crate::matcher::{Candidates, Matcher};
use crate::rules::rule::{Buffer, Rule};
use crate::search;
use crate::window::{LOOKBACK, View, Window};

const MAIL_PORTS: [u16; 7] = [25, 110, 143, 465, 587, 993, 995];
/// The room that a window keeps between HTTP messages, so that short ones need no allocation.
const SPARE: usize = 4 << 10;

pub(crate) struct Stream {
    raw: Window,
    decoder: Decoder,
    /// Where the current HTTP message began, or else where this side last took its turn.
    message: u64,
    /// Where the message or attachment that the decoder holds began.
    unit: u64,
    /// Where the bytes of the current call began.
    segment: u64,
    /// Sorted by rule.
    watched: Vec<Watch>,
    /// The ids of rules that matched, and where the stream ended then.
    matched: Vec<(u64, u64)>,
    generation: u64,
    /// Whether `file_data` means the raw bytes in a protocol that is not decoded.
    raw_is_file: bool,
}

enum Decoder {
    Http(Box<Http>),
    Mail(Mail),
}

struct Watch {
    rule: u32,
    /// The end of the stream, or of the body, when the pattern was last found.
    found_at: u64,
    is_new: bool,
}

impl Stream {
    pub(crate) fn new(matcher: &Matcher) -> Self {
        let port = matcher.way.ends[usize::from(matcher.way.to_server)].port;
        let mail = MAIL_PORTS.contains(&port);
        Self {
            raw: Window::default(),
            decoder: if mail { Decoder::Mail(Mail::default()) } else { Decoder::Http(Box::default()) },
            message: 0,
            unit: 0,
            segment: 0,
            watched: Vec::new(),
            matched: Vec::new(),
            generation: matcher.generation,
            raw_is_file: true,
        }
    }

    /// The rules that the bytes after `split` complete in a piece that is out of its context. It has no effects.
    pub(crate) fn try_out(text: &[u8], split: usize, matcher: &mut Matcher) -> Vec<u32> {
        let (shared, too_complex) = (matcher.found.shared.clone(), matcher.found.too_complex);
        let (mut stream, first) =
            (Self { raw_is_file: false, ..Self::new(matcher) }, matcher.found.matches.len());
        stream.feed(&text[..split], false, matcher);
        matcher.found.matches.truncate(first);
        stream.feed(&text[split..], false, matcher);
        (matcher.found.shared, matcher.found.too_complex) = (shared, too_complex);
        // What a negation looks for may be in the missing bytes.
        let certain = |&index: &u32| !matcher.rules.list[index as usize].shape.negated;
        matcher.found.matches.drain(first..).map(|found| found.rule).filter(certain).collect()
    }

    /// `turn` says that the other side has spoken since this one last did.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], turn: bool, matcher: &mut Matcher) {
        self.segment = self.raw.end();
        if turn && !self.is_http() {
            self.message = self.segment;
        }
        while !bytes.is_empty() {
            let was_http = self.is_http();
            let step = match &mut self.decoder {
                Decoder::Http(http) => http.feed(bytes, &mut matcher.found.shared.requests),
                Decoder::Mail(mail) => mail.feed(bytes),
            };
            if step.opened {
                self.unit = self.raw.end();
                self.message = if was_http { self.unit } else { self.message };
            }
            if step.gave_up {
                matcher.give_up_http();
            }
            self.raw.settle();
            self.raw.push(&bytes[..step.len]);
            bytes = &bytes[step.len..];
            self.watch(&step, matcher);
            self.search(&step, matcher);
        }
        if let Decoder::Http(http) = &mut self.decoder
            && http.is_between_messages()
        {
            http.free_body();
            self.raw.shrink(SPARE);
        }
    }

    pub(crate) fn compact(&mut self) {
        self.raw.shrink(0);
        match &mut self.decoder {
            Decoder::Http(http) => http.compact(),
            Decoder::Mail(mail) => mail.compact(),
        }
    }

    pub(crate) fn held(&self) -> usize {
        let decoder = match &self.decoder {
            Decoder::Http(http) => http.held(),
            Decoder::Mail(mail) => mail.held(),
        };
        size_of::<Self>()
            + self.raw.held()
            + decoder
            + size_of_val(&self.watched[..])
            + size_of_val(&self.matched[..])
    }

    /// Brings the watched rules up to date with the new bytes.
    fn watch(&mut self, step: &Step, matcher: &mut Matcher) {
        let swapped = std::mem::replace(&mut self.generation, matcher.generation) != matcher.generation;
        let mut watched = std::mem::take(&mut self.watched);
        let rule = |index: u32| &matcher.rules.list[index as usize];
        watched.retain(|watch| {
            !swapped && {
                let fast = rule(watch.rule).shape.fast;
                let gone =
                    step.opened && fast.is_some_and(|buffer| buffer != Buffer::Raw) && !self.is_plain();
                !gone
                    && self
                        .clock(fast)
                        .is_none_or(|window| window.fresh_position() < watch.found_at + LOOKBACK as u64)
            }
        });

        let mut candidates = std::mem::take(&mut matcher.found.candidates);
        self.prefilter(step, swapped, &mut candidates, matcher);
        for &index in candidates.list.iter().filter(|&&index| matcher.applies(rule(index))) {
            let fast = rule(index).shape.fast;
            let found_at = self.clock(fast).map_or(0, Window::end);
            let watch = Watch { rule: index, found_at, is_new: true };
            match watched.binary_search_by_key(&index, |watch| watch.rule) {
                Ok(at) => watched[at] = watch,
                Err(at) => watched.insert(at, watch),
            }
        }
        candidates.clear();
        (matcher.found.candidates, self.watched) = (candidates, watched);
    }

    /// After a swap, the new rules have seen none of the bytes, so `all` are scanned.
    fn prefilter(&self, step: &Step, all: bool, candidates: &mut Candidates, matcher: &Matcher) {
        let fresh = |window: &Window| if all { 0 } else { window.fresh() };
        let add = &mut |index| candidates.insert(index);
        for group in matcher.groups() {
            group.unfiltered.iter().copied().for_each(&mut *add);
            group.data.scan(self.raw.bytes(), fresh(&self.raw), add);
            if step.body_differs || all {
                group.data.scan(self.body().bytes(), fresh(self.body()), add);
            }
            if step.head_grew || all {
                for window in Buffer::HEAD.iter().filter_map(|&buffer| self.window(buffer)) {
                    group.head.scan(window.bytes(), fresh(window), add);
                }
            }
        }
    }

    fn search(&mut self, step: &Step, matcher: &mut Matcher) {
        let mut touched = Buffer::Raw.bit();
        touched |= if step.head_grew { Buffer::HEAD_BITS } else { 0 };
        touched |= if self.body().has_fresh() || self.is_plain() { Buffer::BODY_BITS } else { 0 };
        for at in 0..self.watched.len() {
            let (index, is_new) = (self.watched[at].rule, std::mem::take(&mut self.watched[at].is_new));
            let rule = &matcher.rules.list[index as usize];
            let promising =
                || is_new || step.head_grew || rule.shape.open_ended || self.has_fresh_content(rule);
            if rule.shape.buffers & touched != 0
                && matcher.is_ready(rule)
                && promising()
                && self.matches(rule, matcher)
            {
                self.matched.retain(|&(id, _)| id != rule.id());
                self.matched.push((rule.id(), self.raw.end()));
                matcher.accept(index);
            }
        }
    }

    fn has_fresh_content(&self, rule: &Rule) -> bool {
        rule.contents().any(|(buffer, content)| {
            let recent = self.window(buffer).map(|window| window.recent(content.finder.needle().len()));
            recent.and_then(|recent| search::find(content, recent)).is_some()
        })
    }

    fn matches(&self, rule: &Rule, matcher: &mut Matcher) -> bool {
        let shape = &rule.shape;
        if let Some(len) = shape.lone_len {
            return matcher.search(rule, |_| Some(View::whole(self.raw.recent(len))));
        }
        let floor = self.matched.iter().find(|&&(id, _)| id == rule.id()).map_or(0, |&(_, end)| end);
        let mut search = |origin| {
            matcher.search(rule, |buffer| match self.window(buffer)? {
                window if std::ptr::eq(window, &self.raw) => window.view(origin, floor),
                window if Buffer::HEAD.contains(&buffer) => {
                    Some(View::whole(window.bytes())).filter(|view| !view.bytes.is_empty())
                }
                window => window.view(0, 0),
            })
        };
        if shape.decoded && !self.is_plain() {
            // A header that a negation looks for may be yet to come.
            let early = shape.negated && matches!(&self.decoder, Decoder::Http(http) if http.is_in_head());
            return floor <= self.unit && !early && search(self.message);
        }
        let first = if self.is_http() { self.message } else { 0 };
        let by_message = (shape.anchored || shape.negated || shape.decoded) && self.message > first;
        let by_segment = shape.anchored && self.segment > self.message;
        search(first) || (by_message && search(self.message)) || (by_segment && search(self.segment))
    }

    fn window(&self, buffer: Buffer) -> Option<&Window> {
        match (buffer, &self.decoder) {
            (Buffer::Raw, _) => Some(&self.raw),
            (Buffer::File, _) if self.is_plain() => self.raw_is_file.then_some(&self.raw),
            (Buffer::File, _) => Some(self.body()),
            (_, Decoder::Http(http)) => http.window(buffer),
            (_, Decoder::Mail(_)) => None,
        }
    }

    /// The window out of which a rule's pattern can slide. A head is kept whole.
    fn clock(&self, fast: Option<Buffer>) -> Option<&Window> {
        match fast? {
            Buffer::File | Buffer::ClientBody if !self.is_plain() => Some(self.body()),
            buffer => (!Buffer::HEAD.contains(&buffer)).then_some(&self.raw),
        }
    }

    fn body(&self) -> &Window {
        match &self.decoder {
            Decoder::Http(http) => http.body(),
            Decoder::Mail(mail) => mail.part(),
        }
    }

    fn is_http(&self) -> bool {
        matches!(&self.decoder, Decoder::Http(http) if http.is_recognised())
    }

    /// Whether the bytes are of no protocol that is decoded.
    fn is_plain(&self) -> bool {
        matches!(&self.decoder, Decoder::Http(http) if !http.is_likely())
    }
}
