//! The flood generator. It sends only on a lab [`Link`], from and to lab addresses, for a bounded time.

mod botnet;
mod forger;
mod vector;

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::prctl::set_timerslack;

pub(crate) use self::botnet::Botnet;
use self::forger::Forger;
use self::vector::Macs;
pub use self::vector::{Kind, Sources, Vector};
use crate::sys::{self, PacketSocket};
use crate::{Link, Port};

const MAX_RATE_BPS: u64 = 2_000_000_000;
/// The bounds of a flood that looks for a link's capacity.
const SATURATING_INTERVAL: Duration = Duration::from_nanos(200);
const SATURATING_TIME: Duration = Duration::from_secs(2);

/// Bursts must be short. In a long pause the bottleneck's queue drains, and honest packets slip in.
const PAUSE: Duration = Duration::from_micros(60);
/// A slow flood sleeps until its next packet, but still notices that it was stopped.
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// How much lost time the generator makes up for after it was kept from running.
const MAX_BACKLOG: Duration = Duration::from_millis(250);
/// A real-time thread keeps the gate from its core until it has caught up. These, and all that fall due meanwhile,
/// must fit the gate's receive ring.
const MAX_REAL_TIME_BACKLOG_PACKETS: f64 = 256.0;

/// A running flood. Dropping it ends it.
#[derive(Debug)]
pub struct Flood {
    shared: Arc<Shared>,
    sender: Option<JoinHandle<Result<()>>>,
}

#[derive(Debug, Default)]
struct Shared {
    stop: AtomicBool,
    sent_bytes: AtomicU64,
    sent_packets: AtomicU64,
    offered_packets: AtomicU64,
}

/// The frames of one vector, and the time between two of them.
struct Stream {
    frames: Frames,
    interval: Duration,
    onset: Duration,
}

enum Frames {
    Built(Vec<Vec<u8>>),
    Forged(Forger),
}

impl Flood {
    pub const MAX_DURATION: Duration = Duration::from_secs(300);

    /// Sends `vectors` from the near end of `link`, until stopped or for `duration`.
    pub fn start(link: &Link, vectors: &[Vector], duration: Duration) -> Result<Self> {
        let rate_bps = vectors.iter().fold(0, |sum: u64, vector| sum.saturating_add(vector.rate_bps));
        ensure!(rate_bps <= MAX_RATE_BPS, "a flood is limited to {} Mbit/s", MAX_RATE_BPS / 1_000_000);
        ensure!(duration <= Self::MAX_DURATION, "a flood is limited to {} s", Self::MAX_DURATION.as_secs());
        let streams = vectors.iter().map(|vector| Stream::new(vector, link)).collect::<Result<Vec<_>>>()?;
        Self::send_streams(link, streams, duration)
    }

    /// Sends as fast as one core can, whatever the vector's rate, until stopped or for two seconds.
    pub fn saturate(link: &Link, vector: &Vector) -> Result<Self> {
        let stream = Stream { interval: SATURATING_INTERVAL, ..Stream::new(vector, link)? };
        Self::send_streams(link, vec![stream], SATURATING_TIME)
    }

    /// The packets that it has tried to send so far. The link may have refused some.
    pub fn offered_packets(&self) -> u64 {
        self.shared.offered_packets.load(Ordering::Relaxed)
    }

    fn send_streams(link: &Link, streams: Vec<Stream>, duration: Duration) -> Result<Self> {
        let socket = link.near.host.enter(|| Ok(PacketSocket::bind(link.near.index())?))?;
        let shared = Arc::<Shared>::default();
        let state = Arc::clone(&shared);
        let sender = thread::spawn(move || send(&socket, &streams, duration, &state));
        Ok(Self { shared, sender: Some(sender) })
    }

    /// Ethernet bytes that the link has taken so far.
    pub fn sent_bytes(&self) -> u64 {
        self.shared.sent_bytes.load(Ordering::Relaxed)
    }

    /// Runs `work`, and also returns the rate in bits a second at which the flood reached `port` meanwhile.
    pub fn measure<T>(&self, port: &Port, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        // Under XDP a veth leaves Ethernet headers out of its bytes, so packets are compared instead.
        let read = || -> Result<[u64; 3]> {
            let sent_packets = self.shared.sent_packets.load(Ordering::Relaxed);
            Ok([self.sent_bytes(), sent_packets, port.counter("rx_packets")?])
        };
        let (start, before) = (Instant::now(), read()?);
        let result = work()?;
        let after = read()?;
        let [bytes, sent, arrived] = std::array::from_fn(|index| (after[index] - before[index]) as f64);
        // The generator counts packets that are lost on the way, and the interface counts other traffic too.
        let share = (arrived / sent).min(1.0);
        Ok((result, 8.0 * bytes * share / start.elapsed().as_secs_f64()))
    }

    /// Returns the number of packets that the link took.
    pub fn stop(mut self) -> Result<u64> {
        self.finish().map(|()| self.shared.sent_packets.load(Ordering::Relaxed))
    }

    fn finish(&mut self) -> Result<()> {
        self.shared.stop.store(true, Ordering::Relaxed);
        let Some(sender) = self.sender.take() else { return Ok(()) };
        sender.join().map_err(|_| anyhow!("the flood generator panicked"))?.context("cannot send the flood")
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        // Whoever cares about the result calls `stop`.
        self.finish().ok();
    }
}

impl Stream {
    fn new(vector: &Vector, link: &Link) -> Result<Self> {
        ensure!(vector.rate_bps > 0, "a flood vector needs a rate");
        let macs = Macs { from: link.near.mac(), to: link.far.mac() };
        let frames = match &vector.sources {
            Sources::Fixed(sources) => Frames::Built(vector.frames(sources.clone(), macs)?),
            Sources::Spoofed => Frames::Forged(Forger::new(vector.sample(macs)?, vector.family)?),
        };
        let interval = Duration::from_secs_f64(vector.packets_per_second()?.recip());
        Ok(Self { frames, interval, onset: vector.onset })
    }

    /// Makes `frame` that of a random source, or empty if that source has yet to join.
    fn pick(&self, random: &mut fastrand::Rng, elapsed: Duration, frame: &mut Vec<u8>) {
        let frames = match &self.frames {
            Frames::Built(frames) => frames,
            Frames::Forged(forger) => return forger.forge(random, frame),
        };
        let index = random.usize(..frames.len());
        frame.clear();
        if elapsed >= self.onset || elapsed >= self.onset.mul_f64(index as f64 / frames.len() as f64) {
            frame.extend_from_slice(&frames[index]);
        }
    }
}

fn send(socket: &PacketSocket, streams: &[Stream], duration: Duration, shared: &Shared) -> Result<()> {
    // For an ordinary thread, the wait for a core is one of those pauses. But the gate needs a core too.
    let mut backlog = MAX_BACKLOG;
    if thread::available_parallelism()?.get() > 1 && sys::request_real_time() {
        let rate: f64 = streams.iter().map(|stream| stream.interval.as_secs_f64().recip()).sum();
        backlog =
            Duration::from_secs_f64(backlog.as_secs_f64().min(MAX_REAL_TIME_BACKLOG_PACKETS / rate.max(1.0)));
    }
    // The default slack of 50 µs would double each pause.
    set_timerslack(1_000)?;
    // Two floods with one seed would be a forger who sends each packet twice, which is another attack.
    static SEEDS: AtomicU64 = AtomicU64::new(1);
    let mut random = fastrand::Rng::with_seed(SEEDS.fetch_add(1, Ordering::Relaxed));
    let start = Instant::now();
    let mut due = vec![start; streams.len()];
    let mut batch: [Vec<u8>; PacketSocket::MAX_BATCH] = Default::default();
    let end = start + duration;
    while !shared.stop.load(Ordering::Relaxed) {
        let now = Instant::now();
        if now >= end {
            break;
        }
        let mut filled = 0;
        while filled < PacketSocket::MAX_BATCH
            && let Some((stream, time)) = streams.iter().zip(&mut due).min_by_key(|(_, time)| **time)
            && *time <= now
        {
            *time = (*time + stream.interval).max(now - backlog);
            stream.pick(&mut random, now - start, &mut batch[filled]);
            filled += usize::from(!batch[filled].is_empty());
        }
        let sent = socket.send(&batch.each_ref().map(|frame| IoSlice::new(frame))[..filled])?;
        shared.offered_packets.fetch_add(filled as u64, Ordering::Relaxed);
        shared.sent_packets.fetch_add(sent as u64, Ordering::Relaxed);
        shared
            .sent_bytes
            .fetch_add(batch[..sent].iter().map(|frame| frame.len() as u64).sum(), Ordering::Relaxed);
        if filled < PacketSocket::MAX_BATCH {
            let next = due.iter().copied().fold(now + MAX_PAUSE, Instant::min);
            thread::sleep(next.saturating_duration_since(Instant::now()).max(PAUSE));
        }
    }
    Ok(())
}
