//! The TUN device and the UDP socket between which a hub or an agent moves packets.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::Duration;

use weir_io::host::{self, Tun};

use crate::link::{BUFFER_BYTES, Wires};

/// In each direction, before the other has its turn.
const BATCH: usize = 64;
const ARENA_BYTES: usize = 4 * BUFFER_BYTES;

pub struct Ports {
    pub tun: Tun,
    pub udp: UdpSocket,
}

/// What has been read from one port. A packet from the device has no sender.
pub struct Batch {
    arena: Box<[u8]>,
    items: Vec<(Option<SocketAddr>, Range<usize>)>,
}

impl Ports {
    /// Returns early when there is something to read.
    pub fn wait(&self, timeout: Duration) {
        host::wait_for([self.tun.as_fd(), self.udp.as_fd()], timeout);
    }

    /// Returns whether more may be waiting.
    pub fn read_device(&self, batch: &mut Batch) -> io::Result<bool> {
        batch.fill(|room| Ok(self.tun.read(room)?.map(|packet| (packet.len(), None))))
    }

    /// A failure is about one datagram.
    pub fn read_network(&self, batch: &mut Batch) -> io::Result<bool> {
        let canonical = |from: SocketAddr| match from.ip().to_canonical() {
            ip if ip.is_ipv4() => SocketAddr::new(ip, from.port()),
            _ => from,
        };
        batch.fill(|room| Ok(self.udp.recv_from(room).ok().map(|(len, from)| (len, Some(canonical(from))))))
    }
}

/// A full queue loses the packet, as a link would. The kernel counts those.
impl Wires for &Ports {
    fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.udp.send_to(datagram, to).ok();
    }

    fn deliver(&mut self, packet: &[u8]) {
        self.tun.deliver(packet).ok();
    }
}

impl Batch {
    pub fn drain(&mut self, mut take: impl FnMut(Option<SocketAddr>, &mut [u8])) {
        self.items.drain(..).for_each(|(from, range)| take(from, &mut self.arena[range]));
    }

    fn fill(
        &mut self,
        mut read: impl FnMut(&mut [u8]) -> io::Result<Option<(usize, Option<SocketAddr>)>>,
    ) -> io::Result<bool> {
        let mut used = 0;
        while self.items.len() < BATCH && used + BUFFER_BYTES <= self.arena.len() {
            let Some((len, from)) = read(&mut self.arena[used..][..BUFFER_BYTES])? else { return Ok(false) };
            self.items.push((from, used..used + len));
            used += len;
        }
        Ok(true)
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self { arena: vec![0; ARENA_BYTES].into(), items: Vec::with_capacity(BATCH) }
    }
}
