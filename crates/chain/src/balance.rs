//! Load balancing at the client: a service's address becomes a backend's on the way out, and the reverse on the way in.

use std::time::Duration;

use foldhash::HashMap;
use weir_wire::{Address, Headers, Time, Transport, fragment, proto, tcp};

use crate::rewrite::{self, End};
use crate::{Direction, Reason};

const MAX_CONNECTIONS: usize = 1 << 16;
/// As RFC 5382 and RFC 4787 ask of a NAT.
const OPEN_TCP_IDLE: Duration = Duration::from_secs(7440);
const USUAL_IDLE: Duration = Duration::from_secs(120);
const BRIEF_IDLE: Duration = Duration::from_secs(30);
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Service {
    pub(crate) address: Address,
    pub(crate) port: Option<u16>,
    pub(crate) backends: Vec<u128>,
    /// TCP and SCTP go by connection all the same.
    pub(crate) by_packet: bool,
}

/// One host's connections to one service.
pub(crate) struct Balancer {
    service: (Address, Option<u16>),
    entries: HashMap<Key, Entry>,
    turn: usize,
    sweep_at: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Connection {
        proto: u8,
        own_port: u16,
        service_port: u16,
    },
    /// Later fragments have no ports, and follow the first. Those that come in are told apart by their source.
    Datagram {
        from: Option<u128>,
        id: u32,
    },
}

#[derive(Clone, Copy)]
struct Entry {
    backend: u128,
    idle: Duration,
    seen: Time,
}

impl Service {
    pub(crate) fn names(&self, address: Address) -> bool {
        address.family == self.address.family
            && (address.bits == self.address.bits || self.backends.contains(&address.bits))
    }

    fn sprays(&self, protocol: u8) -> bool {
        self.by_packet && !matches!(protocol, proto::TCP | proto::SCTP)
    }

    fn takes(&self, key: &Key) -> bool {
        self.port
            .is_none_or(|port| matches!(key, Key::Connection { service_port, .. } if *service_port == port))
    }
}

impl Balancer {
    /// Hosts begin at different turns, or all their first connections would meet at one backend.
    pub(crate) fn new(service: &Service, turn: usize) -> Self {
        Self {
            service: (service.address, service.port),
            entries: HashMap::default(),
            turn,
            sweep_at: Time(0),
        }
    }

    pub(crate) fn is_for(&self, service: &Service) -> bool {
        self.service == (service.address, service.port)
    }

    pub(crate) fn pass(
        &mut self,
        (service, now, direction): (&Service, Time, Direction),
        headers: &mut Headers,
        packet: &mut [u8],
    ) -> Result<(), Reason> {
        if headers.family != service.address.family {
            return Ok(());
        }
        match (direction, rewrite::quoted(packet, headers)) {
            (Direction::Out, None) if headers.dst == service.address.bits => {
                if let Some(backend) = self.choose(service, now, headers, packet)? {
                    rewrite::set_address(packet, headers, End::Destination, backend);
                }
            }
            (Direction::In, None) if self.is_answer(service, now, headers, packet) => {
                rewrite::set_address(packet, headers, End::Source, service.address.bits);
            }
            (_, Some(inner)) => self.pass_error((service, now, direction), headers, packet, inner),
            _ => {}
        }
        Ok(())
    }

    /// `None` for a packet that is not the service's.
    fn choose(
        &mut self,
        service: &Service,
        now: Time,
        headers: &Headers,
        packet: &[u8],
    ) -> Result<Option<u128>, Reason> {
        let datagram = Key::Datagram { from: None, id: headers.fragment_id };
        if headers.fragment & fragment::LATER != 0 {
            return Ok(self.find(&datagram, now).map(|entry| entry.backend));
        }
        let key = Key::of(headers, packet, Direction::Out);
        if !service.takes(&key) {
            return Ok(None);
        }
        // A connection keeps a backend that the plan has lost, and only a new one on the same ports moves on.
        let known = self.find(&key, now).copied().filter(|entry| {
            !service.sprays(headers.proto) && (!headers.is_syn() || service.backends.contains(&entry.backend))
        });
        let mut entry = known.unwrap_or_else(|| {
            self.turn = self.turn.wrapping_add(1);
            Entry {
                backend: service.backends[self.turn % service.backends.len()],
                idle: USUAL_IDLE,
                seen: now,
            }
        });
        entry.note(now, headers);
        self.insert(key, entry)?;
        if headers.is_fragment() {
            self.insert(datagram, Entry { idle: BRIEF_IDLE, ..entry })?;
        }
        Ok(Some(entry.backend))
    }

    /// A backend's packets on other connections are none, so the host can also reach it by its own address.
    fn is_answer(&mut self, service: &Service, now: Time, headers: &Headers, packet: &[u8]) -> bool {
        let datagram = Key::Datagram { from: Some(headers.src), id: headers.fragment_id };
        if headers.fragment & fragment::LATER != 0 {
            return self.find(&datagram, now).is_some();
        }
        let Some(entry) = self.serving(service, now, Key::of(headers, packet, Direction::In), headers.src)
        else {
            return false;
        };
        entry.note(now, headers);
        if headers.tcp_flags & (tcp::SYN | tcp::ACK) == tcp::SYN | tcp::ACK {
            entry.idle = OPEN_TCP_IDLE;
        }
        let entry = Entry { idle: BRIEF_IDLE, ..*entry };
        !headers.is_fragment() || self.insert(datagram, entry).is_ok()
    }

    /// An error has to quote a packet as its receiver sent it, or path MTU discovery fails.
    fn pass_error(
        &mut self,
        (service, now, direction): (&Service, Time, Direction),
        headers: &mut Headers,
        packet: &mut [u8],
        inner: Headers,
    ) {
        let quote = headers.payload(packet).get(8..).unwrap_or_default();
        let (key, own) = (Key::of(&inner, quote, direction.reverse()), service.address.bits);
        if direction == Direction::In && self.serving(service, now, key, inner.dst).is_some() {
            rewrite::set_quoted_address(packet, headers, inner, End::Destination, own);
            if headers.src == inner.dst {
                rewrite::set_address(packet, headers, End::Source, own);
            }
        } else if direction == Direction::Out
            && (headers.dst, inner.src) == (own, own)
            && let Some(&mut Entry { backend, .. }) = self.find(&key, now)
        {
            rewrite::set_quoted_address(packet, headers, inner, End::Source, backend);
            rewrite::set_address(packet, headers, End::Destination, backend);
        }
    }

    fn serving(&mut self, service: &Service, now: Time, key: Key, backend: u128) -> Option<&mut Entry> {
        let is_sprayed = matches!(key, Key::Connection { proto, .. } if service.sprays(proto));
        self.find(&key, now)
            .filter(|it| it.backend == backend || is_sprayed && service.backends.contains(&backend))
    }

    fn find(&mut self, key: &Key, now: Time) -> Option<&mut Entry> {
        self.entries.get_mut(key).filter(|entry| entry.is_alive(now))
    }

    fn insert(&mut self, key: Key, entry: Entry) -> Result<(), Reason> {
        if self.entries.len() >= self.entries.capacity().min(MAX_CONNECTIONS) && entry.seen >= self.sweep_at {
            self.entries.retain(|_, other| other.is_alive(entry.seen));
            self.sweep_at = entry.seen + SWEEP_PAUSE;
        }
        if self.entries.len() >= MAX_CONNECTIONS && !self.entries.contains_key(&key) {
            return Err(Reason::BalancerFull);
        }
        self.entries.insert(key, entry);
        Ok(())
    }
}

impl Key {
    /// An echo's identifier stands for the host's port.
    fn of(headers: &Headers, packet: &[u8], direction: Direction) -> Self {
        let (own_port, service_port) = match (headers.transport, direction, headers.payload(packet)) {
            (Transport::Icmp, _, &[_, _, _, _, high, low, ..]) => (u16::from_be_bytes([high, low]), 0),
            (_, Direction::Out, _) => (headers.sport, headers.dport),
            (_, Direction::In, _) => (headers.dport, headers.sport),
        };
        Self::Connection { proto: headers.proto, own_port, service_port }
    }
}

impl Entry {
    fn is_alive(&self, now: Time) -> bool {
        now - self.seen < self.idle
    }

    fn note(&mut self, now: Time, headers: &Headers) {
        self.seen = now;
        if headers.is_reset() {
            self.idle = BRIEF_IDLE;
        } else if headers.tcp_flags & tcp::FIN != 0 {
            self.idle = USUAL_IDLE;
        }
    }
}
