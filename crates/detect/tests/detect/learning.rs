//! With a history, on a link that is too wide for any threshold to be reached.

use std::time::Duration;

use weir_detect::{Basis, Change, Learning};
use weir_wire::{Headers, tcp};

use crate::gate::{Gate, HOST, LINK_BPS, Stream, settings, text};
use crate::scoring::accept;
use crate::traffic::*;

const CLIENT_PPS: f64 = 150.0;

/// Past its warm-up.
fn gate(mix: Mix, pps: f64) -> (Gate, Stream) {
    let mut own = settings(LINK_BPS);
    own.learning = Some(Learning { warm_up: Duration::from_secs(20), ..Learning::default() });
    let (mut gate, clients) = (Gate::new(1, [own]), Stream::of(mix, pps, HOST));
    gate.run(30.0, &[&clients]);
    (gate, clients)
}

#[test]
fn a_flood_below_every_threshold_is_noticed_only_with_a_history() {
    for flood in [Stream::new(0.0, HOST, UDP).at(0.9), Stream::new(3_500.0, HOST, SYNS)] {
        let (mut gate, clients) = gate(WEB, CLIENT_PPS);
        assert!(gate.delay(0.5, &[&clients, &flood]).is_some());
        assert!(gate.started()[0].cause.is_learned && gate.victims() == [HOST]);
        assert_eq!(Gate::new(1, [settings(LINK_BPS)]).delay(3.0, &[&clients, &flood]), None);
    }
}

#[test]
fn a_tenfold_rise_in_clients_raises_no_alarm_against_the_history() {
    for mix in MIXES {
        let (mut gate, _) = gate(mix, Stream::of(mix, 0.0, HOST).at(0.1).pps);
        assert_eq!(gate.delay(10.0, &[&Stream::of(mix, 0.0, HOST).at(1.0)]), None, "{}", mix.name);
    }
}

#[test]
fn a_download_to_an_idle_host_raises_no_alarm() {
    let (mut gate, clients) = gate(WEB, 20.0);
    let server = prefix("203.0.113.1").address();
    let tcp =
        Stream::new(0.0, "198.18.7.7", move |_, to| segment(server, to, (443, 50_000), tcp::ACK, 1_500));
    let quic = Stream::new(0.0, "198.18.7.8", move |_, to| udp(server, to, (443, 50_000), 1_280));
    for download in [tcp, quic] {
        assert_eq!(gate.delay(5.0, &[&clients, &download.at(0.95)]), None);
    }
}

#[test]
fn a_slowly_rising_flood_poisons_neither_the_rates_nor_the_normal_sample() {
    let (mut gate, clients) = gate(WEB, CLIENT_PPS);
    gate.run(240.0, &[&clients]);
    let mut flood = Stream::new(0.2, HOST, UDP);
    // It doubles every minute.
    while gate.delay(1.0, &[&clients, &flood]).is_none() {
        flood.pps *= 2f64.powf(1.0 / 60.0);
    }
    let floor = Stream::new(0.0, HOST, UDP).at(1.1 / 4.0).pps;
    assert!(flood.pps < 1.2 * floor, "noticed only at {} packets a second", flood.pps);
    gate.run(2.0, &[&clients, &flood]);
    let advice = gate.advice();
    assert_eq!(advice.basis, Basis::Victim);
    accept("ramp", &text(&advice), &packets(2_000, 5, HOST, UDP), &[WEB.packets(20_000, 1, HOST)]);
}

#[test]
fn nothing_is_learned_during_an_incident() {
    let (mut gate, clients) = gate(WEB, CLIENT_PPS);
    let mut own = settings(LINK_BPS);
    let doubling = Duration::from_secs(10);
    own.learning = Some(Learning { warm_up: Duration::from_secs(20), doubling, ..Learning::default() });
    gate.judge.configure(vec![Some(own)]);
    let flood = Stream::new(0.0, HOST, UDP).at(0.6);
    gate.run(100.0, &[&clients, &flood]);
    assert!(gate.events.iter().all(|event| event.change != Change::Ended));
    gate.run(35.0, &[&clients]);
    assert!(gate.victims().is_empty() && gate.delay(0.6, &[&clients, &flood]).is_some());
    let normal = gate.judge.evidence(gate.started()[1]).unwrap().normal.unwrap();
    let is_flood = |h: &Headers| h.proto == 17 && h.sport > 1023 && h.dport != 443;
    assert!(!normal.sample.iter().any(|drawn| is_flood(&drawn.headers)));
    assert!((normal.pps / CLIENT_PPS - 1.0).abs() < 0.2, "{}", normal.pps);
}

#[test]
fn a_lasting_rise_can_be_learned_anew() {
    let (mut gate, _) = gate(GAME, 50.0);
    let crowd = Stream::of(GAME, 0.0, HOST).at(0.8);
    assert!(gate.delay(2.0, &[&crowd]).is_some());
    gate.judge.relearn(0);
    assert_eq!(gate.delay(25.0, &[&crowd]), None);
    assert_eq!(gate.events.last().unwrap().change, Change::Ended);
}
