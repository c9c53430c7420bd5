//! Shows the start of packets that arrive on some interfaces or leave by others, and leaves them to the kernel.

use std::os::fd::AsFd;
use std::time::Duration;

use libc::{BPF_ABS, BPF_ALU, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SOL_PACKET, sock_filter};

use super::listeners::Listeners;
use super::ring::Ring;
use crate::ports::interface::{self, Interface};
use crate::ports::{Error, PortSpec};
use crate::sys;

const SLOT_BYTES: usize = 256;
const SNAP_BYTES: u32 = 128;
/// One in this many TCP segments is shown, beside the SYNs.
const SAMPLE: u32 = 32;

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

/// Goes before those where only what this machine sends counts.
const ONLY_SENT: [sock_filter; 3] = [
    step(BPF_LD | libc::BPF_W | BPF_ABS, (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32),
    if_equal(libc::PACKET_OUTGOING as u32, 1, 0),
    step(BPF_RET, 0),
];

/// Takes the first `bytes` of one packet in `one_in`.
pub(super) fn sample(one_in: u32, bytes: u32) -> [sock_filter; 5] {
    [
        step(BPF_LD | libc::BPF_W | BPF_ABS, (libc::SKF_AD_OFF + libc::SKF_AD_RANDOM) as u32),
        step(BPF_ALU | libc::BPF_MOD, one_in),
        if_equal(0, 0, 1),
        step(BPF_RET, bytes),
        step(BPF_RET, 0),
    ]
}

pub struct Tap(Listeners);

impl Tap {
    /// Opens interfaces in the calling thread's network namespace.
    pub fn open(arriving: &[String], leaving: &[String]) -> Result<Self, Error> {
        let mut listeners = Listeners::default();
        let mut listen = |interface: &Interface, leaves: bool| {
            let fd = sys::socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0)?;
            let first: &[_] = if leaves { &ONLY_SENT } else { &[] };
            sys::set_filter(fd.as_fd(), &[first, &CLIENTS_PACKETS].concat())?;
            sys::set_option(fd.as_fd(), SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &i32::from(!leaves))?;
            listeners.add(interface, Ring::new(fd.as_fd(), SLOT_BYTES)?, fd)
        };
        for (names, leaves) in [(arriving, false), (leaving, true)].into_iter().filter(|it| !it.0.is_empty())
        {
            for interface in Self::interfaces(names)? {
                listen(&interface, leaves).map_err(|error| super::open_failed(&interface, &error))?;
            }
        }
        Ok(Self(listeners))
    }

    /// What would keep [`Self::open`] from finding the interfaces. Needs no privilege.
    pub fn inspect(names: &[String]) -> Option<String> {
        Self::interfaces(names).err().map(|error| error.0)
    }

    /// Shows some IP packets, each with its whole length, or else waits at most `patience` for one.
    pub fn watch(&mut self, patience: Duration, mut see: impl FnMut(&[u8], usize)) {
        self.0.turn(patience, |header, _, start| see(start, header.tp_len as usize));
    }

    fn interfaces(names: &[String]) -> Result<Vec<Interface>, Error> {
        let specs: Vec<_> =
            names.iter().map(|name| PortSpec { name: name.clone(), front: false, peer: None }).collect();
        interface::open(&specs)
    }
}
