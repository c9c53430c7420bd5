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

/// Sends datagrams at a flat rate, whatever becomes of them, until it is dropped or [`Flood::MAX_DURATION`] is over.
pub(crate) struct Botnet {
    _alive: Arc<()>,
}

impl Botnet {
    pub(crate) const PORT: u16 = 9;

    /// The bots are the first addresses of [`Network::SPOOFED`], and share the rate.
    pub(crate) fn start(
        host: &Host,
        bots: u32,
        (family, target): (Family, Address),
        rate_bps: u64,
    ) -> Result<Self> {
        ensure!(
            bots > 0 && (1..=MAX_RATE_BPS).contains(&rate_bps),
            "a botnet needs bots, and a rate within a flood's limit"
        );
        Network::SPOOFED.first(bots).try_for_each(|network| host.claim(network))?;
        let bind = |bot| Ok(UdpSocket::bind(Network::SPOOFED.address(bot).socket(family, 0))?);
        let sockets: Vec<_> = host.enter(|| (0..bots).map(bind).collect())?;
        sockets.iter().try_for_each(|socket| socket.set_nonblocking(true))?;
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
        Ok(Self { _alive: alive })
    }
}
