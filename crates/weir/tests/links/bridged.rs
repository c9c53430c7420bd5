//! A bridge in each link of a bond between two LACP speakers.

use weir_lab::config::{Interfaces, Io};
use weir_lab::{Host, Link, Network};

use crate::rig::{self, CLIENTS, Ends, TENANT, eventually, ip};

const LINK: Network = Network::numbered(3);

fn between_lacp_speakers(mtu: u16) {
    let (ends, gate) = (Ends::new(mtu), Host::new("gate").unwrap());
    let Ends { client, server, .. } = &ends;
    let [first, second] =
        [("eth0", ["front0", "back0"]), ("eth1", ["front1", "back1"])].map(|(name, ports)| {
            let (link, ports) = Link::through(LINK, (client, name), (server, name), (&gate, ports)).unwrap();
            rig::set_mtu(&ports, mtu);
            link
        });
    rig::bond("both", [&first.near, &second.near], mtu);
    rig::bond("both", [&first.far, &second.far], mtu);
    let [near, far] = [(client, 1), (server, 2)]
        .map(|(host, position)| rig::address(host, &rig::vlan(host, "both", "802.1Q", 10), LINK, position));
    client.route(TENANT, far).unwrap();
    server.route(CLIENTS, near).unwrap();
    let is_whole =
        || [&first.near, &first.far, &second.near, &second.far].into_iter().all(rig::is_aggregated);
    assert!(!is_whole());

    let network =
        Interfaces { bridge: true, ..rig::interfaces(&["front0", "front1"], &["back0", "back1"], Io::Auto) };
    let daemon = rig::start(&gate, network);
    eventually("LACP agrees across the bridge", is_whole);
    rig::assert_all_carry(&ends, &[&first.far, &second.far]);
    ends.assert_uploads();

    ip(client, "link set eth0 down");
    eventually("the far member loses its link", || ip(server, "link show eth0").contains("NO-CARRIER"));
    ends.assert_filters();
    ip(client, "link set eth0 up");
    eventually("LACP takes the link back", is_whole);
    rig::assert_all_carry(&ends, &[&first.far, &second.far]);

    rig::stop(daemon, rig::best_io(mtu));
    ends.assert_passes_all();
    // LACP gives a silent partner three seconds.
    std::thread::sleep(std::time::Duration::from_secs(4));
    eventually("LACP goes on without the daemon", is_whole);
}

#[test]
#[ignore = "runs in the guest"]
fn lacp_and_vlans_cross() {
    between_lacp_speakers(1500);
}

#[test]
#[ignore = "runs in the guest"]
fn lacp_vlans_and_jumbo_frames_cross() {
    between_lacp_speakers(9000);
}
