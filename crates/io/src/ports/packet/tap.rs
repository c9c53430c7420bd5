//! Shows the start of packets that arrive on some interfaces, and leaves them to the kernel.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use libc::{BPF_ABS, BPF_ALU, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SOL_PACKET, sock_filter};

use super::ring::Ring;
use crate::ports::interface::{self, Interface};
use crate::ports::{Error, PortSpec};
use crate::sys;

const SLOT_BYTES: usize = 256;
const SNAP_BYTES: u32 = 128;
/// One in this many TCP segments is shown, beside the SYNs.
const SAMPLE: u32 = 32;
/// What one interface gets before the others have their turn.
const TURN: usize = 256;

const fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` instructions if the accumulator equals `k`, and otherwise `jf`.
const fn if_equal(k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..step(BPF_JMP | BPF_JEQ, k) }
}

/// Takes UDP, ICMP, SYNs and a sample of other TCP. It starts at the IP header.
const CLIENTS_PACKETS: [sock_filter; 21] = [
    step(BPF_LD | BPF_B | BPF_ABS, 0),
    step(BPF_ALU | libc::BPF_RSH, 4),
    if_equal(4, 0, 3),
    // IPv4: the header's length and the protocol.
    step(libc::BPF_LDX | BPF_B | libc::BPF_MSH, 0),
    step(BPF_LD | BPF_B | BPF_ABS, 9),
    step(BPF_JMP | libc::BPF_JA, 3),
    // IPv6.
    if_equal(6, 0, 13),
    step(libc::BPF_LDX | libc::BPF_IMM, 40),
    step(BPF_LD | BPF_B | BPF_ABS, 6),
    // Both.
    if_equal(libc::IPPROTO_UDP as u32, 9, 0),
    if_equal(libc::IPPROTO_ICMP as u32, 8, 0),
    if_equal(libc::IPPROTO_ICMPV6 as u32, 7, 0),
    if_equal(libc::IPPROTO_TCP as u32, 0, 7),
    step(BPF_LD | BPF_B | BPF_IND, 13),
    step(BPF_ALU | libc::BPF_AND, 0x12),
    if_equal(0x02, 3, 0),
    step(BPF_LD | libc::BPF_W | BPF_ABS, (libc::SKF_AD_OFF + libc::SKF_AD_RANDOM) as u32),
    step(BPF_ALU | libc::BPF_AND, SAMPLE - 1),
    if_equal(0, 0, 1),
    step(BPF_RET, SNAP_BYTES),
    step(BPF_RET, 0),
];

pub struct Tap {
    rings: Vec<(Ring, OwnedFd)>,
    waits: Vec<libc::pollfd>,
}

impl Tap {
    /// Opens interfaces in the calling thread's network namespace.
    pub fn open(names: &[String]) -> Result<Self, Error> {
        let open = |interface: &Interface| {
            let fd = sys::socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0)?;
            sys::set_filter(fd.as_fd(), &CLIENTS_PACKETS)?;
            sys::set_option(fd.as_fd(), SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)?;
            let ring = Ring::new(fd.as_fd(), SLOT_BYTES)?;
            super::bind(fd.as_fd(), interface, libc::ETH_P_ALL as u16).map(|()| (ring, fd))
        };
        let opened = |interface| open(&interface).map_err(|error| super::open_failed(&interface, &error));
        let rings: Vec<_> = Self::interfaces(names)?.into_iter().map(opened).collect::<Result<_, _>>()?;
        Ok(Self { waits: rings.iter().map(|(_, fd)| sys::readable(fd.as_raw_fd())).collect(), rings })
    }

    /// What would keep [`Self::open`] from finding the interfaces. Needs no privilege.
    pub fn inspect(names: &[String]) -> Option<String> {
        Self::interfaces(names).err().map(|error| error.0)
    }

    /// Shows some IP packets, each with its whole length, or else waits at most `patience` for one.
    pub fn watch(&mut self, patience: Duration, mut see: impl FnMut(&[u8], usize)) {
        let mut show = |header: &libc::tpacket2_hdr, slot: &[u8]| {
            let start =
                slot.get(header.tp_net.into()..).and_then(|rest| rest.get(..header.tp_snaplen as usize));
            start.inspect(|start| see(start, header.tp_len as usize));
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

    fn interfaces(names: &[String]) -> Result<Vec<Interface>, Error> {
        let specs: Vec<_> = names.iter().map(|name| PortSpec { name: name.clone(), front: false }).collect();
        interface::open(&specs)
    }
}
