//! Routing, the TTL, and packets that are too large.

use etherparse::defrag::IpDefragPool;
use etherparse::{Icmpv4Type, Icmpv6Type, NetSlice, SlicedPacket, TransportSlice, icmpv4};
use weir_engine::{Enforcement, Event, Interface, Neighbour, Network, NextHop, Volume};
use weir_wire::Address;

use crate::harness::*;
use crate::packets::*;

fn router() -> Node {
    Node::new(settings(1, [1, 3].map(|n| tenant(n, Enforcement::Never)).into()))
}

fn tagged(mut frame: Vec<u8>, tags: &[u8]) -> Vec<u8> {
    frame.splice(12..12, tags.iter().copied());
    frame
}

/// The MTU in an ICMP error, or `None` for "time exceeded". The error must be sound and quote the packet.
fn read_error(frame: &[u8], about: Udp) -> Option<usize> {
    assert_eq!((&frame[..12], outer(frame).1), ([CLIENT_MAC, OWN_MAC].as_flattened(), about.src));
    let sliced = SlicedPacket::from_ethernet(frame).unwrap();
    let (mtu, quote) = match (sliced.net.unwrap(), sliced.transport.unwrap()) {
        (_, TransportSlice::Icmpv4(icmp)) => {
            assert_eq!(icmp.checksum(), icmp.icmp_type().calc_checksum(icmp.payload()));
            match icmp.icmp_type() {
                Icmpv4Type::DestinationUnreachable(icmpv4::DestUnreachableHeader::FragmentationNeeded {
                    next_hop_mtu,
                }) => (Some(next_hop_mtu.into()), icmp.payload()),
                Icmpv4Type::TimeExceeded(_) => (None, icmp.payload()),
                other => panic!("{other:?}"),
            }
        }
        (NetSlice::Ipv6(ip), TransportSlice::Icmpv6(icmp)) => {
            assert!(icmp.is_checksum_valid(ip.header().source(), ip.header().destination()));
            match icmp.icmp_type() {
                Icmpv6Type::PacketTooBig { mtu } => (Some(mtu as usize), icmp.payload()),
                Icmpv6Type::TimeExceeded(_) => (None, icmp.payload()),
                other => panic!("{other:?}"),
            }
        }
        other => panic!("{other:?}"),
    };
    assert!(quote.len() >= 548 && about.frame()[14..].starts_with(quote));
    mtu
}

#[test]
fn a_routed_packet_changes_only_its_link_header_and_ttl() {
    for pair in PAIRS {
        let (mut gate, packet) = (router(), Udp { length: 48, tos: 0xb9, ..udp(pair) });
        gate.receive(&[[tagged(packet.frame(), &[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2]), vec![0xff; 9]].concat()]);
        let expected = [&NEXT_MAC[..], &OWN_MAC, &Udp { ttl: 63, ..packet }.frame()[12..]].concat();
        assert_eq!(gate.world.sent, [(1, expected)]);
        assert_eq!(gate.stop(), []);
    }
}

#[test]
fn an_expired_packet_is_answered_on_its_own_port_and_vlan_at_a_limited_rate() {
    for (pair, own) in PAIRS.into_iter().zip(["198.18.0.1", "2001:db8::1"]) {
        let (mut gate, packet) = (router(), Udp { ttl: 1, ..udp(pair) });
        gate.receive(&vec![tagged(packet.frame(), &[0x81, 0, 0, 7]); 100]);
        gate.receive(&[packet.nth(1).frame(), packet.nth(2).too_big()]);
        let (port, error) = &gate.world.sent[0];
        assert_eq!((*port, &error[12..16], outer(error).0), (0, &[0x81, 0, 0, 7][..], ip(own)));
        assert_eq!(read_error(error, packet), None);
        assert_eq!(gate.world.sent.len(), 20 + 1, "another source has its own allowance; an error gets none");
        assert_eq!(gate.stop(), [("ttl_expired", 102)]);
    }
}

#[test]
fn expiring_packets_from_everywhere_do_not_silence_too_big() {
    let mut gate = router();
    (0..2000).for_each(|n| gate.send(Udp { ttl: 1, ..udp(PAIRS[0]).nth(n) }));
    assert_eq!(gate.take_sent().len(), 50);
    let large = Udp { length: 1501, ..udp(PAIRS[0]) };
    gate.send(large);
    assert_eq!(read_error(&gate.take_sent()[0], large), Some(1500));
    assert_eq!(gate.stop(), [("ttl_expired", 2000), ("too_big", 1)]);
}

#[test]
fn the_largest_packet_crosses_each_tunnel_and_one_byte_more_is_answered() {
    for ((ends, ipip), mtu) in tunnels().zip([1448, 1480, 1428, 1460]) {
        for pair in PAIRS {
            let mut net = Pair::new(1, ends, ipip);
            let [fits, too_big] = [mtu, mtu + 1].map(|length| Udp { length, ..udp(pair) });
            net.send(fits);
            net.send(too_big);
            assert_eq!(net.delivered.len(), 1);
            assert_eq!(net.delivered[0][12..], Udp { ttl: 62, ..fits }.frame()[12..]);
            assert_eq!(read_error(&net.gate.take_sent()[0], too_big), Some(mtu));
            assert_eq!(net.stop(), [vec![("too_big", 1)], vec![]]);
        }
    }
}

#[test]
fn a_packet_that_may_be_fragmented_arrives_whole_and_in_order() {
    for (ends, ipip) in tunnels() {
        let mut net = Pair::new(2, ends, ipip);
        let (large, small) = (
            Udp { length: 1500, dont_fragment: false, ..udp(PAIRS[0]) },
            Udp { length: 50, ..udp(PAIRS[0]) },
        );
        // The first goes as a request, whose second piece shows no port.
        net.send(large);
        net.gate.receive(&[small.frame(), large.frame(), small.frame()]);
        net.wait(30);
        let (mut pool, mut arrived) = (IpDefragPool::<(), ()>::new(), Vec::new());
        for frame in &net.delivered {
            outer(frame);
            let sliced = SlicedPacket::from_ethernet(frame).unwrap();
            let whole = pool.process_sliced_packet(&sliced, (), ()).unwrap().map(|whole| whole.payload);
            arrived
                .extend(whole.or_else(|| (!sliced.is_ip_payload_fragmented()).then(|| frame[34..].to_vec())));
        }
        assert_eq!(arrived, [large, small, large, small].map(|packet| packet.frame()[34..].to_vec()));
        assert_eq!(net.gate.tenant_counters(0).forwarded, Volume { packets: 4, bytes: 3100 });
        assert_eq!(net.stop(), [[], []]);
    }
}

#[test]
fn the_gate_finds_a_narrower_path_by_itself_and_the_way_back() {
    for (ends, ipip) in tunnels() {
        let mut net = Pair::new(1, ends, ipip);
        let mtus = |net: &Pair| -> Vec<_> {
            let events = net.gate.world.events.iter();
            events
                .filter_map(|event| {
                    if let Event::TunnelMtu { inner_mtu, .. } = event { Some(*inner_mtu) } else { None }
                })
                .collect()
        };
        let full = mtus(&net)[0];
        net.path_mtu = 1410;
        net.wait(2000);
        net.send(Udp { length: full, ..udp(PAIRS[0]) });
        assert_eq!(
            read_error(&net.gate.take_sent()[0], Udp { length: full, ..udp(PAIRS[0]) }),
            Some(full - 100)
        );
        net.path_mtu = 1500;
        net.wait(11_000);
        assert_eq!(mtus(&net), [full, full - 100, full]);
        assert_eq!(net.stop(), [vec![("too_big", 1)], vec![]]);
    }
}

#[test]
fn packets_wait_a_second_for_their_neighbour() {
    let mut gate = router();
    let on_link = || default_routes(&[NextHop { interface: 9, gateway: None, weight: 1 }]);
    gate.set_network(Network::new(on_link(), &[interface()], []));
    let [live, dead] = PAIRS.map(udp);
    gate.receive(&[live.frame(), dead.frame(), live.frame()]);
    assert_eq!(
        gate.world.events,
        [live, dead].map(|packet| Event::Resolve { interface: 9, address: packet.dst.into() })
    );
    gate.wait(900);
    let vlan = Interface { tags: vec![[0x81, 0, 0, 5]], ..interface() };
    gate.set_network(Network::new(
        on_link(),
        &[vlan],
        [Neighbour { interface: 9, address: live.dst.into(), mac: NEXT_MAC }],
    ));
    assert_eq!((gate.sent_of(live), &gate.world.sent[0].1[12..18]), (2, &[0x81, 0, 0, 5, 8, 0][..]));
    gate.wait(101);
    assert_eq!(gate.stop(), [("no_neighbour", 1)]);
}

#[test]
fn a_scan_of_dead_addresses_floods_neither_the_kernel_nor_another_tenant() {
    let mut gate = router();
    gate.set_network(Network::new(
        default_routes(&[NextHop { interface: 9, gateway: None, weight: 1 }]),
        &[interface()],
        [],
    ));
    gate.run(1000, |gate, ms| {
        (0..5).for_each(|n| gate.send(udp((PAIRS[1].0, &format!("2001:db8:1::{ms}:{n}")))))
    });
    assert!((295..=306).contains(&gate.world.events.len()));
    let other_tenant = udp((PAIRS[0].0, "198.18.3.1"));
    gate.send(other_tenant);
    assert_eq!(
        gate.world.events.last(),
        Some(&Event::Resolve { interface: 9, address: other_tenant.dst.into() })
    );
    assert_eq!(gate.stop_with_reasons(), ["no_neighbour", "shutdown"]);
}

#[test]
fn flows_spread_over_next_hops_by_weight_and_avoid_an_unresolved_one() {
    let hops =
        [(1, 1), (2, 3)].map(|(n, weight)| NextHop { interface: 9, gateway: Some(Address::v4(n)), weight });
    let neighbours = [1, 2].map(|n| Neighbour { interface: 9, address: Address::v4(n.into()), mac: [n; 6] });
    for (resolved, expected) in [(2, 200..300), (1, 1000..1001)] {
        let mut gate = router();
        gate.set_network(Network::new(
            default_routes(&hops),
            &[interface()],
            neighbours.into_iter().take(resolved),
        ));
        (0..1000).for_each(|n| gate.send(udp(PAIRS[0]).nth(n)));
        assert!(expected.contains(&gate.take_sent().iter().filter(|frame| frame[0] == 1).count()));
        assert_eq!(gate.stop(), []);
    }
}

#[test]
fn flows_spread_over_a_bonds_members_and_each_keeps_to_one() {
    let (mut gate, router) = (router(), Address::v4(1));
    gate.set_network(Network::new(
        default_routes(&[NextHop { interface: 9, gateway: Some(router), weight: 1 }]),
        &[1, 2, 3].map(|port| Interface { port, ..interface() }),
        [Neighbour { interface: 9, address: router, mac: NEXT_MAC }],
    ));
    (0..900).for_each(|n| gate.receive(&[udp(PAIRS[0]).nth(n).frame(), udp(PAIRS[0]).nth(n).frame()]));
    let ports: Vec<_> = gate.world.sent.iter().map(|(port, _)| *port).collect();
    assert!(ports.chunks(2).all(|flow| flow[0] == flow[1]));
    for member in 1..=3 {
        assert!((480..720).contains(&ports.iter().filter(|&&port| port == member).count()));
    }
    assert_eq!(gate.stop(), []);
}

#[test]
fn a_frame_crosses_a_bridge_as_it_came_but_for_its_padding() {
    let mut gate = router();
    gate.set_network(Network::default().with_peers(vec![2, 3, 0, 1]));
    for pair in PAIRS {
        let frame = tagged(Udp { ttl: 1, ..udp(pair) }.frame(), &[0x88, 0xa8, 0xe0, 7, 0x81, 0, 0, 5]);
        gate.receive(&[[&frame[..], &[0; 6]].concat()]);
        assert_eq!(std::mem::take(&mut gate.world.sent), [(2, frame)]);
    }
    assert_eq!(gate.stop(), []);
}

#[test]
fn a_missing_route_and_a_full_port_are_counted() {
    let mut gate = router();
    gate.world.ports_full = true;
    gate.send(udp(PAIRS[0]));
    gate.set_network(Network::default());
    gate.send(udp(PAIRS[0]));
    assert_eq!(gate.stop(), [("no_route", 1), ("overload", 1)]);
}
