//! A device's own settings.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{DelAddress, NewAddress, SetLink};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use netlink_packet_route::link::{LinkAttribute, LinkFlags};
use weir_wire::Address;

use super::diversion::link;
use crate::netlink::connection::{Connection, address_family};
use crate::netlink::links;

const QUEUED_PACKETS: u32 = 1000;

pub struct Device {
    connection: Connection,
    pub(super) index: u32,
}

impl Device {
    pub fn open(name: &str) -> io::Result<Self> {
        let mut connection = Connection::open()?;
        let index = link(&mut connection, links::request(0, LinkAttribute::IfName(name.into())))?.index;
        Ok(Self { connection, index })
    }

    pub fn raise(&mut self, mtu: u32) -> io::Result<()> {
        let mut request = links::request(self.index, LinkAttribute::Mtu(mtu));
        request.attributes.push(LinkAttribute::TxQueueLen(QUEUED_PACKETS));
        (request.header.flags, request.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.connection.change(SetLink(request), 0)
    }

    pub fn assign(&mut self, address: Address, prefix_len: u8) -> io::Result<()> {
        self.connection.change(NewAddress(self.message(address, prefix_len)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// For an address without a prefix.
    pub fn withdraw(&mut self, address: Address) -> io::Result<()> {
        self.connection.change(DelAddress(self.message(address, address.family.width())), 0)
    }

    fn message(&self, address: Address, prefix_len: u8) -> AddressMessage {
        let (mut message, ip) = (AddressMessage::default(), IpAddr::from(address));
        message.header.family = address_family(address.family);
        (message.header.index, message.header.prefix_len) = (self.index, prefix_len);
        message.header.flags = AddressHeaderFlags::Nodad;
        message.header.scope = if ip.is_loopback() { AddressScope::Host } else { AddressScope::Universe };
        message.attributes.push(AddressAttribute::Local(ip));
        message
    }
}
