//! The redundant pair of `docs/bridge.md`: two routers with BIRD, and a bridge in each of two links between them.

use nix::sys::signal::Signal;
use weir_lab::config::{Interfaces, Io, OnFailure};
use weir_lab::{Bird, Family, Host, Link, Network, Port};

use crate::rig::{self, CLIENTS, Ends, TENANT, eventually, ip};

/// `ends` has this router's port and its neighbour's, first on the main link.
fn bird(ends: [(&Port, &Port); 2], own: Network, [own_as, peer_as]: [u32; 2]) -> Bird {
    let mut config = format!(
        "router id {};
         protocol device {{}}
         protocol bfd {{ interface \"*\" {{ interval 100 ms; multiplier 3; }}; }}\n",
        ends[0].0.address.ip(Family::V4)
    );
    for (family, v) in [(Family::V4, 4), (Family::V6, 6)] {
        let prefix = own.prefix(family);
        config += &format!(
            "protocol static {{ ipv{v}; route {prefix} unreachable; }}
             protocol kernel {{ ipv{v} {{ export where source = RTS_BGP; }}; }}\n"
        );
        for ((port, peer), preference) in ends.into_iter().zip([200, 100]) {
            let [port, peer] = [port, peer].map(|end| end.address.ip(family));
            config += &format!(
                "protocol bgp {{
                   local {port} as {own_as}; neighbor {peer} as {peer_as}; bfd; ttl security;
                   connect delay time 1; connect retry time 2; error wait time 1,2; default bgp_local_pref {preference};
                   ipv{v} {{ import all; export where source = RTS_STATIC; }};
                 }}\n"
            );
        }
    }
    Bird::start(&ends[0].0.host, &config).unwrap()
}

#[test]
#[ignore = "runs in the guest"]
fn bfd_moves_traffic_from_a_failed_bridge_to_the_other() {
    let ends = Ends::new(1500);
    let [(main, main_gate), (spare, spare_gate)] = [(3, "main"), (4, "spare")].map(|(number, name)| {
        let (gate, network) = (Host::new(name).unwrap(), Network::numbered(number));
        let link =
            Link::through(network, (&ends.client, name), (&ends.server, name), (&gate, ["front", "back"]));
        (link.unwrap().0, gate)
    });
    let network = Interfaces {
        bridge: true,
        on_failure: Some(OnFailure::Cut),
        hang_timeout: None,
        ..rig::interfaces(&["front"], &["back"], Io::Auto)
    };
    let (mut first, second) =
        (rig::start(&main_gate, network.clone()), rig::start(&spare_gate, network.clone()));
    let birds = [
        bird([(&main.near, &main.far), (&spare.near, &spare.far)], CLIENTS, [64_496, 64_497]),
        bird([(&main.far, &main.near), (&spare.far, &spare.near)], TENANT, [64_497, 64_496]),
    ];
    // BGP's own hold time is four minutes, which is longer than this waits.
    let assert_goes_by = |link: &str| {
        let leads = |(host, to): (&Host, Network), family| {
            let version = if family == Family::V4 { 4 } else { 6 };
            ip(host, &format!("-{version} route show {}", to.prefix(family))).contains(link)
        };
        let ways = [(&ends.client, TENANT), (&ends.server, CLIENTS)];
        eventually(link, || {
            ways.into_iter().all(|way| Family::BOTH.into_iter().all(|family| leads(way, family)))
        });
        ends.assert_filters();
    };
    let assert_bfd_is_up = || {
        let is_up = |bird: &Bird| bird.ask("show bfd sessions").unwrap().matches(" Up ").count() == 4;
        eventually("BFD is up on both links", || birds.iter().all(is_up));
    };
    assert_goes_by("main");
    assert_bfd_is_up();

    first.process.signal(Signal::SIGSTOP).unwrap();
    assert_goes_by("spare");
    first.process.signal(Signal::SIGCONT).unwrap();
    assert_goes_by("main");
    assert_bfd_is_up();

    drop(first);
    assert_goes_by("spare");
    let first = rig::start(&main_gate, network);
    assert_goes_by("main");
    [first, second].into_iter().for_each(|daemon| rig::stop(daemon, Io::AfXdp));
}
