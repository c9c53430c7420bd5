//! A client and a server with a gate between them. Packets are built by a library that shares no code with Weir.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::PacketBuilder;
use weir_agent::{Agent, Counters, Host, Settings};
use weir_police::puzzle::{Seed, Solver};
use weir_wire::shim::Shim;
use weir_wire::{Address, Flow, Headers, Link, Prefix, Time, parse};

use crate::gate::{DATE, Gate, KEY};

/// A client and a server.
pub(crate) const PAIRS: [(&str, &str); 2] =
    [("198.18.9.1", "198.18.1.1"), ("2001:db8:9::1", "2001:db8:1::1")];
pub(crate) const STEP_MS: u32 = 5;

pub(crate) struct Path {
    pub(crate) now: Time,
    pub(crate) client: End,
    pub(crate) server: End,
    pub(crate) gate: Gate,
    /// What becomes of a packet between the gate and the server.
    pub(crate) beyond: fn(Vec<u8>) -> Option<Vec<u8>>,
    /// What has left the client, the gate and the server.
    pub(crate) upward: Vec<Vec<u8>>,
    pub(crate) marked: Vec<Vec<u8>>,
    pub(crate) downward: Vec<Vec<u8>>,
    pub(crate) ends: (&'static str, &'static str),
}

pub(crate) struct End {
    pub(crate) agent: Agent,
    pub(crate) host: Record,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) sent: Vec<Vec<u8>>,
    pub(crate) delivered: Vec<Vec<u8>>,
    pub(crate) diverted: BTreeSet<Address>,
    pub(crate) has_seed: bool,
    /// Of every puzzle that was ordered.
    pub(crate) difficulties: Vec<u8>,
    orders: Vec<(Flow, u8)>,
}

pub(crate) fn tenant() -> Vec<Prefix> {
    ["198.18.1.0/24", "2001:db8:1::/48"].map(|prefix| prefix.parse().unwrap()).into()
}

pub(crate) fn udp((src, dst): (&str, &str), payload_bytes: usize) -> Vec<u8> {
    let builder = match (src.parse().unwrap(), dst.parse().unwrap()) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => PacketBuilder::ipv4(src.octets(), dst.octets(), 64),
        (IpAddr::V6(src), IpAddr::V6(dst)) => PacketBuilder::ipv6(src.octets(), dst.octets(), 64),
        _ => panic!("the addresses are of different versions"),
    };
    let (mut packet, payload) = (Vec::new(), (0..payload_bytes).map(|n| n as u8).collect::<Vec<_>>());
    builder.udp(4000, 80).write(&mut packet, &payload).unwrap();
    packet
}

pub(crate) fn headers(packet: &[u8]) -> Headers {
    parse(Link::Raw, packet).unwrap().unwrap()
}

pub(crate) fn shim_of(packet: &[u8]) -> Option<Shim> {
    Shim::read(&packet[headers(packet).shim_at()?..])
}

impl Path {
    pub(crate) fn new(ends: (&'static str, &'static str)) -> Self {
        let easy = Settings { peers: 8, first_difficulty: 2, last_difficulty: 6, ..Settings::default() };
        Self {
            now: Time(0),
            client: End::new(&Settings { protected: tenant(), ..easy.clone() }),
            server: End::new(&Settings { served: tenant(), ..easy }),
            gate: Gate::new(tenant(), 1),
            beyond: Some,
            upward: Vec::new(),
            marked: Vec::new(),
            downward: Vec::new(),
            ends,
        }
    }

    /// Both ends use the shim, and have nothing on record.
    pub(crate) fn established(ends: (&'static str, &'static str)) -> Self {
        let mut path = Self::new(ends);
        path.upload(200, 50);
        path.wait(100);
        assert!(path.server.counters().unwrapped > 0);
        path.forget();
        path
    }

    pub(crate) fn forget(&mut self) {
        let delivered = [&mut self.client.host.delivered, &mut self.server.host.delivered];
        [&mut self.upward, &mut self.marked, &mut self.downward]
            .into_iter()
            .chain(delivered)
            .for_each(Vec::clear);
    }

    pub(crate) fn send(&mut self, packet: &[u8]) {
        self.client.agent.send(self.now, packet, &mut self.client.host);
    }

    pub(crate) fn reply(&mut self, payload_bytes: usize) {
        let packet = udp((self.ends.1, self.ends.0), payload_bytes);
        self.server.agent.send(self.now, &packet, &mut self.server.host);
    }

    /// Sends a large packet every `gap_ms`.
    pub(crate) fn upload(&mut self, millis: u32, gap_ms: u32) {
        for _ in 0..millis / gap_ms {
            self.send(&udp(self.ends, 1100));
            self.wait(gap_ms);
        }
    }

    pub(crate) fn wait(&mut self, millis: u32) {
        for _ in 0..millis / STEP_MS {
            let upward = self.client.work(self.now);
            let marked = self.gate.pass(self.now, upward.clone());
            marked
                .iter()
                .cloned()
                .filter_map(self.beyond)
                .for_each(|packet| self.server.take(self.now, packet));
            let downward = self.server.work(self.now);
            downward.iter().for_each(|packet| self.client.take(self.now, packet.clone()));
            self.upward.extend(upward);
            self.marked.extend(marked);
            self.downward.extend(downward);
            self.now = self.now + Duration::from_millis(STEP_MS.into());
        }
    }

    /// Whether the client's next packet gets a shim.
    pub(crate) fn is_shimming(&mut self) -> bool {
        self.send(&udp(self.ends, 10));
        headers(self.client.host.sent.last().unwrap()).shimmed
    }

    pub(crate) fn is_replying_with_shims(&mut self) -> bool {
        self.reply(10);
        headers(self.server.host.sent.last().unwrap()).shimmed
    }
}

impl End {
    pub(crate) fn new(settings: &Settings) -> Self {
        let mut rng = fastrand::Rng::with_seed(7);
        Self { agent: Agent::new(settings, move || rng.u64(..)), host: Record::default() }
    }

    pub(crate) fn counters(&self) -> Counters {
        self.agent.counters()
    }

    /// A plain packet reaches the applications without the agent.
    pub(crate) fn take(&mut self, now: Time, packet: Vec<u8>) {
        if headers(&packet).shimmed {
            self.agent.receive(now, &packet, &mut self.host);
        } else {
            self.host.delivered.push(packet);
        }
    }

    /// Returns what it has sent.
    pub(crate) fn work(&mut self, now: Time) -> Vec<Vec<u8>> {
        assert!(self.agent.poll(now, &mut self.host) > now);
        for (pair, difficulty) in std::mem::take(&mut self.host.orders) {
            let mut solver = Solver::new(Seed::of(&KEY, Seed::number_at(DATE)), pair, now.0);
            let solution =
                std::iter::repeat_with(|| solver.work(1)).flatten().find(|it| it.difficulty >= difficulty);
            self.agent.solved(now, &pair, solution, &mut self.host);
        }
        std::mem::take(&mut self.host.sent)
    }
}

impl Host for Record {
    fn send(&mut self, pair: &Flow, packet: &[u8]) {
        assert_eq!(*pair, headers(packet).flow());
        self.sent.push(packet.into());
    }

    fn deliver(&mut self, packet: &[u8]) {
        self.delivered.push(packet.into());
    }

    fn divert(&mut self, peer: Address, is_diverted: bool) {
        assert!(if is_diverted { self.diverted.insert(peer) } else { self.diverted.remove(&peer) });
    }

    fn solve(&mut self, pair: &Flow, difficulty: u8) -> bool {
        if self.has_seed {
            self.difficulties.push(difficulty);
            self.orders.push((*pair, difficulty));
        }
        self.has_seed
    }
}
