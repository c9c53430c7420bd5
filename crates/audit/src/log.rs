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
    /// A bit for each waiting packet that is to be in `edges` too.
    near_edge: u64,
    pub(crate) edges: Option<Edges>,
}

impl Log {
    pub fn new(key: Key) -> Self {
        let (summaries, connections) = ([[0; _]; BATCH], [Words::default(); BATCH]);
        Self { key, sketch: Sketch::default(), waiting: 0, summaries, connections, near_edge: 0, edges: None }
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
    pub(crate) fn add_near_edge(&mut self, headers: &Headers, ip: &[u8]) {
        self.near_edge |= 1 << self.waiting;
        self.add(headers, ip);
    }

    #[inline(never)]
    pub(crate) fn flush(&mut self) {
        let prints = &mut [Block::default(); BATCH][..std::mem::take(&mut self.waiting)];
        self.key.fingerprint(&self.summaries, prints);
        for (print, words) in prints.iter().zip(&self.connections) {
            self.sketch.add(Print::of(print), *words, 1);
        }
        if let (near @ 1.., Some(edges)) = (std::mem::take(&mut self.near_edge), &mut self.edges) {
            let chosen = prints.iter().enumerate().filter(|(place, _)| near >> place & 1 == 1);
            chosen.for_each(|(_, print)| edges.add(Print::of(print), 1));
        }
    }
}
