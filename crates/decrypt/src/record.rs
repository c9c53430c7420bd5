//! Cuts a byte stream into records.

use std::borrow::Cow;
use std::mem;

use crate::Why;

pub(crate) const CHANGE_CIPHER_SPEC: u8 = 20;
pub(crate) const ALERT: u8 = 21;
pub(crate) const HANDSHAKE: u8 = 22;
pub(crate) const APPLICATION_DATA: u8 = 23;
const HEARTBEAT: u8 = 24;

const HEADER: usize = 5;
/// TLS 1.2's limit on ciphertext, which is above that of TLS 1.3.
const MAX_BODY: usize = (1 << 14) + 2048;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub header: &'a [u8; HEADER],
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record that `bytes` start with, if it is whole.
    pub(crate) fn first(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        Some(Self { header, body: rest.get(..body_len(header))? })
    }

    pub(crate) fn kind(self) -> u8 {
        self.header[0]
    }

    pub(crate) fn len(self) -> usize {
        HEADER + self.body.len()
    }
}

/// Keeps the start of a record until its end arrives.
#[derive(Default)]
pub(crate) struct Framer {
    partial: Vec<u8>,
}

impl Framer {
    /// Takes bytes off `input` up to the end of a record, and returns that record.
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, Why> {
        if self.partial.is_empty()
            && let Some(record) = Record::first(input)
        {
            check(record.header)?;
            return Ok(input.split_off(..record.len()).map(Cow::Borrowed));
        }
        fill(&mut self.partial, HEADER, input);
        let Some(header) = self.partial.first_chunk() else { return Ok(None) };
        check(header)?;
        let len = HEADER + body_len(header);
        Ok(fill(&mut self.partial, len, input).then(|| Cow::Owned(mem::take(&mut self.partial))))
    }

    pub(crate) fn partial(&self) -> &[u8] {
        &self.partial
    }
}

/// What a client's first bytes are the start of.
pub(crate) enum Opening {
    Unsure,
    Tls,
    /// A hello in the format of SSL 2, with which some servers still agree on TLS 1.2.
    Ssl2,
    Other,
}

impl Opening {
    pub(crate) fn of(seen: &[u8], new: &[u8]) -> Self {
        let start: Vec<u8> = seen.iter().chain(new).take(HEADER).copied().collect();
        match start[..] {
            [CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, ..] => Self::Tls,
            [0x80..=0xff, _, 1, 3, 0..=4] => Self::Ssl2,
            [] | [CHANGE_CIPHER_SPEC..=APPLICATION_DATA] => Self::Unsure,
            [0x80..=0xff, ref rest @ ..] if matches!(rest, [] | [_] | [_, 1] | [_, 1, 3]) => Self::Unsure,
            _ => Self::Other,
        }
    }
}

/// Moves bytes from `input` until `buffer` has `len`, and tells whether it has.
pub(crate) fn fill(buffer: &mut Vec<u8>, len: usize, input: &mut &[u8]) -> bool {
    buffer.extend_from_slice(take(input, len.saturating_sub(buffer.len())));
    buffer.len() >= len
}

/// Takes up to `most` bytes off `input`.
pub(crate) fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    input.split_off(..most.min(input.len())).unwrap_or_default()
}

fn body_len(header: &[u8; HEADER]) -> usize {
    u16::from_be_bytes([header[3], header[4]]).into()
}

fn check(header: &[u8; HEADER]) -> Result<(), Why> {
    match header {
        [CHANGE_CIPHER_SPEC..=HEARTBEAT, 3, ..] if body_len(header) <= MAX_BODY => Ok(()),
        _ => Err(Why::Malformed),
    }
}
