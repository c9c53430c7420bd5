//! What happens beyond each bound.

use std::time::Duration;

use weir_inspect::Verdict::{Drop, Pass};
use weir_inspect::{Limits, Mode, Reason, Settings};
use weir_wire::tcp::SYN;

use crate::http::{chunked, gzip};
use crate::net::{CLIENT, MODES, Net, SERVER, rule, rules};

fn limited(mode: Mode, limits: Limits) -> Net {
    Net::with(rules(&rule(r#"content:"EVIL";"#)), Settings { mode, limits, ..Settings::default() })
}

#[test]
fn segments_behind_a_hole_are_held_within_the_limit_and_none_passes_unseen() {
    for mode in MODES {
        let mut net = limited(mode, Limits { connection_bytes: 40_000, ..Limits::default() });
        net.handshake();
        let refused = (1..3000).filter(|at| net.send_at(CLIENT, 2 * at, "x") == Drop(Reason::NoRoom)).count();
        assert_eq!(refused > 2000, mode == Mode::Prevent);
        assert!(net.inspector.usage().connection_bytes < 40_000);
        let expected = if mode == Mode::Prevent { (Drop(Reason::NoRoom), vec![]) } else { (Pass, vec![1]) };
        assert_eq!((net.send_at(CLIENT, 7000, "EVIL"), net.sids()), expected);
        assert_eq!(net.send(CLIENT, "ab"), Pass);
    }
}

#[test]
fn a_sender_is_held_to_the_limit_until_its_bytes_are_acknowledged() {
    let mut net = limited(Mode::Prevent, Limits { connection_bytes: 40_000, ..Limits::default() });
    net.handshake();
    for _ in 0..50 {
        (0..10).for_each(|_| assert_eq!(net.send(CLIENT, [0; 1000]), Pass));
        assert_eq!([net.send_at(CLIENT, 0, [0; 1000]), net.send(SERVER, "")], [Drop(Reason::NoRoom), Pass]);
    }
    assert!(net.inspector.usage().connection_bytes < 100_000);
}

#[test]
fn with_one_direction_unseen_a_late_retransmission_is_still_compared() {
    let mut net = limited(Mode::Prevent, Limits::default());
    (0..1000).for_each(|_| assert_eq!(net.send(CLIENT, [0; 1000]), Pass));
    assert_eq!([0, 1].map(|byte| net.send_at(CLIENT, -1_000_000, [byte])), [Pass, Drop(Reason::Overlap)]);
}

#[test]
fn many_connections_stay_within_the_total() {
    for mode in MODES {
        let mut net = limited(mode, Limits { total_bytes: 200_000, ..Limits::default() });
        for port in 2000..2500 {
            net.ports[0] = port;
            let verdict = net.send(CLIENT, [0; 1400]);
            assert!(verdict == Pass || (mode, verdict) == (Mode::Prevent, Drop(Reason::NoRoom)));
            assert!(net.inspector.usage().connection_bytes < 210_000);
        }
        net.now = net.now + Duration::from_secs(121);
        net.send(CLIENT, "EVIL");
        assert_eq!(net.sids(), [1]);
    }
}

#[test]
fn a_flood_of_connections_does_not_push_out_a_stream() {
    for mode in MODES {
        let mut net = limited(mode, Limits { connections: 100, ..Limits::default() });
        net.handshake();
        net.send(CLIENT, "EV");
        for port in 2000..3000 {
            net.ports[0] = port;
            assert_eq!(
                [net.inspect(&net.tcp(CLIENT, -1, SYN, b"")), net.inspect(&net.udp(CLIENT, b"x"))],
                [Pass; 2]
            );
        }
        net.ports[0] = 40_000;
        net.send(CLIENT, "IL");
        assert_eq!((net.sids(), net.inspector.usage().connections), (vec![1], 100));
    }
}

#[test]
fn a_table_of_live_connections_refuses_more_only_in_prevention() {
    for (mode, expected) in [(Mode::Detect, Pass), (Mode::Prevent, Drop(Reason::NoRoom))] {
        let mut net = limited(mode, Limits { connections: 2, ..Limits::default() });
        let verdicts = [1, 2, 3].map(|port| {
            net.ports[0] = port;
            net.send(CLIENT, "x")
        });
        assert_eq!(verdicts, [Pass, Pass, expected]);
    }
}

#[test]
fn a_chain_of_contents_that_match_everywhere_is_decided() {
    let options =
        format!(r#"content:"a"; {} content:"b"; within:1;"#, r#"content:"a"; distance:0; "#.repeat(8));
    let mut net = Net::open(&rule(&options), Mode::Prevent);
    assert_eq!([net.send(CLIENT, [b'a'; 1400]), net.send(CLIENT, "b")], [Pass, Drop(Reason::Rule)]);
}

#[test]
fn what_cannot_be_decided_is_dropped_only_if_the_rule_would_drop() {
    let long_head = [&b"GET / HTTP/1.1\r\nX: "[..], &[b'x'; 70_000]].concat();
    let bomb = chunked("Content-Encoding: gzip\r\n", &gzip(&[0; 1 << 20]).repeat(30), 1 << 20);
    for (options, bytes) in [
        (r#"pcre:"/(a+)+\1b\d/";"#, [&[b'a'; 60][..], b"b"].concat()),
        (r#"content:"evil"; http_header;"#, long_head),
        (r#"file_data; content:"evil";"#, bomb),
        (
            r#"file_data; content:"evil";"#,
            chunked("Content-Encoding: gzip, gzip\r\n", &gzip(&gzip(b"evil")), 99),
        ),
    ] {
        for (action, expected) in [("drop", Some(Drop(Reason::TooComplex))), ("alert", None)] {
            let mut net = Net::open(&rule(options).replace("drop", action), Mode::Prevent);
            let dropped =
                bytes.chunks(1400).map(|piece| net.send(CLIENT, piece)).find(|&verdict| verdict != Pass);
            assert_eq!(dropped, expected, "{options}");
        }
    }
}

/// Work that grew with the square of the length would take minutes here.
#[test]
fn a_long_stream_of_single_bytes_is_read_in_bounded_memory() {
    let mut net = Net::open(&rule(r#"content:"aaa"; content:"EVIL"; distance:0;"#), Mode::Prevent);
    let bytes = [&b"aaa.".repeat(10)[..], &[b'.'; 9960]].concat().repeat(10);
    bytes.iter().for_each(|&byte| assert_eq!(net.send(CLIENT, [byte]), Pass));
    assert!(net.inspector.usage().connection_bytes < 300_000);
    assert_eq!(net.send(CLIENT, "EVIL"), Drop(Reason::Rule));
}

#[test]
fn an_acknowledged_hole_is_given_up_only_if_the_opening_was_not_seen() {
    for (opened, gap) in [(false, 1000), (false, 50_000), (true, 1000)] {
        let mut net = limited(Mode::Prevent, Limits { connection_bytes: 40_000, ..Limits::default() });
        if opened {
            net.handshake();
        }
        net.send(CLIENT, "start");
        net.next[CLIENT] = net.next[CLIENT].wrapping_add(gap);
        let flows = (0..30).all(|_| [net.send(SERVER, ""), net.send(CLIENT, [0; 1000])] == [Pass; 2]);
        assert_eq!(flows, !opened);
        if flows {
            assert_eq!([net.send(CLIENT, "EV"), net.send(CLIENT, "IL")], [Pass, Drop(Reason::Rule)]);
        }
    }
}

/// Fetches 100,000 bytes of a body of length `len`, and acknowledges them.
fn fetch(net: &mut Net, port: u16, len: usize) {
    net.ports[0] = port;
    net.handshake();
    assert_eq!(net.send(CLIENT, "GET / HTTP/1.1\r\nHost: x\r\n\r\n"), Pass);
    assert_eq!(net.send(SERVER, format!("HTTP/1.1 200 OK\r\nContent-Length: {len}\r\n\r\n")), Pass);
    for flight in [0; 100_000].chunks(32 * 1352) {
        flight.chunks(1352).for_each(|piece| assert_eq!(net.send(SERVER, piece), Pass));
        net.send(CLIENT, "");
    }
}

#[test]
fn an_idle_connection_holds_little() {
    let mut net = limited(Mode::Prevent, Limits::default());
    fetch(&mut net, 2000, 100_000);
    let held = net.inspector.usage().connection_bytes;
    println!("{held} bytes");
    assert!(held < 32_000);
}

#[test]
fn connections_are_compacted_before_data_is_refused_and_lose_nothing() {
    let limits = Limits { total_bytes: 1_000_000, ..Limits::default() };
    let text = rule(r#"file_data; content:"EV"; content:"IL"; distance:16000;"#);
    let mut net = Net::with(rules(&text), Settings { mode: Mode::Prevent, limits, ..Settings::default() });
    fetch(&mut net, 2000, 200_000);
    net.send(SERVER, [&b"EV"[..], &[0; 16_000]].concat());
    let next = net.next;
    (2001..2018).for_each(|port| fetch(&mut net, port, 200_000));
    (net.ports[0], net.next) = (2000, next);
    assert_eq!(net.send(SERVER, "IL"), Drop(Reason::Rule));
}
