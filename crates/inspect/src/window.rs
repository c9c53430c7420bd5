/// How far before new bytes a match can start.
pub(crate) const LOOKBACK: usize = 16 << 10;

/// The recent end of a stream. Positions count from the stream's start.
#[derive(Default)]
pub(crate) struct Window {
    bytes: Vec<u8>,
    start: u64,
    /// Where the bytes that have not been searched yet begin.
    fresh: usize,
}

/// The bytes that a rule may look at.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub bytes: &'a [u8],
    /// Bytes before this are there only so that `^` does not match.
    pub from: usize,
    /// The index that offsets count from. It is negative once that byte has left the window.
    pub origin: i64,
}

impl Window {
    /// Declares all bytes searched, and forgets old ones.
    pub(crate) fn settle(&mut self) {
        if self.bytes.len() > 2 * LOOKBACK {
            self.forget_old();
        }
        self.settle_whole();
    }

    /// As [`Self::settle`], and keeps room for at most `spare` bytes beyond those that a match can reach.
    pub(crate) fn shrink(&mut self, spare: usize) {
        if self.bytes.capacity() > self.bytes.len().min(LOOKBACK + 1) + spare {
            self.forget_old();
            self.bytes.shrink_to(self.bytes.len() + spare);
        }
        self.settle_whole();
    }

    pub(crate) fn settle_whole(&mut self) {
        self.fresh = self.bytes.len();
    }

    /// `append` may change only the bytes that it adds.
    pub(crate) fn edit(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        append(&mut self.bytes);
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        (self.start, self.fresh) = (0, 0);
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn fresh(&self) -> usize {
        self.fresh
    }

    pub(crate) fn has_fresh(&self) -> bool {
        self.fresh < self.bytes.len()
    }

    pub(crate) fn fresh_position(&self) -> u64 {
        self.start + self.fresh as u64
    }

    pub(crate) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// The bytes in which anything of length `len` ends among the fresh ones.
    pub(crate) fn recent(&self, len: usize) -> &[u8] {
        &self.bytes[(self.fresh + 1).saturating_sub(len).min(self.bytes.len())..]
    }

    /// The bytes from `origin`, of which those before `floor` cannot match. `None` if that leaves none.
    pub(crate) fn view(&self, origin: u64, floor: u64) -> Option<View<'_>> {
        let floor = floor.max(origin).max(self.fresh_position().saturating_sub(LOOKBACK as u64));
        let first = origin.max(self.start);
        (floor < self.end()).then(|| View {
            bytes: &self.bytes[(first - self.start) as usize..],
            from: (floor - first) as usize,
            origin: -((first - origin) as i64),
        })
    }

    pub(crate) fn held(&self) -> usize {
        self.bytes.capacity()
    }

    fn forget_old(&mut self) {
        let old = self.bytes.len().saturating_sub(LOOKBACK + 1);
        self.bytes.drain(..old);
        self.start += old as u64;
    }
}

impl<'a> View<'a> {
    pub(crate) fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, from: 0, origin: 0 }
    }
}
