//! Reloading, explaining, counting and restarting a gate.

use serde_json::json;
use weir_lab::Family;

use super::rig::{Rig, column, config};

const DROP_FOUR: &str = "# The client's range\ndrop src 198.18.0.0/15\n";

#[test]
#[ignore = "needs root"]
fn a_reload_changes_rules_and_tenants_wholly_or_not_at_all() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    rig.write("edge.rules", DROP_FOUR);
    rig.configure("rules = 'edge.rules'");
    rig.json("reload");
    assert_eq!(rig.reaches(), [false, true]);
    let found = rig.explain("").json();
    assert_eq!(json!([found["verdict"], found["reason"], found["rule"]]), json!(["drop", "rule", 2]));

    // Each of these would also lift the rule.
    let faults = [("policy.lua", "missing.lua"), ("flows = 1000", "flows = 2000"), ("['back']", "[]")];
    for (sound, fault) in faults {
        rig.write("weir.toml", &config("").replace(sound, fault));
        rig.ctl("reload").refused("nothing has changed");
    }
    assert_eq!(rig.reaches(), [false, true]);

    rig.write("weir.toml", &config("").replace("50mbit", "70mbit"));
    rig.json("reload");
    assert_eq!(rig.reaches(), [true, true]);
    assert_eq!(column(&rig.json("tenants")["tenants"], "link_bps"), [70_000_000, 70_000_000]);
}

#[test]
#[ignore = "needs root"]
fn monitor_mode_counts_what_it_forwards_instead_of_dropping() {
    let rig = Rig::new("");
    rig.write("edge.rules", DROP_FOUR);
    rig.configure("rules = 'edge.rules'\nmonitor = true");
    let _daemon = rig.start();
    assert_eq!(rig.reaches(), [true, true]);
    let counters = rig.json("counters --tenant four");
    let counter = |outcome, reason| json!({ "tenant": "Four", "outcome": outcome, "reason": reason, "packets": 1, "bytes": 33 });
    assert_eq!(
        counters["counters"],
        json!([counter("forwarded", None), counter("would_drop", Some("rule"))])
    );
    assert_eq!(rig.explain("").json()["verdict"], "forward");
}

#[test]
#[ignore = "needs root"]
fn flows_outlast_a_graceful_restart_and_a_token_reaches_only_its_own() {
    let rig = Rig::new("");
    rig.write(
        "policy.lua",
        "local yes = weir.grant { rate = '1mbit', lifetime = '1h' } function decide() return yes end",
    );
    let daemon = rig.start();
    assert_eq!(rig.reaches(), [true, true]);
    daemon.stop().unwrap();
    let _daemon = rig.start();
    assert_eq!(column(&rig.json("flows")["flows"], "state"), ["granted", "granted"]);
    let six = rig.front.near.address.ip(Family::V6);
    assert_eq!(rig.json(&format!("flows {six}"))["total"], 1);

    let token = &rig.token("six");
    rig.explain(token).refused("outside");
    rig.ctl(&format!("{token} flows --tenant four")).refused("six");
    assert_eq!(rig.json(&format!("{token} flush 0.0.0.0/0"))["flows"], 0);
    assert_eq!(rig.json(&format!("{token} flush --all"))["flows"], 1);
    assert_eq!(rig.explain("").json()["flow"]["state"], "granted");
}

#[test]
#[ignore = "needs root"]
fn a_reload_keeps_the_connections_and_the_counts_of_unchanged_rules() {
    let rig = Rig::new("");
    rig.write("edge.rules", "drop 50% proto udp");
    rig.configure("rules = 'edge.rules'");
    let (_daemon, server) = (rig.start(), rig.back.far.address.ip(Family::V4));
    let verdicts = || -> Vec<_> {
        let verdict = |port| {
            rig.json(&format!("explain src 198.18.9.1 dst {server} proto udp sport {port}"))["verdict"].take()
        };
        (1000..1020).map(verdict).collect()
    };
    rig.burst(3);
    let counted = || rig.ctl("metrics").text().contains(r#"{tenant="Four",origin="file",rule="1"} 3"#);
    super::rig::eventually("the rule counts", counted);
    let before = verdicts();
    rig.json("reload");
    assert_eq!((verdicts(), counted()), (before, true));
}
