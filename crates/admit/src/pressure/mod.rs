//! Finds the destinations that are under pressure.
//!
//! Workers count bytes in a [`Meter`] and add them to the shared [`Pressure`]. A [`Governor`] reads the sums a
//! few times a second and publishes where admission is engaged. Destinations are counted in two rows of hashed
//! bins, and are engaged only if both their bins are, so memory is fixed and few are engaged by mistake.

mod governor;
mod meter;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytemuck::Zeroable;
pub use governor::{Change, Governor, Trigger};
pub use meter::Meter;
use weir_table::{KeyedHash, prefetch};
use weir_wire::{Address, Time};

/// The load on one link, and what the governor made of it.
pub struct Pressure {
    status: Status,
    total: Load,
    /// Both rows, one after the other.
    bins: Box<[Load]>,
    /// By bin: zero, or one more than the last time at which its load was surely normal.
    engaged: Box<[AtomicU64]>,
    busiest: Mutex<Option<Address>>,
    hash: KeyedHash,
}

/// A destination's bin in each row.
#[derive(Clone, Copy, Debug)]
pub struct Bins([u16; 2]);

/// Read for every packet, so it shares its cache line with nothing that is written often.
#[derive(Default)]
#[repr(align(64))]
struct Status {
    watched: AtomicBool,
    contended: AtomicBool,
}

#[derive(Zeroable)]
struct Load {
    offered_bytes: AtomicU64,
    /// What admission let into the granted channel.
    passed_bytes: AtomicU64,
}

impl Pressure {
    /// `addresses` is how many destinations lie behind the link.
    pub fn new(addresses: u64, hash: KeyedHash) -> Self {
        let bins = 2 * (addresses.saturating_mul(4).clamp(64, 2048) as usize).next_power_of_two();
        Self {
            status: Status::default(),
            total: Load::zeroed(),
            bins: bytemuck::zeroed_slice_box(bins),
            engaged: bytemuck::zeroed_slice_box(bins),
            busiest: Mutex::new(None),
            hash,
        }
    }

    /// Starts to load what a packet reads while the link is calm.
    #[inline]
    pub fn fetch(&self) {
        prefetch(&self.status);
    }

    /// Whether admission is engaged for any destination. All traffic then shares the link through its channels.
    #[inline]
    pub fn contended(&self) -> bool {
        self.status.contended.load(Relaxed)
    }

    /// Whether destinations are told apart. They are not while the link is calm.
    #[inline]
    pub fn watched(&self) -> bool {
        self.status.watched.load(Relaxed)
    }

    /// `None` unless the link is watched.
    #[inline]
    pub fn bins(&self, destination: Address) -> Option<Bins> {
        self.watched().then(|| {
            let (hash, row) = (self.hash.pair(destination.bits, 0), self.bins.len() as u16 / 2);
            Bins([hash as u16 & (row - 1), row | (hash >> 32) as u16 & (row - 1)])
        })
    }

    /// If the destination is engaged, when its pressure began.
    #[inline]
    pub fn engaged(&self, bins: Option<Bins>) -> Option<Time> {
        let [first, second] = bins?.0.map(|bin| self.engaged[usize::from(bin)].load(Relaxed).checked_sub(1));
        Some(Time(first?.max(second?)))
    }
}

#[cfg(test)]
mod tests;
