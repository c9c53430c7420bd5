use crate::{Address, Family, Flow};

/// The fields of one IP packet that any stage looks at, in host byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    /// As in [`Address::bits`].
    pub src: u128,
    pub dst: u128,
    /// The IP packet's length, without link headers or padding.
    pub length: u32,
    /// Zero unless the packet is a fragment.
    pub fragment_id: u32,
    /// In a fragment, the part of the datagram's data that it holds.
    pub fragment_offset: u16,
    pub fragment_len: u16,
    /// Where the IP header starts in the frame.
    pub l3: u16,
    /// Where the IP header ends in the frame, with its options or extension headers.
    pub l4: u16,
    pub sport: u16,
    pub dport: u16,
    /// The 12 bits after the data offset: see [`tcp`].
    pub tcp_flags: u16,
    pub icmp_type: u8,
    pub icmp_code: u8,
    pub family: Family,
    /// Says which of the transport fields were read. The others are zero.
    pub transport: Transport,
    /// The protocol after any extension headers.
    pub proto: u8,
    pub ttl: u8,
    /// DSCP in the top six bits, ECN in the low two.
    pub tos: u8,
    /// Bits from [`fragment`].
    pub fragment: u8,
    /// Whether an agent's [`crate::shim`] ends at `l4`.
    pub shimmed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// Another protocol, a later fragment, or a header that a capture cut off.
    #[default]
    None,
    /// UDP or SCTP, or TCP that a capture cut off before its flags.
    Ports,
    /// Ports and flags.
    Tcp,
    /// ICMP in IPv4 or ICMPv6 in IPv6: type and code.
    Icmp,
}

/// Fragmentation facts, as FlowSpec defines them (RFC 8955, section 4.2.2.12).
pub mod fragment {
    /// IPv4's "don't fragment" flag.
    pub const DONT: u8 = 1;
    /// The offset is not zero.
    pub const LATER: u8 = 2;
    /// The offset is zero and more fragments follow.
    pub const FIRST: u8 = 4;
    /// The offset is not zero and no more fragments follow.
    pub const LAST: u8 = 8;
}

/// IP protocol numbers.
pub mod proto {
    pub const ICMP: u8 = 1;
    pub const IPV4: u8 = 4;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const IPV6: u8 = 41;
    pub const ICMPV6: u8 = 58;
    pub const SCTP: u8 = 132;
}

/// TCP flags.
pub mod tcp {
    pub const FIN: u16 = 0x01;
    pub const SYN: u16 = 0x02;
    pub const RST: u16 = 0x04;
    pub const PSH: u16 = 0x08;
    pub const ACK: u16 = 0x10;
    pub const URG: u16 = 0x20;
    pub const ECE: u16 = 0x40;
    pub const CWR: u16 = 0x80;
    pub const AE: u16 = 0x100;
}

impl Headers {
    #[inline]
    pub fn source(&self) -> Address {
        Address { family: self.family, bits: self.src }
    }

    #[inline]
    pub fn destination(&self) -> Address {
        Address { family: self.family, bits: self.dst }
    }

    #[inline]
    pub fn flow(&self) -> Flow {
        Flow { family: self.family, src: self.src, dst: self.dst }
    }

    #[inline]
    pub fn dscp(&self) -> u8 {
        self.tos >> 2
    }

    #[inline]
    pub fn has_ports(&self) -> bool {
        matches!(self.transport, Transport::Ports | Transport::Tcp)
    }

    /// Whether this opens a TCP connection, whatever its ECN and other flags.
    #[inline]
    pub fn is_syn(&self) -> bool {
        self.tcp_flags & (tcp::SYN | tcp::ACK | tcp::RST | tcp::FIN) == tcp::SYN
    }

    #[inline]
    pub fn is_reset(&self) -> bool {
        self.tcp_flags & tcp::RST != 0
    }

    /// Reads the frame that these were parsed from. Zero outside TCP.
    #[inline]
    pub fn tcp_sequence(&self, frame: &[u8]) -> u32 {
        let field = frame.get(usize::from(self.l4) + 4..).and_then(<[u8]>::first_chunk);
        field.filter(|_| self.transport == Transport::Tcp).map_or(0, |&field| u32::from_be_bytes(field))
    }

    /// The IP packet in the frame that these were parsed from: without padding, and as far as it was captured.
    #[inline]
    pub fn ip<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let packet = frame.get(self.l3.into()..).unwrap_or_default();
        &packet[..packet.len().min(self.length as usize)]
    }

    /// The same headers with offsets into the IP packet alone.
    pub fn unframed(&self) -> Self {
        Self { l3: 0, l4: self.l4 - self.l3, ..*self }
    }

    /// What follows the IP headers in the frame that these were parsed from, without padding.
    #[inline]
    pub fn payload<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        self.ip(frame).get((self.l4 - self.l3).into()..).unwrap_or_default()
    }

    /// Whether this is any piece of a fragmented datagram, the first included.
    #[inline]
    pub fn is_fragment(&self) -> bool {
        self.fragment & (fragment::FIRST | fragment::LATER) != 0
    }
}
