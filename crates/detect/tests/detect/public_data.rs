//! The attack captures are StopDDoS's, and the ordinary ones PcapPlusPlus's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_detect::{Capture, Defence};
use weir_io::capture::Reader;
use weir_wire::{Headers, Time, fragment, proto};

use crate::gate::{settings, text};
use crate::scoring::{accept, capture, dropped, parse, report};
use crate::traffic::{MIXES, SIGNED, prefix};

const VICTIM: &str = "10.10.10.10";
const SNMP: &str = "attacks/amp.UDP.snmp.src161.pcapng";
const DNS: &str = "attacks/amp.dns.RRSIG.fragmented.pcap";

type Timed = (Duration, Headers);

fn path(name: &str) -> PathBuf {
    Path::new(&std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA")).join(name)
}

fn read(path: &Path) -> Vec<Timed> {
    let (mut reader, mut packets) = (Reader::open(path).unwrap(), Vec::new());
    while let Ok(Some(record)) = reader.read() {
        let parsed = weir_wire::parse_captured(record.link, record.bytes, record.wire_len as usize);
        packets.extend(parsed.ok().flatten().map(|headers| (record.time, headers)));
    }
    packets
}

fn timed<'a>(packets: impl IntoIterator<Item = &'a Timed>) -> Capture {
    let mut capture = Capture::default();
    packets.into_iter().for_each(|(time, headers)| capture.add(*time, headers));
    capture
}

fn reflected(packets: &[Timed], port: u16) -> Vec<Headers> {
    let is_reflected =
        |h: &Headers| h.proto == proto::UDP && (h.sport == port || h.fragment & fragment::LATER != 0);
    packets.iter().map(|&(_, headers)| headers).filter(is_reflected).collect()
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn rules_from_one_half_of_a_real_attack_stop_the_other_and_spare_every_baseline() {
    let others: Vec<_> = (2..).zip(MIXES).map(|(seed, mix)| mix.packets(40_000, seed, VICTIM)).collect();
    let given = MIXES.map(|mix| capture(&mix.packets(5_000, 1, VICTIM), 1_000));
    for (name, port) in [(SNMP, 161), (DNS, 53)] {
        let packets = read(&path(name));
        let (first, second) = packets.split_at(packets.len() / 2);
        let [even, odd] =
            [0, 1].map(|skip| packets.iter().copied().skip(skip).step_by(2).collect::<Vec<_>>());
        let mut worst = (1.0, 0.0);
        for (made, judged) in [(first, second), (second, first), (&even, &odd), (&packets, &packets)] {
            for baseline in given.iter().map(Some).chain([None]) {
                let rules = report(&timed(made), baseline).to_rules();
                let (stopped, harm) = accept(name, &rules, &reflected(judged, port), &others);
                worst = (stopped.min(worst.0), harm.max(worst.1));
            }
        }
        println!("{name}: at worst {worst:.4?}\n{}", report(&timed(&packets), None).to_rules());
    }
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn rules_from_a_real_attack_hold_at_other_ports_despite_honest_fragments() {
    let (packets, mut r) = (read(&path(DNS)), fastrand::Rng::with_seed(1));
    let mut moved = packets.clone();
    moved.iter_mut().filter(|(_, h)| h.sport == 53).for_each(|(_, h)| h.dport = r.u16(1024..));
    let (given, half) = (capture(&SIGNED.packets(8_000, 1, VICTIM), 1_000), packets.len() / 2);
    for made in [&packets, &moved] {
        let rules = report(&timed(&made[..half]), Some(&given)).to_rules();
        let stopped = dropped(&rules, &reflected(&moved[half..], 53));
        let harm = dropped(&rules, &SIGNED.packets(40_000, 2, VICTIM));
        println!("moved: {stopped:.4?} {harm:.4?}");
        assert!(stopped.packets >= 0.95 && harm.packets < 0.005 && harm.bytes < 0.01, "{rules}");
    }
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn the_start_of_a_real_attack_is_enough() {
    let normal = [MIXES[1].packets(20_000, 1, VICTIM)];
    for (name, port) in [(SNMP, 161), (DNS, 53)] {
        let packets = read(&path(name));
        accept(
            name,
            &report(&timed(&packets[..300]), None).to_rules(),
            &reflected(&packets[300..], port),
            &normal,
        );
    }
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn real_tcp_floods_get_their_defence_and_no_rule() {
    let normal = capture(&MIXES[1].packets(5_000, 1, VICTIM), 1_000);
    for (name, defence) in [
        ("attacks/pkt.TCP.synflood.spoofed.pcap", Defence::Challenges),
        ("attacks/amp.TCP.reflection.SYNACK.pcap", Defence::ReplyBudget),
    ] {
        for baseline in [None, Some(&normal)] {
            let report = report(&timed(&read(&path(name))), baseline);
            println!("{}", report.to_rules());
            assert!(parse(&report.to_rules()).rules().is_empty());
            assert_eq!(report.attacks[0].advice.remainders[0].defence, defence);
        }
    }
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn no_ordinary_capture_gives_a_rule() {
    for file in std::fs::read_dir(path("captures")).unwrap().map(|entry| entry.unwrap().path()) {
        let report = report(&timed(&read(&file)), None);
        assert!(report.attacks.is_empty(), "{}:\n{}", file.display(), report.to_rules());
        assert!(report.to_rules().contains("no rules") && report.to_html().unwrap().contains("no rules"));
    }
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn a_gate_with_a_narrow_link_notices_and_stops_the_real_attacks() {
    for (name, port) in [(SNMP, 161), (DNS, 53)] {
        let (packets, mut own) = (read(&path(name)), settings(1_000_000));
        own.prefixes = vec![prefix("10.10.10.0/24")];
        let mut judge = weir_detect::Judge::new(Time(0), &mut || 1);
        judge.configure(vec![Some(own)]);
        let (mut watcher, mut rest) = (judge.watcher(&mut || 2), packets.iter().peekable());
        let start = (1..100).find_map(|tick| {
            let now = Duration::from_millis(100 * tick);
            while let Some((time, headers)) = rest.next_if(|(time, _)| *time < packets[0].0 + now) {
                watcher.watch(Time(0) + time.saturating_sub(packets[0].0), 1, |_| (0, headers));
            }
            judge.tick(Time(0) + now).pop()
        });
        let incident = start.unwrap().incident;
        assert_eq!(incident.victim.to_string(), VICTIM);
        let advice = weir_detect::synthesize(&judge.evidence(&incident).unwrap(), &[], Default::default());
        println!("{name}: {:?}\n{}", incident.started, text(&advice));
        accept(name, &text(&advice), &reflected(&packets, port), &[MIXES[0].packets(20_000, 1, VICTIM)]);
    }
}
