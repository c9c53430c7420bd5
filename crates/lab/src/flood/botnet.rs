//! A flood from addresses that a lab host really has. It goes through that host's own stack, and so through its agent.

use std::net::UdpSocket;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Flood, MAX_BACKLOG, MAX_RATE_BPS};
use crate::{Address, Family, Host, Network, sys};

const PAYLOAD_BYTES: usize = 1_200;
/// Ethernet, IPv4 and UDP.
const HEADER_BYTES: usize = 42;

pub(crate) struct Botnet {
    sockets: Vec<UdpSocket>,
    family: Family,
}

/// Ends when it is dropped, or after [`Flood::MAX_DURATION`].
pub(crate) struct Raid {
    _alive: Arc<()>,
}

impl Botnet {
    pub(crate) const PORT: u16 = 9;

    /// The bots are the first addresses of [`Network::SPOOFED`].
    pub(crate) fn gather(host: &Host, bots: u32, family: Family) -> Result<Self> {
        ensure!(bots > 0, "a botnet needs a bot");
        Network::SPOOFED.first(bots).try_for_each(|network| host.claim(network))?;
        let bind = |bot| Ok(UdpSocket::bind(Network::SPOOFED.address(bot).socket(family, 0))?);
        let sockets: Vec<_> = host.enter(|| (0..bots).map(bind).collect())?;
        sockets.iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        Ok(Self { sockets, family })
    }

    /// The bots share a flat rate of datagrams, whatever becomes of them.
    pub(crate) fn flood(self, target: Address, rate_bps: u64) -> Result<Raid> {
        ensure!(
            (1..=MAX_RATE_BPS).contains(&rate_bps),
            "a flood is limited to {} Mbit/s",
            MAX_RATE_BPS / 1_000_000
        );
        let Self { sockets, family } = self;
        let gap = Duration::from_secs_f64(8.0 * (PAYLOAD_BYTES + HEADER_BYTES) as f64 / rate_bps as f64);
        let alive = Arc::new(());
        let watch: Weak<()> = Arc::downgrade(&alive);
        thread::spawn(move || {
            sys::request_real_time();
            let (mut random, mut due) = (fastrand::Rng::with_seed(1), Instant::now());
            let end = due + Flood::MAX_DURATION;
            while watch.strong_count() > 0 && due < end {
                // What is lost here is missing from the rate that the link counts.
                sockets[random.usize(..sockets.len())]
                    .send_to(&[0; PAYLOAD_BYTES], target.socket(family, Self::PORT))
                    .ok();
                due = (due + gap).max(Instant::now() - MAX_BACKLOG);
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        Ok(Raid { _alive: alive })
    }
}
