//! How much of what arrives the workers get to see.
//!
//! A worker that delivers locally also does the kernel's work for each packet. A flood can keep it so busy that it
//! sees too little to count as pressure, unless what overflows its ring counts too.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Inlets;
use crate::ports::xdp;

pub struct Intake {
    inlets: Arc<Inlets>,
    sockets: Vec<Arc<OwnedFd>>,
    lost: AtomicU64,
}

impl Intake {
    pub(in crate::ports) fn new(inlets: &Arc<Inlets>, backend: &xdp::Backend) -> Self {
        Self { inlets: inlets.clone(), sockets: backend.sockets.clone(), lost: backend.drops().into() }
    }

    /// Since the last call. It is above 0, and at most 1.
    pub fn take_seen_share(&self) -> f64 {
        let (seen, total_lost) = (self.inlets.received.swap(0, Relaxed).max(1), xdp::drops(&self.sockets));
        let lost = total_lost.saturating_sub(self.lost.swap(total_lost, Relaxed));
        seen as f64 / (seen + lost) as f64
    }
}
