//! Packets that `etherparse` builds, and an inspector between a client and a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use etherparse::{IpHeaders, PacketBuilder, TcpHeader};
use weir_inspect::{Alert, Inspector, KeyStore, Mode, Rules, Settings, Verdict};
use weir_wire::tcp::{ACK, FIN, PSH, RST, SYN, URG};
use weir_wire::{Time, checksum};

pub(crate) const CLIENT: usize = 0;
pub(crate) const SERVER: usize = 1;
pub(crate) const MODES: [Mode; 2] = [Mode::Detect, Mode::Prevent];

pub(crate) fn parse(text: &str) -> Rules {
    Rules::parse(&[("test.rules", text)], &BTreeMap::new())
}

pub(crate) fn rules(text: &str) -> Arc<Rules> {
    let rules = parse(text);
    assert_eq!(rules.skipped(), [], "{text}");
    Arc::new(rules)
}

pub(crate) fn rule(options: &str) -> String {
    format!("drop tcp any any -> any any ({options} sid:1;)")
}

pub(crate) struct Net {
    pub inspector: Inspector,
    pub keys: KeyStore,
    pub alerts: Vec<Alert>,
    pub now: Time,
    pub v6: bool,
    pub ports: [u16; 2],
    /// The sequence number of each side's next byte. The client's soon wraps.
    pub next: [u32; 2],
}

impl Net {
    pub(crate) fn new(text: &str, mode: Mode) -> Self {
        Self::with(rules(text), Settings { mode, ..Settings::default() })
    }

    pub(crate) fn with(rules: Arc<Rules>, settings: Settings) -> Self {
        let (inspector, (keys, alerts, now)) = (Inspector::new(rules, settings), Default::default());
        Self { inspector, keys, alerts, now, v6: false, ports: [40_000, 80], next: [u32::MAX - 5, 5000] }
    }

    pub(crate) fn open(text: &str, mode: Mode) -> Self {
        let mut net = Self::new(text, mode);
        net.handshake();
        net
    }

    pub(crate) fn handshake(&mut self) {
        for (side, offset, flags) in [(CLIENT, -1, SYN), (SERVER, -1, SYN | ACK), (CLIENT, 0, ACK)] {
            assert_eq!(self.inspect(&self.tcp(side, offset, flags, b"")), Verdict::Pass);
        }
    }

    pub(crate) fn inspect(&mut self, packet: &[u8]) -> Verdict {
        self.inspector.inspect(packet, self.now, &self.keys, &mut self.alerts)
    }

    pub(crate) fn send(&mut self, side: usize, bytes: impl AsRef<[u8]>) -> Verdict {
        let verdict = self.send_at(side, 0, &bytes);
        self.next[side] = self.next[side].wrapping_add(bytes.as_ref().len() as u32);
        verdict
    }

    /// Sends bytes at an offset from the side's next, which stays as it is.
    pub(crate) fn send_at(&mut self, side: usize, offset: i32, bytes: impl AsRef<[u8]>) -> Verdict {
        self.inspect(&self.tcp(side, offset, ACK | PSH, bytes.as_ref()))
    }

    /// The sids since the last call.
    pub(crate) fn sids(&mut self) -> Vec<u32> {
        self.alerts.drain(..).map(|alert| alert.sid).collect()
    }

    pub(crate) fn tcp(&self, side: usize, offset: i32, flags: u16, bytes: &[u8]) -> Vec<u8> {
        let seq = self.next[side].wrapping_add_signed(offset);
        let mut tcp = TcpHeader::new(self.ports[side], self.ports[1 - side], seq, 4096);
        [tcp.fin, tcp.syn, tcp.rst, tcp.psh, tcp.ack, tcp.urg] =
            [FIN, SYN, RST, PSH, ACK, URG].map(|flag| flags & flag != 0);
        tcp.acknowledgment_number = self.next[1 - side];
        let mut packet = Vec::new();
        self.ip(side).tcp_header(tcp).write(&mut packet, bytes).unwrap();
        packet
    }

    pub(crate) fn udp(&self, side: usize, bytes: &[u8]) -> Vec<u8> {
        let mut packet = Vec::new();
        self.ip(side).udp(self.ports[side], self.ports[1 - side]).write(&mut packet, bytes).unwrap();
        packet
    }

    pub(crate) fn ping(&self, id: u16, seq: u16, bytes: &[u8]) -> Vec<u8> {
        let (mut packet, ip) = (Vec::new(), self.ip(CLIENT));
        match self.v6 {
            true => ip.icmpv6_echo_request(id, seq).write(&mut packet, bytes).unwrap(),
            false => ip.icmpv4_echo_request(id, seq).write(&mut packet, bytes).unwrap(),
        }
        packet
    }

    /// The client is 198.18.0.1 or 2001:db8::1, and the server is the next address.
    fn ip(&self, side: usize) -> etherparse::PacketBuilderStep<IpHeaders> {
        let hosts = [1 + side as u8, 2 - side as u8];
        if self.v6 {
            let [from, to] = hosts.map(|host| (0x2001_0db8 << 96 | u128::from(host)).to_be_bytes());
            PacketBuilder::ipv6(from, to, 64)
        } else {
            PacketBuilder::ipv4([198, 18, 0, hosts[0]], [198, 18, 0, hosts[1]], 64)
        }
    }
}

/// The fragment with this part of the packet's data.
pub(crate) fn fragment(packet: &[u8], start: usize, len: usize) -> Vec<u8> {
    let (header, data) = packet.split_at(if packet[0] >> 4 == 4 { 20 } else { 40 });
    let (part, more) = (&data[start..data.len().min(start + len)], u16::from(start + len < data.len()));
    let mut header = header.to_vec();
    if header.len() == 20 {
        header[2..4].copy_from_slice(&(20 + part.len() as u16).to_be_bytes());
        header[6..8].copy_from_slice(&((more << 13) | (start as u16 / 8)).to_be_bytes());
        header[10..12].fill(0);
        let sum = checksum::finish(checksum::sum(&header));
        header[10..12].copy_from_slice(&sum.to_be_bytes());
    } else {
        header[4..6].copy_from_slice(&(8 + part.len() as u16).to_be_bytes());
        let ([high, low], next) =
            ((start as u16 | more).to_be_bytes(), std::mem::replace(&mut header[6], 44));
        header.extend([next, 0, high, low, 0, 0, 0, 7]);
    }
    [&header, part].concat()
}
