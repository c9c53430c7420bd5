use std::collections::BTreeMap;

/// Bytes at positions, with holes. Where two pieces overlap, the first stays.
#[derive(Clone, Default)]
pub(crate) struct Pieces {
    map: BTreeMap<u64, Box<[u8]>>,
    len: usize,
}

impl Pieces {
    /// What a piece costs beside its bytes, so that tiny ones fill a limit too.
    pub(crate) const OVERHEAD: usize = 64;

    pub(crate) fn insert(&mut self, at: u64, bytes: &[u8]) {
        let end = at + bytes.len() as u64;
        let taken = self.overlapping(at, end).map(|(start, piece)| (start, start + piece.len() as u64));
        let mut next = at;
        for (start, stop) in taken.chain([(end, end)]).collect::<Vec<_>>() {
            if next < start {
                self.map.insert(next, bytes[(next - at) as usize..(start - at) as usize].into());
                self.len += (start - next) as usize;
            }
            next = stop;
        }
    }

    pub(crate) fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let first = self.before(start).next().filter(|&(at, piece)| at + piece.len() as u64 > start);
        first.into_iter().chain(self.from(start).take_while(move |&(at, _)| at < end))
    }

    /// The pieces that start before a position, nearest first.
    pub(crate) fn before(&self, position: u64) -> impl Iterator<Item = (u64, &[u8])> {
        self.map.range(..position).rev().map(|(&at, piece)| (at, &**piece))
    }

    pub(crate) fn from(&self, position: u64) -> impl Iterator<Item = (u64, &[u8])> {
        self.map.range(position..).map(|(&at, piece)| (at, &**piece))
    }

    pub(crate) fn take(&mut self, at: u64) -> Option<Box<[u8]>> {
        self.map.remove(&at).inspect(|piece| self.len -= piece.len())
    }

    pub(crate) fn forget_before(&mut self, position: u64) {
        while let Some((&at, _)) = self.map.first_key_value().filter(|&(&at, _)| at < position) {
            self.take(at);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn held(&self) -> usize {
        self.len + self.map.len() * Self::OVERHEAD
    }
}

/// How new bytes relate to those that were seen before.
#[derive(Clone, Copy, Default)]
pub(crate) struct Overlap {
    pub len: usize,
    pub differs: bool,
}

impl Overlap {
    pub(crate) fn of<'a>(at: u64, bytes: &[u8], seen: impl Iterator<Item = (u64, &'a [u8])>) -> Self {
        seen.fold(Self::default(), |sum, (start, piece)| {
            let (new, old) = (bytes.get(skip(at, start)..), piece.get(skip(start, at)..));
            let (new, old) = new.zip(old).unwrap_or_default();
            let len = new.len().min(old.len());
            Self { len: sum.len + len, differs: sum.differs || new[..len] != old[..len] }
        })
    }
}

/// Copies the part of `piece` that lies within `bytes`.
pub(crate) fn overlay((at, bytes): (u64, &mut [u8]), (start, piece): (u64, &[u8])) {
    if let (Some(to), Some(from)) = (bytes.get_mut(skip(at, start)..), piece.get(skip(start, at)..)) {
        let len = to.len().min(from.len());
        to[..len].copy_from_slice(&from[..len]);
    }
}

fn skip(from: u64, to: u64) -> usize {
    to.saturating_sub(from).try_into().unwrap_or(usize::MAX)
}
