//! Gives a host addresses that a gate has lent it, on a TUN device, and leads what it sends from them back there.
//!
//! The addresses and routes end with the device. A process that is killed leaves its rules, which then find an empty table.

use std::io::{self, ErrorKind};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{self, DelRule, NewAddress, NewRoute, NewRule, SetLink};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    AfSpecInet, AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InetDevConf, LinkAttribute, LinkFlags,
};
use netlink_packet_route::route::{RouteAttribute, RouteType};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use weir_wire::{Address, Family};

use super::diversion::{STRICT, link, reverse_path_filter};
use crate::netlink::connection::{Connection, address_family, tolerate};
use crate::netlink::links;
use crate::netlink::routes::{self, PROTOCOL};

/// `AF_PACKET` adds an interface's index to this, and none has zero.
const TABLE: u32 = 870_000_000;
/// After an agent's rule, so that its packets come this way once they have their shim.
const RULE_PRIORITY: u32 = 5260;
const QUEUED_PACKETS: u32 = 2000;
const LOOSE: i32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lent {
    pub address: Address,
    /// Whether packets from it go to the device, instead of by the host's routes.
    pub is_diverted: bool,
}

/// Dropping it removes the rules.
pub struct Lodging {
    connection: Connection,
    device: u32,
    lent: Vec<Lent>,
    mtu: u16,
}

impl Lodging {
    /// Make a [`super::Tun`] of this name first.
    pub const DEVICE: &str = "weir-lent";
    /// Below this the kernel would take IPv6 off the device.
    pub const LEAST_MTU: u16 = 1280;

    /// Brings the device up, and replaces the rules that a killed daemon has left.
    pub fn start(lent: Vec<Lent>) -> io::Result<Self> {
        let mut connection = Connection::open()?;
        let device =
            link(&mut connection, links::request(0, LinkAttribute::IfName(Self::DEVICE.into())))?.index;
        let mut lodging = Self { connection, device, lent, mtu: 0 };
        lodging.remove_rules();
        // Without a link-local address it solicits no routers. This fails where there is no IPv6.
        lodging.set_family(AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)])).ok();
        lodging.set_mtu(Self::LEAST_MTU)?;
        let mut request = links::request(device, LinkAttribute::TxQueueLen(QUEUED_PACKETS));
        (request.header.flags, request.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        lodging.connection.change(SetLink(request), 0)?;
        lodging.mend().map(|()| lodging)
    }

    /// Adds whatever is missing. Network managers remove rules that they do not know, and udev sets new devices' filters.
    pub fn mend(&mut self) -> io::Result<()> {
        if reverse_path_filter(Self::DEVICE) == STRICT {
            let mut settings = InetDevConf::default();
            settings.rp_filter = LOOSE;
            self.set_family(AfSpecUnspec::Inet(vec![AfSpecInet::DevConfRequest(settings)]))?;
        }
        for Lent { address, is_diverted } in self.lent.clone() {
            let mut message = AddressMessage::default();
            (message.header.family, message.header.index) = (address_family(address.family), self.device);
            (message.header.prefix_len, message.header.flags) =
                (address.family.width(), AddressHeaderFlags::Nodad);
            message.attributes.push(AddressAttribute::Local(address.into()));
            self.add(NewAddress(message))?;
            if is_diverted {
                let mut route = routes::of_table(TABLE, address.family);
                (route.header.kind, route.header.protocol) = (RouteType::Unicast, PROTOCOL);
                route.attributes.push(RouteAttribute::Oif(self.device));
                self.add(NewRoute(route))?;
                let mut rule = any_rule(address.family);
                (rule.header.action, rule.header.src_len) = (RuleAction::ToTable, address.family.width());
                rule.attributes.extend([RuleAttribute::Source(address.into()), RuleAttribute::Table(TABLE)]);
                self.add(NewRule(rule))?;
            }
        }
        Ok(())
    }

    /// Open connections follow it.
    pub fn set_mtu(&mut self, mtu: u16) -> io::Result<()> {
        let mtu = mtu.max(Self::LEAST_MTU);
        if std::mem::replace(&mut self.mtu, mtu) == mtu {
            return Ok(());
        }
        self.connection.change(SetLink(links::request(self.device, LinkAttribute::Mtu(mtu.into()))), 0)
    }

    /// Unlike `/proc/sys`, this is open to a service that may change no kernel tunables.
    fn set_family(&mut self, settings: AfSpecUnspec) -> io::Result<()> {
        let request = links::request(self.device, LinkAttribute::AfSpecUnspec(vec![settings]));
        self.connection.change(SetLink(request), 0)
    }

    fn add(&mut self, request: RouteNetlinkMessage) -> io::Result<()> {
        tolerate(self.connection.change(request, NLM_F_CREATE | NLM_F_EXCL), ErrorKind::AlreadyExists)
    }

    fn remove_rules(&mut self) {
        for family in [Family::V4, Family::V6] {
            while self.connection.change(DelRule(any_rule(family)), 0).is_ok() {}
        }
    }
}

impl Drop for Lodging {
    fn drop(&mut self) {
        self.remove_rules();
    }
}

fn any_rule(family: Family) -> RuleMessage {
    let mut rule = RuleMessage::default();
    rule.header.family = address_family(family);
    rule.attributes.extend([RuleAttribute::Priority(RULE_PRIORITY), RuleAttribute::Protocol(PROTOCOL)]);
    rule
}
