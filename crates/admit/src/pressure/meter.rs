use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use weir_wire::Address;

use super::{Bins, Load, Pressure};

/// One worker's count of a link's load since it last reported.
pub struct Meter {
    total: Count,
    bins: Box<[Count]>,
    /// The bins that are not zero.
    touched: Vec<u16>,
    /// A running majority vote among destinations, for the log.
    busiest: (Address, u64),
}

#[derive(Clone, Copy, Default, Zeroable)]
struct Count {
    offered_bytes: u64,
    passed_bytes: u64,
}

impl Meter {
    pub fn new(pressure: &Pressure) -> Self {
        Self {
            total: Count::default(),
            bins: bytemuck::zeroed_slice_box(pressure.bins.len()),
            touched: Vec::with_capacity(pressure.bins.len()),
            busiest: Default::default(),
        }
    }

    /// Takes the bytes that were offered, and those of them that admission let into the granted channel.
    #[inline]
    pub fn record(&mut self, destination: Address, bins: Option<Bins>, [offered, passed]: [u32; 2]) {
        let count = Count { offered_bytes: offered.into(), passed_bytes: passed.into() };
        self.total.add(count);
        let Some(Bins(bins)) = bins else { return };
        for bin in bins {
            if self.bins[usize::from(bin)].offered_bytes == 0 {
                self.touched.push(bin);
            }
            self.bins[usize::from(bin)].add(count);
        }
        let (leader, lead) = &mut self.busiest;
        if *leader == destination {
            *lead += count.offered_bytes;
        } else {
            *leader = if *lead < count.offered_bytes { destination } else { *leader };
            *lead = lead.abs_diff(count.offered_bytes);
        }
    }

    pub fn report(&mut self, pressure: &Pressure) {
        self.total.move_to(&pressure.total);
        for bin in self.touched.drain(..).map(usize::from) {
            self.bins[bin].move_to(&pressure.bins[bin]);
        }
        if std::mem::take(&mut self.busiest.1) > 0
            && let Ok(mut busiest) = pressure.busiest.try_lock()
        {
            *busiest = Some(self.busiest.0);
        }
    }
}

impl Count {
    #[inline]
    fn add(&mut self, other: Self) {
        self.offered_bytes += other.offered_bytes;
        self.passed_bytes += other.passed_bytes;
    }

    fn move_to(&mut self, load: &Load) {
        if self.offered_bytes > 0 {
            let count = std::mem::take(self);
            load.offered_bytes.fetch_add(count.offered_bytes, Relaxed);
            load.passed_bytes.fetch_add(count.passed_bytes, Relaxed);
        }
    }
}
