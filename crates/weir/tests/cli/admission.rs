//! `weir replay --config`: admission on the capture's own clock.

use std::ops::Range;
use std::time::Duration;

use crate::capture::{Packet, pcap, spaced, udp};
use crate::desk::{Desk, Verdict};

/// The link carries about 230 of the tests' large packets a second.
const CONFIG: &str = r#"
[admission]
flows = 4096

[[tenant]]
name = "shop"
prefixes = ["198.18.0.0/24", "2001:db8::/48"]
link = "2mbit"
hold = "5s"

[[tenant.policy]]
match = "proto udp dport 443"
rate = "64kbit"
burst = "4KB"
"#;

/// How one IP version writes the server, and the start and end of other hosts' addresses.
struct Hosts {
    server: &'static str,
    others: [&'static str; 2],
}

const V4: Hosts = Hosts { server: "198.18.0.1", others: ["198.19.0.", ""] };
const V6: Hosts = Hosts { server: "[2001:db8::1]", others: ["[2001:db8:1:", "::1]"] };

impl Hosts {
    fn frame(&self, host: u64, port: u16, payload_bytes: usize) -> Vec<u8> {
        let [start, end] = self.others;
        udp(&format!("{start}{host}{end}:4000"), &format!("{}:{port}", self.server), payload_bytes)
    }

    /// Ten times the link's rate from a hundred hosts, for a service that the policy does not offer.
    fn flood(&self, millis: Range<u64>) -> Vec<Packet> {
        let times = (millis.start * 1000..millis.end * 1000).step_by(400).map(Duration::from_micros);
        times.zip(0..).map(|(time, n)| (time, self.frame(100 + n % 100, 9, 1000))).collect()
    }
}

fn steady(frame: &[u8], millis: Range<u64>, gap_ms: usize) -> Vec<Packet> {
    millis.step_by(gap_ms).map(|millis| (Duration::from_millis(millis), frame.to_vec())).collect()
}

fn desk(packets: &[Packet]) -> Desk {
    let desk = Desk::new();
    desk.write("weir.toml", CONFIG);
    desk.write("in.pcap", pcap(packets));
    desk
}

/// Merges streams by time, and returns the verdicts of each.
fn replay<const N: usize>(streams: [Vec<Packet>; N]) -> [Vec<Verdict>; N] {
    let numbered = streams.into_iter().enumerate().flat_map(|(n, all)| all.into_iter().map(move |p| (p, n)));
    let mut merged: Vec<_> = numbered.collect();
    merged.sort_by_key(|(packet, _)| packet.0);
    let (packets, owners): (Vec<_>, Vec<_>) = merged.into_iter().unzip();
    let mut verdicts = [const { Vec::new() }; N];
    for (verdict, owner) in desk(&packets).verdicts("in.pcap --config weir.toml").into_iter().zip(owners) {
        verdicts[owner].push(verdict);
    }
    verdicts
}

fn forwarded(verdicts: &[Verdict]) -> usize {
    verdicts.iter().filter(|verdict| verdict.forwarded()).count()
}

#[test]
fn in_peacetime_the_policy_drops_nothing() {
    let streams = [V4.frame(1, 443, 1000), V6.frame(2, 9, 1000)].map(|frame| steady(&frame, 0..5000, 10));
    assert_eq!(replay(streams).map(|verdicts| forwarded(&verdicts)), [500, 500]);
}

#[test]
fn a_flood_is_declined_and_a_greedy_flow_held_to_its_grant_while_a_client_loses_nothing() {
    for hosts in [V4, V6] {
        let client = steady(&hosts.frame(1, 443, 200), 2000..5000, 100);
        let greedy = steady(&hosts.frame(2, 443, 1000), 2000..5000, 10);
        let [_, flood, client, greedy] =
            replay([hosts.flood(0..2000), hosts.flood(2000..5000), client, greedy]);
        assert!(flood.iter().all(|verdict| verdict.reason == "declined"));
        assert_eq!(forwarded(&client), 30);
        // Three seconds of the rate are 23 packets, and the burst and the request are 5 more.
        assert!((23..=30).contains(&forwarded(&greedy)), "{}", forwarded(&greedy));
        assert!(greedy.iter().all(|verdict| verdict.forwarded() || verdict.reason == "over_budget"));
    }
}

#[test]
fn admission_holds_after_a_flood_and_then_releases() {
    let stray = |millis| steady(&V4.frame(100, 9, 100), millis, 100);
    let [_, held, released] = replay([V4.flood(0..2000), stray(2000..6000), stray(8000..9000)]);
    assert_eq!((forwarded(&held), forwarded(&released)), (0, 10));
}

#[test]
fn engaging_is_reported_and_a_replay_repeats_exactly() {
    let desk = desk(&V4.flood(0..1000));
    let run = desk.weir("replay in.pcap --config weir.toml --json");
    run.succeeded().said(&["admission engaged", "shop", "198.18.0.1"]);
    assert_eq!(desk.verdicts("in.pcap --config weir.toml"), desk.verdicts("in.pcap --config weir.toml"));
}

#[test]
fn a_jump_of_decades_ends_the_hold_and_a_later_flood_engages_again() {
    let later = 30 * 365 * 86_400_000;
    let stray = steady(&V4.frame(100, 9, 100), later..later + 1000, 100);
    let [rising, second] =
        [1000..2000, 2000..3000].map(|span| V4.flood(later + span.start..later + span.end));
    let [_, stray, _, second] = replay([V4.flood(0..1000), stray, rising, second]);
    assert_eq!((forwarded(&stray), forwarded(&second)), (10, 0));
}

#[test]
fn packets_slightly_out_of_order_are_no_flood() {
    let mut packets = steady(&V4.frame(1, 9, 1000), 0..5000, 10);
    packets.chunks_mut(4).for_each(<[_]>::reverse);
    assert_eq!(forwarded(&desk(&packets).verdicts("in.pcap --config weir.toml")), 500);
}

#[test]
fn a_limit_rule_runs_on_the_captures_clock() {
    let desk = desk(&steady(&V4.frame(1, 9, 100), 0..5000, 2));
    desk.write("rules", "limit 100pps dport 9\n");
    let verdicts = desk.verdicts("in.pcap --config weir.toml --rules rules");
    assert!((500..=515).contains(&forwarded(&verdicts)), "{}", forwarded(&verdicts));
    assert!(verdicts.iter().all(|v| v.rule == Some(1) && (v.forwarded() || v.reason == "limit")));
}

#[test]
fn a_tenants_rules_leave_other_destinations_alone() {
    let frames = [V4.frame(1, 9, 100), udp("198.19.0.1:4000", "198.18.1.1:9", 100)];
    let desk = desk(&spaced(Duration::from_millis(1), frames));
    desk.write("weir.toml", CONFIG.replace("hold =", "rules = \"shop.rules\"\nhold ="));
    desk.write("shop.rules", "drop\n");
    let expected = [Verdict::new("rule", Some(1)), Verdict::new("", None)];
    assert_eq!(desk.verdicts("in.pcap --config weir.toml"), expected);
}
