//! The enclave's side of the boundary. It makes no system call, and nothing that the host writes can make it panic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_table::{HugeArray, OutOfMemory};
use weir_wire::{Address, Family, Frame, Link};

use super::memory::{Lane, Memory, Word};
use super::ring::{Consumer, Producer};
use super::{CHUNK_BYTES, Slip};

/// What [`Copying::Headers`] takes at first.
const HEAD_BYTES: usize = 128;
/// The longest TCP header. No shipped program reads further into a datagram.
const TRANSPORT_BYTES: usize = 60;
const DNS_PORT: u16 = 53;
const BATCH: usize = 64;

/// How much of a packet is copied in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copying {
    Full,
    /// The rest stays with the host, unless [`Inside::complete`] fetches it. Until then a frame holds junk there.
    Headers,
}

/// Every frame must end in `send` or `recycle`.
pub struct Inside {
    memory: Arc<Memory>,
    copying: Copying,
    inbound: Consumer,
    outbound: Producer,
    requests: Producer,
    free: Vec<&'static mut [u8]>,
    /// By private chunk, which lie in a row from the address `base`.
    twins: Box<[Twin]>,
    base: usize,
    next_outbox: usize,
    rounds: u64,
    refused: u64,
}

/// Where a private frame came from. It has its bytes at the same offsets as that chunk.
#[derive(Clone, Copy)]
struct Twin {
    /// `None` for a frame of the enclave's own.
    chunk: Option<u32>,
    copied_to: u16,
    end: u16,
}

impl Inside {
    /// The frames' memory is never given back.
    pub fn new(memory: Arc<Memory>, copying: Copying) -> Result<Self, OutOfMemory> {
        let count = memory.chunks + Memory::OUTBOX;
        let mut private = HugeArray::<u8>::zeroed(count * CHUNK_BYTES)?;
        private.populate();
        let private = private.leak();
        Ok(Self {
            copying,
            inbound: Consumer::new(&memory, Lane::Inbound),
            outbound: Producer::new(&memory, Lane::Outbound),
            requests: Producer::new(&memory, Lane::Requests),
            base: private.as_ptr().addr(),
            free: private.chunks_exact_mut(CHUNK_BYTES).rev().collect(),
            twins: vec![Twin::OWN; count].into(),
            next_outbox: 0,
            rounds: 0,
            refused: 0,
            memory,
        })
    }

    /// Appends a batch of frames, whose `origin` is what the host says their port is.
    pub fn receive(&mut self, frames: &mut Vec<Frame>) {
        let (memory, mut slips, mut count) =
            (&*self.memory, [Slip { chunk: 0, start: 0, len: 0, port: 0 }; BATCH], 0);
        for _ in 0..BATCH.min(self.free.len()) {
            let Some(word) = self.inbound.pop(memory) else { break };
            match Slip::decode(word, memory.chunks).filter(|slip| slip.start == Frame::HEADROOM) {
                Some(slip) => (slips[count], count) = (slip, count + 1),
                None => self.refused += 1,
            }
        }
        self.inbound.publish(memory);
        let most = if self.copying == Copying::Full { CHUNK_BYTES } else { HEAD_BYTES };
        for slip in &slips[..count] {
            (0..slip.len.min(most))
                .step_by(64)
                .for_each(|line| memory.prefetch(memory.chunk(slip.chunk) + slip.start + line));
        }
        for (&Slip { chunk, start, len, port }, private) in
            slips[..count].iter().zip(std::iter::from_fn(|| self.free.pop()))
        {
            let (from, packet) = (memory.chunk(chunk) + start, &mut private[start..start + len]);
            let mut copied = len.min(most);
            memory.read(from, &mut packet[..copied]);
            if copied < len && is_needed_whole(&packet[..copied], len) {
                memory.read(from + copied, &mut packet[copied..]);
                copied = len;
            }
            let twin = Twin {
                chunk: Some(chunk as u32),
                copied_to: (start + copied) as u16,
                end: (start + len) as u16,
            };
            self.twins[(private.as_ptr().addr() - self.base) / CHUNK_BYTES] = twin;
            let mut frame = Frame::pooled(private, start, len);
            frame.origin = port.into();
            frames.push(frame);
        }
    }

    /// Fetches what has not been copied yet.
    pub fn complete(&mut self, frame: &mut Frame) {
        let Some(twin @ &mut Twin { chunk: Some(chunk), .. }) =
            self.place(frame).map(|place| &mut self.twins[place])
        else {
            return;
        };
        let rest = usize::from(twin.copied_to)..twin.end.into();
        self.memory.read(self.memory.chunk(chunk as usize) + rest.start, &mut frame.buffer_mut()[rest]);
        twin.copied_to = twin.end;
    }

    /// Writes back the part that was copied, with any new headers. The frame comes back if the host lags.
    #[inline]
    pub fn send(&mut self, port: usize, frame: Frame) -> Result<(), Frame> {
        let (Some(place), true) = (self.place(&frame), port < Slip::NO_PORT.into()) else {
            return Err(frame);
        };
        let (memory, Twin { chunk, copied_to, .. }) = (&*self.memory, self.twins[place]);
        // With fewer entries in the ring than the outbox has chunks, the host is done with the next of those.
        if !self.outbound.has_room(memory, 1, chunk.map_or(Memory::OUTBOX as u64, |_| u64::MAX)) {
            return Err(frame);
        }
        let chunk = chunk.map_or_else(
            || {
                self.next_outbox = (self.next_outbox + 1) % Memory::OUTBOX;
                memory.chunks + self.next_outbox
            },
            |chunk| chunk as usize,
        );
        let (start, packet) = (frame.headroom(), frame.bytes());
        memory.write(
            memory.chunk(chunk) + start,
            &packet[..packet.len().min(usize::from(copied_to).saturating_sub(start))],
        );
        self.outbound.push(memory, Slip { chunk, start, len: packet.len(), port: port as u8 }.encode());
        self.free.extend(frame.into_chunk());
        Ok(())
    }

    #[inline]
    pub fn recycle(&mut self, frame: Frame) {
        let Some(place) = self.place(&frame) else { return };
        if let Some(chunk) = self.twins[place].chunk {
            // Only a host that lends a chunk twice can fill the ring.
            self.outbound.push(
                &self.memory,
                Slip { chunk: chunk as usize, start: 0, len: 0, port: Slip::NO_PORT }.encode(),
            );
        }
        self.free.extend(frame.into_chunk());
    }

    /// An empty frame, to be started with [`Frame::reset`].
    pub fn spare(&mut self) -> Option<Frame> {
        let private = self.free.pop()?;
        self.twins[(private.as_ptr().addr() - self.base) / CHUNK_BYTES] = Twin::OWN;
        Some(Frame::pooled(private, Frame::HEADROOM, 0))
    }

    /// Asks the host for a neighbour. A request that finds no room is lost, and a later packet brings another.
    pub fn request(&mut self, interface: u32, address: Address) {
        let first = u64::from(address.family == Family::V6) << 32 | u64::from(interface);
        if self.requests.has_room(&self.memory, 3, u64::MAX) {
            for word in [first, (address.bits >> 64) as u64, address.bits as u64] {
                self.requests.push(&self.memory, word);
            }
            self.requests.publish(&self.memory);
        }
    }

    /// Lets the host see what was sent. This is also the heartbeat.
    #[inline]
    pub fn flush(&mut self) {
        self.outbound.publish(&self.memory);
        self.rounds += 1;
        self.memory.word(Word::Heartbeat).store(self.rounds, Relaxed);
    }

    /// The host's entries that named no packet.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    #[inline]
    fn place(&self, frame: &Frame) -> Option<usize> {
        let start = frame.bytes().as_ptr().addr() - frame.headroom();
        Some(start.wrapping_sub(self.base) / CHUNK_BYTES).filter(|&place| place < self.twins.len())
    }
}

impl Twin {
    const OWN: Self = Self { chunk: None, copied_to: CHUNK_BYTES as u16, end: 0 };
}

/// Whether the headers go on beyond the head, or the packet may be a query that is answered with its question.
#[inline]
fn is_needed_whole(head: &[u8], len: usize) -> bool {
    match weir_wire::parse_captured(Link::Ethernet, head, len) {
        Ok(Some(headers)) => {
            usize::from(headers.l4) + TRANSPORT_BYTES > head.len() || headers.dport == DNS_PORT
        }
        Ok(None) | Err(_) => true,
    }
}
