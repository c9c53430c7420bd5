//! Rules, lists, exemptions and monitor mode, changed while the gate runs.

use serde_json::json;
use weir_control::Caller;
use weir_control::store::{Edit, Note, Store};
use weir_lab::Family;

use super::rig::{CLIENTS, Rig, SERVERS, column, config, eventually};

#[test]
#[ignore = "needs root"]
fn added_rules_apply_in_order_count_their_packets_and_outlast_reloads_and_kills() {
    let rig = Rig::new("");
    rig.write("edge.rules", "drop proto udp");
    rig.configure("rules = 'edge.rules'");
    let daemon = rig.start();
    for (rule, expected) in [
        ("allow proto udp --tenant four", [true, false]),
        ("allow+proto+udp drop+proto+tcp --tenant SIX --for 1h", [true, true]),
        ("drop length 1-999 --tenant four --first", [false, true]),
        ("drop src ::/0", [false, false]),
    ] {
        rig.json(&format!("rule add {rule}"));
        assert_eq!(rig.reaches(), expected, "{rule}");
    }
    rig.json("reload");
    let rules = rig.json("rule list")["rules"].take();
    assert_eq!(
        json!([column(&rules, "id"), column(&rules, "packets")]),
        json!([[5, 4, 1, 2, 3], [1, 2, 2, 2, 0]])
    );
    assert_eq!(rig.explain("").json()["added_rule"], 4);
    let hidden = rig.ctl("rule add drop proto udp dport 9 --tenant four");
    assert!(hidden.stderr.contains("rule 6: this rule can never match: rule 1 takes"), "{hidden:?}");
    rig.json("rule remove 6");

    drop(daemon);
    let _daemon = rig.start();
    assert_eq!(rig.reaches(), [false, false]);
    rig.ctl("rule remove 4 5").refused("different owners");
    assert_eq!([4, 5].map(|id| rig.json(&format!("rule remove {id}"))["ids"].take()), [json!([]), json!([])]);
    assert_eq!(rig.reaches(), [true, true]);
    assert_eq!(rig.ctl("rule add drop --for 200ms").text().split(" (").next(), Some("Added rule 7"));
    eventually("the rule expires", || rig.json("rule list")["total"] == 3);
    assert_eq!(rig.reaches(), [true, true]);
}

#[test]
#[ignore = "needs root"]
fn a_change_with_one_fault_names_it_and_changes_nothing() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    rig.write("new.rules", "\u{feff}# Both\r\n\r\nDROP proto udp\r\ndrop dport 70000\r\n");
    for (line, cause) in [
        ("rule add --file /run/new.rules", "/run/new.rules:4: "),
        ("rule add drop+proto+udp #+nothing", "item 2: this holds no rule"),
        ("rule add drop src @/run/policy.lua", "no stored list of this name"),
        ("rule add drop --for 2years", "is not a duration"),
        ("rule add drop --confirm-within 2d", "not from 1ms to 1d"),
        ("rule add drop --tenant seven", "there is no tenant"),
        ("rule remove 1", "there is no added rule 1"),
        ("list set ../x 198.18.9.1", "is not 1 to 63 letters"),
        ("list add bad 198.18.9.1 198.18.9.300", "item 2: "),
        ("list remove bad 198.18.9.1", "has no stored list"),
        ("exempt 198.18.9.1 --end", "has no exemption"),
        ("rollback", "there is no change to roll back"),
    ] {
        rig.ctl(line).refused(cause);
    }
    rig.weir("ctl rule add -", &"drop dport 1\n".repeat(10_001)).refused("1 to 10000 rules");
    let ports = Vec::from_iter((0..17).map(|n| (2 * n).to_string())).join(",");
    let slow = String::from_iter((100..600).map(|n| format!("drop sport {ports} dport {ports},{n}\n")));
    rig.weir("ctl rule add -", &slow).refused("a packet could take");
    assert_eq!((rig.reaches(), rig.json("history")), ([true; 2], json!({ "changes": [] })));
}

#[test]
#[ignore = "needs root"]
fn a_rule_follows_its_stored_list() {
    let rig = Rig::new("");
    let (_daemon, [four, six]) = (rig.start(), Family::BOTH.map(|family| CLIENTS.prefix(family)));
    rig.write("drop.txt", &format!("; Published\r\n{four} ; SBL1\r\n"));
    rig.json("list set Bad --file /run/drop.txt");
    rig.ctl("rule add drop src @bad --tenant six").refused("tenant `six` has no stored list");
    for (change, expected) in [
        ("rule add drop src @BAD".into(), [false, true]),
        (format!("list add bad {six}"), [false, false]),
        (format!("list remove bad {four}"), [true, false]),
    ] {
        rig.json(&change);
        assert_eq!(rig.reaches(), expected, "{change}");
    }
    assert_eq!(rig.ctl("list show bad").text(), format!("{six}\n"));
    rig.ctl("list delete bad").refused("the list stays: rule 1: ");
    rig.json("rule remove 1");
    rig.json("list delete bad");
    assert_eq!(rig.json("list show")["lists"], json!([]));
}

#[test]
#[ignore = "needs root"]
fn list_files_are_read_again_when_they_change_and_nothing_else_is() {
    let rig = Rig::new("");
    let [four, six] = Family::BOTH.map(|family| CLIENTS.prefix(family));
    rig.write("edge.rules", "drop src @rules.txt");
    rig.write(
        "policy.lua",
        &super::rig::POLICY
            .replace("weir.feed 'ids'", "weir.prefixes '@policy.txt'")
            .replace("matches(packet)", "lookup(packet.src)"),
    );
    ["rules.txt", "policy.txt"].iter().for_each(|list| rig.write(list, "198.18.99.1"));
    rig.configure("rules = 'edge.rules'");
    let _daemon = rig.start();
    rig.json("exempt 198.18.99.2");
    rig.write("edge.rules", "drop");
    rig.write("weir.toml", "half edited");

    rig.write("rules.txt", &four);
    eventually("the rule's list counts", || rig.reaches() == [false, true]);
    rig.write("rules.txt", "198.18.99.1\n<html>");
    rig.write("policy.txt", &six);
    eventually("a broken list holds up no other", || rig.reaches() == [false, false]);
    eventually("it is reported", || rig.ctl("status").stdout.contains("/run/rules.txt:2: "));
    rig.write("rules.txt", "");
    eventually("the mended list counts", || {
        rig.reaches() == [true, false] && rig.ctl("status").status == Some(0)
    });
    assert_eq!(column(&rig.json("list show")["files"], "file"), ["/run/policy.txt", "/run/rules.txt"]);
    assert_eq!(column(&rig.json("history --limit 3")["changes"], "by"), ["changed file"; 3]);
    rig.ctl("rollback").refused("the latest change was to /run/rules.txt");
    rig.json("rollback 1");
}

#[test]
#[ignore = "needs root"]
fn exemptions_and_monitor_mode_let_packets_pass_for_a_while() {
    let rig = Rig::new("");
    rig.write("policy.lua", "function decide() return weir.decline { lifetime = '1h' } end");
    let (_daemon, client) = (rig.start(), rig.client());
    for (change, expected) in [
        (format!("exempt {client} --tenant six"), [false, true]),
        (format!("exempt {} --for 1d", SERVERS.prefix(Family::V4)), [true, true]),
        (format!("exempt {client} --tenant six --end"), [true, false]),
        ("monitor ON --tenant six".into(), [true, true]),
        ("reload".into(), [true, true]),
        ("monitor reset".into(), [true, false]),
    ] {
        rig.json(&change);
        assert_eq!(rig.reaches(), expected, "{change}");
    }
    assert!(rig.explain("").text().contains("is exempt"));
    rig.json(&format!("exempt {} --for 200ms", SERVERS.prefix(Family::V4)));
    rig.json("monitor on --for 200ms");
    eventually("both end", || rig.reaches() == [false; 2] && rig.json("exempt")["total"] == 0);
}

#[test]
#[ignore = "needs root"]
fn a_tenants_token_changes_and_sees_only_its_own() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    let token = rig.token("six");
    for change in [
        "rule add drop dport 1",
        "rule add drop dport 2 --tenant four",
        "list set secret 198.18.9.1",
        "exempt 198.18.9.1",
        "monitor off --tenant six",
    ] {
        rig.json(change);
    }
    for (line, cause) in [
        ("rule add drop --tenant four", "only for tenant"),
        ("rule add drop dst 198.18.2.2", "outside the prefixes"),
        ("rule add drop src @secret", "no stored list"),
        ("rule remove 1", "there is no added rule 1"),
        ("rule remove 2", "there is no added rule 2"),
        ("list show secret", "no stored list"),
        ("exempt 198.18.9.1 --end", "no exemption"),
        ("monitor on", "no token may"),
        ("program remove web", "no token may"),
        ("policy reset --tenant four", "only for tenant"),
        ("rollback", "no change"),
        ("rollback 6", "not among"),
    ] {
        rig.ctl(&format!("{token} {line}")).refused(cause);
    }
    for line in ["rule list", "list show", "exempt", "rollback --list", "policy list"] {
        let shown = rig.json(&format!("{token} {line}")).to_string();
        assert!(
            !["Four", "secret", "198.18", "dport", "monitor", "/run"].iter().any(|word| shown.contains(word)),
            "{shown}"
        );
    }
    rig.json(&format!("{token} rule add drop"));
    assert_eq!(rig.reaches(), [true, false]);
    rig.json("rule add drop proto udp");
    rig.json(&format!("{token} exempt ::/0 0.0.0.0/0"));
    assert_eq!(rig.reaches(), [false, false], "the operator's rules come first");
}

#[test]
#[ignore = "needs root"]
fn a_reload_adds_and_removes_tenants() {
    for io in ["af_xdp", "af_packet"] {
        let (rig, both) = (Rig::new(""), config("").replace("[network]", &format!("[network]\nio = '{io}'")));
        let tenants: Vec<_> = both.split("[[tenant]]").collect();
        let only = |tenant: usize| [tenants[0], tenants[tenant]].join("[[tenant]]");
        rig.write("weir.toml", &only(1));
        let _daemon = rig.start();
        rig.json("rule add drop proto udp");
        assert_eq!(rig.reaches(), [false, true]);
        for (text, expected) in
            [(both.clone(), [false, false]), (only(2), [true, false]), (only(1), [false, true])]
        {
            rig.write("weir.toml", &text);
            rig.json("reload");
            eventually("only tenants' packets meet the rule", || rig.reaches() == expected);
        }
        rig.json("rollback");
        assert_eq!(column(&rig.json("tenants")["tenants"], "name"), ["six"]);
        rig.json("rule remove 1");
        eventually("the tenant that came back is served", || rig.reaches() == [true; 2]);
        assert_eq!(column(&rig.json("counters")["counters"], "outcome"), ["forwarded", "dropped"]);
    }
}

#[test]
#[ignore = "needs root"]
fn slow_rules_cannot_be_uncovered_by_taking_away_the_rule_that_hides_them() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    let (hiding, slow) = hidden_slow_rules();
    rig.weir("ctl rule add - --json", &(hiding + &slow)).json();
    rig.ctl("rule remove 1").refused("a packet could take");
    assert_eq!(rig.json("rule list")["total"], 201);
}

#[test]
#[ignore = "needs root"]
fn when_a_rule_that_hides_slow_ones_expires_as_many_as_fit_stay_in_force() {
    let rig = Rig::new("");
    let daemon = rig.start();
    let (hiding, slow) = hidden_slow_rules();
    let rules = format!("drop proto udp dst ::/0\n{hiding}{slow}drop proto udp\n");
    rig.weir("ctl rule add - --json", &rules).json();
    assert_eq!(rig.reaches(), [false, false]);
    // One that expires takes the place of the hiding rule. On a busy machine it may go too early.
    let swapped = |seconds: u32| {
        rig.weir(&format!("ctl rule add - --first --for {seconds}s --json"), &hiding).json();
        !rig.ctl("rule remove 2").stderr.contains("a packet could take")
    };
    assert!([1, 3, 5].into_iter().any(swapped));
    eventually("the hiding rule expires", || rig.json("rule list")["total"] == 202);
    let status =
        || rig.ctl("status").stdout.lines().filter(|line| line.starts_with("PROBLEM")).collect::<String>();
    let problem = status();
    assert!(problem.contains("added rules of the node are not in force, from rule "), "{problem}");
    let marked = rig.ctl("rule list").stdout.matches("(not in force)").count();
    assert!(problem.contains(&format!(" {marked} added rules")), "{marked}: {problem}");
    assert_eq!(rig.reaches(), [true, false]);

    drop(daemon);
    let _daemon = rig.start();
    assert_eq!((status(), rig.reaches()), (problem, [true, false]));
    rig.ctl("rule add drop proto tcp").refused("a packet could take");
    assert!(rig.ctl("rule remove 202").stderr.contains("are not in force"));
    rig.json(&format!("rule remove {}", Vec::from_iter((4..202).map(|id| id.to_string())).join(",")));
    assert_eq!((status(), rig.reaches()), (String::new(), [false, false]));
}

#[test]
#[ignore = "needs root"]
fn a_stored_rule_that_cannot_be_read_marks_its_owners_rules_until_it_is_removed() {
    let rig = Rig::new("");
    let daemon = rig.start();
    for rule in ["drop proto gre --tenant four", "drop proto udp --tenant four", "drop --tenant six"] {
        rig.json(&format!("rule add {rule}"));
    }
    daemon.stop().unwrap();
    let misspell = || {
        let (store, records) = Store::open(&rig.gate().path("weir.toml.state")).unwrap();
        let note = Note { by: &Caller::operator("root"), tenant: None, action: "", detail: String::new() };
        let record =
            records.iter().find(|it| it.key.starts_with("rule/") && it.value.contains("gre")).unwrap();
        let value = record.value.replace("proto", "unknown");
        Ok(store.commit(
            note,
            &record.kind,
            &[Edit::Put { key: record.key.clone(), value, expires_ms: None }],
        ))
    };
    rig.gate().enter(misspell).unwrap().unwrap();

    let _daemon = rig.start();
    assert_eq!(column(&rig.json("rule list")["rules"], "left_out"), [true, true, false]);
    assert!(rig.ctl("status").stdout.contains("is not in force: rule 1: "));
    eventually("only the other tenant's rule drops", || rig.reaches() == [true, false]);
    rig.json("rule remove 1");
    assert_eq!(column(&rig.json("rule list")["rules"], "left_out"), [false, false]);
    assert_eq!((rig.json("status")["problems"].take(), rig.reaches()), (json!([]), [false, false]));
}

/// A rule, and 200 that are too slow without it.
fn hidden_slow_rules() -> (String, String) {
    let ports = Vec::from_iter((0..17).map(|n| (2 * n).to_string())).join(",");
    let slow = String::from_iter((100..300).map(|n| format!("drop sport {ports} dport {ports},{n}\n")));
    // The compiler joins their source ports in pairs, and keeps no box that an exact one hides.
    let hiding = format!("drop sport 0-2,4-6,8-10,12-14,16-18,20-22,24-26,28-30,32 dport {ports}\n");
    (hiding, slow)
}
