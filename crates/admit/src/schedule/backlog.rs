const NONE: u32 = u32::MAX;

/// The fixed store behind all of a worker's queues.
pub struct Backlog<T> {
    packets: Box<[Option<T>]>,
    next: Box<[u32]>,
    free: Vec<u32>,
}

/// A first-in, first-out list of packets in a [`Backlog`].
#[derive(Clone, Copy)]
pub(super) struct List {
    head: u32,
    tail: u32,
}

impl<T> Backlog<T> {
    pub fn new(capacity: u32) -> Self {
        Self {
            packets: (0..capacity).map(|_| None).collect(),
            next: vec![NONE; capacity as usize].into(),
            free: (0..capacity).rev().collect(),
        }
    }

    pub fn held(&self) -> usize {
        self.packets.len() - self.free.len()
    }

    pub fn into_packets(self) -> impl Iterator<Item = T> {
        self.packets.into_iter().flatten()
    }

    /// Whether a channel that holds `held` packets may add one. None may hold more than are still free, so
    /// however many tenants are flooded, another still finds room (Choudhury and Hahne's dynamic threshold).
    #[inline]
    pub(super) fn has_room(&self, held: u32) -> bool {
        (held as usize) < self.free.len()
    }

    /// Gives the packet back if the store is full.
    #[inline]
    pub(super) fn push(&mut self, list: &mut List, packet: T) -> Result<(), T> {
        let Some(slot) = self.free.pop() else { return Err(packet) };
        self.packets[slot as usize] = Some(packet);
        self.next[slot as usize] = NONE;
        if list.is_empty() {
            list.head = slot;
        } else {
            self.next[list.tail as usize] = slot;
        }
        list.tail = slot;
        Ok(())
    }

    #[inline]
    pub(super) fn pop(&mut self, list: &mut List) -> Option<T> {
        let slot = list.head;
        list.head = *self.next.get(slot as usize)?;
        self.free.push(slot);
        self.packets[slot as usize].take()
    }
}

impl List {
    pub(super) const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.head == NONE
    }
}
