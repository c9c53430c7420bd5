//! Who has which IPv4 address, and whose a frame is. No packet leaves the simulator's memory.

use weir_wire::{Address, Family, Flow, Frame, Prefix};

use crate::ETHERNET_BYTES;

pub(crate) const GATE: u32 = u32::from_be_bytes([198, 19, 0, 1]);
/// The usable addresses in each half of a tenant's /24. The lower half is trusted.
pub(crate) const HOSTS_IN_A_HALF: u32 = 126;

const GRANTORS: u32 = u32::from_be_bytes([198, 19, 1, 1]);
const TENANTS: u32 = u32::from_be_bytes([198, 18, 0, 0]);
const SENDERS: u32 = u32::from_be_bytes([172, 16, 0, 1]);
const ATTACKERS: u32 = u32::from_be_bytes([16, 0, 0, 0]);

/// Rides in [`Frame::origin`], which the engine keeps but does not act on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    /// The gate or a grantor.
    Weir,
    Sender(usize),
    Attacker(usize),
}

impl Owner {
    const SENDER: u32 = 1 << 16;
    const ATTACKER: u32 = 1 << 17;

    pub(crate) fn of(frame: &Frame) -> Self {
        match frame.origin {
            origin @ Self::ATTACKER.. => Self::Attacker((origin - Self::ATTACKER) as usize),
            origin @ Self::SENDER.. => Self::Sender((origin - Self::SENDER) as usize),
            _ => Self::Weir,
        }
    }

    /// An Ethernet frame whose IPv4 packet is still all zeros.
    pub(crate) fn frame(self, ip_len: usize) -> Frame {
        let mut frame = Frame::copy_of(&[0; ETHERNET_BYTES + crate::MTU][..ETHERNET_BYTES + ip_len]);
        frame.bytes_mut()[12] = 0x08;
        frame.origin = match self {
            Self::Weir => 0,
            Self::Sender(index) => Self::SENDER + index as u32,
            Self::Attacker(index) => Self::ATTACKER + index as u32,
        };
        frame
    }
}

pub(crate) fn destination(frame: &Frame) -> u32 {
    let bytes = frame.bytes().get(ETHERNET_BYTES + 16..).and_then(<[u8]>::first_chunk);
    bytes.map_or(0, |&bytes| u32::from_be_bytes(bytes))
}

pub(crate) fn flow(source: u32, destination: u32) -> Flow {
    Flow { family: Family::V4, src: Address::v4(source).bits, dst: Address::v4(destination).bits }
}

pub(crate) fn grantor(site: usize) -> u32 {
    GRANTORS + site as u32
}

/// The site whose grantor a frame is for, or a number beyond all sites.
pub(crate) fn site_of(frame: &Frame) -> usize {
    destination(frame).wrapping_sub(GRANTORS) as usize
}

pub(crate) fn tenant(site: usize, length: u8) -> Prefix {
    Prefix::new(Address::v4(trusted(site, 0)), length).expect("an IPv4 prefix length")
}

/// The real senders' server is host 0.
pub(crate) fn trusted(site: usize, host: u32) -> u32 {
    TENANTS + ((site as u32) << 8) + 1 + host
}

pub(crate) fn untrusted(site: usize, host: u32) -> u32 {
    trusted(site, host) + 128
}

pub(crate) fn sender(index: usize) -> u32 {
    SENDERS + index as u32
}

/// One of an attacker's addresses. They begin to repeat when all attackers together have used 2^30.
pub(crate) fn attacker(index: usize, attackers: usize, identity: u64) -> u32 {
    ATTACKERS + ((identity * attackers as u64 + index as u64) % (1 << 30)) as u32
}
