//! A gate under a flood of SYNs from random sources, and the hosts that hear its challenges.

use std::collections::HashMap;
use std::net::IpAddr;

use etherparse::{SlicedPacket, TransportSlice};
use weir_engine::{Enforcement, Policy, Settings, TenantSettings, Trigger};
use weir_wire::{Decision, Grant, tcp};

use crate::harness::*;
use crate::packets::*;

/// With this overhead an IPv4 SYN takes 100 bytes of the link, so that 100 a millisecond are ten times its rate.
const OVERHEAD_BYTES: u32 = 60;
/// Sources from this number on are forged. A live host answers for every tenth.
pub(crate) const FORGED: u32 = 100_000;

pub(crate) struct Siege {
    pub(crate) gate: Node,
    /// The first client's packets. Others are its `nth`.
    pub(crate) client: Udp,
    pub(crate) per_ms: u32,
    pub(crate) sources: u32,
    /// What reached the tenant from each source, in packets, and from all in bytes of the link.
    pub(crate) delivered: HashMap<IpAddr, u32>,
    pub(crate) delivered_bytes: usize,
    /// The last cookie for each client, and the number of all challenges.
    pub(crate) cookies: HashMap<IpAddr, u32>,
    pub(crate) challenges: usize,
    pub(crate) rng: fastrand::Rng,
}

/// Grants every flow 100 packets a second, once the tenant is under pressure.
pub(crate) fn generous(n: u8) -> TenantSettings {
    let grant = Decision::Grant(Grant::new(800_000, 20_000, 600_000));
    TenantSettings {
        overhead_bytes: OVERHEAD_BYTES,
        policy: Policy::new(&[(matches(""), grant)], 0),
        ..tenant(n, Enforcement::UnderPressure(Trigger::default()))
    }
}

impl Siege {
    /// The table has room for 1,000 flows.
    pub(crate) fn new(pair: (&str, &str), tenants: Vec<TenantSettings>) -> Self {
        Self::of(pair, Node::new(Settings { flows: 1000, ..settings(2, tenants) }))
    }

    pub(crate) fn of(pair: (&str, &str), gate: Node) -> Self {
        let (delivered, delivered_bytes, cookies, challenges) = Default::default();
        let (client, rng) = (udp(pair), fastrand::Rng::with_seed(1));
        Self {
            gate,
            client,
            per_ms: 100,
            sources: 1 << 24,
            delivered,
            delivered_bytes,
            cookies,
            challenges,
            rng,
        }
    }

    /// Lets time pass under the flood, and calls `each_ms` with the number of every millisecond.
    pub(crate) fn run(&mut self, millis: u32, mut each_ms: impl FnMut(&mut Self, u32)) {
        for millisecond in 0..millis {
            let flood: Vec<_> =
                (0..self.per_ms).map(|_| self.forged().segment(tcp::SYN, self.rng.u32(..))).collect();
            self.gate.receive(&flood);
            each_ms(self, millisecond);
            self.gate.wait(1);
            self.listen();
        }
    }

    pub(crate) fn wait(&mut self, millis: u32) {
        self.run(millis, |_, _| {});
    }

    /// A packet from a random source and port.
    pub(crate) fn forged(&mut self) -> Udp {
        Udp { sport: self.rng.u16(1024..), ..self.client.nth(FORGED + self.rng.u32(..self.sources)) }
    }

    pub(crate) fn delivered_of(&self, packet: Udp) -> u32 {
        self.delivered.get(&packet.src).copied().unwrap_or(0)
    }

    /// Has each of 100 new clients send a SYN, one every 10 ms, and the same SYN `retry_ms` later if that was not
    /// delivered. Returns how many got in.
    pub(crate) fn connect(&mut self, resets: bool, retry_ms: u32) -> usize {
        let client = self.client;
        let due = |ms: u32, delay| {
            ms.checked_sub(delay).filter(|ms| ms % 10 == 0 && *ms < 1000).map(|ms| client.nth(1000 + ms))
        };
        self.run(1000 + retry_ms + 150, |siege, ms| {
            if let Some(client) = due(ms, 2).filter(|_| resets)
                && let Some(&cookie) = siege.cookies.get(&client.src)
            {
                siege.gate.receive(&[client.segment(tcp::RST, cookie)]);
            }
            for client in due(ms, 0).into_iter().chain(due(ms, retry_ms)) {
                if siege.delivered_of(client) == 0 {
                    siege.gate.receive(&[client.segment(tcp::SYN, 7)]);
                }
            }
        });
        (0..1000).filter(|&ms| due(ms, 0).is_some_and(|client| self.delivered_of(client) > 0)).count()
    }

    pub(crate) fn clear(&mut self) {
        self.delivered.clear();
        (self.delivered_bytes, self.challenges) = (0, 0);
    }

    fn listen(&mut self) {
        let mut resets = Vec::new();
        for (port, frame) in std::mem::take(&mut self.gate.world.sent) {
            let (src, dst, _) = outer(&frame);
            if port == 1 {
                *self.delivered.entry(src).or_default() += 1;
                self.delivered_bytes += frame.len() - 14 + OVERHEAD_BYTES as usize;
                continue;
            }
            self.challenges += 1;
            let Some(TransportSlice::Tcp(tcp)) = SlicedPacket::from_ethernet(&frame).unwrap().transport
            else {
                continue;
            };
            let number = number(dst) - number(self.client.src);
            if number < FORGED.into() {
                self.cookies.insert(dst, tcp.acknowledgment_number());
            } else if number.is_multiple_of(10) {
                let host = Udp { src: dst, dst: src, sport: tcp.destination_port(), ..self.client };
                resets.push(host.segment(tcp::RST, tcp.acknowledgment_number()));
            }
        }
        self.gate.receive(&resets);
    }
}

fn number(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64,
    }
}
