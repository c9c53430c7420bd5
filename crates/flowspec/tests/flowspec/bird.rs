//! Two BIRDs on loopback, with the manual's configurations: one exports, and the other takes it for a tenant.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tempfile::TempDir;
use weir_flowspec::export::Export;
use weir_flowspec::import::{Importer, Outcome, read_routes};
use weir_flowspec::route::Treatment;

use crate::model::routed;
use crate::rig::Gate;
use crate::{exported, filtered, random};

struct Pair {
    birds: Vec<Child>,
    folder: TempDir,
    gate: Gate,
}

impl Pair {
    fn start() -> Self {
        let mut pair = Self { birds: Vec::new(), folder: TempDir::new().unwrap(), gate: Gate::start() };
        let snippets = weir_manual::Page::read("flowspec.md").examples("bird");
        let [from, to] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|it| it.local_addr().unwrap().port());
        let options =
            "multihop; strict bind; connect delay time 1; connect retry time 1; error wait time 1,1;";
        let sender = snippets[0]
            .replace("/etc/bird", pair.folder.path().to_str().unwrap())
            .replace("192.0.2.2 as 64501;", &format!("127.0.0.1 port {from} as 64502; {options}"))
            .replace("192.0.2.1 as 64500", &format!("127.0.0.2 port {to} as 64501"));
        let receiver = snippets[1]
            .replace("198.51.100.1 as 64501;", &format!("127.0.0.2 port {to} as 64501; passive; {options}"))
            .replace("198.51.100.2", &format!("127.0.0.1 port {from}"));
        fs::write(pair.path("flowspec.conf"), Export::default().to_string()).unwrap();
        for (id, name, text) in [(1, "receiver", receiver), (2, "sender", sender)] {
            let config = pair.path(&format!("{name}.conf"));
            fs::write(&config, format!("router id 192.0.2.{id};\n{text}")).unwrap();
            let mut bird = Command::new("/usr/sbin/bird");
            bird.arg("-f").arg("-c").arg(config).arg("-s").arg(pair.path(name)).stdout(Stdio::null());
            pair.birds.push(bird.spawn().expect("these tests need BIRD 2"));
        }
        wait("a session", || pair.birdc("sender", "show protocols").contains("Established"));
        pair
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn birdc(&self, name: &str, command: &str) -> String {
        let output = Command::new("/usr/sbin/birdc").arg("-s").arg(self.path(name)).arg(command).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    /// Withdraws first, so that the count tells when all has arrived.
    fn send(&self, config: &str) {
        for text in [&Export::default().to_string(), config] {
            fs::write(self.path("flowspec.conf"), text).unwrap();
            let answer = self.birdc("sender", "configure");
            assert!(answer.contains("Reconfigured"), "{answer}{text}");
            self.expect(text.matches("route flow").count());
        }
    }

    fn expect(&self, routes: usize) {
        wait("the routes", || read_routes(&self.path("receiver"), "shop_flows").unwrap().len() == routes);
    }

    fn import(&self, sessions: &[&str]) -> Vec<Outcome> {
        let sessions = Vec::from_iter(sessions.iter().map(ToString::to_string));
        Importer::new(self.path("receiver"), &sessions, "1h", 4000).unwrap().round(&self.gate.client())
    }

    fn import_shop(&self) -> Outcome {
        let outcome = self.import(&["shop=shop_flows"]).remove(0);
        assert_eq!(outcome.error, None);
        outcome
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        for bird in &mut self.birds {
            bird.kill().and_then(|()| bird.wait()).ok();
        }
    }
}

fn wait(what: &str, is_there: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_there() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up on {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Each route is a flow and its communities.
fn config(routes: &[(String, Vec<String>)]) -> String {
    let mut text = Export::default().to_string();
    for (flow, communities) in routes {
        let channel = format!("{{ table weir_export{}; }};\n", &flow[4..5]);
        let actions: String = communities.iter().map(|it| format!("bgp_ext_community.add({it}); ")).collect();
        text = text.replace(&channel, &format!("{channel}route {flow} {{ {actions}}};\n"));
    }
    text
}

#[test]
fn exported_rules_come_back_with_the_same_verdicts() {
    const RULES: &str = "allow src 128.0.0.0/2,2000::/3 proto udp sport 53
        drop proto udp sport 53,123
        drop proto tcp tcp-flags =syn,rst+ae length <100
        drop proto udp,gre fragment any-fragment dscp ef
        drop icmp-type 8 icmp-code 0
        limit 8mbit dst 203.0.113.7 proto tcp port 1024 length 1400 dscp 0
        limit 500pps dst 2001:db8:1::/50 proto gre dscp 0";
    let (pair, rng) = (Pair::start(), &mut Rng::with_seed(1));
    let packets = random::packets(rng, 10_000);
    let random = std::iter::repeat_with(|| random::rules(rng)).filter(|text| {
        let export = exported(text);
        export.reports.is_empty() && !export.routes.is_empty()
    });
    assert_eq!(exported(RULES).reports, []);
    for text in [RULES.to_owned()].into_iter().chain(random.take(10)) {
        pair.send(&exported(&text).to_string());
        assert_eq!(pair.import_shop().reports, [], "{text}");
        let imported = pair.gate.rules().join("\n");
        assert!(filtered(&imported, &packets) == filtered(&text, &packets), "{text}\n{imported}");
    }
    pair.birdc("sender", "disable \"weir_rules*\"");
    pair.expect(0);
}

#[test]
fn imported_rules_do_what_a_router_would() {
    let (pair, rng) = (Pair::start(), &mut Rng::with_seed(2));
    for _ in 0..25 {
        let mut routes = Vec::from_iter((0..16).map(|_| random::route(rng)));
        routes.sort_by(|a, b| a.0.cmp(&b.0));
        routes.dedup_by(|a, b| a.0 == b.0);
        let written =
            routes.iter().map(|(flow, it)| (flow.to_string(), Vec::from_iter(it.map(|it| it.to_string()))));
        pair.send(&config(&Vec::from_iter(written)));
        let reports = pair.import_shop().reports;
        assert!(reports.iter().all(|report| report.cause.contains("no packet")), "{reports:?}");
        let (rules, packets) = (pair.gate.rules().join("\n"), random::packets(rng, 500));
        for (packet, got) in packets.iter().zip(filtered(&rules, &packets)) {
            assert_eq!(got, routed(&routes, packet), "{rules}\n{packet:?}");
        }
    }
}

#[test]
fn rules_follow_the_routes_and_outlast_bird() {
    let mut pair = Pair::start();
    let route = |flow: &str, communities: &[&str]| {
        (format!("flow4 {{ dst {flow}; }}"), Vec::from_iter(communities.iter().map(ToString::to_string)))
    };
    let discard = &*Treatment::Discard.to_string();
    let changes = |pair: &Pair| std::mem::take(&mut pair.gate.state.lock().changes).join(" ");
    pair.gate.state.lock().add(Some("shop"), "drop proto gre # by hand");
    pair.gate.state.lock().add(Some("Bank"), "drop proto gre # flowspec");

    let ports = Vec::from_iter((0..60).map(|port| (1000 + 2 * port).to_string())).join(",");
    let targets = Vec::from_iter((0..150).map(|number| format!("(rt, 64502, {number})")));
    let many = Vec::from_iter(targets.iter().map(String::as_str).chain([discard]));
    let mut routes = vec![
        route("192.0.2.0/24", &[discard]),
        route(&format!("203.0.113.1/32; dport {ports}"), &[discard]),
        route("203.0.113.2/32", &["(generic, 0x010cc000, 0x02010000)"]),
        route("203.0.113.128/25", &many),
    ];
    pair.send(&config(&routes));
    let causes = Vec::from_iter(pair.import_shop().reports.into_iter().map(|report| report.cause)).concat();
    assert!(["not within", "too long", "redirect"].iter().all(|cause| causes.contains(cause)), "{causes}");
    assert_eq!(pair.gate.rules()[2..], ["drop dst 203.0.113.128/25 # flowspec"]);
    pair.import_shop();
    assert_eq!(changes(&pair), "+1");

    for (flow, communities, due) in
        [("203.0.113.9/32", &[discard][..], "+1"), ("203.0.113.200/32", &[], "+3 -2")]
    {
        routes.push(route(flow, communities));
        pair.send(&config(&routes));
        pair.import_shop();
        assert_eq!(changes(&pair), due);
    }
    pair.gate.state.lock().rules[2].expires_in_ms = Some(1000);
    let outcomes = pair.import(&["shop=shop_flows", "bank=nothing", "zoo=shop_flows"]);
    assert!(outcomes[0].error.as_ref().unwrap().contains("no such protocol"), "{outcomes:?}");
    assert_eq!(outcomes[0].tenant, "Bank");
    assert!(outcomes[2].error.as_ref().unwrap().contains("no tenant"));
    assert_eq!(changes(&pair), "+3 -3");

    let before = pair.gate.state.lock().rules.clone();
    pair.birdc("sender", "disable upstream_flows");
    pair.expect(0);
    pair.import_shop();
    assert_eq!(pair.gate.rules(), ["drop proto gre # by hand", "drop proto gre # flowspec"]);

    pair.gate.state.lock().rules = before;
    pair.birds[0].kill().and_then(|()| pair.birds[0].wait()).unwrap();
    assert!(pair.import(&["shop=shop_flows"])[0].error.is_some());
    assert_eq!(pair.gate.rules().len(), 5);
}
