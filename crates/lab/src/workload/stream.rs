//! A long transfer over TCP, paced by its application as a live stream is.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};

use super::sleep_until;
use crate::{Family, Host, Port};

const CHUNK_BYTES: usize = 4_000;
/// With these two small, a stream that stalled cannot hide it by catching up later.
const SEND_BUFFER_BYTES: usize = 64_000;
const MAX_LATENESS: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(10);

/// One open connection. Dropping it closes it.
pub(crate) struct Stream {
    ends: [TcpStream; 2],
    received_bytes: Arc<AtomicU64>,
}

impl Stream {
    pub(crate) const PORT: u16 = 443;

    pub(crate) fn start(from: &Host, to: &Port, family: Family, rate_bps: u64) -> Result<Self> {
        let address = to.address.socket(family, Self::PORT);
        let listener = to.host.enter(|| Ok(TcpListener::bind(address)?))?;
        let mut sender = from.enter(|| Ok(TcpStream::connect(address)?))?;
        setsockopt(&sender, sockopt::SndBuf, &SEND_BUFFER_BYTES)?;
        let (mut receiver, _) = listener.accept()?;
        let stream =
            Self { ends: [sender.try_clone()?, receiver.try_clone()?], received_bytes: Arc::default() };

        let gap = Duration::from_secs_f64(8.0 * CHUNK_BYTES as f64 / rate_bps as f64);
        thread::spawn(move || {
            let mut due = Instant::now();
            while sender.write_all(&[0; CHUNK_BYTES]).is_ok() {
                due = (due + gap).max(Instant::now() - MAX_LATENESS);
                sleep_until(due);
            }
        });
        let received_bytes = Arc::clone(&stream.received_bytes);
        thread::spawn(move || {
            while let Ok(len @ 1..) = receiver.read(&mut [0; CHUNK_BYTES]) {
                received_bytes.fetch_add(len as u64, Ordering::Relaxed);
            }
        });
        Ok(stream)
    }

    /// Runs `work`, and also returns the rate in bits a second at which the payload arrived meanwhile.
    pub(crate) fn measure<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        let (start, before) = (Instant::now(), self.received());
        let result = work()?;
        Ok((result, 8.0 * (self.received() - before) as f64 / start.elapsed().as_secs_f64()))
    }

    /// How long `bytes` more take to arrive, if they do within `patience`.
    pub(crate) fn wait_for(&self, bytes: u64, patience: Duration) -> Option<Duration> {
        let (start, goal) = (Instant::now(), self.received() + bytes);
        while self.received() < goal && start.elapsed() < patience {
            thread::sleep(POLL);
        }
        (self.received() >= goal).then(|| start.elapsed())
    }

    fn received(&self) -> u64 {
        self.received_bytes.load(Ordering::Relaxed)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        for end in &self.ends {
            // This ends both threads, and fails only if the connection is already gone.
            end.shutdown(Shutdown::Both).ok();
        }
    }
}
