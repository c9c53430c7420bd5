//! Each rewritten packet is held against one that another library has built with those addresses.

use crate::host::{Host, halves, plan, syn, tcp, too_big, udp};

/// The host, the service and two backends.
const FAMILIES: [[&str; 4]; 2] = [
    ["198.18.3.2", "198.18.2.100", "198.18.2.11", "198.18.2.12"],
    ["[2001:db8:3::2]", "[2001:db8:2::100]", "[2001:db8:2::11]", "[2001:db8:77:1234::abcd]"],
];

fn bare(address: &str) -> &str {
    address.trim_matches(['[', ']'])
}

fn balancer(service: &str, backends: &[&str], more: &str) -> String {
    let backends = Vec::from_iter(backends.iter().map(|backend| bare(backend)));
    format!("[[function]]\nkind = 'balance'\nservice = '{}'\nbackends = {backends:?}\n{more}", bare(service))
}

/// Which of the backends `build` has to be given to make the packet.
fn chosen(packet: Vec<u8>, backends: [&str; 2], build: impl Fn(&str) -> Vec<u8>) -> &str {
    backends.into_iter().find(|backend| build(backend) == packet).expect("a packet to a backend")
}

#[test]
fn connections_take_turns_keep_their_backend_and_hear_only_from_the_service() {
    for [own, service, a, b] in FAMILIES {
        let (mut host, mut turns) = (Host::new(&balancer(service, &[a, b], "by = 'packet'"), ""), Vec::new());
        for port in 40_000..40_004 {
            let (own, at) = (format!("{own}:{port}"), |address: &str| format!("{address}:80"));
            let backend =
                chosen(host.send(syn(&own, &at(service))).unwrap(), [a, b], |it| syn(&own, &at(it)));
            let answer = |from: &str| tcp(&at(from), &own, ("S", 0, Some(1)), b"");
            assert_eq!(host.receive(answer(backend)), Ok(answer(service)));
            let other = if backend == a { b } else { a };
            assert_eq!(host.receive(answer(other)), Ok(answer(other)));
            host.wait(3_600_000);
            let data = |to: &str| tcp(&own, &at(to), ("", 1, Some(1)), b"odd");
            assert_eq!(host.send(data(service)), Ok(data(backend)));
            turns.push(backend);
        }
        assert!(turns == [a, b, a, b] || turns == [b, a, b, a]);
    }
}

#[test]
fn datagrams_take_turns_only_by_packet_and_other_ports_are_left_alone() {
    for [own, service, a, b] in FAMILIES {
        for (by, is_spread) in [("packet", true), ("connection", false)] {
            let mut host = Host::new(&balancer(service, &[a, b], &format!("port = 53\nby = '{by}'")), "");
            let ask = |to: &str| udp(&format!("{own}:999"), &format!("{to}:53"), b"question");
            let turns = [(); 2].map(|()| chosen(host.send(ask(service)).unwrap(), [a, b], ask));
            assert_eq!(turns[0] != turns[1], is_spread);
            let answer = |from: &str| udp(&format!("{from}:53"), &format!("{own}:999"), b"answer");
            turns.iter().for_each(|backend| assert_eq!(host.receive(answer(backend)), Ok(answer(service))));
            let other = udp(&format!("{own}:999"), &format!("{service}:54"), b"");
            assert_eq!(host.send(other.clone()), Ok(other));
        }
    }
}

#[test]
fn an_icmp_error_quotes_the_packet_as_its_receiver_sent_it() {
    for [own, service, a, _] in FAMILIES {
        let mut host = Host::new(&balancer(service, &[a], ""), "");
        let sent = |to: &str| udp(&format!("{own}:999"), &format!("{to}:53"), &[7; 1400]);
        let answer = |from: &str| udp(&format!("{from}:53"), &format!("{own}:999"), b"late");
        host.send(sent(service)).unwrap();
        let router = if own.contains(':') { "2001:db8::1" } else { "198.18.0.1" };
        let error = |from: &str, about: &str| too_big(bare(from), bare(own), &sent(about)[..201]);
        assert_eq!(host.receive(error(router, a)), Ok(error(router, service)));
        assert_eq!(host.receive(error(a, a)), Ok(error(service, service)));
        let complaint = |to: &str| too_big(bare(own), bare(to), &answer(to));
        assert_eq!(host.send(complaint(service)), Ok(complaint(a)));
    }
}

#[test]
fn later_fragments_follow_the_first_both_ways() {
    let [own, service, a, b] = FAMILIES[0];
    let mut host = Host::new(&balancer(service, &[a, b], "port = 53\nby = 'packet'"), "");
    let ask = |to: &str| halves(&udp(&format!("{own}:999"), &format!("{to}:53"), &[1; 40]));
    let sent = ask(service).map(|half| host.send(half).unwrap());
    let backend = chosen(sent.concat(), [a, b], |it| ask(it).concat());
    let answer = |from: &str| halves(&udp(&format!("{from}:53"), &format!("{own}:999"), &[2; 40]));
    assert_eq!(answer(backend).map(|half| host.receive(half).unwrap()), answer(service));
}

#[test]
fn a_swap_moves_only_new_connections() {
    let [own, service, a, b] = FAMILIES[0];
    let mut host = Host::new(&balancer(service, &[a], ""), "");
    let ask = |port, to: &str| udp(&format!("{own}:{port}"), &format!("{to}:53"), b"");
    host.send(ask(1, service)).unwrap();
    host.chain.swap(
        plan(&format!("[[function]]\nkind = 'limit'\nsyns = '1pps'\n{}", balancer(service, &[b], "")), "")
            .into(),
    );
    assert_eq!([host.send(ask(1, service)), host.send(ask(2, service))], [Ok(ask(1, a)), Ok(ask(2, b))]);
}

#[test]
fn a_full_table_refuses_new_connections_until_old_ones_end() {
    let [own, service, a, _] = FAMILIES[0];
    let mut host = Host::new(&balancer(service, &[a], ""), "");
    let ask = |n: u32| udp(&format!("{own}:{}", n as u16), &format!("{service}:{}", 1 + (n >> 16)), b"");
    assert!((0..65_536).all(|n| host.send(ask(n)).is_ok()));
    assert!(host.send(ask(65_536)) == Err("balancer_full") && host.send(ask(5)).is_ok());
    host.wait(121_000);
    assert!(host.send(ask(65_536)).is_ok());
}

#[test]
fn the_resets_of_a_blocked_connection_have_the_addresses_that_each_end_knows() {
    let [own, service, a, _] = FAMILIES[0];
    let (inspect, balance) =
        ("[[function]]\nkind = 'inspect'\nrules = 'rules'\n", balancer(service, &[a], ""));
    for chain in [format!("{inspect}{balance}"), format!("{balance}{inspect}")] {
        let mut host = Host::new(&chain, "drop tcp any any -> any any (content:\"evil\"; sid:1;)");
        let [client, server, backend] =
            [(own, 40_000), (service, 80), (a, 80)].map(|(ip, port)| format!("{ip}:{port}"));
        host.send(syn(&client, &server)).unwrap();
        host.receive(tcp(&backend, &client, ("S", 0, Some(1)), b"")).unwrap();
        host.send(tcp(&client, &server, ("", 1, Some(1)), b"evil")).unwrap_err();
        let ends = host.findings.resets.iter().map(|(way, reset)| {
            let headers = weir_wire::parse(weir_wire::Link::Raw, reset).unwrap().unwrap();
            format!("{way:?} {} {}", headers.source(), headers.destination())
        });
        assert_eq!(Vec::from_iter(ends), [format!("In {service} {own}"), format!("Out {own} {a}")]);
    }
}

#[test]
fn no_damaged_packet_panics_a_chain() {
    let mut random = fastrand::Rng::with_seed(1);
    for [own, service, a, b] in FAMILIES {
        let limit = "[[function]]\nkind = 'limit'\nrepeats = '1mpps'\ndirection = 'both'\n";
        let mut host = Host::new(&format!("{limit}{}", balancer(service, &[a, b], "by = 'packet'")), "");
        let [client, server, backend] = [own, service, a].map(|ip| format!("{ip}:53"));
        let (out, back) = (udp(&client, &server, &[0; 30]), udp(&backend, &client, &[0; 30]));
        let errors = [
            too_big(bare(a), bare(own), &udp(&client, &backend, b"")),
            too_big(bare(own), bare(service), &udp(&server, &client, b"")),
        ];
        let (samples, mut passed) = ([&out, &back, &errors[0], &errors[1], &syn(&client, &server)], 0);
        for _ in 0..50_000 {
            let mut packet = samples[random.usize(..samples.len())].clone();
            packet.truncate(packet.len() - random.usize(..20));
            let (len, family) =
                (packet.len(), if own.contains(':') { weir_wire::Family::V6 } else { weir_wire::Family::V4 });
            weir_wire::ip::set_length(&mut packet, family, len);
            packet[random.usize(..len)] = random.u8(..);
            passed += u32::from(host.send(packet.clone()).is_ok()) + u32::from(host.receive(packet).is_ok());
        }
        assert!(passed > 10_000, "{passed}");
    }
}
