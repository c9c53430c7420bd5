/// An owned packet buffer, with room before the packet for headers to be added in place.
#[derive(Debug)]
pub struct Frame {
    buffer: Buffer,
    start: u32,
    end: u32,
    /// Belongs to whoever drives the engine: the receiving port's index in a live gate, a ticket in replay.
    pub origin: u32,
}

#[derive(Debug)]
enum Buffer {
    Pooled(&'static mut [u8]),
    Heap(Box<[u8]>),
}

impl Frame {
    /// The room that a frame starts with. The kernel leaves as much before each `AF_XDP` packet.
    pub const HEADROOM: usize = 256;

    /// The room after a packet on the heap, for an answer that is longer.
    const TAILROOM: usize = 64;

    /// Copies a packet to the heap.
    pub fn copy_of(packet: &[u8]) -> Self {
        let buffer = [&[0; Self::HEADROOM], packet, &[0; Self::TAILROOM]].concat().into_boxed_slice();
        let end = (Self::HEADROOM + packet.len()) as u32;
        Self { buffer: Buffer::Heap(buffer), start: Self::HEADROOM as u32, end, origin: 0 }
    }

    /// A frame in a pool's memory, whose packet is `chunk[start..start + len]`, cut to fit.
    #[inline]
    pub fn pooled(chunk: &'static mut [u8], start: usize, len: usize) -> Self {
        let end = (start + len).min(chunk.len());
        Self { start: start.min(end) as u32, end: end as u32, buffer: Buffer::Pooled(chunk), origin: 0 }
    }

    /// Gives the memory back to a pool. `None` for a frame on the heap.
    #[inline]
    pub fn into_chunk(self) -> Option<&'static mut [u8]> {
        match self.buffer {
            Buffer::Pooled(chunk) => Some(chunk),
            Buffer::Heap(_) => None,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.whole()[self.start as usize..self.end as usize]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let range = self.start as usize..self.end as usize;
        &mut self.buffer_mut()[range]
    }

    #[inline]
    pub fn packet_len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// The packet with all the room around it.
    #[inline]
    pub fn buffer_mut(&mut self) -> &mut [u8] {
        match &mut self.buffer {
            Buffer::Pooled(chunk) => chunk,
            Buffer::Heap(heap) => heap,
        }
    }

    /// Where the packet starts in its buffer.
    #[inline]
    pub fn headroom(&self) -> usize {
        self.start as usize
    }

    /// Grows the packet at its front and returns the new bytes, or `None` if there is no room.
    #[inline]
    pub fn prepend(&mut self, len: usize) -> Option<&mut [u8]> {
        self.start = self.headroom().checked_sub(len)? as u32;
        Some(&mut self.bytes_mut()[..len])
    }

    /// Keeps `len` bytes from `offset` on, and `room` before them. `None`, and no change, if they are not there.
    #[inline(always)]
    pub fn reframe(&mut self, offset: usize, len: usize, room: usize) -> Option<()> {
        let kept = self.headroom() + offset;
        let (start, end) =
            (kept.checked_sub(room)?, Some(kept + len).filter(|&end| end <= self.end as usize)?);
        (self.start, self.end) = (start as u32, end as u32);
        Some(())
    }

    /// Starts a new packet of `len` bytes, which hold whatever was there. `None` if it does not fit.
    #[inline]
    pub fn reset(&mut self, len: usize) -> Option<&mut [u8]> {
        if Self::HEADROOM + len > self.whole().len() {
            return None;
        }
        self.start = Self::HEADROOM as u32;
        self.end = (Self::HEADROOM + len) as u32;
        Some(self.bytes_mut())
    }

    #[inline]
    fn whole(&self) -> &[u8] {
        match &self.buffer {
            Buffer::Pooled(chunk) => chunk,
            Buffer::Heap(heap) => heap,
        }
    }
}
