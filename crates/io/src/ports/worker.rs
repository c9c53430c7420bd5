//! One worker's end of all ports.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use weir_wire::Frame;

use super::failsafe::{Board, Pulse};
use super::local::Inlets;
use super::packet::{Receiver, Sender};
use super::pool::{Arena, Cache};
use super::xdp::Socket;
use super::{Error, Waker};
use crate::sys;

const ETHERNET_HEADER_BYTES: usize = 14;

/// Every frame must end in `send` or `recycle`, of this worker or another: a dropped one is lost to the pool.
pub struct WorkerIo {
    sockets: Sockets,
    cache: Cache,
    losses: Arc<Losses>,
    waker: Waker,
    pulse: Pulse,
    /// The waker, then each source, and then what else ends a wait.
    polled: Vec<libc::pollfd>,
    first_source: usize,
    has_slept: bool,
    pub(super) spins: bool,
    pub(super) inlets: Arc<Inlets>,
}

#[derive(Default)]
pub(super) struct Sockets {
    pub(super) sources: Vec<Source>,
    /// By port.
    pub(super) exits: Vec<Exit>,
}

pub(super) enum Source {
    Xdp(Box<Socket>),
    Packet(Receiver),
}

pub(super) enum Exit {
    /// The index of a source that is an `AF_XDP` socket.
    Source(usize),
    Packet(Sender),
}

/// What a flush left undone, and no event will announce. Sorted by urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backlog {
    None,
    LinkDown,
    Stalled,
    Congested,
}

/// Packets that were lost outside the engine, and that the kernel does not count for us.
#[derive(Default)]
pub(super) struct Losses(AtomicU64);

impl WorkerIo {
    /// Appends up to `max` frames, whose `origin` is the index of their port. Never blocks. This is also the
    /// worker's heartbeat: one that stops calling it counts as hung.
    pub fn receive(&mut self, frames: &mut Vec<Frame>, max: usize) {
        let before = frames.len();
        self.receive_fairly(frames, max);
        self.inlets.count_received(frames.len() - before);
        // Only afterwards, when the copies of what the kernel forwarded during a hang are out of the rings.
        self.pulse.beat();
    }

    /// Queues a frame until the next [`flush`](Self::flush). It comes back if the port cannot take it: the
    /// ring is full even after a kick, there is no such port, or the frame cannot be an Ethernet frame of
    /// that port.
    #[inline]
    pub fn send(&mut self, port: usize, frame: Frame) -> Result<(), Frame> {
        let Self { sockets: Sockets { sources, exits }, cache, losses, .. } = self;
        match exits.get_mut(port).filter(|_| frame.bytes().len() >= ETHERNET_HEADER_BYTES) {
            Some(Exit::Packet(sender)) => sender.send(cache, losses, frame),
            Some(&mut Exit::Source(at)) => match &mut sources[at] {
                Source::Xdp(socket) => socket.send(cache, losses, frame),
                Source::Packet(_) => Err(frame),
            },
            None => Err(frame),
        }
    }

    /// Gives a frame to this machine's stack, as if it had just arrived on its `origin`.
    pub fn deliver_locally(&mut self, mut frame: Frame) -> Result<(), Frame> {
        if !self.inlets.deliver(&mut frame) {
            return Err(frame);
        }
        self.recycle(frame);
        Ok(())
    }

    /// Has the kernel send what is queued, takes back sent frames, and refills the receive rings. Once a
    /// batch.
    pub fn flush(&mut self) {
        self.flush_all();
    }

    #[inline]
    pub fn recycle(&mut self, frame: Frame) {
        self.cache.recycle(frame);
    }

    /// An empty frame, to be started with [`Frame::reset`].
    #[inline]
    pub fn spare(&mut self) -> Option<Frame> {
        self.cache.take().map(|chunk| Frame::pooled(chunk, Frame::HEADROOM, 0))
    }

    /// Flushes, then sleeps until a packet, a wake or the timeout. It returns earlier while the kernel has
    /// not taken all queued frames, so that the next call tries again, and when a heartbeat is due. With
    /// busy polling it does not sleep.
    pub fn wait(&mut self, timeout: Option<Duration>) {
        if self.spins {
            return self.flush();
        }
        if !std::mem::replace(&mut self.has_slept, true) {
            sys::sharpen_timers();
        }
        let longest = self.pulse.period();
        let timeout = timeout.into_iter().chain(self.flush_all().retry_after()).fold(longest, Duration::min);
        let Self { waker, polled, sockets, .. } = self;
        waker.sleep_in(|| {
            sys::poll(polled, Some(timeout));
            // A link that goes down leaves an error on its sockets, which ends every poll until it is read.
            for (source, polled) in sockets.sources.iter().zip(&polled[1..]) {
                if polled.revents & libc::POLLERR != 0 {
                    let _ = sys::option::<u32>(source.as_fd(), libc::SOL_SOCKET, libc::SO_ERROR);
                }
            }
            polled[0].revents != 0
        });
    }

    /// From now on a wait also ends when this is readable. It must stay open as long as the worker.
    pub fn also_wait_for(&mut self, fd: BorrowedFd<'_>) {
        self.polled.push(sys::readable(fd.as_raw_fd()));
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(super) fn for_each(
        shares: Vec<Sockets>,
        arena: Arena,
        losses: &Arc<Losses>,
        board: &Arc<Board>,
    ) -> Result<Vec<Self>, Error> {
        let caches = arena.into_caches(shares.len());
        let new = |(worker, (share, cache))| Self::new(share, cache, losses, Pulse::new(board, worker));
        shares.into_iter().zip(caches).enumerate().map(new).collect()
    }

    fn new(sockets: Sockets, cache: Cache, losses: &Arc<Losses>, pulse: Pulse) -> Result<Self, Error> {
        let waker = Waker::new().map_err(|error| Error::system("make an event descriptor", &error))?;
        let sources = sockets.sources.iter().map(|source| source.as_fd().as_raw_fd());
        let polled = [waker.fd()].into_iter().chain(sources).map(sys::readable).collect();
        let losses = losses.clone();
        let mut worker = Self {
            sockets,
            cache,
            losses,
            waker,
            pulse,
            polled,
            first_source: 0,
            has_slept: false,
            spins: false,
            inlets: Arc::default(),
        };
        worker.flush();
        Ok(worker)
    }

    fn receive_fairly(&mut self, frames: &mut Vec<Frame>, max: usize) {
        let sources = &mut self.sockets.sources;
        let count = sources.len();
        if count == 0 {
            return;
        }
        let limit = frames.len().saturating_add(max);
        self.first_source = (self.first_source + 1) % count;
        // Each source gets an equal share, and then what the others have left.
        for share in [max.div_ceil(count), max].into_iter().take(count) {
            for at in (self.first_source..count).chain(0..self.first_source) {
                let wanted = share.min(limit - frames.len());
                match &mut sources[at] {
                    Source::Xdp(socket) => socket.receive(&mut self.cache, &self.losses, frames, wanted),
                    Source::Packet(receiver) => {
                        receiver.receive(&mut self.cache, &self.losses, frames, wanted)
                    }
                }
            }
        }
    }

    fn flush_all(&mut self) -> Backlog {
        let mut backlog = Backlog::None;
        for exit in &mut self.sockets.exits {
            if let Exit::Packet(sender) = exit {
                backlog = backlog.max(sender.flush(&mut self.cache, &self.losses));
            }
        }
        for socket in self.sockets.sources.iter_mut().filter_map(Source::xdp) {
            backlog = backlog.max(socket.flush_transmit(&mut self.cache, &self.losses));
        }
        // Only now, so that the frames that were just sent are the ones to go back.
        for socket in self.sockets.sources.iter_mut().filter_map(Source::xdp) {
            backlog = backlog.max(socket.refill(&mut self.cache));
        }
        backlog
    }
}

impl Source {
    fn xdp(&mut self) -> Option<&mut Socket> {
        if let Self::Xdp(socket) = self { Some(socket) } else { None }
    }
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Xdp(socket) => socket.fd().as_fd(),
            Self::Packet(receiver) => receiver.fd().as_fd(),
        }
    }
}

impl Backlog {
    fn retry_after(self) -> Option<Duration> {
        match self {
            Self::None => None,
            Self::LinkDown => Some(Duration::from_millis(100)),
            Self::Stalled => Some(Duration::from_millis(1)),
            Self::Congested => Some(Duration::from_micros(100)),
        }
    }
}

impl Losses {
    pub(super) fn add(&self, packets: usize) {
        self.0.fetch_add(packets as u64, Ordering::Relaxed);
    }

    pub(super) fn total(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
