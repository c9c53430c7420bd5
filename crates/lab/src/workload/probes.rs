//! Datagrams that measure the delay in one direction. All hosts have one clock.

use std::io::IoSliceMut;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::TimeSpec;

use crate::{Family, Host, Port, sys};

const PERIOD: Duration = Duration::from_millis(1);

pub struct Probes {
    sender: UdpSocket,
    receiver: UdpSocket,
}

impl Probes {
    pub fn new(from: &Host, to: &Port, family: Family) -> Result<Self> {
        let receiver = to.host.enter(|| Ok(UdpSocket::bind(to.address.socket(family, 0))?))?;
        // The kernel notes when each arrives, so no reader has to be awake for it.
        setsockopt(&receiver, sockopt::ReceiveTimestampns, &true)?;
        sys::grow_receive_buffer(&receiver)?;
        let any = if family == Family::V4 { "0.0.0.0:0" } else { "[::]:0" };
        let sender = from.enter(|| Ok(UdpSocket::bind(any)?))?;
        sender.connect(receiver.local_addr()?)?;
        Ok(Self { sender, receiver })
    }

    /// Sends one each millisecond, and returns how many. The receiver holds a thousand. A payload has at least 8 bytes.
    pub fn send_for(&self, time: Duration, payload_bytes: usize) -> Result<u64> {
        let (end, mut sent) = (Instant::now() + time, 0);
        let mut payload = vec![0; payload_bytes.max(8)];
        while Instant::now() < end {
            payload[..8].copy_from_slice(&(since_1970()?.as_nanos() as u64).to_be_bytes());
            self.sender.send(&payload)?;
            sent += 1;
            thread::sleep(PERIOD);
        }
        Ok(sent)
    }

    /// Of those that have arrived since the last call.
    pub fn delays(&self) -> Result<Vec<Duration>> {
        let (mut delays, mut control) = (Vec::new(), nix::cmsg_space!(TimeSpec));
        loop {
            let mut sent = [0; 8];
            let mut buffers = [IoSliceMut::new(&mut sent)];
            let socket = self.receiver.as_raw_fd();
            let arrived =
                match recvmsg::<()>(socket, &mut buffers, Some(&mut control), MsgFlags::MSG_DONTWAIT) {
                    Err(Errno::EAGAIN) => return Ok(delays),
                    message => message?.cmsgs()?.find_map(|note| match note {
                        ControlMessageOwned::ScmTimestampns(time) => Some(Duration::from(time)),
                        _ => None,
                    }),
                };
            let arrived = arrived.context("the kernel noted no time")?;
            delays.push(arrived.saturating_sub(Duration::from_nanos(u64::from_be_bytes(sent))));
        }
    }
}

fn since_1970() -> Result<Duration> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?)
}
