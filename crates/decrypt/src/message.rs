//! Joins and splits handshake messages, whatever records they came in.

use std::mem;

use crate::Why;
use crate::record::{fill, take};

pub(crate) const CLIENT_HELLO: u8 = 1;
pub(crate) const SERVER_HELLO: u8 = 2;
pub(crate) const END_OF_EARLY_DATA: u8 = 5;
pub(crate) const ENCRYPTED_EXTENSIONS: u8 = 8;
pub(crate) const FINISHED: u8 = 20;
pub(crate) const KEY_UPDATE: u8 = 24;

const HEADER: usize = 4;
const MAX_KEPT: usize = 64 << 10;

pub(crate) struct Message {
    pub kind: u8,
    /// Empty unless the message is a hello or has extensions, so certificates take no memory.
    pub body: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Messages {
    header: Vec<u8>,
    body: Vec<u8>,
    seen: usize,
}

impl Messages {
    /// Takes bytes off `input` up to the end of a message, and returns that message.
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Result<Option<Message>, Why> {
        fill(&mut self.header, HEADER, input);
        let [kind, high, middle, low] = self.header[..] else { return Ok(None) };
        let len = u32::from_be_bytes([0, high, middle, low]) as usize;
        let piece = take(input, len - self.seen);
        self.seen += piece.len();
        if matches!(kind, CLIENT_HELLO | SERVER_HELLO | ENCRYPTED_EXTENSIONS) {
            if len > MAX_KEPT {
                return Err(Why::TooMuchHeld);
            }
            self.body.extend_from_slice(piece);
        }
        Ok((self.seen == len).then(|| Message { kind, body: mem::take(self).body }))
    }

    pub(crate) fn is_midway(&self) -> bool {
        !self.header.is_empty()
    }

    pub(crate) fn held(&self) -> usize {
        self.header.len() + self.body.len()
    }
}
