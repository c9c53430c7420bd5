use weir_wire::tunnel::{self, Context, Header, Key};
use weir_wire::{Flow, ip, proto};

use crate::Outside;
use crate::network::Path;
use crate::outside::Turn;

/// A control message between a gate and a grantor.
pub(crate) struct Letter<'a> {
    pub(crate) envelope: Envelope,
    pub(crate) key: &'a Key,
    pub(crate) context: &'a Context,
    pub(crate) header: Header,
    pub(crate) body: &'a [u8],
    /// Zeros follow the body up to this length of the IP packet.
    pub(crate) padded_len: usize,
}

/// The UDP packet around a tunnel header.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub(crate) flow: Flow,
    pub(crate) sport: u16,
    pub(crate) dport: u16,
    pub(crate) tos: u8,
}

impl Letter<'_> {
    /// Without a spare frame that fits, nothing is sent. Every message is repeated or asked for again.
    pub(super) fn send(&self, turn: &mut Turn<impl Outside>, path: &Path) {
        let family = self.envelope.flow.family;
        let length = (family.header_len() + tunnel::OVERHEAD + self.body.len()).max(self.padded_len);
        let Some(mut frame) = turn.spare(path.header_len() + length) else { return };
        frame.bytes_mut().fill(0);
        let start = frame.headroom() + path.header_len();
        let (before, packet) = frame.buffer_mut()[..start + length].split_at_mut(start);
        path.write_header(before, family);
        let payload = self.envelope.write(packet);
        payload[tunnel::PREFIX_LEN..][..self.body.len()].copy_from_slice(self.body);
        self.key.seal(self.context, &self.header, payload, self.body.len());
        turn.originate(path.port, frame);
    }
}

impl Envelope {
    /// Writes the IP and UDP headers of a packet that fills `packet`, and returns its payload.
    #[inline(always)]
    pub(crate) fn write<'a>(&self, packet: &'a mut [u8]) -> &'a mut [u8] {
        ip::write_header(packet, &self.flow, proto::UDP, self.tos);
        let datagram = &mut packet[self.flow.family.header_len()..];
        ip::write_udp_header(datagram, self.sport, self.dport);
        &mut datagram[8..]
    }
}
