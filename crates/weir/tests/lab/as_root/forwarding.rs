//! The gate as a router, in peacetime: each test runs with AF_XDP and with AF_PACKET.

use std::thread;
use std::time::Duration;

use weir_lab::config::{Delivery, Io};
use weir_lab::{Design, Family, Host, Link, Network, Site};

use super::rig::{Rig, stop_after_forwarding};
use super::{eventually, side_by_side};

pub(super) fn with_each_io(design: Design, test: impl Fn(&Rig) + Sync) {
    side_by_side([Io::AfXdp, Io::AfPacket], |io| test(&Rig::new(Design { io, ..design })));
}

#[test]
#[ignore = "needs root"]
fn nothing_is_lost_or_duplicated() {
    with_each_io(Design::default(), |rig| {
        let defence = rig.defend();
        let packets = rig.assert_carries(rig.client());
        let gate = stop_after_forwarding(defence, packets).gate;
        assert_eq!(
            (gate.io, gate.total_dropped(), gate.kernel_drops),
            (rig.site.design.io, 0, 0),
            "{gate:?}"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_killed_gate_starts_again_and_a_stopped_one_leaves_the_kernel_forwarding() {
    with_each_io(Design::default(), |rig| {
        drop(rig.defend());
        rig.assert_carries(rig.client());
        let defence = rig.defend();
        let packets = rig.assert_carries(rig.client());
        stop_after_forwarding(defence, packets);
        rig.assert_carries(rig.client());
    });
}

#[test]
#[ignore = "needs root"]
fn several_workers_share_several_queues() {
    with_each_io(Design { queues: 4, delivery: Delivery::Udp, ..Design::default() }, |rig| {
        let defence = rig.defend_with(|config| config.network.workers = Some(2));
        let packets = rig.assert_carries(rig.client());
        if rig.site.design.io == Io::AfXdp {
            let statistics = rig.site.gate().run(&format!("ethtool -S {}", rig.site.front.far.name)).unwrap();
            let is_busy = |line: &&str| line.contains("_xdp_redirect") && !line.ends_with(": 0");
            assert_eq!(statistics.lines().filter(is_busy).count(), 4, "{statistics}");
        }
        assert_eq!(stop_after_forwarding(defence, packets).gate.workers, 2);
    });
}

#[test]
#[ignore = "needs root"]
fn traffic_arrives_on_two_front_interfaces() {
    with_each_io(Design::default(), |rig| {
        let peer = Host::new("peer").unwrap();
        let peering =
            Link::new(Network::numbered(10), (&peer, "eth0"), (rig.site.gate(), "peering")).unwrap();
        peer.route(Network::ALL, peering.far.address).unwrap();
        let defence = rig.defend_with(|config| config.network.front.push(peering.far.name.clone()));
        let packets = rig.assert_carries(rig.client()) + rig.assert_carries(&peering.near);
        stop_after_forwarding(defence, packets);
    });
}

#[test]
#[ignore = "needs root"]
fn one_interface_serves_both_sides() {
    with_each_io(Design::default(), |rig| {
        let Site { front, back, .. } = &rig.site;
        let (internet, bottleneck) = (&front.near.host, &back.far.host);
        rig.site.gate().run(&format!("ip link delete dev {}", back.near.name)).unwrap();
        // The upstream router diverts the tenant's traffic to the gate, and passes on what comes back.
        let onward =
            Link::new(Network::numbered(10), (internet, "onward"), (bottleneck, "internet")).unwrap();
        bottleneck.route(Network::ALL, onward.near.address).unwrap();
        for (family, flag) in [(Family::V4, "-4"), (Family::V6, "-6")] {
            let (tenant, via) = (Site::TENANT.prefix(family), onward.far.address.ip(family));
            internet.run(&format!("ip route add {tenant} via {via} table 7")).unwrap();
            internet.run(&format!("ip {flag} rule add iif {} lookup 7", front.near.name)).unwrap();
        }
        let defence = rig.defend_with(|config| config.network.back.clear());
        let packets = rig.assert_carries(rig.client());
        stop_after_forwarding(defence, packets);
    });
}

#[test]
#[ignore = "needs root"]
fn the_gate_follows_a_changed_route() {
    with_each_io(Design::default(), |rig| {
        let (gate, bottleneck) = (rig.site.gate(), &rig.site.back.far.host);
        let spare = Link::new(Network::numbered(10), (gate, "spare"), (bottleneck, "spare")).unwrap();
        let defence = rig.defend_with(|config| config.network.back.push(spare.near.name.clone()));
        let before = rig.assert_carries(rig.client());
        let on_spare = || spare.far.counter("rx_packets").unwrap();
        assert!(on_spare() < before / 10);

        gate.route(Site::TENANT, spare.far.address).unwrap();
        eventually("traffic takes the new route", || {
            let start = on_spare();
            let packets = rig.assert_carries(rig.client());
            on_spare() - start >= packets
        });
        stop_after_forwarding(defence, 2 * before);
    });
}

#[test]
#[ignore = "needs root"]
fn the_gate_follows_a_changed_neighbour() {
    with_each_io(Design::default(), |rig| {
        let Link { near, far } = &rig.site.back;
        let defence = rig.defend();
        let before = rig.assert_carries(rig.client());

        // With these settings the router announces its new address, as after a failover.
        far.host.set(&format!("net/ipv4/conf/{}/arp_notify", far.name), "1").unwrap();
        far.host.set(&format!("net/ipv6/conf/{}/ndisc_notify", far.name), "1").unwrap();
        far.host.run(&format!("ip link set dev {} address 02:00:00:ff:ff:ff", far.name)).unwrap();
        eventually("the gate's kernel knows the new address", || {
            let table = near.host.run("ip neighbour").unwrap();
            let knows = |ip| {
                table.lines().any(|line| line.starts_with(&format!("{ip} ")) && line.contains("ff:ff:ff"))
            };
            Family::BOTH.map(|family| far.address.ip(family)).into_iter().all(knows)
        });
        let after = rig.assert_carries(rig.client());
        stop_after_forwarding(defence, before + after);
    });
}

#[test]
#[ignore = "needs root"]
fn idle_daemons_use_almost_no_processor_time() {
    const IDLE: Duration = Duration::from_secs(2);
    with_each_io(Design { delivery: Delivery::Udp, ..Design::default() }, |rig| {
        let defence = rig.defend();
        let packets = rig.assert_carries(rig.client());
        let daemons = [&defence.gate, defence.grantor.as_ref().unwrap()];
        let used = || daemons.map(|daemon| daemon.process.cpu_time().unwrap()).iter().sum::<Duration>();
        let before = used();
        thread::sleep(IDLE);
        let spent = used() - before;
        assert!(spent < IDLE / 10, "{spent:?}");
        stop_after_forwarding(defence, packets);
    });
}
