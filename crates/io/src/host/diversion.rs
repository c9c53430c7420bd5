//! A routing table that leads to the TUN device, and the rule that sends the host's own packets through it.
//!
//! The routes end with the device. A process that is killed leaves its rule, which then finds an empty table.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{DelRoute, DelRule, GetLink, GetRoute, NewRoute, NewRule};
use netlink_packet_route::link::LinkMessage;
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteMetric, RouteType};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use weir_wire::{Address, Family, Prefix};

use super::Device;
use crate::netlink::LinkInfo;
use crate::netlink::connection::{Connection, address_family, tolerate};
use crate::netlink::links;
use crate::netlink::routes::{self, PROTOCOL};

const RULE_PRIORITY: u32 = 5253;
/// "From `lo`" stands for the host's own packets, as against those that it forwards.
const OWN: &str = "lo";
const DEVICE_MTU: u32 = 65_000;
const LEAST_IPV6_MTU: u32 = 1280;
/// A device without any address refuses packets under `rp_filter`. This one is the source of nothing.
const DEVICE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 87, 0, 2);
pub(super) const STRICT: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub device: String,
    pub table: u32,
    /// One bit. Packets that have it are not diverted.
    pub mark: u32,
    /// The interfaces whose forwarded packets are diverted too.
    pub proxied: Vec<String>,
}

/// Dropping it removes the rules.
pub struct Diversion {
    connection: Connection,
    layout: Layout,
    device: u32,
    /// What the agent adds to a packet.
    overhead_bytes: u32,
    families: Vec<Family>,
    diverted: BTreeMap<Prefix, Way>,
}

/// How the host reaches an address by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Way {
    pub mtu: u32,
    interface: String,
    source: Option<Address>,
}

impl Diversion {
    /// Brings the device up, and replaces the rules that a killed agent has left.
    pub fn start(layout: Layout, families: Vec<Family>, overhead_bytes: u32) -> io::Result<Self> {
        let mut device = Device::open(&layout.device)?;
        device.raise(DEVICE_MTU)?;
        device.assign(IpAddr::from(DEVICE_ADDRESS).into(), 32)?;
        let (connection, device) = (Connection::open()?, device.index);
        if reverse_path_filter(&layout.device) == STRICT {
            fs::write(filter_setting(&layout.device), "2")?;
        }

        let mut diversion =
            Self { connection, layout, device, overhead_bytes, families, diverted: BTreeMap::new() };
        diversion.remove_rules();
        for family in diversion.families.clone() {
            for from in [OWN.to_owned()].into_iter().chain(diversion.layout.proxied.clone()) {
                diversion.connection.change(NewRule(diversion.rule(family, from)), NLM_F_CREATE)?;
            }
        }
        Ok(diversion)
    }

    /// Leads the prefix to the device, with the source address and the MTU of the way that it would have taken.
    /// Called again, it follows changes. Without such a way it diverts nothing. Returns whether the route is new.
    pub fn divert(&mut self, prefix: Prefix) -> io::Result<bool> {
        let way = self.way_into(prefix)?;
        let refusal = way.as_ref().filter(|_| prefix.family() == Family::V4).and_then(Way::refusal);
        let Some(way) = way.filter(|_| refusal.is_none()) else {
            self.restore(prefix)?;
            return refusal.map_or(Ok(false), Err);
        };
        let least = if prefix.family() == Family::V6 { LEAST_IPV6_MTU } else { 0 };
        let mtu = way.mtu.saturating_sub(self.overhead_bytes).clamp(least, DEVICE_MTU);
        let mut route = self.route(prefix, RouteType::Unicast);
        route.attributes.push(RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu)]));
        route
            .attributes
            .extend(way.source.map(|source| RouteAttribute::PrefSource(IpAddr::from(source).into())));
        // A route that is replaced forgets what it has learnt of its paths' MTUs.
        let manner = if self.diverted.get(&prefix) == Some(&way) { NLM_F_EXCL } else { NLM_F_REPLACE };
        tolerate(self.connection.change(NewRoute(route), NLM_F_CREATE | manner), ErrorKind::AlreadyExists)?;
        Ok(self.diverted.insert(prefix, way).is_none())
    }

    pub fn restore(&mut self, prefix: Prefix) -> io::Result<()> {
        self.diverted.remove(&prefix).map_or(Ok(()), |_| self.release(prefix))
    }

    /// Leads the prefix to the device, with the device's own address and MTU.
    pub fn capture(&mut self, prefix: Prefix) -> io::Result<()> {
        self.connection.change(NewRoute(self.route(prefix, RouteType::Unicast)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// Leaves the prefix to the host's other routes, though a wider one is captured. This outlasts the device.
    pub fn pass_by(&mut self, prefix: Prefix) -> io::Result<()> {
        self.connection.change(NewRoute(self.route(prefix, RouteType::Throw)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// Removes the prefix's route, of any kind.
    pub fn release(&mut self, prefix: Prefix) -> io::Result<()> {
        match self.connection.change(DelRoute(self.route(prefix, RouteType::Unspec)), 0) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            other => other,
        }
    }

    /// Makes open IPv6 sockets take new routes. They notice a change of rules, but not a route in another table.
    pub fn alert_sockets(&mut self) -> io::Result<()> {
        self.connection.change(NewRule(self.rule(Family::V6, OWN.into())), NLM_F_CREATE)?;
        self.connection.change(DelRule(self.rule(Family::V6, OWN.into())), 0)
    }

    /// `None` if the address is the host's own, or cannot be reached.
    pub fn way_to(&mut self, address: Address, from: Option<Address>) -> io::Result<Option<Way>> {
        let mut request = RouteMessage::default();
        if let Some(source) = from {
            request.header.source_prefix_length = source.family.width();
            request.attributes.push(RouteAttribute::Source(IpAddr::from(source).into()));
        }
        request.header.address_family = address_family(address.family);
        request.header.destination_prefix_length = address.family.width();
        let destination = RouteAttribute::Destination(IpAddr::from(address).into());
        request.attributes.extend([destination, RouteAttribute::Mark(self.layout.mark)]);
        let mut found = None;
        // Each kind of route that leads nowhere has an error of its own.
        self.connection.get(GetRoute(request), |message| found = message.parse::<RouteMessage>()).ok();
        let Some(route) = found.filter(|route| route.header.kind == RouteType::Unicast) else {
            return Ok(None);
        };
        let (mut request, mut source) = (LinkMessage::default(), None);
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Oif(index) => request.header.index = *index,
                RouteAttribute::PrefSource(address) => source = routes::address(address),
                _ => {}
            }
        }
        let LinkInfo { name, mtu, .. } = link(&mut self.connection, request)?;
        Ok(Some(Way { mtu, interface: name, source }))
    }

    /// Asks about an address near each end of the prefix, since one may be the host's own.
    fn way_into(&mut self, prefix: Prefix) -> io::Result<Option<Way>> {
        let (family, first) = (prefix.family(), prefix.first());
        let one = 1 << (128 - family.width());
        let (last, inset) =
            (prefix.last() & !(one - 1), if prefix.length() + 1 < family.width() { one } else { 0 });
        match self.way_to(Address { family, bits: first + inset }, None)? {
            None => self.way_to(Address { family, bits: last - inset }, None),
            found => Ok(found),
        }
    }

    fn route(&self, prefix: Prefix, kind: RouteType) -> RouteMessage {
        let mut route = routes::of_table(self.layout.table, prefix.family());
        (route.header.kind, route.header.protocol) = (kind, PROTOCOL);
        route.header.destination_prefix_length = prefix.length();
        let destination = RouteAttribute::Destination(IpAddr::from(prefix.address()).into());
        route.attributes.push(destination);
        route.attributes.extend((kind == RouteType::Unicast).then_some(RouteAttribute::Oif(self.device)));
        route
    }

    fn rule(&self, family: Family, from: String) -> RuleMessage {
        let mut rule = any_rule(family);
        rule.header.action = RuleAction::ToTable;
        rule.attributes.extend([
            RuleAttribute::Iifname(from),
            RuleAttribute::FwMark(0),
            RuleAttribute::FwMask(self.layout.mark),
            RuleAttribute::Table(self.layout.table),
        ]);
        rule
    }

    fn remove_rules(&mut self) {
        for &family in &self.families {
            while self.connection.change(DelRule(any_rule(family)), 0).is_ok() {}
        }
    }
}

impl Drop for Diversion {
    fn drop(&mut self) {
        self.remove_rules();
    }
}

impl Way {
    /// A strict filter drops packets from any source whose route leads to another device, such as the agent's.
    fn refusal(&self) -> Option<io::Error> {
        let name = &self.interface;
        (reverse_path_filter(name) == STRICT).then(|| {
            io::Error::other(format!(
                "{name} checks reverse paths strictly, and would drop the answers: set net.ipv4.conf.{name}.rp_filter to 2"
            ))
        })
    }
}

/// Matches the rule of an agent with any layout.
fn any_rule(family: Family) -> RuleMessage {
    let mut rule = RuleMessage::default();
    rule.header.family = address_family(family);
    rule.attributes.extend([RuleAttribute::Priority(RULE_PRIORITY), RuleAttribute::Protocol(PROTOCOL)]);
    rule
}

pub(super) fn link(connection: &mut Connection, request: LinkMessage) -> io::Result<LinkInfo> {
    let mut found = None;
    connection.get(GetLink(request), |message| found = links::device(message.payload))?;
    found.map(|device| device.info).ok_or_else(|| ErrorKind::NotFound.into())
}

/// The kernel goes by the higher of the interface's value and that for all.
pub(super) fn reverse_path_filter(interface: &str) -> u8 {
    let read = |name| fs::read_to_string(filter_setting(name)).ok()?.trim().parse().ok();
    read("all").max(read(interface)).unwrap_or(0)
}

fn filter_setting(interface: &str) -> String {
    format!("/proc/sys/net/ipv4/conf/{interface}/rp_filter")
}
