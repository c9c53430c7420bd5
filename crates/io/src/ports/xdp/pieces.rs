//! Frames that are longer than a page, which `AF_XDP` passes in pieces.
//!
//! A chunk is then several pages, each of which the kernel takes for a buffer. It receives only into first pages, so a
//! packet's later pieces are copied behind its first. A packet is sent from where it lies, a page at a time.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;

use weir_wire::Frame;

use crate::ports::pool::{Cache, Chunk};
use crate::ports::worker::Losses;

/// The kernel's buffers cannot be larger.
pub(super) const PAGE_BYTES: usize = 4096;

/// A packet whose last piece has not come yet.
pub(super) struct Partial {
    chunk: Chunk,
    /// It ends beyond the chunk if the packet is too long.
    packet: Range<usize>,
}

/// By chunk, how many more pieces the kernel has than one.
#[derive(Default)]
pub(super) struct Sending(HashMap<usize, usize>);

impl Partial {
    /// Takes the next piece, and returns the frame if that was its last.
    pub(super) fn join(
        so_far: &mut Option<Self>,
        (chunk, piece): (Chunk, Range<usize>),
        continues: bool,
        (cache, losses): (&mut Cache, &Losses),
    ) -> Option<Frame> {
        let joined = match so_far.take() {
            None => Self { chunk, packet: piece },
            Some(Self { chunk: first, packet }) => {
                let end = packet.end + piece.len();
                if let Some(room) = first.get_mut(packet.end..end) {
                    room.copy_from_slice(&chunk[piece]);
                }
                cache.put(chunk);
                Self { chunk: first, packet: packet.start..end }
            }
        };
        if continues {
            *so_far = Some(joined);
        } else if joined.packet.end <= joined.chunk.len() {
            return Some(Frame::pooled(joined.chunk, joined.packet.start, joined.packet.len()));
        } else {
            cache.put(joined.chunk);
            losses.add(1);
        }
        None
    }
}

impl Sending {
    /// Call this with the most frames that can be on their way, so that no packet has to wait for memory.
    pub(super) fn reserve(&mut self, frames: usize) {
        self.0.reserve(frames);
    }

    #[inline]
    pub(super) fn begin(&mut self, chunk: usize, pieces: usize) {
        if pieces > 1 {
            self.0.insert(chunk, pieces - 1);
        }
    }

    /// Notes that the kernel has returned a piece. True if it has none of that chunk left.
    #[inline]
    pub(super) fn ends(&mut self, chunk: usize) -> bool {
        match self.0.get_mut(&chunk) {
            None => return true,
            Some(1) => _ = self.0.remove(&chunk),
            Some(more) => *more -= 1,
        }
        false
    }
}

/// Cuts a range of a chunk where its pages end.
#[inline]
pub(super) fn cut(packet: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let piece = move |start: usize| {
        (start < packet.end).then(|| start..packet.end.min((start | (PAGE_BYTES - 1)) + 1))
    };
    iter::successors(piece(packet.start), move |last| piece(last.end))
}
