use weir_wire::Headers;

use crate::edges::Edges;
use crate::key::{Fingerprint, Summary};
use crate::sketch::{Cell, Print};
use crate::{Connection, Key, Sketch};

const BATCH: usize = 64;

/// Takes packets into a sketch. They wait for a batch, so that AES works on many at once.
pub struct Log {
    key: Key,
    sketch: Sketch,
    waiting: usize,
    summaries: [Summary; BATCH],
    /// What each adds to its cells. The parts that come from its fingerprint are filled in last.
    cells: [Cell; BATCH],
    /// A bit for each waiting packet that is near the start, and for each near the end.
    near_edge: [u64; 2],
    pub(crate) edges: Option<Edges>,
}

impl Log {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            sketch: Sketch::default(),
            waiting: 0,
            summaries: [[0; _]; BATCH],
            cells: [Cell::default(); BATCH],
            near_edge: [0; 2],
            edges: None,
        }
    }

    /// `ip` is the IP packet that the headers were parsed from.
    #[inline(always)]
    pub fn add(&mut self, headers: &Headers, ip: &[u8]) {
        let place = self.waiting % BATCH;
        self.key.summarise(headers, ip, &mut self.summaries[place]);
        self.cells[place].set_connection(Connection::words_of(headers));
        self.waiting += 1;
        if self.waiting == BATCH {
            self.flush();
        }
    }

    /// Undoes an [`Self::add`].
    #[cold]
    pub fn take_back(&mut self, headers: &Headers, ip: &[u8]) {
        let (mut summary, mut print) = ([0; _], [Fingerprint::default()]);
        self.key.summarise(headers, ip, &mut summary);
        self.key.fingerprint(&[summary], &mut print);
        self.sketch.add(Print::of(&print[0]), Connection::words_of(headers), u64::MAX);
    }

    pub fn finish(mut self) -> Sketch {
        self.flush();
        self.sketch
    }

    #[inline]
    pub(crate) fn add_near_edge(&mut self, at_end: bool, headers: &Headers, ip: &[u8]) {
        self.near_edge[usize::from(at_end)] |= 1 << self.waiting;
        self.add(headers, ip);
    }

    #[inline(never)]
    pub(crate) fn flush(&mut self) {
        let prints = &mut [Fingerprint::default(); BATCH][..std::mem::take(&mut self.waiting)];
        self.key.fingerprint(&self.summaries, prints);
        self.sketch.add_all(prints, &mut self.cells);
        if let (near, Some(edges)) = (std::mem::take(&mut self.near_edge), &mut self.edges) {
            let all = prints
                .iter()
                .zip(0..)
                .map(|(print, place)| (print, near.map(|bits| (bits >> place & 1) as u32)));
            all.filter(|(_, copies)| *copies != [0; 2])
                .for_each(|(print, copies)| edges.add(Print::of(print), copies));
        }
    }
}
