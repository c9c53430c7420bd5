//! Builds and reads packets with a library that shares no code with Weir.

use std::net::IpAddr;

use etherparse::{IpHeaders, Ipv4Header, Ipv6Header, NetSlice, PacketBuilder, SlicedPacket, TcpHeader};
use weir_wire::tcp;

pub(crate) const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xc];
pub(crate) const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const NEXT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Udp {
    pub(crate) src: IpAddr,
    pub(crate) dst: IpAddr,
    pub(crate) sport: u16,
    pub(crate) dport: u16,
    pub(crate) length: usize,
    pub(crate) ttl: u8,
    pub(crate) tos: u8,
    pub(crate) dont_fragment: bool,
}

/// A client, and a server of the first tenant, in each IP version.
pub(crate) const PAIRS: [(&str, &str); 2] =
    [("198.18.9.1", "198.18.1.1"), ("2001:db8:9::1", "2001:db8:1::1")];

pub(crate) fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// 1,000 bytes to the service that the test policy grants.
pub(crate) fn udp((src, dst): (&str, &str)) -> Udp {
    Udp {
        src: ip(src),
        dst: ip(dst),
        sport: 4000,
        dport: 80,
        length: 1000,
        ttl: 64,
        tos: 0,
        dont_fragment: true,
    }
}

impl Udp {
    /// The same from the `n`th next source, which in IPv6 lies in another /64.
    pub(crate) fn nth(self, n: u32) -> Self {
        let src = match self.src {
            IpAddr::V4(v4) => IpAddr::V4((v4.to_bits() + n).into()),
            IpAddr::V6(v6) => IpAddr::V6((v6.to_bits() + (u128::from(n) << 64)).into()),
        };
        Self { src, ..self }
    }

    pub(crate) fn frame(self) -> Vec<u8> {
        let headers = self.start().udp(0, 0).size(0);
        self.carrying(&(0..self.length + 14 - headers).map(|n| n as u8).collect::<Vec<_>>())
    }

    pub(crate) fn carrying(self, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        self.start().udp(self.sport, self.dport).write(&mut frame, payload).unwrap();
        frame
    }

    /// A TCP segment between the same ports. Only one with [`tcp::PSH`] has data.
    pub(crate) fn segment(self, flags: u16, sequence: u32) -> Vec<u8> {
        let mut header = TcpHeader::new(self.sport, self.dport, sequence, 1000);
        [header.syn, header.ack, header.rst, header.psh, header.ece, header.cwr] =
            [tcp::SYN, tcp::ACK, tcp::RST, tcp::PSH, tcp::ECE, tcp::CWR].map(|flag| flags & flag != 0);
        let (builder, mut frame) = (self.start().tcp_header(header), Vec::new());
        let data = if flags & tcp::PSH != 0 { self.length + 14 - builder.size(0) } else { 0 };
        builder.write(&mut frame, &vec![0; data]).unwrap();
        frame
    }

    pub(crate) fn reversed(self) -> Self {
        Self { src: self.dst, dst: self.src, sport: self.dport, dport: self.sport, ..self }
    }

    /// An ICMP "too big" between the same addresses. It quotes an IP header and only 8 bytes more.
    pub(crate) fn too_big(self) -> Vec<u8> {
        let builder = self.start();
        let mut frame = Vec::new();
        match self.src {
            IpAddr::V4(_) => builder.icmpv4_raw(3, 4, [0, 0, 5, 0]).write(&mut frame, &[0; 28]).unwrap(),
            IpAddr::V6(_) => builder.icmpv6_raw(2, 0, [0, 0, 5, 0]).write(&mut frame, &[0; 48]).unwrap(),
        }
        frame
    }

    fn start(self) -> etherparse::PacketBuilderStep<IpHeaders> {
        let header = match (self.src, self.dst) {
            (IpAddr::V4(src), IpAddr::V4(dst)) => {
                let mut header = Ipv4Header::new(0, self.ttl, 17.into(), src.octets(), dst.octets()).unwrap();
                header.dont_fragment = self.dont_fragment;
                header.dscp = (self.tos >> 2).try_into().unwrap();
                header.ecn = (self.tos & 3).try_into().unwrap();
                IpHeaders::Ipv4(header, Default::default())
            }
            (IpAddr::V6(src), IpAddr::V6(dst)) => {
                let (source, destination) = (src.octets(), dst.octets());
                let header = Ipv6Header {
                    traffic_class: self.tos,
                    hop_limit: self.ttl,
                    source,
                    destination,
                    ..Default::default()
                };
                IpHeaders::Ipv6(header, Default::default())
            }
            _ => panic!("the addresses are of different versions"),
        };
        PacketBuilder::ethernet2(CLIENT_MAC, OWN_MAC).ip(header)
    }
}

/// The outermost source, destination and traffic class. An IPv4 header's checksum must be right.
pub(crate) fn outer(frame: &[u8]) -> (IpAddr, IpAddr, u8) {
    match SlicedPacket::from_ethernet(frame).unwrap().net.unwrap() {
        NetSlice::Ipv4(packet) => {
            let header = packet.header().to_header();
            assert_eq!(header.header_checksum, header.calc_header_checksum());
            (header.source.into(), header.destination.into(), header.dscp.value() << 2 | header.ecn.value())
        }
        NetSlice::Ipv6(packet) => {
            let header = packet.header();
            (header.source().into(), header.destination().into(), header.traffic_class())
        }
        NetSlice::Arp(_) => panic!("not IP"),
    }
}
