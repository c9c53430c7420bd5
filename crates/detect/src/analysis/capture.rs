//! What is kept of a capture of any length.

use std::time::Duration;

use fastrand::Rng;
use siphasher::sip::SipHasher13;
use weir_wire::{Headers, Time};

use crate::sample::Sample;
use crate::synthesis::seconds;
use crate::vector::is_cut;
use crate::{Drawn, Normal, Vector, Volume};

/// The packets that are kept of each vector, so that a small one is not lost beside a large one.
pub const MAX_KEPT: usize = 8_192;

/// Connections that are remembered, each until another takes its cell.
const CELLS: usize = 1 << 18;

/// Takes at most 21 MiB. The same packets always give the same result.
pub struct Capture {
    samples: Vec<Sample>,
    connections: Box<[u32]>,
    volume: Volume,
    pub(super) cut_packets: u64,
    random: Rng,
}

impl Capture {
    /// Times can count from any moment, and need not be in order.
    pub fn add(&mut self, time: Duration, headers: &Headers) {
        let mut key = [0; 37];
        key[..16].copy_from_slice(&headers.src.to_be_bytes());
        key[16..32].copy_from_slice(&headers.dst.to_be_bytes());
        key[32..36].copy_from_slice([headers.sport, headers.dport].map(u16::to_be_bytes).as_flattened());
        key[36] = headers.proto;
        let hash = SipHasher13::new().hash(&key);
        let tag = (hash >> 32) as u32 | 1;
        let is_repeat = std::mem::replace(&mut self.connections[hash as usize % CELLS], tag) == tag;
        let drawn = Drawn { is_repeat, ..Drawn::new(Time(0) + time, *headers, 1.0) };
        self.volume += drawn.volume();
        self.cut_packets += u64::from(is_cut(headers));
        self.samples[Vector::of(headers).index()].add(&drawn, &mut self.random);
    }

    /// Of all that was added.
    pub fn volume(&self) -> Volume {
        self.volume
    }

    /// In the order of time.
    pub fn sample(&self) -> Vec<Drawn> {
        let mut sample: Vec<_> = self.samples.iter().flat_map(Sample::packets).copied().collect();
        sample.sort_by_key(|drawn| drawn.time);
        sample
    }

    pub(super) fn normal(&self) -> Normal {
        let sample = self.sample();
        Normal { pps: self.volume.packets / seconds(&sample), sample }
    }
}

impl Default for Capture {
    fn default() -> Self {
        Self {
            samples: Vector::all().map(|_| Sample::new(MAX_KEPT)).collect(),
            connections: vec![0; CELLS].into(),
            volume: Volume::default(),
            cut_packets: 0,
            random: Rng::with_seed(0),
        }
    }
}
