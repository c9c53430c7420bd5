//! A simulated exporter, and the encoding of its datagrams.

use std::collections::BTreeMap;
use std::net::IpAddr;

use fastrand::Rng;

use crate::rig::Rig;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Sflow,
    V9,
    /// With times in milliseconds since 1970.
    Ipfix,
    IpfixUptime,
}

pub(crate) const FLOW_FORMATS: [Format; 3] = [Format::V9, Format::Ipfix, Format::IpfixUptime];
pub(crate) const FORMATS: [Format; 4] = [Format::Sflow, Format::V9, Format::Ipfix, Format::IpfixUptime];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Packet {
    pub(crate) src: IpAddr,
    pub(crate) dst: IpAddr,
    pub(crate) proto: u8,
    pub(crate) ports: (u16, u16),
    pub(crate) flags: u8,
    pub(crate) length: u16,
    pub(crate) input: u32,
    pub(crate) is_egress: bool,
}

/// An element's number and its value.
pub(crate) type Fields = Vec<(u16, Vec<u8>)>;

pub(crate) struct Router {
    pub(crate) format: Format,
    /// The true rate, and the one that options announce.
    pub(crate) rate: u32,
    pub(crate) announced: Option<u32>,
    pub(crate) sends_templates: bool,
    pub(crate) swaps_counts: bool,
    pub(crate) keeps_start: bool,
    pub(crate) copies: usize,
    pub(crate) active_ms: u64,
    pub(crate) inactive_ms: u64,
    /// What its clocks read at the rig's zero.
    pub(crate) uptime_ms: u32,
    pub(crate) date_ms: u64,
    pub(crate) sequence: u32,
    cache: BTreeMap<Packet, Cached>,
    random: Rng,
}

#[derive(Clone, Copy)]
struct Cached {
    first: u64,
    start: u64,
    end: u64,
    packets: u64,
}

pub(crate) fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub(crate) fn ntp(dst: &str) -> Packet {
    let src = ip(if dst.contains(':') { "2001:db8:1::1" } else { "198.18.0.1" });
    Packet {
        src,
        dst: ip(dst),
        proto: 17,
        ports: (123, 40_000),
        flags: 0,
        length: 468,
        input: 1,
        is_egress: false,
    }
}

/// 100 packets a second of this are 1 Mbit/s.
pub(crate) fn download(client: u32) -> Packet {
    let src = IpAddr::from((0xc612_0000 + client).to_be_bytes());
    Packet { src, proto: 6, ports: (443, 50_000), flags: 0x18, length: 1_250, ..ntp("198.19.0.9") }
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub(crate) fn be(value: impl Into<u64>, width: usize) -> Vec<u8> {
    value.into().to_be_bytes()[8 - width..].into()
}

pub(crate) fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub(crate) fn shorts(shorts: &[u16]) -> Vec<u8> {
    shorts.iter().flat_map(|short| short.to_be_bytes()).collect()
}

pub(crate) fn set(id: u16, body: &[u8]) -> Vec<u8> {
    [&shorts(&[id, body.len() as u16 + 4]), body].concat()
}

pub(crate) fn data(id: u16, fields: &Fields) -> Vec<u8> {
    set(id, &fields.iter().flat_map(|(_, value)| value.clone()).collect::<Vec<_>>())
}

/// An sFlow sample or flow record.
pub(crate) fn tagged(format: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[format, body.len() as u32]), body, &[0; 3][..body.len().wrapping_neg() % 4]].concat()
}

pub(crate) fn sample(packet: Packet, rate: u32, pool: u32) -> Vec<u8> {
    let source = if packet.is_egress { 9 } else { packet.input };
    tagged(1, &[words(&[1, source, rate, pool, 0, packet.input, 9, 1]), packet.raw_header(128)].concat())
}

impl Packet {
    pub(crate) fn fields(&self, packets: u64) -> Fields {
        let [src, dst] = if self.dst.is_ipv4() { [8, 12] } else { [27, 28] };
        vec![
            (1, be(packets * u64::from(self.length), 6)),
            (2, be(packets, 6)),
            (src, octets(self.src)),
            (dst, octets(self.dst)),
            (4, vec![self.proto]),
            (7, be(self.ports.0, 2)),
            (11, be(self.ports.1, 2)),
            (6, vec![self.flags]),
            (10, be(self.input, 2)),
            (14, vec![9]),
            (61, vec![self.is_egress.into()]),
        ]
    }

    /// Up to the TCP flags.
    pub(crate) fn frame(&self) -> Vec<u8> {
        let ip = match self.dst {
            IpAddr::V4(_) => shorts(&[0x0800, 0x4500, self.length, 0, 0, 0x4000 | u16::from(self.proto), 0]),
            IpAddr::V6(_) => shorts(&[0x86dd, 0x6000, 0, self.length - 40, u16::from(self.proto) << 8 | 64]),
        };
        let transport = shorts(&[self.ports.0, self.ports.1, 0, 0, 0, 0, 0x5000 | u16::from(self.flags)]);
        [vec![2; 12], ip, octets(self.src), octets(self.dst), transport].concat()
    }

    /// As an sFlow record, with so many bytes of the frame.
    pub(crate) fn raw_header(&self, kept: usize) -> Vec<u8> {
        let frame = &self.frame()[..kept.min(self.frame().len())];
        tagged(1, &[words(&[1, u32::from(self.length) + 18]), tagged(4, frame)].concat())
    }
}

impl Router {
    pub(crate) fn new(format: Format, rate: u32) -> Self {
        Self {
            format,
            rate,
            announced: Some(rate),
            sends_templates: true,
            swaps_counts: false,
            keeps_start: false,
            copies: 1,
            active_ms: 60_000,
            inactive_ms: 15_000,
            uptime_ms: 86_400_000,
            date_ms: 1_700_000_000_400,
            sequence: 5_000,
            cache: BTreeMap::new(),
            random: Rng::with_seed(3),
        }
    }

    /// `traffic` gives each second's packets, with how many there are of each.
    pub(crate) fn run(&mut self, rig: &mut Rig, seconds: u64, traffic: impl Fn(u32) -> Vec<(Packet, u32)>) {
        for _ in 0..seconds {
            let start = rig.now_ms;
            rig.wait(1_000);
            for (packet, count) in traffic((start / 1_000) as u32) {
                let packets = u64::from((count + self.random.u32(..self.rate)) / self.rate);
                if packets > 0 {
                    let own = self.cache.entry(packet).or_insert(Cached {
                        first: start,
                        start,
                        end: 0,
                        packets: 0,
                    });
                    (own.end, own.packets) = (rig.now_ms - 1, own.packets + packets);
                }
            }
            self.export(rig, self.active_ms);
        }
    }

    /// Flushes its cache and starts again.
    pub(crate) fn restart(&mut self, rig: &mut Rig) {
        self.export(rig, 0);
        self.cache.clear();
        (self.uptime_ms, self.sequence) = ((rig.now_ms as u32).wrapping_neg(), 0);
    }

    pub(crate) fn message(&mut self, now_ms: u64, parts: &[Vec<u8>]) -> Vec<u8> {
        let (uptime, date) =
            (self.uptime_ms.wrapping_add(now_ms as u32), ((self.date_ms + now_ms) / 1_000) as u32);
        self.sequence = self.sequence.wrapping_add(1);
        let header = match self.format {
            Format::Sflow => words(&[5, 1, 0xc612_ff01, 0, self.sequence, uptime, parts.len() as u32]),
            Format::V9 => words(&[9 << 16, uptime, date, self.sequence, 1]),
            _ => words(&[10 << 16 | (16 + parts.concat().len() as u32), date, self.sequence, 1]),
        };
        [header, parts.concat()].concat()
    }

    pub(crate) fn template(&self, id: u16, fields: &Fields) -> Vec<u8> {
        let layout = fields.iter().flat_map(|(element, value)| [*element, value.len() as u16]);
        let body: Vec<_> = [id, fields.len() as u16].into_iter().chain(layout).collect();
        set(if self.format == Format::V9 { 0 } else { 2 }, &shorts(&body))
    }

    /// A template and a record, whose first field is the scope.
    pub(crate) fn options(&self, fields: &Fields) -> Vec<u8> {
        let count = fields.len() as u16;
        let (id, head) =
            if self.format == Format::V9 { (1, [300, 4, 4 * count - 4]) } else { (3, [300, count, 1]) };
        let layout = fields.iter().flat_map(|(element, value)| [*element, value.len() as u16]);
        [set(id, &shorts(&head.into_iter().chain(layout).collect::<Vec<_>>())), data(300, fields)].concat()
    }

    fn export(&mut self, rig: &mut Rig, active_ms: u64) {
        let (now, mut parts) = (rig.now_ms, Vec::new());
        if let Some(rate) = self.announced.filter(|_| self.format != Format::Sflow) {
            let scope = if self.format == Format::V9 { 1 } else { 149 };
            parts.push(self.options(&vec![(scope, be(1u8, 4)), (34, be(rate, 4))]));
        }
        for (packet, own) in std::mem::take(&mut self.cache) {
            let is_idle = now - own.end >= self.inactive_ms;
            if self.format == Format::Sflow {
                parts.extend(vec![sample(packet, self.rate, now as u32); own.packets as usize]);
            } else if is_idle || now - own.start >= active_ms {
                parts.extend((own.packets > 0).then(|| self.record(packet, own)));
                if self.keeps_start && !is_idle {
                    self.cache.insert(packet, Cached { start: now, packets: 0, ..own });
                }
            } else {
                self.cache.insert(packet, own);
            }
        }
        for parts in parts.chunks(10) {
            let datagram = self.message(now, parts);
            (0..self.copies).for_each(|_| rig.send(&datagram));
        }
    }

    fn record(&self, packet: Packet, own: Cached) -> Vec<u8> {
        let mut fields = packet.fields(own.packets);
        if self.swaps_counts {
            fields.swap(0, 1);
        }
        let uptime = |time: u64| be(self.uptime_ms.wrapping_add(time as u32), 4);
        fields.extend(match self.format {
            Format::Ipfix => [(152, be(self.date_ms + own.first, 8)), (153, be(self.date_ms + own.end, 8))],
            _ => [(22, uptime(own.first)), (21, uptime(own.end))],
        });
        let id = 256 + u16::from(packet.dst.is_ipv6());
        [if self.sends_templates { self.template(id, &fields) } else { vec![] }, data(id, &fields)].concat()
    }
}
