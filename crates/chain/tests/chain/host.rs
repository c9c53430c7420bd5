//! A host with a chain, and packets for it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use weir_chain::{Chain, Direction, Duty, Findings, KeyStore, Plan, Sources};
use weir_table::KeyedHash;
use weir_wire::{Link, Time};

pub(crate) struct Host {
    pub chain: Chain,
    pub findings: Findings,
    pub now: Time,
}

pub(crate) fn gather(chain: &str, files: &[(&str, &str)]) -> Result<(Sources, Plan), String> {
    let read = &mut |name: &str| {
        let found = files
            .iter()
            .chain(&[("chain.toml", chain)])
            .find(|file| file.0 == name)
            .map(|file| file.1.into());
        found.ok_or("no such file".to_owned())
    };
    Sources::gather("chain.toml", read, [0; 16]).map_err(|error| error.to_string())
}

/// All functions name their file `rules`.
pub(crate) fn plan(functions: &str, rules: &str) -> Plan {
    gather(&format!("version = 1\nserial = 1\n{functions}"), &[("rules", rules)]).unwrap().1
}

impl Host {
    pub(crate) fn new(functions: &str, rules: &str) -> Self {
        let chain = Chain::new(plan(functions, rules).into(), KeyedHash::new(|| 0x1234_5678_9abc_def1));
        Self { chain, findings: Findings::default(), now: Time(0) }
    }

    pub(crate) fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    pub(crate) fn send(&mut self, packet: Vec<u8>) -> Result<Vec<u8>, &'static str> {
        self.pass(Direction::Out, Duty::Alone, packet).map(|passed| passed.0)
    }

    pub(crate) fn receive(&mut self, packet: Vec<u8>) -> Result<Vec<u8>, &'static str> {
        self.pass(Direction::In, Duty::Alone, packet).map(|passed| passed.0)
    }

    pub(crate) fn pass(
        &mut self,
        way: Direction,
        duty: Duty,
        mut packet: Vec<u8>,
    ) -> Result<(Vec<u8>, bool), &'static str> {
        let mut headers = weir_wire::parse(Link::Raw, &packet).ok().flatten().ok_or("malformed")?;
        let verdict = self.chain.pass(
            (self.now, way, duty),
            (&mut headers, &mut packet),
            &KeyStore::default(),
            &mut self.findings,
        );
        assert_eq!(weir_wire::parse(Link::Raw, &packet), Ok(Some(headers)));
        verdict.map(|is_marked| (packet, is_marked)).map_err(|reason| reason.name())
    }
}

fn ip(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => panic!("two families"),
    }
}

pub(crate) fn udp(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    let ([from, to], mut packet) = ([from, to].map(|end| end.parse::<SocketAddr>().unwrap()), Vec::new());
    ip(from.ip(), to.ip()).udp(from.port(), to.port()).write(&mut packet, payload).unwrap();
    packet
}

/// Without an acknowledgement it is a SYN. `flags` may hold an S.
pub(crate) fn tcp(
    from: &str,
    to: &str,
    (flags, sequence, ack): (&str, u32, Option<u32>),
    payload: &[u8],
) -> Vec<u8> {
    let ([from, to], mut packet) = ([from, to].map(|end| end.parse::<SocketAddr>().unwrap()), Vec::new());
    let mut builder = ip(from.ip(), to.ip()).tcp(from.port(), to.port(), sequence, 60_000);
    if flags.contains('S') {
        builder = builder.syn();
    }
    if let Some(ack) = ack {
        builder = builder.ack(ack);
    }
    builder.write(&mut packet, payload).unwrap();
    packet
}

pub(crate) fn syn(from: &str, to: &str) -> Vec<u8> {
    tcp(from, to, ("S", 0, None), b"")
}

pub(crate) fn too_big(from: &str, to: &str, quoted: &[u8]) -> Vec<u8> {
    let ([from, to], mut packet) = ([from, to].map(|end| end.parse::<IpAddr>().unwrap()), Vec::new());
    let mtu = 1300u32.to_be_bytes();
    match from {
        IpAddr::V4(_) => ip(from, to).icmpv4_raw(3, 4, mtu).write(&mut packet, quoted).unwrap(),
        IpAddr::V6(_) => ip(from, to).icmpv6_raw(2, 0, mtu).write(&mut packet, quoted).unwrap(),
    }
    packet
}

/// The two halves of an IPv4 packet.
pub(crate) fn halves(packet: &[u8]) -> [Vec<u8>; 2] {
    let (header, data) = etherparse::Ipv4Header::from_slice(packet).unwrap();
    [(0, &data[..16]), (2, &data[16..])].map(|(offset, part)| {
        let mut header = header.clone();
        (header.dont_fragment, header.more_fragments, header.identification) = (false, offset == 0, 7);
        header.fragment_offset = offset.try_into().unwrap();
        header.set_payload_len(part.len()).unwrap();
        header.header_checksum = header.calc_header_checksum();
        [&header.to_bytes()[..], part].concat()
    })
}
