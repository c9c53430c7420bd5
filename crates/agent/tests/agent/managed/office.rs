use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use etherparse::PacketBuilder;
use weir_agent::managed::Capsule;
use weir_attest::files::Version;
use weir_attest::{Hex, Key};
use weir_chain::{Bundle, Edition, Plan, Sources};
use weir_hub::link::{self, Link, Scratch, StaticSecret, Wires};
use weir_hub::protocol::Hello;
use weir_hub::{Editions, Moment, Pool, Settings, Stock, Switch};
use weir_wire::Time;

pub(super) const SERVER: [u8; 4] = [198, 18, 2, 2];
/// The client with this index is listed as unable to attest.
pub(super) const STOCK: usize = 9;
pub(super) const STOCK_ADDRESS: [u8; 4] = [198, 18, 3, 2];
const RULES: &str = "alert udp any any -> any any (content:\"gossip\"; sid:1;)\ndrop udp any any -> any any (content:\"evil\"; sid:2;)";

pub(super) struct Office {
    pub switch: Switch,
    pub capsules: Vec<Capsule>,
    pub now: Time,
    pub chain: (Edition, Arc<Plan>),
    /// What has come out of the tunnels, by client. The hub's is under `None`.
    pub delivered: Vec<(Option<usize>, Vec<u8>)>,
    /// Every datagram that has gone to the hub.
    pub tapped: Vec<Vec<u8>>,
    pub is_cut: bool,
    stock: (Link, Scratch),
    in_flight: VecDeque<(Option<usize>, SocketAddr, Vec<u8>)>,
}

#[derive(Default)]
struct Outlet {
    sent: Vec<(SocketAddr, Vec<u8>)>,
    delivered: Vec<Vec<u8>>,
}

impl Wires for Outlet {
    fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.sent.push((to, datagram.into()));
    }

    fn deliver(&mut self, packet: &[u8]) {
        self.delivered.push(packet.into());
    }
}

/// A client's port is its index.
fn outer(client: Option<usize>) -> SocketAddr {
    SocketAddr::from(([198, 18, 1, 1], client.map_or(7450, |index| index as u16)))
}

pub(super) fn udp((from, sport): ([u8; 4], u16), (to, dport): ([u8; 4], u16), payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv4(from, to, 64).udp(sport, dport).write(&mut packet, payload).unwrap();
    packet
}

pub(super) fn chain(serial: u64, comment: &str) -> (Edition, Arc<Plan>) {
    let text = format!(
        "version = 1\nserial = {serial} # {comment}\n[[function]]\nkind = 'inspect'\nrules = 'rules'"
    );
    let read = &mut |name: &str| Ok(if name == "rules" { RULES } else { &text }.into());
    let (sources, plan) = Sources::gather("chain", read, [0; 16]).unwrap();
    (Bundle::sign((&sources, &plan), &Key::generate(), None).unwrap().edition, plan.into())
}

impl Office {
    /// With two agents that run the chain. The pool has room for two more.
    pub(super) fn new(is_integrity_only: bool) -> Self {
        let ([key, stock], chain) = ([1, 2].map(|n| StaticSecret::from([n; 32])), chain(1, ""));
        let settings = Settings {
            key: key.clone(),
            pool: Pool(vec!["198.18.3.0/29".parse().unwrap()]),
            routes: Vec::new(),
            mtu: 1392,
            lifetime: Duration::from_secs(600),
            is_integrity_only,
            secret: None,
            unattested: vec![Stock {
                name: "printer".into(),
                key: link::public_key(&stock),
                preshared: None,
                number: 2,
            }],
        };
        let mut office = Self {
            switch: Switch::new(settings, Editions::new(chain.0.clone()), &chain.1).unwrap(),
            capsules: (0..2).map(|_| Capsule::new(outer(None))).collect(),
            stock: (Link::to_hub(&stock, link::public_key(&key), outer(None)), Scratch::default()),
            now: Time(0),
            delivered: Vec::new(),
            tapped: Vec::new(),
            is_cut: false,
            in_flight: VecDeque::new(),
            chain,
        };
        for client in 0..2 {
            office.enrol(client, client as u8).unwrap();
            office.swap(client, office.chain.clone());
        }
        office
    }

    pub(super) fn add_capsule(&mut self) -> usize {
        self.capsules.push(Capsule::new(outer(None)));
        self.capsules.len() - 1
    }

    pub(super) fn enrol(&mut self, client: usize, tpm: u8) -> Result<(), String> {
        let hello =
            Hello { version: Version, key: self.capsules[client].view().key, digest: None, address: None };
        self.capsules[client].admit(self.switch.admit(self.now, &Hex(vec![tpm; 32]), &hello)?);
        self.wait(0);
        Ok(())
    }

    pub(super) fn swap(&mut self, client: usize, (edition, plan): (Edition, Arc<Plan>)) {
        self.capsules[client].swap(edition, plan);
        self.wait(0);
    }

    pub(super) fn publish(&mut self, grace_seconds: u64) {
        self.chain = chain(self.chain.0.serial + 1, "");
        let (moment, grace) = (self.moment(), Duration::from_secs(grace_seconds));
        let editions = self.switch.editions().succeeded_by(&self.chain.0, grace, moment.second).unwrap();
        self.act(None, |office, wires| {
            drop(office.switch.publish(moment, (editions, &office.chain.1), wires))
        });
    }

    pub(super) fn address(&self, client: usize) -> [u8; 4] {
        match self.capsules.get(client).map(|capsule| capsule.view().addresses[0]) {
            Some(IpAddr::V4(address)) => address.octets(),
            _ => STOCK_ADDRESS,
        }
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.act(None, |office, wires| office.switch.tend(office.moment(), wires));
        for client in 0..self.capsules.len() {
            self.act(Some(client), |office, wires| _ = office.capsules[client].tend(office.now, wires));
        }
    }

    /// From a client's applications, or from the hub's network. Returns where it comes out.
    pub(super) fn send(&mut self, from: Option<usize>, mut packet: Vec<u8>) -> Vec<Option<usize>> {
        self.delivered.clear();
        self.act(from, |office, wires| match from {
            None => office.switch.send(office.moment(), &mut packet, wires),
            // It always claims that the packet has been inspected.
            Some(STOCK) => _ = office.stock.0.send((office.now, &packet, true), &mut office.stock.1, wires),
            Some(client) => office.capsules[client].send(office.now, &mut packet, wires),
        });
        self.delivered.iter().map(|it| it.0).collect()
    }

    /// Whether a packet gets to the server, and whether one gets back.
    pub(super) fn reaches(&mut self, client: usize) -> [bool; 2] {
        let (own, server) = ((self.address(client), 999), (SERVER, 53));
        [
            self.send(Some(client), udp(own, server, b"out")) == [None],
            self.send(None, udp(server, own, b"in")) == [Some(client)],
        ]
    }

    /// Returns whether anything comes out.
    pub(super) fn inject(&mut self, to: Option<usize>, datagram: Vec<u8>) -> bool {
        self.delivered.clear();
        self.act(Some(0), |_, wires| wires.sent.push((outer(to), datagram)));
        !self.delivered.is_empty()
    }

    pub(super) fn dropped(&self, reason: &str) -> u64 {
        self.switch.status().counters.dropped.get(reason).copied().unwrap_or(0)
    }

    fn moment(&self) -> Moment {
        Moment { now: self.now, second: 1_700_000_000 + self.now.0 / 1_000_000_000 }
    }

    /// Lets one party act, and all that follows happen.
    fn act(&mut self, who: Option<usize>, action: impl FnOnce(&mut Self, &mut Outlet)) {
        self.step(who, action);
        while let Some((from, to, mut datagram)) = self.in_flight.pop_front() {
            let to = (to != outer(None)).then_some(usize::from(to.port()));
            self.tapped.extend(to.is_none().then(|| datagram.clone()));
            self.step(to, |office, wires| match to {
                _ if office.is_cut => {}
                None => office.switch.receive(office.moment(), outer(from), &mut datagram, wires),
                Some(STOCK) => {
                    let mut buffer = vec![0; link::BUFFER_BYTES];
                    let opened = office.stock.0.open((outer(None), &datagram), &mut buffer, wires);
                    wires.delivered.extend(opened.unwrap().map(|(packet, _)| packet.to_vec()));
                }
                Some(client) => office.capsules[client].receive(office.now, &mut datagram, wires),
            });
        }
    }

    fn step(&mut self, who: Option<usize>, action: impl FnOnce(&mut Self, &mut Outlet)) {
        let mut outlet = Outlet::default();
        action(self, &mut outlet);
        self.in_flight.extend(outlet.sent.into_iter().map(|(to, datagram)| (who, to, datagram)));
        self.delivered.extend(outlet.delivered.into_iter().map(|packet| (who, packet)));
    }
}
