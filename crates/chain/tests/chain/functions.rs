//! The firewall, the limits, and who inspects between two clients.

use weir_chain::{Direction, Duty};

use crate::host::{Host, halves, plan, syn, tcp, udp};

const OWN: &str = "198.18.3.2:40000";
const SERVER: &str = "198.18.2.2:53";
const INSPECT: &str = "[[function]]\nkind = 'inspect'\nrules = 'rules'\n";

fn limited(keys: &str) -> Host {
    Host::new(&format!("[[function]]\nkind = 'limit'\n{keys}"), "")
}

/// Of one packet a millisecond, for ten seconds.
fn passed(host: &mut Host, packet: impl Fn(u32) -> Vec<u8>) -> usize {
    let mut send = |number| {
        host.wait(1);
        host.send(packet(number)).is_ok()
    };
    (0..10_000).filter(|&number| send(number)).count()
}

#[test]
fn a_firewall_judges_the_directions_that_it_is_given() {
    for (direction, expected) in [("out", [false, true]), ("IN", [true, false]), ("both", [false, false])] {
        let chain = format!("[[function]]\nkind = 'firewall'\nrules = 'rules'\ndirection = '{direction}'");
        let mut host = Host::new(&chain, "allow port 54\ndrop proto udp");
        assert_eq!(
            [host.send(udp(OWN, SERVER, b"")).is_ok(), host.receive(udp(SERVER, OWN, b"")).is_ok()],
            expected
        );
        assert!(host.send(udp(OWN, "198.18.2.2:54", b"")).is_ok());
    }
    let mut host = Host::new("[[function]]\nkind = 'firewall'\nrules = 'rules'", "limit 100pps proto udp");
    assert!((1000..1020).contains(&passed(&mut host, |_| udp(OWN, SERVER, b""))));
}

#[test]
fn copies_are_limited_whatever_their_source_port_and_other_packets_are_not() {
    let mut host = limited("repeats = '10pps'");
    let copy = |number: u32| udp(&format!("198.18.3.2:{}", 1 + number), SERVER, b"flood");
    assert!((100..=110).contains(&passed(&mut host, copy)));
    assert_eq!(passed(&mut host, |number| udp(OWN, SERVER, &number.to_be_bytes())), 10_000);
    assert_eq!(passed(&mut host, |number| tcp(OWN, SERVER, ("", number * 100, Some(1)), &[0; 100])), 10_000);
    assert_eq!(passed(&mut host, |number| tcp(OWN, SERVER, ("", 1, Some(number)), b"")), 10_000);
}

#[test]
fn other_traffic_does_not_clear_a_floods_debt() {
    let mut host = limited("repeats = '10pps'");
    let flood = |host: &mut Host| (0..100).filter(|_| host.send(udp(OWN, SERVER, b"flood")).is_ok()).count();
    assert_eq!(flood(&mut host), 10);
    assert!((0..50_000u32).all(|number| host.send(udp(OWN, SERVER, &number.to_be_bytes())).is_ok()));
    assert_eq!(flood(&mut host), 0);
}

#[test]
fn rates_hold_for_the_host_or_for_each_destination() {
    let to = |number: u32| format!("198.18.2.{}:53", number % 2);
    for (keys, each_second) in [("packets = '100pps'", 100), ("rate = '80kbit'", 100), ("syns = '50pps'", 50)]
    {
        for (more, buckets) in [("", 1), ("per_destination = true", 2)] {
            let mut host = limited(&format!("{keys}\n{more}"));
            let count = passed(&mut host, |number| tcp(OWN, &to(number), ("S", number, None), &[0; 60]));
            assert!(
                (10 * each_second..=11 * each_second + 1).contains(&(count / buckets)),
                "{keys} {more}: {count}"
            );
            assert!((0..1000).all(|_| host.receive(syn(SERVER, OWN)).is_ok()));
        }
    }
}

#[test]
fn a_swap_keeps_streams_and_debts() {
    let (chain, rule) = (
        format!("{INSPECT}[[function]]\nkind = 'limit'\nsyns = '1pps'"),
        "drop tcp any any -> any any (content:\"attack\"; sid:1;)",
    );
    let mut host = Host::new(&chain, rule);
    host.send(syn(OWN, SERVER)).unwrap();
    host.receive(tcp(SERVER, OWN, ("S", 0, Some(1)), b"")).unwrap();
    host.send(tcp(OWN, SERVER, ("", 1, Some(1)), b"att")).unwrap();
    host.chain.swap(plan(&chain, rule).into());
    assert_eq!(host.send(syn(OWN, "198.18.2.3:80")), Err("syn_rate"));
    assert_eq!(host.send(tcp(OWN, SERVER, ("", 4, Some(1)), b"ack")), Err("ids_rule"));
}

#[test]
fn between_clients_one_end_inspects_both_directions() {
    const PEER: &str = "198.18.3.3:53";
    let rule = "alert udp any any -> any any (content:\"gossip\"; sid:1;)";
    let alerts = |keys: &str, packets: [Vec<u8>; 2], senders: [usize; 2]| {
        let mut hosts = [(); 2].map(|()| Host::new(&format!("{keys}\n{INSPECT}"), rule));
        for (packet, sender) in packets.into_iter().zip(senders) {
            let (packet, is_marked) = hosts[sender].pass(Direction::Out, Duty::ToClient, packet).unwrap();
            let duty = if is_marked { Duty::Inspected } else { Duty::Alone };
            hosts[1 - sender].pass(Direction::In, duty, packet).unwrap();
        }
        hosts.map(|host| host.findings.alerts.len())
    };
    let exchange = || [udp(OWN, PEER, b"gossip"), udp(PEER, OWN, b"gossip")];
    assert_eq!(alerts("", exchange(), [0, 1]), [2, 0]);
    assert_eq!(alerts("inspect_twice = true", exchange(), [0, 1]), [2, 2]);
    assert_eq!(alerts("", halves(&udp(PEER, OWN, b"long gossip")), [1, 1]), [1, 1]);
}
