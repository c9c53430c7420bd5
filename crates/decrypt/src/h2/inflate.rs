//! Takes the compression off one stream's body, which could not be done once it is cut into messages.

use std::io::{self, Write};
use std::mem;

use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::hpack::Field;

#[derive(Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Deflate,
}

pub(super) enum Inflater {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
    Deflate(DeflateDecoder<Vec<u8>>),
}

pub(super) enum Outcome {
    Inflated,
    /// The data is not what its coding says.
    Broken,
    TooLong,
}

impl Coding {
    /// `None` unless the fields name exactly one coding, and a known one.
    pub(super) fn of(fields: &[Field]) -> Option<Self> {
        let values = fields.iter().filter(|field| is_coding(field)).map(|field| &field.value);
        let words = values.flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let mut words = words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case(b"identity"));
        match (&words.next()?.to_ascii_lowercase()[..], words.next()) {
            (b"gzip" | b"x-gzip", None) => Some(Self::Gzip),
            (b"deflate", None) => Some(Self::Deflate),
            _ => None,
        }
    }
}

impl Inflater {
    /// An estimate of the decompressor's tables and buffers.
    pub(super) const BYTES: usize = 96 << 10;

    pub(super) fn new(coding: Coding, first_byte: u8) -> Self {
        match coding {
            Coding::Gzip => Self::Gzip(MultiGzDecoder::new(Vec::new())),
            // Servers send `deflate` both with and without the zlib header.
            Coding::Deflate if first_byte & 0x8f == 8 => Self::Zlib(ZlibDecoder::new(Vec::new())),
            Coding::Deflate => Self::Deflate(DeflateDecoder::new(Vec::new())),
        }
    }

    /// Adds to `body` until it has passed `limit`. What does not decompress is added as it is.
    pub(super) fn inflate(&mut self, mut bytes: &[u8], limit: usize, body: &mut Vec<u8>) -> Outcome {
        while !bytes.is_empty() {
            let (taken, output) = match self {
                Self::Gzip(decoder) => (step(decoder, bytes), mem::take(decoder.get_mut())),
                Self::Zlib(decoder) => (step(decoder, bytes), mem::take(decoder.get_mut())),
                Self::Deflate(decoder) => (step(decoder, bytes), mem::take(decoder.get_mut())),
            };
            body.extend_from_slice(&output);
            match taken {
                _ if body.len() > limit => return Outcome::TooLong,
                Ok(len) if len > 0 || !output.is_empty() => bytes = &bytes[len..],
                _ => {
                    body.extend_from_slice(bytes);
                    return Outcome::Broken;
                }
            }
        }
        Outcome::Inflated
    }
}

pub(super) fn is_coding(field: &Field) -> bool {
    field.name.eq_ignore_ascii_case(b"content-encoding")
}

fn step(decoder: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
    let taken = decoder.write(bytes);
    decoder.flush().and(taken)
}
