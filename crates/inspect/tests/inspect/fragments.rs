use std::time::Duration;

use weir_inspect::Verdict::{Drop, Pass};
use weir_inspect::{Mode, Reason};
use weir_wire::tcp::ACK;

use crate::net::{CLIENT, MODES, Net, fragment};

const EVIL: &str = r#"drop ip any any -> any any (content:"a very evil thing"; sid:1;)"#;

#[test]
fn the_smallest_fragments_in_any_order_do_not_hide_a_pattern() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let mut net = Net::new(EVIL, MODES[round % 2]);
        net.v6 = round % 4 < 2;
        let text = b"...a very evil thing";
        let packet =
            [net.tcp(CLIENT, 0, ACK, text), net.udp(CLIENT, text), net.ping(1, 1, text)][round % 3].clone();
        let mut starts: Vec<_> = (0..packet.len() - if net.v6 { 40 } else { 20 }).step_by(8).collect();
        rng.shuffle(&mut starts);
        let last = fragment(&packet, starts.pop().unwrap(), 8);
        for &start in starts.iter().chain(&starts) {
            assert_eq!((net.inspect(&fragment(&packet, start, 8)), net.sids()), (Pass, vec![]));
        }
        let expected = [[Pass; 2], [Drop(Reason::Rule), Drop(Reason::Blocked)]][round % 2];
        assert_eq!(([net.inspect(&last), net.inspect(&last)], net.sids()), (expected, vec![1]));
    }
}

#[test]
fn fragments_that_differ_are_dropped_or_searched_too() {
    for (mode, second, sids) in
        [(Mode::Detect, Pass, vec![1]), (Mode::Prevent, Drop(Reason::Overlap), vec![])]
    {
        let mut net = Net::new(EVIL, mode);
        let [good, bad] = [b"a very nice thing", b"a very evil thing"].map(|text| net.udp(CLIENT, text));
        let verdicts = [(&good, 8, 99), (&bad, 8, 99), (&good, 0, 8)]
            .map(|(packet, start, len)| net.inspect(&fragment(packet, start, len)));
        assert_eq!((verdicts, net.sids()), ([Pass, second, Pass], sids));
    }
}

#[test]
fn a_passed_datagram_cannot_be_completed_a_second_way() {
    let mut net = Net::new(EVIL, Mode::Prevent);
    let [good, bad] = [b"a very nice thing", b"a very evil thing"].map(|text| net.udp(CLIENT, text));
    let verdicts = [(&good, 0, 8), (&good, 8, 99), (&bad, 8, 99)]
        .map(|(packet, start, len)| net.inspect(&fragment(packet, start, len)));
    assert_eq!(verdicts, [Pass, Pass, Drop(Reason::Overlap)]);
}

#[test]
fn a_full_table_refuses_fragments_until_the_old_ones_expire() {
    let mut net = Net::new(EVIL, Mode::Prevent);
    net.v6 = true;
    let mut first = fragment(&net.udp(CLIENT, &[0; 30_000]), 0, 16_000);
    let mut send = |net: &mut Net, id: u32| {
        first[44..48].copy_from_slice(&id.to_be_bytes());
        net.inspect(&first)
    };
    let refused = (0..600).filter(|&id| send(&mut net, id) == Drop(Reason::NoRoom)).count();
    assert!((1..100).contains(&refused) && net.inspector.usage().fragment_bytes <= 8 << 20);
    net.now = net.now + Duration::from_secs(60);
    assert_eq!(send(&mut net, 600), Pass);
}
