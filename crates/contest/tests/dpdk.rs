//! The DPDK peer does the work that it is timed for.

use std::collections::HashSet;

use weir_contest::dpdk::Dpdk;
use weir_contest::work::{Work, checksum};

const FLOWS: usize = 1000;

#[test]
fn the_peer_matches_as_a_scan_does_and_keeps_the_newest_flows() {
    let Work { rules, mut packets } = Work::generate(100, 10 * FLOWS).unwrap();
    let mut pairs = HashSet::new();
    packets.retain(|packet| pairs.insert((packet.src, packet.dst)));
    packets.truncate(2 * FLOWS);
    let scan = packets.iter().map(|packet| rules.iter().position(|rule| rule.matches(packet)));
    let expected: Vec<_> = scan.map(|rule| rule.map(|rule| rule as u32)).collect();

    let (known, new) = (0..FLOWS, FLOWS..2 * FLOWS);
    let dpdk = Dpdk::compile().unwrap().without_reserved_pages();
    let mut peer =
        dpdk.gate(&rules, packets.iter().copied(), packets[known.clone()].iter().copied()).unwrap();
    for (range, found) in [(&known, FLOWS), (&new, 0), (&new, FLOWS), (&known, 0)] {
        let round = peer.round(range.clone(), 1).unwrap();
        assert_eq!((round.checksum, round.flows_found), (checksum(&expected[range.clone()]), found));
    }
    assert!(peer.round(0..3 * FLOWS, 1).is_err());
}
