use weir_hub::protocol::{self, Report};

use super::office::{Office, SERVER, STOCK, STOCK_ADDRESS, udp};

#[test]
fn a_datagram_that_is_changed_cut_or_repeated_delivers_nothing() {
    for is_integrity_only in [false, true] {
        let mut office = Office::new(is_integrity_only);
        let packet = udp((office.address(0), 999), (SERVER, 53), b"readable?");
        office.is_cut = true;
        office.send(Some(0), packet.clone());
        office.is_cut = false;
        let datagram = office.tapped.pop().unwrap();
        assert_eq!(datagram.windows(packet.len()).any(|part| part == packet), is_integrity_only);
        // A mark's balance is for checksums, and nothing reads it.
        let balance = if is_integrity_only { datagram.len() - 10..datagram.len() - 8 } else { 0..0 };
        for at in (0..datagram.len()).filter(|at| !balance.contains(at)) {
            let mut changed = datagram.clone();
            changed[at] ^= 1;
            assert!(!office.inject(None, changed) && !office.inject(None, datagram[..at].into()), "{at}");
        }
        assert!(!office.inject(Some(0), datagram.clone()) && !office.inject(Some(1), datagram.clone()));
        assert!(office.inject(None, datagram.clone()));
        assert_eq!(office.delivered, [(None, packet)]);
        assert!(!office.inject(None, datagram));
    }
}

#[test]
fn nobody_sends_from_another_clients_address_or_poses_as_a_message() {
    let mut office = Office::new(false);
    let forged = udp((office.address(1), 999), (SERVER, 53), b"");
    let report = protocol::encode(&Report::Alerts { first: 0, alerts: Vec::new() });
    for packet in [forged, report, udp((office.address(1), 999), (office.address(0), 53), b"")] {
        for from in [Some(0), Some(STOCK), None] {
            assert_eq!(office.send(from, packet.clone()), []);
        }
    }
    assert_eq!(
        (office.capsules[0].view().counters.dropped["other_address"], office.dropped("spoofed")),
        (3, 4)
    );
}

#[test]
fn a_packet_between_clients_is_inspected_once_and_nobody_else_can_claim_so() {
    for is_integrity_only in [false, true] {
        let mut office = Office::new(is_integrity_only);
        office.reaches(STOCK);
        for (from, to) in [(0, 1), (1, 0), (0, STOCK), (STOCK, 0)] {
            for ports in [(999, 53), (53, 999)] {
                let packet =
                    |text: &[u8]| udp((office.address(from), ports.0), (office.address(to), ports.1), text);
                let (gossip, evil) = (packet(b"gossip"), packet(b"evil"));
                assert_eq!(office.send(Some(from), gossip), [Some(to)]);
                office.wait(0);
                assert_eq!(office.switch.take_alerts().len(), 1, "{from} to {to}");
                assert_eq!(office.send(Some(from), evil), []);
                office.wait(200);
                (0..2).for_each(|client| office.enrol(client, client as u8).unwrap());
                office.switch.take_alerts();
            }
        }
        for target in [office.address(0), STOCK_ADDRESS] {
            assert_eq!(office.send(None, [udp((SERVER, 999), (target, 53), b"evil"), vec![1]].concat()), []);
        }
    }
}

#[test]
fn each_alert_reaches_the_hub_once_through_an_outage_and_those_beyond_the_queue_are_counted() {
    let mut office = Office::new(false);
    office.is_cut = true;
    for port in 0..5000 {
        office.send(Some(0), udp((office.address(0), 1 + port), (SERVER, 53), b"gossip"));
    }
    office.wait(1);
    office.is_cut = false;
    let mut ports = Vec::new();
    for round in 0..2000 {
        office.wait(u64::from(round % 20 == 0));
        ports.extend(office.switch.take_alerts().into_iter().map(|record| record.alert.sport));
    }
    assert_eq!(ports, Vec::from_iter(1..=4096));
    assert_eq!(office.switch.status().clients.iter().map(|client| client.lost_alerts).sum::<u64>(), 904);
}
