//! The shield's routing rules and tables. The kernel alone keeps their state, so any process can work on them.
//!
//! Each device by which a port's packets come in has a rule that does nothing. The shield is raised while that
//! rule has a twin that leads to the port's table, so it rises and falls at once, however large the table.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{
    self, DelRoute, DelRule, GetRoute, GetRule, NewRoute, NewRule,
};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use weir_wire::{Family, Prefix};

use crate::netlink::connection::{Connection, address_family, tolerate};
use crate::netlink::routes::{self, PROTOCOL};
use crate::ports::Error;

/// A port's table is this plus its interface index.
const FIRST_TABLE: u32 = 870_000_000;
const RULE_PRIORITY: u32 = 1;
const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

/// A port is given by its interface index.
pub(in crate::ports) struct Rules(Connection);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    port: u32,
    family: Family,
    incoming: String,
    is_active: bool,
}

impl Rules {
    pub(in crate::ports) fn open() -> io::Result<Self> {
        Connection::open().map(Self)
    }

    /// Those that have a shield, raised or not.
    pub(in crate::ports) fn ports(&mut self) -> io::Result<BTreeSet<u32>> {
        Ok(self.list()?.iter().map(|rule| rule.port).collect())
    }

    pub(in crate::ports) fn set_raised(&mut self, port: u32, raised: bool) -> io::Result<()> {
        let (active, idle): (BTreeSet<_>, _) = self.of(port)?.partition(|rule| rule.is_active);
        let twins = idle.into_iter().filter(|_| raised).map(|rule| Rule { is_active: true, ..rule });
        self.replace(&active, &twins.collect())
    }

    pub(in crate::ports) fn clear(&mut self, port: u32) -> io::Result<()> {
        self.set_raised(port, false)?;
        self.set_blackholes(port, BTreeSet::new())?;
        self.set_entrances(port, &BTreeSet::new(), &[])
    }

    /// This takes effect with the next [`set_raised`](Self::set_raised).
    pub(super) fn set_entrances(
        &mut self,
        port: u32,
        families: &BTreeSet<Family>,
        devices: &[String],
    ) -> io::Result<()> {
        let idle = self.of(port)?.filter(|rule| !rule.is_active).collect();
        let rules = |&family| {
            devices.iter().map(move |name| Rule { port, family, incoming: name.clone(), is_active: false })
        };
        self.replace(&idle, &families.iter().flat_map(rules).collect())
    }

    pub(super) fn set_blackholes(&mut self, port: u32, wanted: BTreeSet<Prefix>) -> io::Result<()> {
        let mut present = BTreeSet::new();
        for family in FAMILIES {
            let dumped = self.0.dump(GetRoute(routes_of(port, family)), |message| {
                present.extend(message.parse().and_then(|route| routes::prefix(&route, family)));
            });
            tolerate(dumped.map(drop), io::ErrorKind::NotFound)?;
        }
        wanted.difference(&present).try_for_each(|&prefix| self.add(NewRoute(blackhole(port, prefix))))?;
        present
            .difference(&wanted)
            .try_for_each(|&prefix| self.0.change(DelRoute(blackhole(port, prefix)), 0))
    }

    /// Another process may be making the same change.
    fn replace(&mut self, present: &BTreeSet<Rule>, wanted: &BTreeSet<Rule>) -> io::Result<()> {
        wanted.difference(present).try_for_each(|rule| self.add(NewRule(rule.message())))?;
        let remove =
            |rule: &Rule| tolerate(self.0.change(DelRule(rule.message()), 0), io::ErrorKind::NotFound);
        present.difference(wanted).try_for_each(remove)
    }

    fn add(&mut self, request: RouteNetlinkMessage) -> io::Result<()> {
        tolerate(self.0.change(request, NLM_F_CREATE | NLM_F_EXCL), io::ErrorKind::AlreadyExists)
    }

    fn of(&mut self, port: u32) -> io::Result<impl Iterator<Item = Rule> + use<>> {
        Ok(self.list()?.into_iter().filter(move |rule| rule.port == port))
    }

    fn list(&mut self) -> io::Result<Vec<Rule>> {
        let mut rules = Vec::new();
        self.0.dump(GetRule(RuleMessage::default()), |message| {
            rules.extend(message.parse().and_then(Rule::parse));
        })?;
        Ok(rules)
    }
}

impl Rule {
    fn message(&self) -> RuleMessage {
        let mut message = RuleMessage::default();
        message.header.family = address_family(self.family);
        message.header.action = if self.is_active { RuleAction::ToTable } else { RuleAction::Nop };
        message.attributes = vec![
            RuleAttribute::Priority(RULE_PRIORITY),
            RuleAttribute::Iifname(self.incoming.clone()),
            RuleAttribute::Table(table(self.port)),
            RuleAttribute::Protocol(PROTOCOL),
        ];
        message
    }

    fn parse(message: RuleMessage) -> Option<Self> {
        let (mut port, mut incoming, mut is_ours) = (None, None, false);
        for attribute in message.attributes {
            match attribute {
                RuleAttribute::Table(table) => port = table.checked_sub(FIRST_TABLE),
                RuleAttribute::Iifname(name) => incoming = Some(name),
                RuleAttribute::Protocol(protocol) => is_ours = protocol == PROTOCOL,
                _ => {}
            }
        }
        let family = FAMILIES.into_iter().find(|&family| address_family(family) == message.header.family)?;
        let is_active = message.header.action == RuleAction::ToTable;
        is_ours.then_some(Self { port: port?, family, incoming: incoming?, is_active })
    }
}

pub(super) fn table(port: u32) -> u32 {
    FIRST_TABLE.wrapping_add(port)
}

pub(super) fn failed(error: io::Error) -> Error {
    Error::system("set the routing rules that keep the kernel from forwarding the gate's packets", &error)
}

fn blackhole(port: u32, prefix: Prefix) -> RouteMessage {
    let mut message = routes_of(port, prefix.family());
    message.header.destination_prefix_length = prefix.length();
    message.attributes.push(RouteAttribute::Destination(RouteAddress::from(IpAddr::from(prefix.address()))));
    message
}

fn routes_of(port: u32, family: Family) -> RouteMessage {
    let mut message = routes::of_table(table(port), family);
    message.header.kind = RouteType::BlackHole;
    message.header.protocol = PROTOCOL;
    message
}
