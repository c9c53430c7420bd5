//! The host's side of the boundary.

use std::sync::Arc;

use weir_wire::{Address, Frame};

use super::memory::{Lane, Memory};
use super::ring::{Consumer, Producer};
use super::{MAX_FRAME_BYTES, Slip};

pub struct Host {
    memory: Arc<Memory>,
    inbound: Producer,
    outbound: Consumer,
    requests: Consumer,
    free: Vec<usize>,
}

impl Host {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self {
            inbound: Producer::new(&memory, Lane::Inbound),
            outbound: Consumer::new(&memory, Lane::Outbound),
            requests: Consumer::new(&memory, Lane::Requests),
            free: (0..memory.chunks).rev().collect(),
            memory,
        }
    }

    /// False if the frame is too long, or the enclave has all the chunks.
    #[inline]
    pub fn offer(&mut self, port: u8, frame: &[u8]) -> bool {
        let Some(chunk) = self.free.pop_if(|_| frame.len() <= MAX_FRAME_BYTES) else { return false };
        self.memory.write(self.memory.chunk(chunk) + Frame::HEADROOM, frame);
        self.inbound
            .push(&self.memory, Slip { chunk, start: Frame::HEADROOM, len: frame.len(), port }.encode())
    }

    /// Lets the enclave see what was offered.
    pub fn flush(&mut self) {
        self.inbound.publish(&self.memory);
    }

    /// Takes back up to `max` chunks, and returns how many. For each packet that is to be sent, `send` gets its
    /// port, its length, and what fills a buffer of that length.
    #[inline]
    pub fn collect(&mut self, max: usize, mut send: impl FnMut(usize, usize, &dyn Fn(&mut [u8]))) -> usize {
        let (memory, mut count) = (&*self.memory, 0);
        while count < max
            && let Some(word) = self.outbound.pop(memory)
        {
            count += 1;
            let Some(Slip { chunk, start, len, port }) = Slip::decode(word, memory.chunks + Memory::OUTBOX)
            else {
                continue;
            };
            if port != Slip::NO_PORT {
                send(port.into(), len, &|buffer| {
                    memory.read(memory.chunk(chunk) + start, &mut buffer[..len])
                });
            }
            if chunk < memory.chunks && self.free.len() < memory.chunks {
                self.free.push(chunk);
            }
        }
        self.outbound.publish(memory);
        count
    }

    /// The next neighbour that the enclave needs: an interface's index, and an address.
    pub fn request(&mut self) -> Option<(u32, Address)> {
        let first = self.requests.pop(&self.memory)?;
        let [high, low] = [(); 2].map(|()| u128::from(self.requests.pop(&self.memory).unwrap_or(0)));
        self.requests.publish(&self.memory);
        let address =
            if first >> 32 == 0 { Address::v4((high >> 32) as u32) } else { Address::v6(high << 64 | low) };
        Some((first as u32, address))
    }
}
