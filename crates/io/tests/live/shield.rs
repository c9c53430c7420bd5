//! While the gate runs, the kernel neither forwards nor answers its packets, and does all else as before.

use std::net::UdpSocket;

use weir_io::ports::{Mode, Ports, Steering, set_bypass};

use crate::namespace::{index, ip, isolated};
use crate::packets::udp;
use crate::rig::{self, PATIENCE, TENANT, TENANT_V6, TUNNEL_PORT};
use crate::router::{forwarded, names, reactions, route, rules_and_routes};

crate::in_both_modes!(
    the_kernel_leaves_steered_packets_alone_until_the_gate_stops,
    a_killed_gates_rules_are_removed
);

fn the_kernel_leaves_steered_packets_alone_until_the_gate_stops(mode: Mode) {
    route("");
    let tunnels = ["198.18.0.1", "2001:db8::1"].map(|end| udp(end, TUNNEL_PORT));
    let ipip = tunnels.iter().flat_map(|packet| [4, 41].map(|protocol| packet.clone().protocol(protocol)));
    let steered: Vec<_> = ipip.chain(tunnels.clone()).chain([udp(TENANT, 80), udp(TENANT_V6, 80)]).collect();
    let (before, [answered, forwarded]) = (rules_and_routes(), reactions(&steered));
    assert!(answered >= 2 && forwarded == 2);

    let gate = rig::open(mode);
    assert_eq!(reactions(&steered), [0, 0]);
    let service = UdpSocket::bind("198.19.0.1:2222").unwrap();
    service.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(reactions(&[udp("198.19.1.9", 80), udp("198.19.0.1", 2222)]), [0, 1]);
    assert_eq!(service.recv(&mut [0; 64]).unwrap(), 32);

    drop(gate);
    assert_eq!(rules_and_routes(), before);
    assert_eq!(reactions(&steered)[1], 2);
}

fn a_killed_gates_rules_are_removed(mode: Mode) {
    rig::wire("");
    ip("rule add priority 1 iif front table 9\nroute add blackhole 198.19.9.0/24 table 9");
    let before = rules_and_routes();
    for table in [870_000_000 + index("front"), 870_000_099] {
        ip(&format!(
            "rule add priority 1 iif former table {table} protocol 87
             route add blackhole 198.19.7.0/24 table {table} protocol 87"
        ));
    }
    let gate = rig::open(mode);
    assert!(!rules_and_routes().contains("198.19.7.0"));
    drop(gate);
    assert_eq!(rules_and_routes(), before);
}

#[test]
fn the_first_prefix_of_an_ip_version_is_shielded_at_once() {
    isolated(|| {
        route("");
        let all = Steering { endpoints: Vec::new(), ..rig::steering() };
        let only_v4 = Steering { prefixes: all.prefixes[..1].into(), ..all.clone() };
        let (mut ports, _workers) =
            Ports::open(&rig::specs(), &rig::options(Mode::Packet, None), &only_v4).unwrap();
        assert_eq!(forwarded(), 1);
        // The guardian's repair comes twice a second, so it could hide the fault in one round.
        for _ in 0..3 {
            ports.set_prefixes(&all.prefixes).unwrap();
            assert_eq!(forwarded(), 0);
            ports.set_prefixes(&[]).unwrap();
            assert_eq!(forwarded(), 2);
        }
        set_bypass(&names(), true).unwrap();
        ports.set_prefixes(&all.prefixes).unwrap();
        assert_eq!(forwarded(), 2);
    });
}

#[test]
fn a_second_gate_on_other_ports_leaves_the_first_ones_rules() {
    isolated(|| {
        rig::wire("");
        let steering = Steering { endpoints: Vec::new(), ..rig::steering() };
        let open = |spec| Ports::open(&[spec], &rig::options(Mode::Packet, None), &steering).unwrap();
        let [front, back] = rig::specs();
        let _first = open(front);
        let with_first = rules_and_routes();
        assert!(with_first.contains("iif front"));
        drop(open(back));
        assert_eq!(rules_and_routes(), with_first);
    });
}
