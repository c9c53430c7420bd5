//! Full-size packets cross each tunnel, with each IP version inside each.

use weir_lab::config::Delivery;
use weir_lab::{Design, Family};

use super::rig::{Rig, UPLOAD_PACKETS, stop_after_forwarding};
use super::{eventually, side_by_side};

fn with_each_outer(delivery: Delivery, test: impl Fn(&Rig) + Sync) {
    side_by_side(Family::BOTH, |outer| test(&Rig::new(Design { delivery, outer, ..Design::default() })));
}

/// The payload that makes a 1,500-byte packet.
fn full_size(family: Family) -> [Vec<u8>; 1] {
    let len = if family == Family::V4 { 1_472 } else { 1_452 };
    [(0..251).cycle().take(len).collect()]
}

/// The path MTU that the client has learnt, if any.
fn learnt_mtu(rig: &Rig, family: Family) -> Option<u16> {
    let route =
        rig.site.clients().run(&format!("ip route get {}", rig.site.server_address().ip(family))).unwrap();
    route.split_whitespace().skip_while(|&word| word != "mtu").nth(1)?.parse().ok()
}

fn tcp_discovers_the_mtu(rig: &Rig) {
    let defence = rig.defend();
    for inner in Family::BOTH {
        assert!(rig.uploads(rig.client(), inner), "{inner:?}");
        let mtu = learnt_mtu(rig, inner);
        assert!(mtu.is_some_and(|mtu| (1_400..1_500).contains(&mtu)), "{inner:?}: {mtu:?}");
    }
    stop_after_forwarding(defence, 2 * UPLOAD_PACKETS);
}

fn datagrams_arrive_whole(rig: &Rig) {
    let defence = rig.defend();
    rig.site.clients().set("net/ipv4/ip_no_pmtu_disc", "1").unwrap();
    // These small ones make every router on the way find its neighbour.
    for inner in Family::BOTH {
        eventually("a small datagram arrives", || !rig.deliver(rig.client(), inner, &[vec![0]]).is_empty());
    }

    let datagram = full_size(Family::V4);
    rig.assert_delivers(rig.client(), Family::V4, &datagram);
    assert_eq!(learnt_mtu(rig, Family::V4), None, "without DF the sender takes no part");

    // Only its sender may fragment an IPv6 packet, so the first can be answered with "too big" instead.
    let datagram = full_size(Family::V6);
    let first = rig.deliver(rig.client(), Family::V6, &datagram);
    assert!(first == datagram || learnt_mtu(rig, Family::V6).is_some(), "silently lost");
    rig.assert_delivers(rig.client(), Family::V6, &datagram);
    stop_after_forwarding(defence, 4);
}

fn uploads_cross_a_narrower_link(rig: &Rig) {
    rig.site.narrow.set_mtu(1_400).unwrap();
    let defence = rig.defend();
    for inner in Family::BOTH {
        eventually("an upload completes", || rig.uploads(rig.client(), inner));
    }
    stop_after_forwarding(defence, 2 * UPLOAD_PACKETS);
}

#[test]
#[ignore = "needs root"]
fn tcp_discovers_the_mtu_of_ipip() {
    with_each_outer(Delivery::Ipip, tcp_discovers_the_mtu);
}

#[test]
#[ignore = "needs root"]
fn tcp_discovers_the_mtu_of_udp() {
    with_each_outer(Delivery::Udp, tcp_discovers_the_mtu);
}

#[test]
#[ignore = "needs root"]
fn full_size_datagrams_cross_ipip() {
    with_each_outer(Delivery::Ipip, datagrams_arrive_whole);
}

#[test]
#[ignore = "needs root"]
fn full_size_datagrams_cross_udp() {
    with_each_outer(Delivery::Udp, datagrams_arrive_whole);
}

#[test]
#[ignore = "needs root"]
fn ipip_adapts_to_a_narrower_link_further_down() {
    with_each_outer(Delivery::Ipip, uploads_cross_a_narrower_link);
}

#[test]
#[ignore = "needs root"]
fn udp_adapts_to_a_narrower_link_further_down() {
    with_each_outer(Delivery::Udp, uploads_cross_a_narrower_link);
}
