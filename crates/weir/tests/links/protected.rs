//! `weir protect` on a server's stacked devices.

use weir_lab::{Link, Network, Process};

use crate::rig::{self, CLIENTS, Ends, TENANT, eventually};

#[test]
#[ignore = "runs in the guest"]
fn on_the_members_of_an_lacp_bond_with_a_vlan() {
    let ends = Ends::new(1500);
    let Ends { client, server, mtu } = &ends;
    let [one, other] = ["eth0", "eth1"]
        .map(|name| Link::bare(Network::numbered(3), (client, name), (server, name)).unwrap());
    for members in [[&one.near, &other.near], [&one.far, &other.far]] {
        rig::bond("bond", members, *mtu);
        rig::vlan(&members[0].host, "bond", "802.1Q", 10);
    }
    let [router, own] = [(client, 3), (server, 4)]
        .map(|(host, position)| rig::address(host, "bond.10", Network::numbered(3), position));
    client.route(TENANT, own).unwrap();
    server.route(CLIENTS, router).unwrap();
    server
        .run_for_both(|family| format!("ip address add {} dev bond.10", TENANT.address(1).ip(family)))
        .unwrap();
    eventually("LACP agrees on both links", || [&one.far, &other.far].into_iter().all(rig::is_aggregated));

    rig::write_rules(server);
    let mut command = server.command(rig::WEIR);
    let mut weir =
        Process::spawn("weir", command.args(["protect", "eth0", "eth1", "--enforce", "--rules", "rules"]))
            .unwrap();
    eventually("it is ready", || weir.ensure_running().map(|()| weir.logged(&["ready"])).unwrap().is_some());
    rig::assert_all_carry(&ends, &[&one.far, &other.far]);
    ends.assert_uploads();
    drop(weir);
    ends.assert_passes_all();
}
