//! ICMP errors about packets with a shim.

use etherparse::{Icmpv4Slice, Icmpv6Slice};
use weir_wire::icmp::{self, Error};
use weir_wire::{Family, checksum};

use crate::path::*;

/// From a router, about one of the client's packets.
pub(crate) fn error_about(packet: &[u8], error: Error) -> Vec<u8> {
    let about = headers(packet);
    let router = if about.family == Family::V4 { "198.18.4.1" } else { "2001:db8:4::1" };
    let mut message = vec![0; icmp::error_len(&about)];
    icmp::write(&mut message, error, router.parse().unwrap(), &about, packet);
    message
}

/// IPv4's "protocol unreachable".
fn refusal_of(packet: &[u8]) -> Vec<u8> {
    let mut message = error_about(packet, Error::TimeExceeded);
    message[20..24].copy_from_slice(&[3, 2, 0, 0]);
    let sum = checksum::finish(checksum::sum(&message[20..]));
    message[22..24].copy_from_slice(&sum.to_be_bytes());
    message
}

/// Sends a packet, and returns it before and after the agent.
fn send(path: &mut Path, payload_bytes: usize) -> (Vec<u8>, Vec<u8>) {
    let packet = udp(path.ends, payload_bytes);
    path.send(&packet);
    (packet, path.client.host.sent.pop().unwrap())
}

fn tell(path: &mut Path, error: &[u8]) -> Option<Vec<u8>> {
    path.client.agent.receive(path.now, error, &mut path.client.host);
    path.client.host.delivered.pop()
}

#[test]
fn an_application_learns_its_paths_mtu_less_the_shim() {
    for ends in PAIRS {
        let mut path = Path::established(ends);
        let (plain, wrapped) = send(&mut path, 1400);
        let told = tell(&mut path, &error_about(&wrapped, Error::TooBig { mtu: 1400 })).unwrap();
        let outer = headers(&told);
        let message = outer.payload(&told);
        assert!(icmp::is_too_big(&outer) && outer.dst == headers(&plain).src);
        assert_eq!(message[4..8], 1372_u32.to_be_bytes());
        assert!(message.len() > 500 && plain.starts_with(&message[8..]));
        if outer.family == Family::V4 {
            let parsed = Icmpv4Slice::from_slice(message).unwrap();
            assert_eq!(parsed.checksum(), parsed.icmp_type().calc_checksum(parsed.payload()));
        } else {
            let parsed = Icmpv6Slice::from_slice(message).unwrap();
            assert!(parsed.is_checksum_valid(outer.src.to_be_bytes(), outer.dst.to_be_bytes()));
        }
    }
}

#[test]
fn a_traceroute_sees_the_router() {
    for ends in PAIRS {
        let mut path = Path::established(ends);
        let (plain, wrapped) = send(&mut path, 20);
        let told = tell(&mut path, &error_about(&wrapped, Error::TimeExceeded));
        assert_eq!(told, Some(error_about(&plain, Error::TimeExceeded)));
    }
}

#[test]
fn on_ipv6s_narrowest_path_only_the_largest_packets_go_plain() {
    let mut path = Path::established(PAIRS[1]);
    let (_, wrapped) = send(&mut path, 1400);
    let told = tell(&mut path, &error_about(&wrapped, Error::TooBig { mtu: 1280 })).unwrap();
    assert_eq!(told[44..48], 1280_u32.to_be_bytes());
    let lengths = [1204, 1205, 1232].map(|payload_bytes| send(&mut path, payload_bytes).1.len());
    assert_eq!(lengths, [1280, 1253, 1280]);
}

#[test]
fn a_refused_shim_means_plain_packets_at_once_if_the_error_quotes_the_secret() {
    let mut path = Path::established(PAIRS[0]);
    let (_, wrapped) = send(&mut path, 100);
    let (mut guessed, mut damaged) = (wrapped.clone(), refusal_of(&wrapped));
    guessed[20 + 27] ^= 1;
    damaged[22] ^= 1;
    for error in [refusal_of(&guessed), damaged] {
        assert_eq!((tell(&mut path, &error), path.is_shimming()), (None, true));
    }
    assert_eq!((tell(&mut path, &refusal_of(&wrapped)), path.is_shimming()), (None, false));

    path.wait(100);
    path.upload(100, 50);
    assert!(path.is_replying_with_shims());
    let error = refusal_of(&path.server.host.sent.pop().unwrap());
    path.server.agent.receive(path.now, &error, &mut path.server.host);
    assert!(!path.is_replying_with_shims());
}
