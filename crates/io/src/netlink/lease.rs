//! Routes for a routing daemon to announce, which the kernel itself ends unless they are renewed.
//!
//! They lead to a device of their own, and name its one address of their family as their source. That address has a
//! lifetime. When it ends, the kernel removes the IPv4 routes, and takes the source off the IPv6 routes. So a route
//! counts only while it has a source, and no process has to outlive the daemon to withdraw it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{
    DelAddress, DelRoute, GetLink, GetRoute, NewAddress, NewLink, NewRoute, SetLink,
};
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressMessage, AddressScope, CacheInfo,
};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteType};
use weir_wire::{Family, Prefix};

use super::connection::{Connection, address_family, tolerate};
use super::links;
use super::routes::{self, PROTOCOL};

const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

pub struct Lease {
    connection: Connection,
    table: u32,
    /// The table is known to be empty, so one that is not used costs no call.
    is_idle: bool,
}

impl Lease {
    /// Changes nothing, so what an earlier daemon has left runs on.
    pub fn open(table: u32) -> io::Result<Self> {
        Ok(Self { connection: Connection::open()?, table, is_idle: false })
    }

    pub fn table(&self) -> u32 {
        self.table
    }

    /// Makes these the table's routes, for `time` in whole seconds from now, and mends whatever is amiss.
    pub fn renew(&mut self, prefixes: &BTreeSet<Prefix>, time: Duration) -> io::Result<()> {
        let present = self.keep_only(prefixes)?;
        // A fault in one family does not hold the other back.
        let outcomes = FAMILIES.map(|family| {
            let mut wanted = prefixes.iter().filter(|prefix| prefix.family() == family).peekable();
            if wanted.peek().is_none() {
                return Ok(());
            }
            let device = self.make_device()?;
            self.connection
                .change(NewAddress(lasting(device, family, time)), NLM_F_CREATE | NLM_F_REPLACE)?;
            wanted.filter(|prefix| !present.contains(prefix)).try_for_each(|&prefix| {
                let mut route = self.route(prefix);
                route
                    .attributes
                    .extend([RouteAttribute::Oif(device), RouteAttribute::PrefSource(source(family).into())]);
                self.connection.change(NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
            })
        });
        outcomes.into_iter().collect()
    }

    /// Removes all other routes, and renews nothing. Returns those that are left and have not lapsed.
    pub fn keep_only(&mut self, prefixes: &BTreeSet<Prefix>) -> io::Result<BTreeSet<Prefix>> {
        let mut kept = BTreeSet::new();
        if self.is_idle && prefixes.is_empty() {
            return Ok(kept);
        }
        self.is_idle = false;
        for family in FAMILIES {
            let (mut request, mut unwanted) = (routes::of_table(self.table, family), Vec::new());
            request.header.protocol = PROTOCOL;
            let dumped = self.connection.dump(GetRoute(request), |message| {
                let Some(route) = message.parse::<RouteMessage>() else { return };
                let counts = route.attributes.iter().any(|it| matches!(it, RouteAttribute::PrefSource(_)));
                match routes::prefix(&route, family) {
                    Some(prefix) if counts && prefixes.contains(&prefix) => drop(kept.insert(prefix)),
                    other => unwanted.extend(other),
                }
            });
            tolerate(dumped.map(drop), ErrorKind::NotFound)?;
            for prefix in unwanted {
                let removed = self.connection.change(DelRoute(self.route(prefix)), 0);
                removed.or_else(|error| {
                    if error.raw_os_error() == Some(libc::ESRCH) { Ok(()) } else { Err(error) }
                })?;
            }
            if !prefixes.iter().any(|prefix| prefix.family() == family)
                && let Some(LinkHeader { index, .. }) = self.find_device()?
            {
                tolerate(
                    self.connection.change(DelAddress(address(index, family)), 0),
                    ErrorKind::AddrNotAvailable,
                )?;
            }
        }
        self.is_idle = prefixes.is_empty();
        Ok(kept)
    }

    fn route(&self, prefix: Prefix) -> RouteMessage {
        let mut route = routes::of_table(self.table, prefix.family());
        (route.header.kind, route.header.protocol) = (RouteType::Unicast, PROTOCOL);
        route.header.destination_prefix_length = prefix.length();
        route.attributes.push(RouteAttribute::Destination(IpAddr::from(prefix.address()).into()));
        route
    }

    fn named(&self) -> LinkMessage {
        links::request(0, LinkAttribute::IfName(format!("weir-{}", self.table)))
    }

    fn find_device(&mut self) -> io::Result<Option<LinkHeader>> {
        let mut found = None;
        match self.connection.get(GetLink(self.named()), |link| found = LinkHeader::parse(link.payload).ok())
        {
            Err(error) if error.raw_os_error() != Some(libc::ENODEV) => Err(error),
            _ => Ok(found),
        }
    }

    /// A bridge without ports, which more kernels have than the dummy device.
    fn make_device(&mut self) -> io::Result<u32> {
        let mut request = self.named();
        (request.header.flags, request.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        match self.find_device()? {
            Some(device) if device.flags.contains(LinkFlags::Up) => return Ok(device.index),
            Some(_) => self.connection.change(SetLink(request), 0)?,
            None => {
                request.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]));
                self.connection.change(NewLink(request), NLM_F_CREATE | NLM_F_EXCL)?;
            }
        }
        self.find_device()?.map(|device| device.index).ok_or_else(|| ErrorKind::NotFound.into())
    }
}

/// Neither can be the source of a packet that leaves the machine.
fn source(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::new(127, 87, 0, 1).into(),
        Family::V6 => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0x87, 1).into(),
    }
}

fn address(device: u32, family: Family) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = address_family(family);
    message.header.prefix_len = family.width();
    message.header.scope = if family == Family::V4 { AddressScope::Host } else { AddressScope::Link };
    message.header.index = device;
    message.attributes.push(AddressAttribute::Local(source(family)));
    message
}

fn lasting(device: u32, family: Family, time: Duration) -> AddressMessage {
    let (mut message, mut lifetime) = (address(device, family), CacheInfo::default());
    lifetime.ifa_valid = time.as_secs_f64().ceil() as u32;
    lifetime.ifa_preferred = lifetime.ifa_valid;
    let flags = AddressFlags::Nodad | AddressFlags::Noprefixroute;
    message.attributes.extend([AddressAttribute::CacheInfo(lifetime), AddressAttribute::Flags(flags)]);
    message
}
