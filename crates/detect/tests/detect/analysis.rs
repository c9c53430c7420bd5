use std::time::Duration;

use weir_detect::{AllowList, Capture, Caution, Defence, analyze};
use weir_wire::{Headers, tcp};

use crate::gate::{HOST, HOST6};
use crate::scoring::{accept, capture, parse, report, shuffled};
use crate::traffic::*;

fn victims(report: &weir_detect::Report) -> Vec<String> {
    report.attacks.iter().flat_map(|attack| &attack.victim).map(ToString::to_string).collect()
}

#[test]
fn every_flood_is_found_in_a_short_or_slow_capture_with_or_without_a_baseline() {
    for (to, pps) in [(HOST, 500_000), (HOST6, 50)] {
        let (normal, others) = (WEB.packets(4_000, 1, to), [WEB.packets(20_000, 2, to)]);
        let baseline = capture(&normal, 2_000);
        for (name, kind, flood) in FLOODS {
            let attack = capture(&shuffled(&[&packets(900, 1, to, flood), &normal[..400]]), pps);
            for baseline in [None, Some(&baseline)] {
                let report = report(&attack, baseline);
                accept(name, &report.to_rules(), &packets(1_000, 2, to, flood), &others);
                assert!(report.attacks[0].advice.vectors.contains(&vector(kind)), "{name}");
                assert_eq!(report.attacks[0].victim, [prefix(to)], "{name}");
            }
        }
    }
}

#[test]
fn tcp_floods_get_a_defence_and_no_rule() {
    let defences = [Defence::Challenges, Defence::ReplyBudget, Defence::Admission];
    for (flood, defence) in [SYNS, SYN_ACKS, ACKS].into_iter().zip(defences) {
        let packets = shuffled(&[&packets(3_000, 1, HOST, flood), &WEB.packets(1_000, 1, HOST)]);
        let report = report(&capture(&packets, 10_000), None);
        assert!(
            parse(&report.to_rules()).rules().is_empty() && report.to_rules().contains("No stateless rule")
        );
        assert_eq!(report.attacks[0].advice.remainders[0].defence, defence);
    }
}

#[test]
fn forged_acks_are_an_attack_even_if_the_baseline_is_mostly_tcp() {
    let (flood, normal) = (packets(3_000, 1, HOST, ACKS), WEB.packets(8_000, 1, HOST));
    // As in a sampled capture, where no connection shows twice.
    let scattered = packets(3_000, 2, HOST, ACKS);
    for (baseline, rise, is_attack) in
        [(&normal, 100, true), (&normal, 5, true), (&scattered, 100, true), (&scattered, 5, false)]
    {
        let report = report(&capture(&flood, 200 * rise), Some(&capture(baseline, 200)));
        let defence = report.attacks.first().map(|attack| attack.advice.remainders[0].defence);
        assert_eq!(defence, is_attack.then_some(Defence::Admission), "{rise} times");
    }
}

#[test]
fn ordinary_traffic_is_no_attack_even_after_a_tenfold_rise() {
    for mix in MIXES {
        for (to, count, pps) in [(HOST, 20_000, 10_000), (HOST, 1_000, 100), ("198.18.1.0/30", 5_000, 50_000)]
        {
            let (busy, quiet) = (mix.packets(count, 1, to), mix.packets(count, 2, to));
            for baseline in [None, Some(&capture(&quiet, pps / 10))] {
                let text = report(&capture(&busy, pps), baseline).to_rules();
                assert!(text.contains("No attack was found"), "{} to {to} at {pps}:\n{text}", mix.name);
            }
        }
    }
}

#[test]
fn what_the_baseline_shows_too_is_no_attack() {
    let polled = |seed| capture(&packets(2_000, seed, HOST, |r, to| reflected(r, to, 161, 80..=600)), 200);
    assert!(report(&polled(1), Some(&polled(2))).attacks.is_empty());
    assert!(!report(&polled(1), None).attacks.is_empty());
}

#[test]
fn a_surge_over_the_baseline_is_an_attack_even_at_a_usual_port() {
    let flood = packets(3_000, 1, HOST, |r, to| Headers { dport: 53, length: 1_000, ..UDP(r, to) });
    let normal = WEB.packets(5_000, 1, HOST);
    let report = report(&capture(&flood, 100_000), Some(&capture(&normal, 1_000)));
    accept("at port 53", &report.to_rules(), &flood, &[normal]);
}

#[test]
fn a_carpet_is_one_attack_and_its_rules_cover_unseen_addresses() {
    for to in ["198.18.1.0/24", "198.18.16.0/20", "198.16.0.0/13", "2001:db8:1::/48"] {
        let report = report(&capture(&packets(2_000, 1, to, NTP), 50_000), None);
        assert_eq!((victims(&report), report.attacks.len()), (vec![to.into()], 1));
        accept(to, &report.to_rules(), &packets(1_000, 2, to, NTP), &[WEB.packets(5_000, 1, to)]);
    }
}

#[test]
fn each_victim_gets_its_own_rules_and_outbound_packets_none() {
    let outbound = packets(3_000, 1, "0.0.0.0/0", |_, to| {
        segment(prefix(HOST).address(), to, (443, 9), tcp::ACK, 1_500)
    });
    let floods = [packets(2_000, 1, HOST, NTP), packets(500, 1, HOST6, PINGS)];
    let report = report(&capture(&shuffled(&[&outbound, &floods[0], &floods[1]]), 20_000), None);
    assert_eq!(victims(&report), [HOST, HOST6].map(|host| prefix(host).to_string()));
    accept("both", &report.to_rules(), &floods.concat(), &[outbound, packets(99, 1, HOST, PINGS)]);
}

#[test]
fn a_capture_that_was_cut_before_the_ports_gives_no_rule() {
    let cut = |r: &mut _, to| Headers { transport: Default::default(), sport: 0, dport: 0, ..NTP(r, to) };
    let text = report(&capture(&packets(2_000, 1, HOST, cut), 50_000), None).to_rules();
    assert!(parse(&text).rules().is_empty() && text.contains("cut before the ports"), "{text}");
}

#[test]
fn an_empty_capture_gives_no_rules_and_says_so() {
    let mut capture = Capture::default();
    let empty = report(&capture, Some(&capture));
    assert!(parse(&empty.to_rules()).rules().is_empty());
    assert!(empty.to_rules().contains("no IP packets") && empty.to_html().unwrap().contains("no IP packets"));
    capture.add(Duration::ZERO, &Headers::default());
    assert!(report(&capture, None).to_html().unwrap().contains("No attack was found"));
}

#[test]
fn a_name_stays_text_and_the_page_asks_for_nothing() {
    let name = "<script>alert(1)</script>\r\ndrop\u{2028}drop\u{85}drop \"&";
    let attack = capture(&packets(1_000, 1, HOST, NTP), 50_000);
    let report = analyze(name, &attack, None, &AllowList::default(), Caution::default());
    assert_eq!(parse(&report.to_rules()).rules().len(), 1);
    let page = report.to_html().unwrap();
    assert!(page.contains("&lt;script&gt;") && page.contains("\nMilliseconds\n"));
    assert!(["<script", "href", "src=", "url(", "NaN"].iter().all(|text| !page.contains(text)));
    assert_eq!(page.matches("<svg").count(), 4);

    let json = serde_json::to_value(&report).unwrap();
    let attack = &json["attacks"][0];
    assert_eq!([&attack["victim"][0], &attack["vectors"][0]["vector"]], ["198.18.1.10/32", "ntp"]);
    assert_eq!(
        attack["advice"]["proposals"][0]["rule"],
        "drop dst 198.18.1.10/32 proto udp sport 123 length >=128"
    );
    assert_eq!(attack["advice"]["basis"], "assumed");
}

#[test]
fn floods_from_few_sources_and_at_usual_ports_are_found_without_a_baseline() {
    let bots: Flood = |r, to| Headers { src: r.u128(1..20) << 100, ..UDP(r, to) };
    let steady: Flood = |r, to| udp(weir_wire::Address::v4(r.u32(..20)), to, (40_000, 9_999), 1_400);
    let at_quic: Flood = |r, to| Headers { dport: 443, length: 1_490, ..UDP(r, to) };
    for (name, flood) in [("bots", bots), ("steady", steady), ("at QUIC", at_quic)] {
        let report = report(&capture(&packets(2_000, 1, HOST, flood), 1_000), None);
        assert_eq!(report.attacks.len(), 1, "{name}");
        if name != "at QUIC" {
            accept(name, &report.to_rules(), &packets(999, 2, HOST, flood), &[WEB.packets(9_000, 1, HOST)]);
        }
    }
}
