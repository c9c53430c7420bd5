//! What stands in for a worker's ports.

use anyhow::Result;
use rtrb::{Producer, PushError};
use weir_engine::{Counters, Event, Exit, Handoff, Note, Outside, Packet, Question, Reason};
use weir_table::HugeArray;
use weir_wire::{Challenge, Frame, Headers};

/// As in a live gate, frames lie 2 KiB apart, and a receive ring's worth is filled before any is reused.
const CHUNK_LEN: usize = 2048;
pub const RING_FRAMES: usize = 4096;

pub struct Nic {
    pub(crate) free: Vec<Frame>,
    pub(crate) sent: Vec<Frame>,
    /// By worker.
    pub(crate) others: Vec<Producer<Handoff>>,
}

/// Takes what one stage alone drops.
#[derive(Default)]
pub struct Bin {
    pub frames: Vec<Frame>,
    pub counters: Counters,
}

impl Nic {
    pub fn new(frames: usize) -> Result<Self> {
        let memory = HugeArray::<u8>::zeroed(frames * CHUNK_LEN)?.leak();
        let free = memory.chunks_exact_mut(CHUNK_LEN).map(|chunk| Frame::pooled(chunk, 0, 0)).collect();
        Ok(Self { sent: Vec::with_capacity(frames), free, others: Vec::new() })
    }

    /// Takes back what was sent, and puts the packets in frames.
    pub fn fill<'a>(&mut self, packets: impl Iterator<Item = &'a [u8]>, ring: &mut Vec<Frame>) {
        self.free.append(&mut self.sent);
        for (packet, mut frame) in packets.zip(std::iter::from_fn(|| self.free.pop())) {
            frame.reset(packet.len()).into_iter().for_each(|bytes| bytes.copy_from_slice(packet));
            ring.push(frame);
        }
    }
}

impl Outside for Nic {
    #[inline]
    fn send(&mut self, _: usize, frame: Frame) -> Result<(), Frame> {
        self.sent.push(frame);
        Ok(())
    }

    #[inline]
    fn recycle(&mut self, frame: Frame) {
        self.free.push(frame);
    }

    fn spare(&mut self) -> Option<Frame> {
        self.free.pop()
    }

    fn hand_over(&mut self, worker: usize, handoff: Handoff) -> Result<(), Option<Frame>> {
        let Some(ring) = self.others.get_mut(worker) else { return Err(handoff.into_frame()) };
        ring.push(handoff).map_err(|PushError::Full(handoff)| handoff.into_frame())
    }

    fn ask(&mut self, question: Question) -> Option<Question> {
        Some(question)
    }

    fn notify(&mut self, _: Event) {}
}

impl Exit for Bin {
    fn drop(&mut self, frame: Frame, _: &Headers, _: &Note, reason: Reason) {
        self.counters.count_drop(reason);
        self.frames.push(frame);
    }

    fn pardon(&mut self, _: &Frame, _: &Headers, _: &Note, _: Reason) {}

    fn challenge(&mut self, frame: Frame, headers: &Headers, note: &Note, _: Challenge) {
        self.drop(frame, headers, note, Reason::Challenged);
    }

    fn hand_over(&mut self, _: usize, packet: Packet) {
        self.frames.push(packet.frame);
    }

    fn recycle(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    fn ask(&mut self, question: Question) -> Option<Question> {
        Some(question)
    }

    fn copy(&mut self, _: &[u8]) -> Option<Frame> {
        None
    }
}
