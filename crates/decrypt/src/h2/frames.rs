//! Reads the frames that one side sends (RFC 9113), as their bytes arrive.

use std::mem;

use super::hpack::Hpack;
use super::streams::Streams;
use crate::record::{fill, take};
use crate::{Side, Why};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

const HEADER: usize = 9;
const MAX_BLOCK: usize = 128 << 10;

/// A few bytes can stand for a long head, so each byte read earns only so many of decoded fields and text.
const TEXT_PER_BYTE: usize = 512;
const MAX_CREDIT: usize = 4 << 20;

pub(super) struct Frames {
    /// The current frame's header, and its fields that come before the content.
    start: Vec<u8>,
    /// The bytes after those that have been read.
    seen: usize,
    /// The frame that began the field block being read.
    opener: Option<Frame>,
    block: Vec<u8>,
    hpack: Hpack,
    streams: Streams,
    credit: usize,
}

impl Frames {
    pub(super) fn new(side: Side) -> Self {
        Self {
            start: Vec::new(),
            seen: 0,
            opener: None,
            block: Vec::new(),
            hpack: Hpack::default(),
            streams: Streams::new(side),
            credit: MAX_CREDIT,
        }
    }

    /// Adds to `text` what `bytes` say, and to `resets` the streams that they reset.
    pub(super) fn feed(
        &mut self,
        mut bytes: &[u8],
        text: &mut Vec<u8>,
        resets: &mut Vec<u32>,
    ) -> Result<(), Why> {
        self.credit = MAX_CREDIT.min(self.credit + bytes.len() * TEXT_PER_BYTE);
        while let Some(frame) = self.read_content(&mut bytes, text)? {
            self.finish(frame, text, resets)?;
            // Inflated bodies have a limit of their own.
            if text.len() - self.streams.inflated() > self.credit {
                break;
            }
        }
        let spent = text.len() - self.streams.take_inflated();
        self.credit = self.credit.checked_sub(spent).ok_or(Why::TooMuchHeld)?;
        Ok(())
    }

    pub(super) fn forget(&mut self, stream: u32) {
        self.streams.forget(stream);
    }

    pub(super) fn pause(&mut self, text: &mut Vec<u8>) {
        self.streams.pause(text);
    }

    pub(super) fn held(&self) -> usize {
        self.start.len() + self.block.len() + self.hpack.held() + self.streams.held()
    }

    /// Takes bytes up to the end of a frame, and returns that frame.
    fn read_content(&mut self, bytes: &mut &[u8], text: &mut Vec<u8>) -> Result<Option<Frame>, Why> {
        fill(&mut self.start, HEADER, bytes);
        let Some(frame) = self.start.first_chunk().map(Frame::parse) else { return Ok(None) };
        if self.opener.map(|opener| opener.stream) != (frame.kind == CONTINUATION).then_some(frame.stream) {
            return Err(Why::Malformed);
        }
        let rest = frame.len.checked_sub(frame.fields_len()).ok_or(Why::Malformed)?;
        if !fill(&mut self.start, HEADER + frame.fields_len(), bytes) {
            return Ok(None);
        }
        let padding = if frame.is_padded() { self.start[HEADER].into() } else { 0 };
        let content_len = rest.checked_sub(padding).ok_or(Why::Malformed)?;
        let mut piece = take(bytes, rest - self.seen);
        let unread = content_len.saturating_sub(self.seen);
        self.seen += piece.len();
        let content = take(&mut piece, unread);
        match frame.kind {
            DATA => self.streams.data(frame.stream, content, text),
            HEADERS | PUSH_PROMISE | CONTINUATION => {
                if self.block.len() + content.len() > MAX_BLOCK {
                    return Err(Why::TooMuchHeld);
                }
                self.block.extend_from_slice(content);
            }
            _ => {}
        }
        Ok((self.seen == rest).then_some(frame))
    }

    fn finish(&mut self, frame: Frame, text: &mut Vec<u8>, resets: &mut Vec<u32>) -> Result<(), Why> {
        self.start.clear();
        self.seen = 0;
        match frame.kind {
            DATA if frame.has(END_STREAM) => self.streams.end(frame.stream, text),
            RST_STREAM => {
                self.streams.end(frame.stream, text);
                resets.push(frame.stream);
            }
            HEADERS | PUSH_PROMISE if !frame.has(END_HEADERS) => self.opener = Some(frame),
            HEADERS | PUSH_PROMISE | CONTINUATION if frame.has(END_HEADERS) => {
                let opener = self.opener.take().unwrap_or(frame);
                // A promise is not shown, but it changes the table.
                let fields = self.hpack.decode(&mem::take(&mut self.block), &mut self.credit)?;
                if opener.kind == HEADERS {
                    self.streams.fields(opener.stream, &fields, opener.has(END_STREAM), text)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Frame {
    len: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Frame {
    fn parse(&[high, middle, low, kind, flags, stream @ ..]: &[u8; HEADER]) -> Self {
        let len = u32::from_be_bytes([0, high, middle, low]) as usize;
        Self { len, kind, flags, stream: u32::from_be_bytes(stream) & 0x7fff_ffff }
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn is_padded(self) -> bool {
        matches!(self.kind, DATA | HEADERS | PUSH_PROMISE) && self.has(PADDED)
    }

    fn fields_len(self) -> usize {
        let own = match self.kind {
            HEADERS if self.has(PRIORITY) => 5,
            PUSH_PROMISE => 4,
            _ => 0,
        };
        usize::from(self.is_padded()) + own
    }
}
