//! A mirror of the kernel's links, routes and neighbours.

pub(crate) mod connection;
mod lease;
pub(crate) mod links;
mod neighbours;
mod reading;
pub(crate) mod routes;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use connection::{Connection, Message};
pub use lease::Lease;
use links::Device;
use neighbours::Neighbours;
use netlink_packet_route::address::{AddressMessage, AddressScope};
use netlink_packet_route::link::InfoKind;
use reading::Reading;
use routes::{Effect, Event, Routes};
use weir_wire::{Address, Family, Prefix};

const RTNLGRP_NEXTHOP: u32 = 32;
const RTM_DELNEXTHOP: u16 = 105;
/// So that endless changes cannot keep `wait` from returning.
const MAX_EVENTS_AT_ONCE: usize = 16_384;
const EVERYTHING: [Prefix; 2] = [Prefix::all(Family::V4), Prefix::all(Family::V6)];

pub struct Mirror {
    events: Connection,
    requests: Connection,
    known: Known,
}

/// Prefixes in order, and without overlaps.
#[derive(Clone)]
struct Watched(Vec<Prefix>);

struct Known {
    table: u32,
    devices: BTreeMap<u32, Device>,
    routes: Routes,
    neighbours: Neighbours,
    watched: Watched,
    /// These two say what events alone could not keep up to date.
    links_are_stale: bool,
    routes_are_stale: bool,
    reading: Option<Reading>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Links or their addresses.
    pub links: bool,
    /// Those that are [watched](Mirror::watch).
    pub routes: bool,
    pub neighbours: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkInfo {
    pub index: u32,
    pub name: String,
    /// Zero on a link that is not Ethernet.
    pub mac: [u8; 6],
    pub mtu: u32,
    /// Switched on, and with a carrier.
    pub up: bool,
    pub vlan: Option<Vlan>,
    /// Global and primary ones first.
    pub addresses: Vec<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vlan {
    pub parent: u32,
    pub id: u16,
    pub ethertype: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route<'a> {
    pub prefix: Prefix,
    pub metric: u32,
    pub mtu: Option<u32>,
    pub source: Option<Address>,
    /// Empty for a blackhole, unreachable, prohibit or throw route.
    pub hops: &'a [Hop],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hop {
    pub link: u32,
    /// May be of the other family.
    pub gateway: Option<Address>,
    /// From 1 to 256.
    pub weight: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub link: u32,
    pub address: Address,
    pub mac: [u8; 6],
    /// Usable, but not confirmed lately. Whoever uses it should call [`Mirror::resolve`].
    pub stale: bool,
}

impl Mirror {
    /// Mirrors one routing table of the calling thread's network namespace. The main table is 254.
    pub fn open(table: u32) -> io::Result<Self> {
        Self::open_watching(table, EVERYTHING.into())
    }

    /// Returns as soon as it has the [watched](Self::watch) routes. The rest of a large table comes while it waits.
    pub fn open_watching(table: u32, prefixes: Vec<Prefix>) -> io::Result<Self> {
        let events = Connection::subscribe(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_NEIGH,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
            RTNLGRP_NEXTHOP,
        ])?;
        let watched = Watched::new(prefixes);
        let known = Known {
            table,
            devices: BTreeMap::new(),
            routes: Routes::default(),
            neighbours: Neighbours::default(),
            links_are_stale: true,
            routes_are_stale: false,
            reading: Some(Reading::start(table, Some(watched.clone()))?),
            watched,
        };
        let mut mirror = Self { events, requests: Connection::open()?, known };
        while mirror.known.reading.is_some() {
            mirror.step()?;
        }
        Ok(mirror)
    }

    /// Follows the kernel until something changes or the time is up. A large table that has to be read again is
    /// read over many calls, during which the old copy goes on following events.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Changes> {
        let start = Instant::now();
        loop {
            if !self.known.routes_are_stale && self.known.reading.is_none() {
                self.events.wait(timeout.saturating_sub(start.elapsed()));
            }
            let changes = self.step()?;
            if changes != Changes::default() || start.elapsed() >= timeout {
                return Ok(changes);
            }
        }
    }

    /// From now on only routes that overlap these prefixes count as changes. All are still mirrored.
    pub fn watch(&mut self, prefixes: Vec<Prefix>) {
        self.known.watched = Watched::new(prefixes);
    }

    pub fn links(&self) -> impl Iterator<Item = &LinkInfo> {
        self.known.devices.values().map(|device| &device.info)
    }

    pub fn is_bond(&self, link: u32) -> bool {
        self.known.devices.get(&link).is_some_and(|device| device.kind == Some(InfoKind::Bond))
    }

    /// Whether the link is up and is `device` itself, or a member by which that bond or bridge may send now.
    pub fn sends_for(&self, link: u32, device: u32) -> bool {
        let sends = |port: &Device| link == device || (port.master == Some(device) && !port.stands_by);
        self.known.devices.get(&link).is_some_and(|port| port.info.up && sends(port))
    }

    /// In order of prefix, then metric. Where both are equal, only the route that the kernel prefers.
    pub fn routes(&self) -> impl Iterator<Item = Route<'_>> {
        self.known.routes.overlapping(&EVERYTHING)
    }

    pub fn route_count(&self) -> usize {
        self.known.routes.len()
    }

    pub fn watched_routes(&self) -> impl Iterator<Item = Route<'_>> {
        self.known.routes.overlapping(&self.known.watched.0)
    }

    pub fn routes_overlapping<'a>(&'a self, prefix: &Prefix) -> impl Iterator<Item = Route<'a>> {
        self.known.routes.overlapping(std::slice::from_ref(prefix))
    }

    /// Those that have a usable link-layer address.
    pub fn neighbours(&self) -> impl Iterator<Item = &Neighbour> {
        self.known.neighbours.iter()
    }

    /// Has the kernel resolve or refresh a neighbour, unless someone else maintains the entry.
    pub fn resolve(&mut self, link: u32, address: Address) -> io::Result<()> {
        neighbours::resolve(&mut self.requests, link, address)
    }

    fn step(&mut self) -> io::Result<Changes> {
        let (Self { events, requests, known }, mut changes) = (self, Changes::default());
        for _ in 0..MAX_EVENTS_AT_ONCE {
            match events.receive_now(|message| known.apply(message, &mut changes)) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    // After an overrun the kernel queues no event until the queue has been emptied.
                    events.discard_queued();
                    (known.links_are_stale, known.routes_are_stale) = (true, true);
                }
                Err(error) => return Err(error),
            }
        }
        // Links go first: their dump waits for the lock that the kernel holds while it removes routes.
        if std::mem::take(&mut known.links_are_stale) {
            changes.links = replace(&mut known.devices, links::dump(requests)?);
            changes.neighbours |= replace(&mut known.neighbours, Neighbours::dump(requests)?);
        }
        changes.routes |= known.read_routes()?;
        Ok(changes)
    }
}

impl Known {
    fn apply(&mut self, message: Message<'_>, changes: &mut Changes) {
        match message.kind {
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => changes.routes |= self.apply_route(message),
            libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => changes.neighbours |= self.neighbours.apply(message),
            // The rest can take routes with them or revive their hops, and the kernel does not say which.
            libc::RTM_NEWLINK | libc::RTM_DELLINK => {
                let link = links::index(message.payload);
                self.doubt(|routes| link.is_none_or(|link| routes.names_link(link)));
            }
            libc::RTM_NEWADDR | libc::RTM_DELADDR => self.apply_address(message),
            RTM_DELNEXTHOP => self.doubt(|_| true),
            _ => {}
        }
    }

    /// Whether a watched route has changed.
    fn apply_route(&mut self, message: Message<'_>) -> bool {
        let Some(event) = Event::read(message, self.table) else { return false };
        if let Some(reading) = &mut self.reading {
            reading.note(&event);
        }
        let prefix = event.prefix;
        let effect = self.routes.apply(event);
        self.routes_are_stale |= effect == Effect::Unknown;
        effect == Effect::Changed && self.watched.overlap(prefix)
    }

    fn apply_address(&mut self, message: Message<'_>) {
        let parsed = message.parse::<AddressMessage>();
        let Some((header, address)) =
            parsed.as_ref().and_then(|it| Some((&it.header, links::local_address(it)?)))
        else {
            return self.doubt(|_| true);
        };
        if message.kind == libc::RTM_DELADDR {
            return self.doubt(|routes| routes.names_link(header.index) || routes.names_source(address));
        }
        let device = self.devices.get(&header.index);
        let is_renewal = device.is_some_and(|device| device.info.addresses.contains(&address));
        // A global address may have become deprecated, which changes its place in the list.
        if !is_renewal || header.scope == AddressScope::Universe {
            self.doubt(|routes| {
                !is_renewal && address.family == Family::V4 && routes.names_link(header.index)
            });
        }
    }

    /// Has the links read again, and the routes if they are `affected`.
    fn doubt(&mut self, affected: impl Fn(&Routes) -> bool) {
        self.links_are_stale = true;
        self.routes_are_stale |=
            affected(&self.routes) || self.reading.as_ref().is_some_and(|reading| affected(reading.so_far()));
    }

    /// Does a part of the work, if there is any. True if watched routes have changed.
    fn read_routes(&mut self) -> io::Result<bool> {
        if self.reading.is_none() && std::mem::take(&mut self.routes_are_stale) {
            self.reading = Some(Reading::start(self.table, None)?);
        }
        let Some(reading) = &mut self.reading else { return Ok(false) };
        let Some((routes, is_sure)) = reading.go_on()? else { return Ok(false) };
        let changed = !routes.overlapping(&self.watched.0).eq(self.routes.overlapping(&self.watched.0));
        (self.routes, self.reading) = (routes, None);
        self.routes_are_stale |= !is_sure;
        Ok(changed)
    }
}

impl Watched {
    fn new(mut prefixes: Vec<Prefix>) -> Self {
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| earlier.covers(later));
        Self(prefixes)
    }

    fn overlap(&self, prefix: Prefix) -> bool {
        let at = self.0.partition_point(|watched| *watched < prefix);
        self.0.iter().skip(at.saturating_sub(1)).take(2).any(|watched| watched.overlaps(&prefix))
    }
}

/// Whether the new value differs.
fn replace<T: PartialEq>(place: &mut T, new: T) -> bool {
    std::mem::replace(place, new) != *place
}
