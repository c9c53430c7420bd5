//! An agent's place in its host's network stack.
//!
//! ```text
//! applications ── routes ── Tun ── agent ── Raw ── routes ── network
//! ```
//!
//! A [`Diversion`] leads packets to the [`Tun`]. What [`Raw`] sends has a mark, with which it passes the diversion by.

mod device;
mod diversion;
mod lodging;
mod owner;
mod raw;

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

pub use device::Device;
pub use diversion::{Diversion, Layout, Way};
pub use lodging::{Lent, Lodging};
pub use owner::{Owner, Owners};
pub use raw::{Raw, path_mtu, undiverted_udp};

use crate::sys;

/// Holds any IP packet.
pub const MAX_PACKET_BYTES: usize = 40 + 65_535;

const UDP_BUFFER_BYTES: i32 = 2 << 20;

/// The kernel removes the device and its routes when this is dropped, or the process dies.
pub struct Tun(File);

impl Tun {
    /// Fails if the name is taken.
    pub fn create(name: &str) -> io::Result<Self> {
        let file =
            OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
        sys::make_tun(file.as_fd(), name)?;
        Ok(Self(file))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// The next packet that the host sends, if one is waiting.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        Ok(unless_empty((&self.0).read(buffer))?.map(|len| &buffer[..len]))
    }

    /// The host takes the packet as one that has just arrived on this device.
    pub fn deliver(&self, packet: &[u8]) -> io::Result<()> {
        (&self.0).write(packet).map(drop)
    }
}

impl AsFd for Tun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Tun {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

/// A socket that never blocks, with buffers for a tunnel's bursts.
pub fn roomy_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    for buffer in [sys::Buffer::Receive, sys::Buffer::Send] {
        sys::grow_buffer(socket.as_fd(), buffer, UDP_BUFFER_BYTES)?;
    }
    Ok(socket)
}

pub fn has_ipv6(device: &str) -> bool {
    std::fs::read(format!("/proc/sys/net/ipv6/conf/{device}/disable_ipv6"))
        .is_ok_and(|it| it.starts_with(b"0"))
}

/// Sleeps until there is a packet to read, `bell` is readable, or the time is over.
pub fn wait(tun: &Tun, raw: &Raw, bell: BorrowedFd<'_>, timeout: Duration) {
    wait_for([tun.0.as_fd(), bell].into_iter().chain(raw.inlets()), timeout);
}

/// Sleeps until one of them is readable, or the time is over.
pub fn wait_for<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Duration) {
    sys::poll(
        &mut fds.into_iter().map(|fd| sys::readable(fd.as_raw_fd())).collect::<Vec<_>>(),
        Some(timeout),
    );
}

fn unless_empty<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
