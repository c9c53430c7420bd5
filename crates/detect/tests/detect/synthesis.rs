use weir_detect::{Advice, Caution, Defence, Drawn, Evidence, Normal, Vector, synthesize};
use weir_wire::{Family, Headers, Time, Transport};

use crate::gate::{HOST, HOST6, text};
use crate::scoring::{accept, dropped, shuffled};
use crate::traffic::*;

fn evidence(to: &str, vectors: &[&str], sample: &[Headers], normal: Option<&[Headers]>) -> Evidence {
    let drawn =
        |packets: &[Headers]| (0..).zip(packets).map(|(n, &own)| Drawn::new(Time(n), own, 1.0)).collect();
    Evidence {
        victim: vec![prefix(to)],
        vectors: vectors.iter().map(|name| vector(name)).collect(),
        sample: drawn(sample),
        normal: normal.map(|packets| Normal { sample: drawn(packets), pps: 1_000.0 }),
        ..Evidence::default()
    }
}

fn advise(evidence: &Evidence) -> Advice {
    synthesize(evidence, &[], Caution::default())
}

/// Against a flood amid that mix, which is also known from peacetime.
fn advise_on(mix: Mix, vectors: &[&str], flood: &[Headers]) -> Advice {
    let normal = mix.packets(8_000, 1, HOST);
    advise(&evidence(HOST, vectors, &shuffled(&[flood, &normal[..200]]), Some(&normal)))
}

#[test]
fn rules_hold_for_packets_and_baselines_that_they_were_not_made_from() {
    for (to, mix) in [(HOST, WEB), (HOST6, OFFICE)] {
        let (normal, others) = (mix.packets(4_000, 1, to), [mix.packets(30_000, 2, to)]);
        for (name, kind, flood) in FLOODS {
            let sample = shuffled(&[&packets(1_500, 1, to, flood), &normal[..100]]);
            let unseen = packets(1_500, 2, to, |r, to| Headers { ttl: r.u8(..), ..flood(r, to) });
            for normal in [None, Some(&normal[..])] {
                let rules = text(&advise(&evidence(to, &[kind], &sample, normal)));
                let (stopped, harm) = accept(name, &rules, &unseen, &others);
                println!("{name}, baseline {}: {stopped:.4} {harm:.4}\n{rules}", normal.is_some());
            }
        }
    }
}

#[test]
fn estimates_are_what_the_filter_does() {
    let normal = OFFICE.packets(8_000, 1, HOST);
    for (name, kind, flood) in FLOODS {
        let flood = packets(500, 1, HOST, flood);
        let advice = advise(&evidence(HOST, &[kind], &flood, Some(&normal)));
        for (estimate, packets) in [(advice.attack, &flood), (advice.normal, &normal)] {
            let real = dropped(&text(&advice), packets);
            assert!(
                (estimate.packets - real.packets).abs() + (estimate.bytes - real.bytes).abs() < 1e-6,
                "{name}"
            );
        }
    }
}

#[test]
fn many_vectors_at_once_take_few_rules() {
    let flood = |seed| {
        let parts: Vec<_> =
            [0, 2, 3, 4, 5, 6, 9, 11, 12, 14].map(|n| packets(400, seed, HOST, FLOODS[n].2)).into();
        shuffled(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>())
    };
    let advice = advise_on(WEB, &["udp", "icmp", "gre"], &flood(1));
    accept("all", &text(&advice), &flood(2), &[WEB.packets(30_000, 1, HOST)]);
    println!("{}", text(&advice));
}

#[test]
fn a_port_that_the_attacker_chose_is_not_relied_on() {
    for (port, lengths) in [(161, 60..=1_400), (123, 468..=468), (53, 1_450..=1_500)] {
        let at = |dport| {
            packets(1_000, 1, HOST, |r, to| Headers { dport, ..reflected(r, to, port, lengths.clone()) })
        };
        for dport in [80, 4444] {
            let rules = text(&advise_on(WEB, &[], &at(dport)));
            accept("moved", &rules, &at(50_000), &[WEB.packets(9_000, 2, HOST)]);
        }
    }
}

#[test]
fn ports_that_change_within_the_sample_are_not_named() {
    let wave = |dport| packets(500, dport as u64, HOST, |r, to| Headers { dport, ..UDP(r, to) });
    let sample = [wave(7_001), wave(7_002), wave(7_003), wave(7_004)].concat();
    let normal = WEB.packets(8_000, 1, HOST);
    accept(
        "waves",
        &text(&advise(&evidence(HOST, &["udp"], &sample, Some(&normal)))),
        &wave(9_999),
        &[normal],
    );
}

#[test]
fn replies_like_the_honest_ones_are_dropped_only_if_the_usual_servers_can_be_spared() {
    let flood = |seed| packets(2_000, seed, HOST, |r, to| reflected(r, to, 53, 100..=1_200));
    let advice = advise_on(OFFICE, &["dns"], &flood(1));
    accept("spared", &text(&advice), &flood(2), &[OFFICE.packets(30_000, 1, HOST)]);
    assert!(advice.proposals[0].exception.is_some());

    let advice = advise_on(RESOLVER, &["dns"], &flood(1));
    assert_eq!((text(&advice), advice.remainders[0].defence), (String::new(), Defence::ReplyBudget));
}

#[test]
fn a_flood_at_a_service_does_not_get_the_service_dropped() {
    for (mix, dport) in [(GAME, GAME_PORT), (WEB, 443)] {
        let at_service = |lengths: std::ops::Range<u32>| {
            packets(2_000, 1, HOST, |r, to| Headers { dport, length: r.u32(lengths.clone()), ..UDP(r, to) })
        };
        let advice = advise_on(mix, &["udp"], &at_service(60..300));
        assert_eq!((text(&advice), advice.remainders[0].defence), (String::new(), Defence::Admission));
        let rules = text(&advise_on(mix, &["udp"], &at_service(1_400..1_500)));
        accept(mix.name, &rules, &at_service(1_400..1_500), &[mix.packets(20_000, 2, HOST)]);
    }
}

#[test]
fn a_service_is_left_out_of_a_rule_against_random_ports() {
    let flood = packets(4_000, 1, HOST, UDP);
    let players = [GAME.packets(20_000, 2, HOST)];
    accept("known", &text(&advise_on(GAME, &["udp"], &flood)), &flood, &players);

    // With no baseline, a few conversations amid the flood give it away.
    let talks =
        packets(300, 1, HOST, |r, to| udp(to, to, (r.u16(40_000..40_010), GAME_PORT), r.u32(60..300)));
    let advice = advise(&evidence(HOST, &["udp"], &shuffled(&[&flood, &talks]), None));
    accept("unknown", &text(&advice), &flood, &players);
}

#[test]
fn sources_are_named_as_a_last_resort_and_never_a_real_client() {
    let normal = WEB.packets(8_000, 1, HOST);
    let client = normal.iter().find(|headers| headers.proto == 17 && headers.dport == 443).unwrap().src;
    let from = |sources: Vec<u128>| {
        packets(2_000, 1, HOST, |r, to| Headers {
            src: sources[r.usize(..sources.len())],
            dport: 443,
            length: 1_280,
            ..UDP(r, to)
        })
    };
    let bots = from((1..=20).map(|n| n << 100).collect());
    accept("bots", &text(&advise_on(WEB, &["udp"], &bots)), &bots, &[normal]);
    assert_eq!(text(&advise_on(WEB, &["udp"], &from(vec![client]))), "");
}

#[test]
fn too_big_messages_and_neighbour_discovery_are_never_dropped() {
    for (to, kind, vital, harmless) in [
        (HOST, "icmp-error", (3, 4), (3, 3)),
        (HOST6, "icmp-error", (2, 0), (1, 4)),
        (HOST6, "icmp", (135, 0), (128, 0)),
    ] {
        let proto = if prefix(to).family() == Family::V4 { 1 } else { 58 };
        let [vital, harmless] = [vital, harmless].map(|(icmp_type, icmp_code)| {
            let icmp = |r: &mut _, to| Headers {
                proto,
                icmp_type,
                icmp_code,
                transport: Transport::Icmp,
                ..PINGS(r, to)
            };
            packets(500, 1, to, icmp)
        });
        let rules = text(&advise(&evidence(to, &[kind], &shuffled(&[&vital, &harmless]), None)));
        assert_eq!([vital, harmless].map(|packets| dropped(&rules, &packets).packets), [0.0, 1.0]);
    }
}

#[test]
fn rules_in_force_are_not_proposed_again() {
    let (ntp, pings) = (packets(2_000, 1, HOST, NTP), packets(1_000, 1, HOST, PINGS));
    let first = advise_on(WEB, &["ntp"], &ntp).proposals;
    let later =
        evidence(HOST, &["ntp", "icmp"], &shuffled(&[&ntp, &pings, &WEB.packets(500, 1, HOST)]), None);
    let advice = synthesize(&later, &first, Caution::default());
    assert_eq!(advice.proposals.iter().map(|new| &new.vectors[..]).collect::<Vec<_>>(), [[Vector::Icmp]]);
    assert!(advice.attack.packets > 0.99);

    let wider = Evidence { victim: vec![prefix("198.18.1.0/24")], ..later };
    assert_eq!(synthesize(&wider, &first, Caution::default()).proposals.len(), 2);
    assert_eq!(synthesize(&wider, &[], Caution { max_rules: 1, ..Caution::default() }).rules().count(), 1);
}

#[test]
fn a_few_honest_fragments_do_not_keep_a_fragmented_flood_from_being_stopped() {
    let replies: Flood = |r, to| in_pieces(reflected(r, to, 53, 1_500..=1_500), r);
    let at_ssh: Flood = |r, to| in_pieces(Headers { dport: 22, ..reflected(r, to, 53, 1_500..=1_500) }, r);
    for flood in [replies, at_ssh] {
        let rules = text(&advise_on(SIGNED, &["dns"], &packets(3_000, 1, HOST, flood)));
        let stopped = dropped(&rules, &packets(3_000, 2, HOST, replies));
        let harm = dropped(&rules, &SIGNED.packets(40_000, 2, HOST));
        assert!(stopped.packets >= 0.95, "{stopped:?}\n{rules}");
        assert!(harm.packets < 0.005 && harm.bytes < 0.01, "{harm:?}\n{rules}");
    }
}

#[test]
fn fragments_that_are_common_in_normal_traffic_keep_the_harm_within_its_budget() {
    let flood = packets(3_000, 1, HOST, FLOODS[6].2);
    for pieces in [30, 45, 60, 200] {
        let normal = shuffled(&[&WEB.packets(8_000, 1, HOST), &packets(pieces, 3, HOST, FLOODS[6].2)]);
        let rules = text(&advise(&evidence(HOST, &["dns"], &flood, Some(&normal))));
        assert!(dropped(&rules, &normal).packets <= Caution::default().max_harm, "{pieces}:\n{rules}");
    }
}

#[test]
fn a_remainder_blames_the_limit_on_rules_only_if_a_safe_rule_was_left_out() {
    let floods = [NTP, PINGS, SYNS].map(|flood| packets(1_000, 1, HOST, flood)).concat();
    let evidence = evidence(HOST, &["ntp", "icmp", "syn"], &shuffled(&[&floods]), None);
    for max_rules in [0, 1, 2] {
        let advice = synthesize(&evidence, &[], Caution { max_rules, ..Caution::default() });
        assert_eq!(advice.remainders.len(), 3 - max_rules);
        for left in advice.remainders {
            let says = ["No stateless rule is safe", "`max_rules`"].map(|it| left.explanation.contains(it));
            assert_eq!(says, [left.vector == Vector::Syn, left.vector != Vector::Syn], "{left:?}");
        }
    }
}
