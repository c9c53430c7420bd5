//! A gate that routes between stacked devices.

use weir_lab::config::Io;
use weir_lab::{Daemon, Family, Host, Link, Network};

use crate::rig::{self, CLIENTS, Ends, TENANT, eventually, ip};

const OUTER: Network = Network::numbered(3);
const INNER: Network = Network::numbered(4);

/// Gives addresses and routes to the devices of the client, the gate's front, its back, and the server.
fn number(ends: &Ends, gate: &Host, [client, front, back, server]: [&str; 4]) {
    let (last, own) = (rig::address(&ends.client, client, OUTER, 1), rig::address(gate, front, OUTER, 2));
    ends.client.route(TENANT, own).unwrap();
    gate.route(CLIENTS, last).unwrap();
    let (own, next) = (rig::address(gate, back, INNER, 1), rig::address(&ends.server, server, INNER, 2));
    gate.route(TENANT, next).unwrap();
    ends.server.route(CLIENTS, own).unwrap();
}

/// A bond of two links on each side, and a VLAN on each bond. Returns the links behind the gate.
fn bonded(ends: &Ends, gate: &Host) -> [Link; 2] {
    let outer =
        ["front0", "front1"].map(|name| Link::bare(OUTER, (&ends.client, name), (gate, name)).unwrap());
    let inner = ["back0", "back1"].map(|name| Link::bare(INNER, (gate, name), (&ends.server, name)).unwrap());
    for (name, [one, other]) in [("front", &outer), ("back", &inner)] {
        for members in [[&one.near, &other.near], [&one.far, &other.far]] {
            rig::bond(name, members, ends.mtu);
            rig::vlan(&members[0].host, name, "802.1Q", if name == "front" { 10 } else { 20 });
        }
    }
    number(ends, gate, ["front.10", "front.10", "back.20", "back.20"]);
    let members = || outer.iter().chain(&inner).flat_map(|link| [&link.near, &link.far]);
    eventually("LACP agrees on all links", || members().all(rig::is_aggregated));
    inner
}

fn on_members(mtu: u16) {
    let (ends, gate) = (Ends::new(mtu), Host::router("gate").unwrap());
    let [first, second] = bonded(&ends, &gate);
    let daemon = rig::start(&gate, rig::interfaces(&["front0", "front1"], &["back0", "back1"], Io::Auto));
    rig::assert_all_carry(&ends, &[&first.far, &second.far]);
    ends.assert_uploads();

    // The link keeps its carrier, so only LACP can tell that it leads nowhere.
    ip(&ends.server, "link set back0 nomaster");
    ip(&ends.server, "link set back0 arp off up");
    ends.server.set("net/ipv6/conf/back0/disable_ipv6", "1").unwrap();
    eventually("LACP gives the link up", || !rig::is_aggregated(&first.near));
    ends.assert_filters();
    ip(&ends.server, "link set back0 down");
    ip(&ends.server, "link set back0 master back");
    eventually("LACP takes the link back", || [&first.near, &first.far].into_iter().all(rig::is_aggregated));
    rig::assert_all_carry(&ends, &[&first.far, &second.far]);

    ip(&ends.client, "link set front0 down");
    ip(&ends.server, "link set back1 down");
    ends.assert_filters();
    rig::stop(daemon, rig::best_io(mtu));
    ends.assert_passes_all();
}

#[test]
#[ignore = "runs in the guest"]
fn on_the_members_of_lacp_bonds_with_vlans() {
    on_members(1500);
}

#[test]
#[ignore = "runs in the guest"]
fn on_the_members_of_lacp_bonds_with_vlans_and_jumbo_frames() {
    on_members(9000);
}

#[test]
#[ignore = "runs in the guest"]
fn on_a_bond_or_a_vlan_device_itself_by_af_packet() {
    let (ends, gate) = (Ends::new(9000), Host::router("gate").unwrap());
    let [first, second] = bonded(&ends, &gate);
    let start = |front, back, reason| {
        let daemon = rig::start(&gate, rig::interfaces(&[front], &[back], Io::Auto));
        assert!(daemon.process.logged(&["AF_PACKET", reason]).is_some());
        daemon
    };
    // The kernel sends all frames that come to a bond with their tags by one member.
    let daemon = start("front", "back", "is a bond");
    ends.assert_filters();
    rig::stop(daemon, Io::AfPacket);

    let daemon = start("front.10", "back.20", "is a VLAN device");
    rig::assert_all_carry(&ends, &[&first.far, &second.far]);
    rig::stop(daemon, Io::AfPacket);
}

#[test]
#[ignore = "runs in the guest"]
fn from_one_vlan_tag_to_two() {
    for mtu in [1500, 9000] {
        let (ends, gate) = (Ends::new(mtu), Host::router("gate").unwrap());
        let outer = Link::bare(OUTER, (&ends.client, "outer"), (&gate, "outer")).unwrap();
        let inner = Link::bare(INNER, (&gate, "inner"), (&ends.server, "inner")).unwrap();
        let ports = [&outer.near, &outer.far, &inner.near, &inner.far];
        rig::set_mtu(ports, mtu + 8);
        let devices = ports.map(|port| {
            let service = rig::vlan(&port.host, &port.name, "802.1ad", 7);
            let device =
                if port.name == "outer" { service } else { rig::vlan(&port.host, &service, "802.1Q", 5) };
            ip(&port.host, &format!("link set dev {device} mtu {mtu}"));
            device
        });
        number(&ends, &gate, devices.each_ref().map(String::as_str));
        let daemon = rig::start(&gate, rig::interfaces(&["outer"], &["inner"], Io::Auto));
        ends.assert_filters();
        ends.assert_uploads();
        rig::stop(daemon, rig::best_io(mtu));
    }
}

#[test]
#[ignore = "runs in the guest"]
fn in_gre_to_a_linux_router() {
    for (outer, kind) in [(Family::V4, "gre"), (Family::V6, "ip6gre")] {
        let (ends, gate) = (Ends::new(1400), Host::router("gate").unwrap());
        Link::bare(OUTER, (&ends.client, "front"), (&gate, "front")).unwrap();
        Link::bare(INNER, (&gate, "back"), (&ends.server, "back")).unwrap();
        number(&ends, &gate, ["front", "front", "back", "back"]);
        gate.swallow(TENANT).unwrap();
        let [source, router] = [1, 2].map(|position| INNER.address(position).ip(outer));
        ip(&ends.server, &format!("link add clean up type {kind} local {router} remote {source}"));
        rig::write_rules(&gate);
        let (prefixes, network) =
            (Family::BOTH.map(|family| TENANT.prefix(family)), "front = ['front']\nback = ['back']");
        let config = format!(
            "[network]\n{network}\nhang_timeout = '60s'\n[admission]\nflows = 1024
             [[tenant]]\nname = 'web'\nprefixes = {prefixes:?}\nlink = '1gbit'\nrules = 'rules'\nadmission = 'off'
             delivery = 'gre'\nsource = '{source}'\nrouter = '{router}'"
        );
        gate.write("weir.toml", config.as_bytes()).unwrap();
        let _daemon = Daemon::start_as_configured(rig::WEIR.as_ref(), &gate).unwrap();
        ends.assert_filters();
        ends.assert_uploads();
    }
}
