//! Sockets that get copies of packets in their rings, and are read in turn by one thread.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use libc::tpacket2_hdr;

use super::ring::Ring;
use crate::ports::interface::Interface;
use crate::sys;

/// What one socket gets before the others, and the caller, have their turn.
const TURN: usize = 256;
/// In a slot, the sender's address follows the header.
const KIND_AT: usize = size_of::<tpacket2_hdr>() + offset_of!(libc::sockaddr_ll, sll_pkttype);

#[derive(Default)]
pub(super) struct Listeners {
    rings: Vec<(Ring, OwnedFd)>,
    waits: Vec<libc::pollfd>,
}

impl Listeners {
    /// Starts a socket that has its ring and its options.
    pub(super) fn add(&mut self, interface: &Interface, ring: Ring, fd: OwnedFd) -> io::Result<()> {
        super::bind(fd.as_fd(), interface, libc::ETH_P_ALL as u16)?;
        self.waits.push(sys::readable(fd.as_raw_fd()));
        self.rings.push((ring, fd));
        Ok(())
    }

    /// Shows some packets, each with its header and its kind, such as `PACKET_OUTGOING`, or else waits at most `patience` for one.
    pub(super) fn turn(&mut self, patience: Duration, mut see: impl FnMut(&tpacket2_hdr, u8, &[u8])) {
        let mut show = |header: &tpacket2_hdr, slot: &[u8]| {
            // Without a link-layer header, this is where the network's starts.
            let rest = slot.get(header.tp_mac.into()..).unwrap_or_default();
            rest.get(..header.tp_snaplen as usize).inspect(|packet| see(header, slot[KIND_AT], packet));
        };
        let turns =
            self.rings.iter_mut().map(|(ring, _)| (0..TURN).take_while(|_| ring.consume(&mut show)).count());
        if turns.sum::<usize>() == 0 {
            sys::poll(&mut self.waits, Some(patience));
            // A link that went down leaves an error, which would end every wait until it is read.
            for (wait, (_, fd)) in self.waits.iter().zip(&self.rings) {
                if wait.revents & libc::POLLERR != 0 {
                    sys::receive_nothing(fd.as_fd());
                }
            }
        }
    }

    /// The packets that found a ring full since the last call.
    pub(super) fn take_drops(&mut self) -> u64 {
        self.rings.iter().map(|(_, fd)| u64::from(super::take_drops(fd.as_fd()))).sum()
    }
}
