//! With no history.

use weir_detect::{Change, Defence, Signal, Thresholds, Vector};
use weir_filter::PrefixSet;
use weir_wire::{Headers, tcp};

use crate::gate::{Gate, HOST, HOST6, LINK_BPS, Stream, settings, text};
use crate::scoring::{accept, dropped};
use crate::traffic::*;

fn gate(seed: u64) -> Gate {
    Gate::new(seed, [settings(LINK_BPS)])
}

fn vectors(gate: &Gate) -> Vec<&'static str> {
    let loads = gate.judge.incidents().flat_map(|incident| &incident.vectors);
    let mut names: Vec<_> = loads.map(|load| load.vector.name()).collect();
    names.sort_unstable();
    names
}

#[test]
fn every_flood_is_noticed_within_half_a_second_and_stopped_by_its_first_rules() {
    for (seed, (name, kind, flood)) in (0..).zip(FLOODS) {
        let host = [HOST, HOST6][seed as usize % 2];
        let (mut gate, clients) = (gate(seed), Stream::of(WEB, 0.0, host).at(0.2));
        gate.run(5.03, &[&clients]);
        let delay = gate.delay(0.5, &[&clients, &Stream::new(0.0, host, flood).at(2.0)]);
        println!("{name}: {delay:?} s");
        assert_eq!(gate.victims(), [host], "{name}");
        let advice = gate.advice();
        assert!(advice.vectors.contains(&vector(kind)) && !advice.vectors.contains(&Vector::Tcp), "{name}");
        accept(name, &text(&advice), &packets(2_000, 99, host, flood), &[WEB.packets(20_000, 1, host)]);
    }
}

#[test]
fn the_larger_a_flood_the_sooner_it_is_noticed() {
    for (name, flood) in [("UDP", UDP), ("NTP", NTP), ("SYN", SYNS), ("ACK", ACKS)] {
        let delays = [1.5, 2.0, 10.0].map(|load| {
            let (mut gate, clients) = (gate(1), Stream::of(WEB, 0.0, HOST).at(0.2));
            gate.run(1.0, &[&clients]);
            gate.delay(1.0, &[&clients, &Stream::new(0.0, HOST, flood).at(load)]).expect(name)
        });
        println!("{name}: {delays:?} s");
        assert!(delays.is_sorted_by(|a, b| a >= b));
    }
}

#[test]
fn tcp_floods_are_noticed_and_left_to_admission() {
    let defences = [Defence::Challenges, Defence::ReplyBudget, Defence::Admission];
    for (flood, defence) in [SYNS, SYN_ACKS, ACKS].into_iter().zip(defences) {
        let mut gate = gate(1);
        let streams = [&Stream::of(WEB, 500.0, HOST), &Stream::new(0.0, HOST, flood).at(1.5)];
        assert!(gate.delay(0.5, &streams).is_some());
        gate.run(1.0, &streams);
        let advice = gate.advice();
        assert_eq!((text(&advice), advice.remainders.len()), (String::new(), 1));
        assert_eq!(advice.remainders[0].defence, defence);
    }
}

#[test]
fn a_tenfold_rise_in_clients_raises_no_alarm_even_if_it_overfills_the_link() {
    for (seed, mix) in (0..).zip(MIXES) {
        let mut gate = gate(seed);
        gate.run(3.0, &[&Stream::of(mix, 0.0, HOST).at(0.11)]);
        gate.run(10.0, &[&Stream::of(mix, 0.0, HOST).at(1.1)]);
        assert_eq!(gate.victims(), [""; 0], "{}", mix.name);
    }
}

#[test]
fn an_incident_starts_is_updated_and_ends_once() {
    let mut gate = gate(1);
    let (clients, flood) = (Stream::of(WEB, 300.0, HOST), Stream::new(20_000.0, HOST, NTP));
    gate.run(1.0, &[&clients]);
    gate.run(3.0, &[&clients, &flood]);
    gate.run(2.0, &[&clients, &flood, &Stream::new(10_000.0, HOST, SYNS)]);
    gate.run(29.0, &[&clients]);
    assert_eq!(vectors(&gate), ["ntp", "syn"]);
    gate.run(2.0, &[&clients]);

    let changes: Vec<_> = gate.events.iter().map(|event| event.change).collect();
    let [Change::Started, updates @ .., Change::Ended] = &changes[..] else { panic!("{changes:?}") };
    assert!((4..=6).contains(&updates.len()) && updates.iter().all(|&change| change == Change::Updated));
    let end = &gate.events.last().unwrap().incident;
    assert_eq!((end.id, end.cause.signal, end.cause.is_learned), (1, Signal::Vector(Vector::NTP), false));
    assert_eq!(end.cause.to_string(), "ntp exceeded its threshold of 1000000 bits a second");
    assert!((end.vectors[0].peak.bps / (20_000.0 * 468.0 * 8.0) - 1.0).abs() < 0.1, "{:?}", end.vectors);
    assert!((end.peak.pps / 30_300.0 - 1.0).abs() < 0.1 && end.rate.pps < 500.0);
    assert!(end.sample.iter().filter(|drawn| drawn.headers.sport == 123).count() > 500);
    assert_eq!(gate.judge.usage().incidents, 0);
}

#[test]
fn carpet_bombing_is_one_attack_on_the_prefix_or_the_tenant() {
    let cases = [
        ("198.18.1.0/24", "198.18.1.0/24"),
        ("2001:db8:1::/48", "2001:db8:1::/48"),
        ("198.18.0.0/16", "the whole tenant"),
        ("2001:db8::/32", "the whole tenant"),
    ];
    // The first load leaves every host far below its threshold, and the second takes each beyond it.
    for (seed, ((target, victim), load)) in (0..).zip(cases.into_iter().flat_map(|c| [(c, 0.2), (c, 20.0)])) {
        let (mut gate, clients) = (gate(seed), Stream::of(WEB, 0.0, HOST).at(0.5));
        let flood = Stream::new(0.0, target, NTP).at(load);
        assert!(gate.delay(0.5, &[&clients, &flood]).is_some());
        gate.run(0.5, &[&clients, &flood]);
        assert_eq!((gate.victims(), gate.started().len()), (vec![victim.into()], 1), "{target} at {load}");
        accept(
            target,
            &text(&gate.advice()),
            &packets(1_000, 9, target, NTP),
            &[WEB.packets(9_000, 1, target)],
        );
    }
}

#[test]
fn a_busy_server_is_not_taken_for_the_victim_of_a_carpet() {
    let mut gate = gate(1);
    gate.run(3.0, &[&Stream::of(WEB, 0.0, HOST).at(0.9), &Stream::new(0.0, "198.18.1.0/24", UDP).at(0.9)]);
    assert_eq!((gate.victims(), vectors(&gate)), (vec!["198.18.1.0/24".into()], vec!["udp"]));
}

#[test]
fn a_few_victims_are_told_apart_until_the_attack_spreads() {
    let mut gate = gate(1);
    let (large, small) = (Stream::new(0.0, HOST, NTP).at(10.0), Stream::new(0.0, "198.18.1.11", NTP).at(0.2));
    let (far, clients) =
        (Stream::new(0.0, HOST6, PINGS).at(0.5), Stream::of(WEB, 0.0, "198.18.0.0/16").at(0.9));
    gate.run(3.0, &[&large, &small, &far, &clients]);
    let mut victims = gate.victims();
    victims.sort();
    assert_eq!(victims, [HOST, "198.18.1.11", HOST6]);

    gate.run(1.0, &[&large, &small, &far, &Stream::new(0.0, "198.18.1.0/24", NTP).at(5.0)]);
    let heir =
        gate.judge.incidents().find(|incident| incident.victim.to_string() == "198.18.1.0/24").unwrap();
    assert_eq!(gate.events.iter().filter(|event| event.change == Change::Merged(heir.id)).count(), 1);
    assert_eq!((gate.started().len(), gate.judge.usage().incidents), (3, 2));
}

#[test]
fn an_attack_that_moves_from_host_to_host_becomes_one_on_the_prefix() {
    let mut gate = gate(1);
    (1..20).for_each(|host| gate.run(0.3, &[&Stream::new(5_000.0, &format!("198.18.1.{host}"), NTP)]));
    assert_eq!((gate.victims(), gate.started().len()), (vec!["198.18.1.0/24".into()], 4));
}

#[test]
fn short_pulses_are_one_incident() {
    let (mut gate, flood) = (gate(1), Stream::new(0.0, HOST, UDP).at(10.0));
    for _ in 0..5 {
        gate.run(0.1, &[&flood]);
        gate.run(10.0, &[]);
    }
    assert_eq!((gate.victims().len(), gate.started().len()), (1, 1));
}

#[test]
fn the_allow_list_is_neither_counted_nor_dropped() {
    let (partner, mut own) = (prefix("203.0.113.5"), settings(LINK_BPS));
    own.allowed.sources = PrefixSet::new(vec![partner]);
    own.allowed.destinations = PrefixSet::new(vec![prefix(HOST)]);
    let mut gate = Gate::new(1, [own]);
    let from_partner = move |r: &mut _, to| Headers { src: partner.first(), ..NTP(r, to) };
    let allowed = [&Stream::new(20_000.0, "198.18.1.9", from_partner), &Stream::new(20_000.0, HOST, NTP)];
    assert_eq!(gate.delay(2.0, &allowed), None);

    gate.run(0.5, &[allowed[0], allowed[1], &Stream::new(20_000.0, "198.18.1.0/24", NTP)]);
    let rules = text(&gate.advice());
    assert_eq!(dropped(&rules, &packets(100, 1, "198.18.1.9", NTP)).packets, 1.0);
    assert_eq!(dropped(&rules, &packets(100, 1, "198.18.1.9", from_partner)).packets, 0.0);
    assert_eq!(dropped(&rules, &packets(100, 1, HOST, NTP)).packets, 0.0);
}

#[test]
fn a_low_threshold_is_judged_soundly_beside_heavy_traffic() {
    let mut own = settings(100_000_000_000);
    own.host.set(Vector::Syn, 200);
    let mut gate = Gate::new(1, [own, settings(1_000_000)]);
    let bulk = Stream::new(300_000.0, HOST, |_, to| segment(to, to, (1, 2), tcp::ACK, 1_500));
    let small = |pps| Stream::new(pps, "198.18.9.9", NTP).for_tenant(1);
    assert_eq!(gate.delay(3.0, &[&bulk, &Stream::new(150.0, HOST, SYNS), &small(40.0)]), None);
    assert!(gate.delay(0.6, &[&bulk, &Stream::new(600.0, HOST, SYNS)]).is_some());
    assert!(gate.delay(0.6, &[&bulk, &small(200.0)]).is_some());
}

#[test]
fn a_threshold_can_be_switched_off() {
    let mut own = settings(LINK_BPS);
    for level in [&mut own.host, &mut own.prefix, &mut own.tenant] {
        level.set(Vector::NTP, Thresholds::OFF);
    }
    assert_eq!(Gate::new(1, [own]).delay(2.0, &[&Stream::new(0.0, HOST, NTP).at(0.8)]), None);
}

#[test]
fn a_reload_keeps_incidents_unless_their_tenant_is_gone() {
    let (mut gate, flood) = (gate(1), Stream::new(10_000.0, HOST, NTP));
    gate.run(0.5, &[&flood]);
    gate.judge.configure(vec![Some(settings(2 * LINK_BPS)), None]);
    gate.run(0.5, &[&flood]);
    assert_eq!((gate.victims().len(), gate.started().len()), (1, 1));
    gate.judge.configure(Vec::new());
    gate.run(0.5, &[&flood]);
    assert_eq!((gate.events.last().unwrap().change, gate.judge.usage().gauges), (Change::Ended, 0));
}

#[test]
fn a_vector_that_has_stopped_gets_no_rule_against_its_honest_packets() {
    let (mut gate, players) = (gate(1), Stream::of(GAME, 2_000.0, HOST));
    gate.run(1.0, &[&players, &Stream::new(0.0, HOST, UDP).at(2.0)]);
    gate.run(4.0, &[&players, &Stream::new(0.0, HOST, NTP).at(2.0)]);
    assert_eq!((vectors(&gate), gate.advice().vectors), (vec!["ntp", "udp"], vec![Vector::NTP]));
}
