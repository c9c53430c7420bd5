//! Lets one thread end another's sleep, with a system call only if that is really asleep.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::sys;

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Clone, Debug)]
pub struct Waker(Arc<Bell>);

/// On cache lines of its own, because other cores write to it.
#[derive(Debug)]
#[repr(align(128))]
struct Bell {
    state: AtomicU8,
    event: File,
}

impl Waker {
    /// Ends the worker's present or next wait. The worker then sees all that was written before this call.
    #[inline]
    pub fn wake(&self) {
        if self.0.state.swap(WOKEN, Ordering::AcqRel) == ASLEEP {
            // This fails only if the counter is full, and then the worker wakes anyway.
            let _ = (&self.0.event).write(&1u64.to_ne_bytes());
        }
    }

    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Bell { state: AtomicU8::new(AWAKE), event: sys::event_fd()?.into() })))
    }

    pub(super) fn fd(&self) -> RawFd {
        self.0.event.as_raw_fd()
    }

    /// Runs `sleep` unless a wake is pending. It must poll [`fd`](Self::fd), and say whether that was
    /// readable.
    pub(super) fn sleep_in(&self, sleep: impl FnOnce() -> bool) {
        let rang = self.0.state.swap(ASLEEP, Ordering::AcqRel) != WOKEN && sleep();
        self.0.state.swap(AWAKE, Ordering::AcqRel);
        if rang {
            // This only clears the counter, and fails only if that is clear.
            let _ = (&self.0.event).read(&mut [0; 8]);
        }
    }
}
