use std::os::unix::net::UnixListener;

use serde_json::json;
use weir_lab::Family;

use super::rig::{POLICY, Rig, SERVERS, column, config, eventually};

#[test]
#[ignore = "needs root"]
fn status_and_tenants_show_what_runs() {
    let rig = Rig::new("");
    rig.write("weir.toml", &config("").replacen("'always'", "'pressure'", 1));
    let daemon = rig.start();
    let status = rig.json("status");
    assert_eq!(
        [&status["role"], &status["tenants"], &status["engaged"]],
        [&json!("gate"), &json!(2), &json!(["six"])]
    );
    let four = json!({
        "name": "Four", "prefixes": [SERVERS.prefix(Family::V4)], "link_bps": 50_000_000,
        "admission": "pressure", "detection": "suggest", "engaged": false, "monitor": false, "grantor": null,
    });
    assert_eq!(rig.json("tenants")["tenants"][0], four);
    assert!(rig.ctl("tenants").text().contains("\nFour    50mbit  pressure   no "));
    daemon.stop().unwrap();
    assert_eq!(rig.gate().run("ls /run/weir").unwrap(), "");
}

#[test]
#[ignore = "needs root"]
fn a_second_daemon_leaves_the_first_its_socket_and_its_state() {
    let rig = Rig::new("socket = 'own.sock'");
    let _daemon = rig.start();
    rig.weir("run /run/weir.toml", "").refused("/run/own.sock: another process listens there");
    rig.json("--socket /run/own.sock feed add ids 198.18.9.1");
    rig.write("weir.toml", &config(""));
    rig.weir("run /run/weir.toml", "").refused("another process is using this state");
    assert_eq!(rig.json("--socket /run/own.sock status")["feed_items"], 1);
}

#[test]
#[ignore = "needs root"]
fn a_daemon_that_cannot_have_the_default_socket_runs_without_it() {
    let rig = Rig::new("");
    rig.gate().run("mkdir /run/weir").unwrap();
    let _taken = rig.gate().enter(|| Ok(UnixListener::bind("/run/weir/control.sock")?)).unwrap();
    let daemon = rig.start();
    assert!(daemon.log().contains("`weir ctl` cannot reach this daemon"));
    eventually("packets pass", || rig.reaches() == [true; 2]);
    daemon.stop().unwrap();
    assert_eq!(rig.gate().run("ls /run/weir").unwrap(), "control.sock\n");
}

#[test]
#[ignore = "needs root"]
fn a_reload_answers_with_its_refusal_or_takes_effect() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    rig.write("policy.lua", "\nfunction decide( = end");
    rig.ctl("reload").refused("nothing has changed: /run/policy.lua:2: ");
    eventually("the old policy stays", || rig.reaches() == [true; 2]);

    rig.write("policy.lua", &POLICY.replace("reported:matches(packet)", "packet.version == 4"));
    assert_eq!(rig.json("reload")["policies"], 1);
    assert_eq!(rig.reaches(), [false, true]);
    assert_eq!(column(&rig.json("history")["changes"], "action"), ["reload"]);
}

#[test]
#[ignore = "needs root"]
fn the_log_level_changes_what_is_logged() {
    let rig = Rig::new("");
    let mut daemon = rig.start();
    assert_eq!(rig.ctl("log-level").text(), "info\n");
    rig.json("feed add quiet 198.18.9.1");
    assert_eq!(rig.ctl("log-level DEBUG").text(), "debug\n");
    rig.json("feed add loud 198.18.9.1");
    daemon.wait_for(&["feed add: loud"]).unwrap();
    assert!(!daemon.log().contains("quiet"));
    rig.ctl("log-level chatty").refused("not one of: error, warn, info, debug");
}

#[test]
#[ignore = "needs root"]
fn routes_and_neighbours_follow_the_kernel() {
    let rig = Rig::new("");
    let (_daemon, server) = (rig.start(), rig.back.far.address.ip(Family::V4));
    for line in [
        format!("route add 198.18.77.0/24 via {server} metric 5"),
        "route add 198.18.77.0/25 dev lo".into(),
        "route add blackhole 198.18.77.9".into(),
        format!("neigh replace {server} lladdr 02:00:00:00:00:0a dev back"),
    ] {
        rig.gate().run(&format!("ip {line}")).unwrap();
    }
    let neighbours =
        json!([{ "address": server, "interface": "back", "mac": "02:00:00:00:00:0a", "stale": false }]);
    eventually("the mirror has it", || rig.json(&format!("neighbours {server}"))["neighbours"] == neighbours);
    let routes = json!([
        { "prefix": "198.18.77.0/24", "metric": 5,
          "hops": [{ "interface": "back", "gateway": server, "weight": 1, "usable": true }] },
        { "prefix": "198.18.77.0/25", "metric": 0,
          "hops": [{ "interface": "lo", "gateway": null, "weight": 1, "usable": false }] },
        { "prefix": "198.18.77.9/32", "metric": 0, "hops": [] },
    ]);
    assert_eq!(rig.json("routes 198.18.77.9"), json!({ "routes": routes, "total": 3 }));
    assert!(rig.ctl("routes").text().contains(&format!("via {server} dev back\n")));
    rig.ctl("routes nowhere").refused("not an IPv4 or IPv6 address");
}

#[test]
#[ignore = "needs root"]
fn the_memory_of_programs_and_the_police_is_taken_before_any_packet_needs_it() {
    let rig = Rig::new("");
    let resident_bytes = |count: usize| {
        let sizes = format!("flows = {count}\nshares = {count}");
        let police = "[tenant.police]\nreceipts = 'agent'";
        rig.write("weir.toml", &(config("").replace("flows = 1000", &sizes) + police));
        let daemon = rig.start();
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<usize>().unwrap() << 10
    };
    // For a flow, its program's state and a share. Without one of them it would be at most 231.
    let each = (resident_bytes(1_001_000) - resident_bytes(1000)) / 1_000_000;
    assert!(each.abs_diff(119 + 112 + 64) < 30, "{each}");
}
