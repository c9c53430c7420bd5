//! `weir demo`, as a script sees it. Speeds and latencies are held only to what any machine reaches.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use super::take_turn;
use crate::WEIR;

const NOBODY: u32 = 65_534;

pub(super) struct Demo(pub Value);

impl Demo {
    fn run(weir: Command, args: &str) -> Self {
        let _turn = take_turn();
        Self::run_in_turn(weir, args)
    }

    /// For a caller that has its turn.
    pub(super) fn run_in_turn(weir: Command, args: &str) -> Self {
        let demo = Self::run_without_gate(weir, args);
        let parts = ["gate_forwarded", "gate_consumed", "gate_dropped"].map(|name| demo.figure(name));
        assert_eq!(demo.figure("gate_packets"), parts.iter().sum::<f64>());
        demo
    }

    pub(super) fn run_without_gate(mut weir: Command, args: &str) -> Self {
        let seconds = if args.contains("--seconds") { "" } else { "--seconds 3" };
        let output = weir.args(format!("demo --json {seconds} {args}").split_whitespace()).output().unwrap();
        println!("{}", String::from_utf8_lossy(&output.stderr));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(if report["passed"] == true { 0 } else { 1 }));
        Self(report)
    }

    #[track_caller]
    pub(super) fn figure(&self, name: &str) -> f64 {
        self.0["figures"][name].as_f64().unwrap()
    }

    /// Completed and attempted.
    fn uploads(&self, phase: &str) -> (u64, u64) {
        let count = |name| self.0["phases"][phase][name].as_u64().unwrap();
        (count("completed"), count("attempted"))
    }

    fn assert_defended(&self, scenario: &str) {
        assert_eq!(self.0["scenario"], scenario);
        assert_eq!([self.uploads("quiet"), self.uploads("defended")], [(15, 15); 2]);
        assert!(self.0["phases"]["defended"]["median_ms"].as_f64().unwrap() < 1_000.0);
        assert!(self.figure("flood_mbps") > 3.0 * self.figure("link_mbps"));
        assert!(self.figure("gate_dropped") > self.figure("gate_forwarded"));
    }

    fn assert_flood_does_harm(&self) {
        let (completed, attempted) = self.uploads("undefended");
        assert!(2 * completed < attempted);
    }

    /// The part of all the gate's drops that has this reason.
    #[track_caller]
    fn share_of_drops(&self, reason: &str) -> f64 {
        self.figure(&format!("gate_dropped_{reason}")) / self.figure("gate_dropped")
    }
}

fn survives(scenario: &str, args: &str) -> Demo {
    let demo = Demo::run(Command::new(WEIR), &format!("{scenario} {args}"));
    demo.assert_defended(scenario);
    demo.assert_flood_does_harm();
    demo
}

fn survives_the_flood(io: &str, args: &str) {
    let demo = survives("flood", &format!("--io {io} {args}"));
    assert_eq!(demo.0["io"], io);
    if args.contains("--delivery") {
        assert!(demo.figure("grantor_forwarded") > demo.figure("gate_forwarded") / 2.0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_stopped_over_ipv4_with_af_xdp() {
    survives_the_flood("af_xdp", "");
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_stopped_over_ipv6_with_af_packet_and_a_separate_grantor() {
    survives_the_flood("af_packet", "--ipv6 --delivery udp");
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_stopped_over_ipv6_inside_ipv4_with_ipip() {
    survives_the_flood("af_xdp", "--ipv6 --delivery ipip --outer ipv4");
}

#[test]
#[ignore = "needs root"]
fn a_syn_flood_is_stopped_by_the_secondary_budget() {
    let demo = survives("syn-flood", "");
    // A source that has no grant yet is challenged.
    let [held, challenged] =
        ["over_secondary_budget", "challenged"].map(|reason| demo.share_of_drops(reason));
    assert!(held > 0.1 && held + challenged > 0.8);
}

#[test]
#[ignore = "needs root"]
fn amplification_is_stopped_by_a_lua_policy_at_a_separate_grantor() {
    let demo = survives("amplification", "--delivery udp");
    // Between declines a reflector makes requests again, and most of those do not fit in their channel.
    assert!(demo.share_of_drops("declined") + demo.share_of_drops("request_channel") > 0.9);
    assert!(demo.figure("grantor_dropped_declined") > 0.0);
    assert!(demo.figure("grantor_forwarded") > 0.0);
}

#[test]
#[ignore = "needs root"]
fn many_vectors_over_ipv6_are_stopped_each_for_its_own_reason() {
    let demo = survives("multi-vector", "--ipv6");
    for reason in ["over_budget", "over_secondary_budget", "unwanted", "declined"] {
        assert!(demo.share_of_drops(reason) > 0.01, "{reason}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_host_downloads_and_resolves_from_new_servers_under_reflection() {
    let demo = Demo::run(Command::new(WEIR), "hosting");
    let (completed, attempted) = demo.uploads("defended");
    assert!(completed == attempted && completed >= 2, "{completed} of {attempted}");
    assert!(demo.figure("defended_dns_percent") >= 75.0);
    demo.assert_flood_does_harm();
    assert!(demo.uploads("one_way_known").0 > 0);
    assert!(demo.figure("gate_dropped") > demo.figure("gate_forwarded"));
}

#[test]
#[ignore = "needs root"]
fn more_strangers_get_through_a_spoofed_flood_than_with_the_plain_algorithm_or_nftables() {
    let demo = Demo::run(Command::new(WEIR), "spoofed --peers");
    assert_eq!(demo.uploads("quiet"), (21, 21));
    assert!(matches!(demo.uploads("defended"), (41.., 42)));
    demo.assert_flood_does_harm();
    assert!(demo.figure("gate_dropped_challenged") > 10_000.0 && demo.figure("bystander_packets") > 1_000.0);
    assert!(demo.figure("defended_transfer_kbps") > demo.figure("quiet_transfer_kbps") / 2.0);
    assert_eq!(demo.0["checks"]["after a cold start, the long transfer flows again"], true);
    for phase in ["masqueraded", "few_challenges"] {
        let (completed, attempted) = demo.uploads(phase);
        assert!(2 * completed > attempted, "{phase}");
    }
    for peer in ["gatekeeper", "nftables"] {
        assert!(demo.uploads(peer).0 < demo.uploads("defended").0, "{peer}");
    }
    // Its rules are in force: they save the open connection.
    assert!(demo.figure("nftables_transfer_kbps") > demo.figure("quiet_transfer_kbps") / 2.0);
}

#[test]
#[ignore = "needs root"]
fn players_keep_playing_under_a_spoofed_flood_on_their_port_over_ipv6() {
    let demo = Demo::run(Command::new(WEIR), "game --ipv6");
    let (echoed, sent) = demo.uploads("defended");
    assert!(sent > 1_000 && 100 * echoed > 99 * sent, "{echoed} of {sent}");
    demo.assert_flood_does_harm();
    assert_eq!(demo.figure("quiet_joins_completed"), 12.0);
    assert!(demo.figure("defended_joins_completed") > demo.figure("undefended_joins_completed"));
}

#[test]
#[ignore = "needs root"]
fn rule_changes_lose_no_packet_and_restarts_and_kills_break_no_connection() {
    let demo = Demo::run(Command::new(WEIR), "restart --seconds 1");
    let figures = ["rule_changes", "reload_lost_packets", "broken_connections"].map(|name| demo.figure(name));
    assert_eq!(figures, [1_000.0, 0.0, 0.0]);
    assert!(demo.uploads("defended").0 > 0 && demo.figure("gate_dropped_rule") > 0.0);
    assert_eq!(demo.0["checks"]["no trespasser gets through while the rules change"], true);
    demo.assert_flood_does_harm();
    // Each blow is felt, and the gate works again before its phase ends.
    for blow in ["restart", "killed_gate", "killed_grantor"] {
        let gap_ms = demo.figure(&format!("{blow}_gap_ms"));
        assert!(gap_ms > 0.0 && gap_ms < demo.figure(&format!("{blow}_watched_ms")) - 100.0, "{blow}");
        assert!(gap_ms <= demo.figure("longest_gap_ms"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_cluster_loses_a_gate_a_site_its_placer_and_its_quorum_but_no_connection_and_no_change() {
    let demo = Demo::run(Command::new(WEIR), "cluster --seconds 1");
    let figures = ["broken_connections", "lost_changes", "leaked_packets"].map(|name| demo.figure(name));
    assert_eq!(figures, [0.0; 3]);
    assert!(demo.figure("acknowledged_changes") > 0.0 && demo.figure("gate_dropped_rule") > 0.0);
    for claim in [
        "the rules are spread over two gates, within their limit",
        "the closed ports answer without the gates",
        "no change is made twice, in part, or in spite of its refusal",
        "without a quorum, each gate refuses changes and says why",
        "a gate that restarts without etcd keeps its rules",
    ] {
        assert_eq!(demo.0["checks"][claim], true, "{claim}");
    }
    // Each lost machine had carried traffic.
    for loss in ["gate", "site", "placer", "no_quorum"] {
        let failover_ms = demo.figure(&format!("{loss}_failover_ms"));
        assert!(failover_ms > 0.0 && failover_ms <= demo.figure("failover_ms"), "{loss}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_bulk_transfer_in_peacetime_loses_nothing() {
    for args in ["bulk --io af_xdp", "bulk --io af_packet --ipv6"] {
        let demo = Demo::run(Command::new(WEIR), args);
        assert_eq!(demo.uploads("with_gate"), (1, 1));
        assert_eq!(demo.figure("gate_dropped"), 0.0);
        // Its grant is a two-hundredth of the link.
        assert!(demo.figure("with_gate_mbps") > demo.figure("link_mbps") / 2.0);
    }
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_can_run_the_demo_whatever_their_settings() {
    // The checkout may be closed to other users.
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(&home, Permissions::from_mode(0o755)).unwrap();
    fs::write(home.path().join(".curlrc"), "--proxy 127.0.0.1:9\n").unwrap();
    // A copy written by this process could still be open in another test's child, and so be busy.
    assert!(Command::new("install").arg(WEIR).arg(home.path()).status().unwrap().success());
    let mut weir = Command::new(home.path().join("weir"));
    weir.uid(NOBODY).gid(NOBODY).current_dir(&home);
    weir.env("PATH", "/usr/bin:/bin").env("HOME", home.path()).env("http_proxy", "127.0.0.1:9");

    // The user inherits this thread's priority, without which a busy machine would starve the flood.
    weir_lab::acquire_privileges().unwrap();
    let demo = Demo::run(weir, "");
    demo.assert_defended("flood");
    assert_eq!(demo.0["io"], "af_packet");
}

#[test]
#[ignore = "needs root"]
fn without_root_or_user_namespaces_the_demo_says_what_it_needs() {
    // The limit applies only inside the user namespace that `unshare` makes.
    let script =
        r#"echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all "$0" demo"#;
    let output =
        Command::new("unshare").args(["--map-root-user", "sh", "-c", script, WEIR]).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(complaint.contains("needs root") && complaint.contains("user namespaces"), "{complaint}");
    assert_eq!(output.status.code(), Some(2));
}

#[test]
#[ignore = "needs root"]
fn real_senders_outlast_a_flood_at_a_bottleneck_that_the_gate_does_not_know() {
    let demo = Demo::run(Command::new(WEIR), "congestion");
    for phase in ["defended", "agent"] {
        let figure = |name: &str| demo.figure(&format!("{phase}_{name}"));
        assert_eq!(demo.uploads(phase), (12, 12), "{phase}");
        assert!(figure("operational_percent") > demo.figure("undefended_operational_percent"), "{phase}");
    }
    assert!(demo.figure("puzzles_honoured") > 0.0 && demo.figure("attack_shimmed") > 0.5);
}

#[test]
#[ignore = "needs root"]
fn a_single_host_serves_through_a_flood_and_keeps_its_management_connection() {
    let _turn = take_turn();
    let demo = Demo::run_without_gate(Command::new(WEIR), "single-host --seconds 2");
    assert_eq!(demo.0["passed"], true, "{}", demo.0["checks"]);
    assert!(demo.figure("ceiling_pps") > 1_000.0);
}

#[test]
#[ignore = "needs root"]
fn an_attested_client_outlasts_bots_that_look_like_clients() {
    let demo = Demo::run(Command::new(WEIR), "attested");
    assert_eq!([demo.uploads("quiet"), demo.uploads("defended")], [(3, 3); 2]);
    assert!(demo.uploads("unattested").0 < 3 && demo.figure("flood_mbps") > 3.0 * demo.figure("link_mbps"));
    assert_eq!([demo.figure("defended_tokens"), demo.figure("tampered_tokens")], [1.0, 0.0]);
}

#[test]
#[ignore = "needs root"]
fn all_stages_work_at_once_with_clean_audits_and_no_packet_unaccounted_for() {
    for args in ["--io af_xdp", "--io af_packet --ipv6"] {
        let demo = Demo::run(Command::new(WEIR), &format!("everything --seconds 2 {args}"));
        assert_eq!([demo.uploads("quiet"), demo.uploads("defended")], [(16, 16), (28, 28)]);
        demo.assert_flood_does_harm();
        let figures =
            ["false_alarms", "unaccounted_packets", "bundles_verified"].map(|name| demo.figure(name));
        assert_eq!(figures, [0.0, 0.0, 4.0]);
        assert!(demo.figure("clean_rounds") >= 24.0 && demo.figure("interface_packets") > 20_000.0);
        assert_eq!(demo.0["checks"]["every stage acts for each tenant that has it"], true);
    }
}

#[test]
#[ignore = "needs root"]
fn a_flood_is_noticed_and_stopped_without_a_rule_to_begin_with() {
    let demo = Demo::run(Command::new(WEIR), "detect --seconds 2");
    assert_eq!(
        (demo.figure("false_alarms"), demo.uploads("rise"), demo.uploads("defended")),
        (0.0, (60, 60), (6, 6))
    );
    assert!(
        demo.figure("detect_ms") > 0.0
            && demo.figure("mitigate_ms") > 0.0
            && demo.share_of_drops("rule") > 0.9
    );
    for claim in
        ["the rules expire after the flood", "the webhook is told of the start and the end, and how to undo"]
    {
        assert_eq!(demo.0["checks"][claim], true, "{claim}");
    }
}

/// Both mostly wait, on narrow links, so they share a turn.
#[test]
#[ignore = "needs root"]
fn a_gate_diverts_a_flood_and_releases_it_and_another_escalates_to_a_blackhole_and_back() {
    let _turn = take_turn();
    let [divert, escalate] = std::thread::scope(|scope| {
        let run = |args| scope.spawn(move || Demo::run_in_turn(Command::new(WEIR), args));
        ["divert --seconds 1", "escalate --seconds 1 --ipv6"].map(run).map(|demo| demo.join().unwrap())
    });
    for demo in [&divert, &escalate] {
        let checks = demo.0["checks"].as_object().unwrap();
        let failed = checks.iter().filter(|(claim, holds)| **holds != true && !claim.contains("ten times"));
        assert_eq!(Vec::from_iter(failed), []);
    }
    assert_eq!(["looped_packets", "broken_connections"].map(|name| divert.figure(name)), [0.0; 2]);
    assert!(divert.figure("gate_dropped_rule") > divert.figure("returned_packets"));
    assert!(escalate.figure("blackhole_ms") < escalate.figure("withdrawn_ms"));
}
