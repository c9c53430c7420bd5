use aes::Block;
use weir_wire::Headers;

use crate::connection::Words;
use crate::edges::Edges;
use crate::key::Summary;
use crate::sketch::Print;
use crate::{Connection, Key, Sketch};

const BATCH: usize = 64;

/// Takes packets into a sketch. They wait for a batch, so that AES works on many at once.
pub struct Log {
    key: Key,
    sketch: Sketch,
    waiting: usize,
    summaries: [Summary; BATCH],
    connections: [Words; BATCH],
    /// A bit for each waiting packet that is near the start, and for each near the end.
    near_edge: [u64; 2],
    pub(crate) edges: Option<Edges>,
}

impl Log {
    pub fn new(key: Key) -> Self {
        let (summaries, connections) = ([[0; _]; BATCH], [Words::default(); BATCH]);
        Self {
            key,
            sketch: Sketch::default(),
            waiting: 0,
            summaries,
            connections,
            near_edge: [0; 2],
            edges: None,
        }
    }

    /// `ip` is the IP packet that the headers were parsed from.
    #[inline]
    pub fn add(&mut self, headers: &Headers, ip: &[u8]) {
        let place = self.waiting % BATCH;
        self.key.summarise(headers, ip, &mut self.summaries[place]);
        self.connections[place] = Connection::words_of(headers);
        self.waiting += 1;
        if self.waiting == BATCH {
            self.flush();
        }
    }

    /// Undoes an [`Self::add`].
    #[cold]
    pub fn take_back(&mut self, headers: &Headers, ip: &[u8]) {
        let (mut summary, mut print) = ([0; _], [Block::default()]);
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
        let prints = &mut [Block::default(); BATCH][..std::mem::take(&mut self.waiting)];
        self.key.fingerprint(&self.summaries, prints);
        for (print, words) in prints.iter().zip(&self.connections) {
            self.sketch.add(Print::of(print), *words, 1);
        }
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
