//! TCP that is cut up, repeated, forged or only partly seen.

use etherparse::{SlicedPacket, TransportSlice};
use weir_inspect::Verdict::{Drop, Pass};
use weir_inspect::{Mode, Reason, Settings};
use weir_wire::tcp::{ACK, FIN, RST, SYN};

use crate::net::{CLIENT, MODES, Net, SERVER, rule, rules};

const EVIL: &str = r#"drop tcp any any -> any 80 (flow:to_server,established; content:"EVIL"; sid:1;)"#;

fn corrupt(mut packet: Vec<u8>) -> Vec<u8> {
    packet[36] ^= 0x55;
    packet
}

#[test]
fn a_match_alerts_once_on_the_segment_that_completes_it() {
    for options in [r#"content:"EVIL";"#, r#"content:"EV"; content:"L"; within:2;"#, r#"pcre:"/EVIL/";"#] {
        let mut net = Net::open(&rule(options), Mode::Detect);
        let counts = [(0, "..EV"), (4, "IL"), (4, "IL"), (0, "..EVIL."), (7, "more"), (11, "EVIL")].map(
            |(at, bytes)| {
                net.send_at(CLIENT, at, bytes);
                net.sids().len()
            },
        );
        assert_eq!(counts, [0, 1, 0, 0, 0, 1], "{options}");
    }
}

#[test]
fn a_packet_rule_does_not_alert_on_a_retransmission() {
    for options in [r#"content:"EVIL"; dsize:4;"#, r#"content:"EVIL"; flow:no_stream;"#] {
        let mut net = Net::open(&rule(options), Mode::Detect);
        for (at, bytes) in [(0, "EVIL"), (0, "EVIL"), (4, "EV"), (6, "IL")] {
            net.send_at(CLIENT, at, bytes);
        }
        assert_eq!(net.sids(), [1]);
    }
}

#[test]
fn offsets_count_from_the_stream_from_each_turn_and_from_each_segment() {
    let mut net = Net::open(&rule(r#"content:"EVIL"; depth:4;"#), Mode::Detect);
    let steps = [
        (CLIENT, "EV"),
        (CLIENT, "IL"),
        (CLIENT, ".EVIL"),
        (CLIENT, "EVIL"),
        (SERVER, "ok"),
        (CLIENT, "E"),
        (CLIENT, "VIL"),
    ];
    let counts = steps.map(|(side, bytes)| {
        net.send(side, bytes);
        net.sids().len()
    });
    assert_eq!(counts, [0, 1, 0, 1, 0, 0, 1]);
}

#[test]
fn answers_between_the_segments_do_not_hide_a_pattern() {
    let mut net = Net::open(&rule(r#"content:"EV"; content:"IL"; within:2;"#), Mode::Detect);
    "EVIL".bytes().for_each(|byte| _ = [net.send(CLIENT, [byte]), net.send(SERVER, "*")]);
    assert_eq!(net.sids(), [1]);
}

#[test]
fn a_blocked_connection_stays_blocked_until_its_ports_are_used_afresh() {
    let mut net = Net::open(EVIL, Mode::Prevent);
    assert_eq!([net.send(CLIENT, "EV"), net.send_at(CLIENT, 0, "IL")], [Pass, Drop(Reason::Rule)]);
    let resets = net.inspector.take_resets().unwrap();
    for (packet, side) in [(&resets.to_receiver, CLIENT), (&resets.to_sender, SERVER)] {
        let Some(TransportSlice::Tcp(tcp)) = SlicedPacket::from_ip(packet).unwrap().transport else {
            panic!()
        };
        assert_eq!(
            (tcp.rst(), tcp.source_port(), tcp.sequence_number()),
            (true, net.ports[side], net.next[side])
        );
        assert_eq!(net.inspect(packet), Pass);
    }
    assert_eq!(net.inspect(&net.tcp(CLIENT, 77, SYN, b"")), Pass);
    assert_eq!([net.send_at(CLIENT, 0, "IL"), net.send(SERVER, "x")], [Drop(Reason::Blocked); 2]);
    assert_eq!((net.sids(), net.inspector.take_resets()), (vec![1], None));

    net.next = [900_000, 70];
    net.handshake();
    assert_eq!([net.send(CLIENT, "IL"), net.send(CLIENT, "EVIL")], [Pass, Drop(Reason::Rule)]);
}

#[test]
fn an_overlap_that_differs_is_dropped_or_searched_too() {
    let attempts: [&[(i32, &str)]; 5] = [
        &[(0, "EVxx"), (2, "IL")],
        &[(0, "xx"), (0, "EV"), (2, "IL")],
        &[(2, "xx"), (2, "IL"), (0, "EV")],
        &[(2, "IL"), (0, "EVxx")],
        &[(0, "E"), (1, "x"), (1, "V"), (2, "x"), (2, "I"), (3, "L")],
    ];
    for segments in attempts {
        let (mut detect, mut prevent) = (Net::open(EVIL, Mode::Detect), Net::open(EVIL, Mode::Prevent));
        segments.iter().for_each(|&(at, bytes)| assert_eq!(detect.send_at(CLIENT, at, bytes), Pass));
        assert_eq!(detect.sids(), [1], "{segments:?}");
        assert!(
            segments.iter().any(|&(at, bytes)| prevent.send_at(CLIENT, at, bytes) == Drop(Reason::Overlap))
        );
    }
}

#[test]
fn keep_alives_and_old_retransmissions_pass() {
    let mut net = Net::open(EVIL, Mode::Prevent);
    let verdicts = [
        net.send(SERVER, ""),
        net.send_at(CLIENT, -1, "\0"),
        net.send(CLIENT, [b'a'; 9000]),
        net.send(SERVER, ""),
        net.send_at(CLIENT, -1, "\0"),
        net.send_at(CLIENT, -9000, [b'a'; 9000]),
    ];
    assert_eq!(verdicts, [Pass; 6]);
}

#[test]
fn forged_control_segments_and_wrong_checksums_do_not_desynchronise() {
    for mode in MODES {
        for kind in 0..5 {
            let mut net = Net::open(EVIL, mode);
            net.send(CLIENT, "EV");
            let forged = match kind {
                0 => net.tcp(CLIENT, 0, RST, b"xx"),
                1 => net.tcp(CLIENT, 0, FIN | ACK, b""),
                2 => net.tcp(CLIENT, 1000, SYN, b""),
                3 => net.tcp(SERVER, 1000, SYN | ACK, b""),
                _ => corrupt(net.tcp(CLIENT, 0, ACK, b"xx")),
            };
            assert_eq!(net.inspect(&forged) == Drop(Reason::Checksum), (mode, kind) == (Mode::Prevent, 4));
            net.send(CLIENT, "IL");
            assert_eq!(net.sids(), [1], "{mode:?} {kind}");
        }
    }
}

#[test]
fn data_in_a_syn_is_part_of_the_stream() {
    let mut net = Net::new(EVIL, Mode::Prevent);
    assert_eq!(net.inspect(&net.tcp(CLIENT, -1, SYN, b"EV")), Pass);
    assert_eq!(net.send_at(CLIENT, 2, "IL"), Drop(Reason::Rule));
}

#[test]
fn a_capture_may_lack_the_handshake_the_answers_and_right_checksums() {
    for (handshake, order) in
        [(false, [0, 1, 2, 3]), (false, [3, 2, 1, 0]), (true, [0, 1, 2, 3]), (true, [1, 0, 3, 2])]
    {
        let mut net = Net::new(EVIL, Mode::Detect);
        if handshake {
            net.inspect(&corrupt(net.tcp(CLIENT, -1, SYN, b"")));
        }
        let counts = order.map(|at| {
            net.inspect(&corrupt(net.tcp(CLIENT, at as i32, ACK, &b"EVIL"[at..=at])));
            net.sids().len()
        });
        assert_eq!(counts, [0, 0, 0, 1], "{order:?}");
    }
}

#[test]
fn a_capture_is_read_beyond_a_lost_segment_and_up_to_its_snap_length() {
    let mut net = Net::open(&rule(r#"uricontent:"/evil";"#), Mode::Detect);
    net.next[CLIENT] = net.next[CLIENT].wrapping_add(100);
    net.send(CLIENT, "GET /evil HTTP/1.1\r\n\r\n");
    assert_eq!(net.sids(), [1]);
    net.send(SERVER, "");
    assert_eq!(net.sids(), [0; 0]);
    net.inspect(&net.tcp(CLIENT, 0, ACK, b"GET /evil HTTP/1.1\r\nHost: cut")[..62]);
    assert_eq!(net.sids(), [1]);
}

#[test]
fn a_swap_keeps_streams_and_flowbits() {
    let setter =
        r#"alert tcp any any -> any any (content:"hi"; flowbits:set,greeted; flowbits:noalert; sid:2;)"#;
    let mut net = Net::open(setter, Mode::Detect);
    net.send(CLIENT, "hi, a long first part EV");
    let text = rule(r#"flowbits:isset,greeted; content:"long first"; content:"EVIL"; distance:0;"#);
    net.inspector.swap(rules(&text), Settings { mode: Mode::Prevent, ..Settings::default() });
    assert_eq!(net.send(CLIENT, "IL"), Drop(Reason::Rule));
}

#[test]
fn a_swap_does_not_repeat_an_alert() {
    let text = rule(r#"content:"EV"; pcre:"/IL/R";"#);
    let mut net = Net::open(&text, Mode::Detect);
    net.send(CLIENT, "EVIL");
    net.inspector.swap(rules(&format!("alert udp any any -> any any (sid:9;)\n{text}")), Settings::default());
    net.send(CLIENT, "more");
    assert_eq!(net.sids(), [1]);
}
