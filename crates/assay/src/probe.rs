//! A client's question to whichever gate lies before an address, and the answer.
//!
//! A server would take a mark on TCP for data. So an agent marks only while a gate says that it takes marks off.

use weir_wire::{Challenge, Flow, Frame, Headers, Link, checksum, ip, proto};

use crate::mark::{Marked, Stamp};
use crate::token::field;
use crate::{Badge, Fault};

pub const PORT: u16 = 7448;
const UDP_LEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The probe's, which nobody off the path knows.
    pub cookie: [u8; 8],
    pub fault: Option<Fault>,
    /// The destination is under pressure, or takes only marked packets.
    pub wants_marks: bool,
    /// The gate's clock, since 1970.
    pub second: u32,
}

/// The payload of a UDP datagram to [`PORT`].
pub fn question(badge: &Badge, second: u32, cookie: [u8; 8]) -> Vec<u8> {
    let (scheme, start) = (badge.scheme(), 20 + UDP_LEN);
    let mut seal = cookie.to_vec();
    seal.resize(scheme.seal_len(), 0);
    let mut packet = vec![0; start];
    ip::write_header(&mut packet, &Flow::default(), proto::UDP, 0);
    let headers = weir_wire::parse(Link::Raw, &packet).ok().flatten().unwrap_or_default();
    Stamp { scheme, is_probe: true, pass: badge.bytes(), second, number: 0, seal: &seal }
        .append(&mut packet, &headers);
    packet.split_off(start)
}

impl Answer {
    const LEN: usize = 14;

    pub fn to(probe: &Marked, fault: Option<Fault>, wants_marks: bool, second: u32) -> Self {
        Self { cookie: field(probe.seal(), 0), fault, wants_marks, second }
    }

    /// A later version may add to the end. A fault that this one does not know reads as [`Fault::Forged`].
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::LEN] = bytes.first_chunk()?;
        let known = Fault::ALL.into_iter().find(|&fault| fault as u8 == bytes[8]);
        Some(Self {
            cookie: field(bytes, 0),
            fault: (bytes[8] != 0).then(|| known.unwrap_or(Fault::Forged)),
            wants_marks: bytes[9] & 1 != 0,
            second: u32::from_be_bytes(field(bytes, 10)),
        })
    }

    /// Turns the probe's Ethernet frame into the answer, which is shorter. `None` if it is to get none.
    pub fn write(&self, frame: &mut Frame, probe: &Headers) -> Option<()> {
        if probe.proto != proto::UDP || !Challenge::is_allowed(probe) {
            return None;
        }
        let flow = Flow { family: probe.family, src: probe.dst, dst: probe.src };
        let start = usize::from(probe.l3) + flow.family.header_len();
        let bytes = frame.bytes_mut().get_mut(..start + UDP_LEN + Self::LEN)?;
        bytes[..12].rotate_left(6);
        let datagram = &mut bytes[start..];
        ip::write_udp_header(datagram, probe.dport, probe.sport);
        datagram[8..16].copy_from_slice(&self.cookie);
        (datagram[16], datagram[17]) = (self.fault.map_or(0, |fault| fault as u8), self.wants_marks.into());
        datagram[18..].copy_from_slice(&self.second.to_be_bytes());
        let sum = checksum::pseudo_header(&flow, proto::UDP, datagram.len()) + checksum::sum(datagram);
        let sum = Some(checksum::finish(sum)).filter(|&sum| sum != 0).unwrap_or(u16::MAX);
        datagram[6..8].copy_from_slice(&sum.to_be_bytes());
        ip::write_header(&mut bytes[probe.l3.into()..], &flow, proto::UDP, 0);
        frame.reframe(0, start + UDP_LEN + Self::LEN, 0)
    }
}
