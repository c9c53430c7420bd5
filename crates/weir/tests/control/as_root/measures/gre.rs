//! Delivery in GRE. The server's host stands for the router, and reads the tunnel's packets from a raw socket.

use std::net::UdpSocket;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, socket_with};
use weir_lab::{Family, Network};

use super::{BGP, DIVERTED, configure, table};
use crate::as_root::rig::{Rig, SERVERS, eventually};

const TUNNEL: Network = Network::numbered(3);

#[test]
#[ignore = "needs root"]
fn packets_of_both_versions_return_in_gre_over_both_and_one_that_is_too_long_is_answered() {
    for outer in Family::BOTH {
        let (rig, [own, router]) = (Rig::new(""), [1, 2].map(|number| TUNNEL.address(number)));
        rig.back.near.add_address(own).unwrap();
        rig.back.far.add_address(router).unwrap();
        rig.gate().swallow(SERVERS).unwrap();
        let keys = format!(
            "divert = 'manual'\ndelivery = 'gre'\nrouter = '{}'\nsource = '{}'",
            router.ip(outer),
            own.ip(outer)
        );
        configure(&rig, BGP, &keys);
        let _daemon = rig.start();
        rig.json("divert 198.18.2.9");
        eventually("the way to the router is enough to announce", || table(&rig, DIVERTED) == ["198.18.2.9"]);

        let domain = if outer == Family::V4 { AddressFamily::INET } else { AddressFamily::INET6 };
        let open = || {
            Ok(UdpSocket::from(socket_with(
                domain,
                SocketType::RAW,
                SocketFlags::CLOEXEC,
                Some(ipproto::GRE),
            )?))
        };
        let tunnel = rig.back.far.host.enter(open).unwrap();
        tunnel.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        for (inner, gre, ttl_at) in [(Family::V4, [0, 0, 0x08, 0x00], 8), (Family::V6, [0, 0, 0x86, 0xdd], 7)]
        {
            let bind = || Ok(UdpSocket::bind(rig.front.near.address.socket(inner, 0))?);
            let (client, mut buffer) = (rig.front.near.host.enter(bind).unwrap(), [0; 2000]);
            client.connect(SERVERS.address(9).socket(inner, 9)).unwrap();
            client.send(b"hello").unwrap();
            let (length, from) = tunnel.recv_from(&mut buffer).unwrap();
            // Only in IPv4 does a raw socket show the outer header.
            let packet = &buffer[if outer == Family::V4 { 20 } else { 0 }..length];
            assert_eq!((from.ip(), &packet[..4], packet[4 + ttl_at]), (own.ip(outer), &gre[..], 63));
            assert!(packet.ends_with(b"hello"));

            let mtu = format!("mtu {}", if outer == Family::V4 { 1476 } else { 1456 });
            eventually("the client learns the tunnel's MTU", || {
                client.send(&[0; 1450]).ok();
                rig.front
                    .near
                    .host
                    .run(&format!("ip route get {}", SERVERS.address(9).ip(inner)))
                    .unwrap()
                    .contains(&mtu)
            });
        }
    }
}
