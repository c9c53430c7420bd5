//! Links and their addresses.

use std::collections::BTreeMap;
use std::io;

use netlink_packet_core::{NlasIterator, ParseableParametrized};
use netlink_packet_route::RouteNetlinkMessage::{GetAddress, GetLink, SetLink};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    self, BondPortState, InfoBondPort, InfoData, InfoKind, InfoPortData, InfoVlan, LinkAttribute, LinkFlags,
    LinkHeader, LinkLayerType, LinkMessage, LinkXdp, Prop, XdpAttached,
};
use weir_wire::Address;

use super::connection::Connection;
use super::{LinkInfo, Vlan};

const LINK_HEADER_LEN: usize = 16;
const DUMP_ATTEMPTS: usize = 8;

/// A link, with what matters when it is opened as a port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Device {
    pub(crate) info: LinkInfo,
    pub(crate) is_ethernet: bool,
    pub(crate) kind: Option<InfoKind>,
    pub(crate) master: Option<u32>,
    /// A bond's member that must not send: a backup, or one that LACP has not agreed on.
    pub(crate) stands_by: bool,
    pub(crate) xdp_program: Option<u32>,
    pub(crate) xdp_is_generic: bool,
    pub(crate) alternative_names: Vec<String>,
}

/// A request about one link.
pub(crate) fn request(index: u32, attribute: LinkAttribute) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message.attributes.push(attribute);
    message
}

pub(crate) fn set_flag(connection: &mut Connection, index: u32, flag: LinkFlags, on: bool) -> io::Result<()> {
    let mut message = LinkMessage::default();
    (message.header.index, message.header.change_mask) = (index, flag);
    message.header.flags.set(flag, on);
    connection.change(SetLink(message), 0)
}

/// By index.
pub(crate) fn dump(connection: &mut Connection) -> io::Result<BTreeMap<u32, Device>> {
    let (mut devices, mut addresses) = (BTreeMap::new(), Vec::new());
    for _ in 0..DUMP_ATTEMPTS {
        devices.clear();
        addresses.clear();
        let links_whole = connection.dump(GetLink(LinkMessage::default()), |message| {
            devices.extend(device(message.payload).map(|device| (device.info.index, device)));
        })?;
        let addresses_whole = connection.dump(GetAddress(AddressMessage::default()), |message| {
            addresses.extend(message.parse::<AddressMessage>());
        })?;
        if links_whole && addresses_whole {
            break;
        }
    }
    let lesser = AddressHeaderFlags::Secondary
        | AddressHeaderFlags::Deprecated
        | AddressHeaderFlags::Tentative
        | AddressHeaderFlags::Dadfailed;
    addresses
        .sort_by_key(|address| (u8::from(address.header.scope), address.header.flags.intersects(lesser)));
    for message in addresses {
        if let Some(device) = devices.get_mut(&message.header.index) {
            device.info.addresses.extend(local_address(&message));
        }
    }
    Ok(devices)
}

/// Of the link that a message is about.
pub(super) fn index(payload: &[u8]) -> Option<u32> {
    LinkHeader::parse(payload).ok().map(|header| header.index)
}

pub(crate) fn device(payload: &[u8]) -> Option<Device> {
    let header = LinkHeader::parse(payload).ok()?;
    let mut device =
        Device { is_ethernet: header.link_layer_type == LinkLayerType::Ether, ..Device::default() };
    device.info.index = header.index;
    device.info.up = header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
    let (mut parent, mut parent_is_elsewhere, mut tag) = (None, false, None);
    // One at a time, so that an attribute that a newer kernel has changed does not hide the link.
    let attributes = NlasIterator::new(payload.get(LINK_HEADER_LEN..)?)
        .map_while(Result::ok)
        .filter_map(|nla| LinkAttribute::parse_with_param(&nla, header.interface_family).ok());
    for attribute in attributes {
        match attribute {
            LinkAttribute::IfName(name) => device.info.name = name,
            LinkAttribute::Address(mac) => device.info.mac = mac.try_into().unwrap_or_default(),
            LinkAttribute::Mtu(mtu) => device.info.mtu = mtu,
            LinkAttribute::Controller(master) => device.master = Some(master),
            LinkAttribute::Link(index) => parent = Some(index),
            LinkAttribute::LinkNetNsId(_) => parent_is_elsewhere = true,
            LinkAttribute::Xdp(xdp) => {
                device.xdp_program = xdp.iter().find_map(program_id);
                device.xdp_is_generic = xdp.contains(&LinkXdp::Attached(XdpAttached::SocketBuffer));
            }
            LinkAttribute::PropList(properties) => {
                device.alternative_names = properties.into_iter().filter_map(alternative_name).collect();
            }
            LinkAttribute::LinkInfo(details) => {
                for detail in details {
                    match detail {
                        link::LinkInfo::Kind(kind) => device.kind = Some(kind),
                        link::LinkInfo::Data(InfoData::Vlan(vlan)) => tag = Some(vlan),
                        link::LinkInfo::PortData(InfoPortData::BondPort(member)) => {
                            device.stands_by =
                                member.contains(&InfoBondPort::BondPortState(BondPortState::Backup));
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    device.info.vlan =
        parent.filter(|_| !parent_is_elsewhere).zip(tag).map(|(parent, tag)| vlan(parent, &tag));
    Some(device)
}

fn vlan(parent: u32, details: &[InfoVlan]) -> Vlan {
    let mut vlan = Vlan { parent, id: 0, ethertype: libc::ETH_P_8021Q as u16 };
    for detail in details {
        match *detail {
            InfoVlan::Id(id) => vlan.id = id,
            InfoVlan::Protocol(protocol) => vlan.ethertype = protocol.into(),
            _ => {}
        }
    }
    vlan
}

fn program_id(xdp: &LinkXdp) -> Option<u32> {
    match *xdp {
        LinkXdp::ProgId(id) | LinkXdp::DrvProgId(id) | LinkXdp::SkbProgId(id) => Some(id),
        _ => None,
    }
}

fn alternative_name(property: Prop) -> Option<String> {
    if let Prop::AltIfName(name) = property { Some(name) } else { None }
}

/// Where both attributes are present, `Address` is the far end of a point-to-point link.
pub(super) fn local_address(message: &AddressMessage) -> Option<Address> {
    let mut found = None;
    for attribute in &message.attributes {
        match *attribute {
            AddressAttribute::Local(address) => return Some(address.into()),
            AddressAttribute::Address(address) => found = Some(address.into()),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::Emitable;
    use netlink_packet_route::link::VlanProtocol;

    use super::*;

    #[test]
    fn a_vlan_device_names_its_parent_and_tag() {
        let tag = vec![InfoVlan::Protocol(VlanProtocol::Ieee8021Ad), InfoVlan::Id(70)];
        let details = vec![link::LinkInfo::Kind(InfoKind::Vlan), link::LinkInfo::Data(InfoData::Vlan(tag))];
        let mut message = LinkMessage::default();
        message.attributes = vec![LinkAttribute::LinkInfo(details), LinkAttribute::Link(3)];
        let mut payload = vec![0; message.buffer_len()];
        message.emit(&mut payload);
        assert_eq!(device(&payload).unwrap().info.vlan, Some(Vlan { parent: 3, id: 70, ethertype: 0x88a8 }));
    }
}
