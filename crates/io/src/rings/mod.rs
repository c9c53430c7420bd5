//! The boundary of an enclave: rings and frames in memory that it shares with a host that it does not trust.
//!
//! The [`Host`] lends chunks with packets. The [`Inside`] copies each byte that it needs exactly once, and gives
//! every chunk back, with a port if the packet is to be sent. `docs/enclave.md` has the layout.

mod host;
mod inside;
#[allow(unsafe_code)]
mod memory;
mod ring;

pub use host::Host;
pub use inside::{Copying, Inside};
pub use memory::Memory;
use weir_wire::Frame;

pub const MAX_FRAME_BYTES: usize = CHUNK_BYTES - Frame::HEADROOM;

const CHUNK_BYTES: usize = 2048;

/// A ring's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slip {
    chunk: usize,
    /// Of the packet in its chunk.
    start: usize,
    len: usize,
    port: u8,
}

impl Slip {
    /// Gives a chunk back with nothing to send.
    const NO_PORT: u8 = u8::MAX;

    #[inline]
    fn encode(self) -> u64 {
        (self.chunk as u64) << 32 | (self.start as u64) << 20 | (self.len as u64) << 8 | u64::from(self.port)
    }

    /// `None` unless the packet lies within one of so many chunks.
    #[inline]
    fn decode(word: u64, chunks: usize) -> Option<Self> {
        let [chunk, start, len] =
            [word >> 32, word >> 20 & 0xfff, word >> 8 & 0xfff].map(|field| field as usize);
        (chunk < chunks && start + len <= CHUNK_BYTES).then_some(Self { chunk, start, len, port: word as u8 })
    }
}

#[cfg(test)]
mod tests;
