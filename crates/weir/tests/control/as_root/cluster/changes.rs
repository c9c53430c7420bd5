use std::collections::BTreeSet;

use serde_json::json;

use super::super::rig::{POLICY, column, eventually, many};
use super::{Pair, actions, overview, rules};

#[test]
#[ignore = "needs root"]
fn each_kind_of_change_takes_effect_on_the_other_member_and_can_be_undone_there() {
    let (pair, _daemons) = Pair::running();
    let ([a, b], client) = (&pair.rigs, pair.rigs[0].client());
    let step = |rig: &super::Rig, line: &str, reaches| {
        rig.json(line);
        pair.settle();
        assert_eq!(pair.reaches(), [reaches; 2], "{line}");
    };
    a.json(&format!("list set bad {client} --tenant four"));
    step(b, "rule add drop src @bad --tenant four", [false, true]);
    step(a, "monitor on --tenant four", [true; 2]);
    b.json("rollback");
    step(b, &format!("exempt {client}"), [true; 2]);
    a.json("rollback");
    step(a, &format!("feed add ids {client} --tenant six"), [false; 2]);
    b.json("feed clear ids --tenant six");
    step(b, "rule remove 1", [true; 2]);

    a.compile_program();
    a.json("program load game /run/game.o");
    b.write("own.lua", &POLICY.replace("rate = '1mbit',", "rate = '1mbit', program = 'game',"));
    b.json("policy set /run/own.lua --tenant six");
    pair.settle();
    assert_eq!(a.json("policy list"), b.json("policy list"));
    assert_eq!(column(&a.json("policy list")["policies"], "source"), ["file", "uploaded"]);

    b.write("own.token", a.json("token create own --tenant six")["token"].as_str().unwrap());
    pair.settle();
    assert_eq!(column(&b.json("--token-file /run/own.token tenants")["tenants"], "name"), ["six"]);
    a.json("token revoke own");
    pair.settle();
    b.ctl("--token-file /run/own.token tenants").refused("unknown or revoked");
    assert_eq!(a.json("history"), b.json("history"));

    let seen = overview(b);
    assert_eq!(column(&seen["members"], "name"), ["a", "b"]);
    assert_eq!(
        [&seen["members"][0]["engaged"], &seen["etcd"][0]["leader"]],
        [&json!(["Four", "six"]), &json!(true)]
    );
    let shown = b.ctl("cluster").text().to_owned();
    assert!(shown.lines().any(|line| line.split_whitespace().take(3).eq(["a", "ams", "gate"])), "{shown}");
}

#[test]
#[ignore = "needs root"]
fn changes_made_on_both_members_at_once_all_succeed_whatever_their_size() {
    let (pair, _daemons) = Pair::running();
    let [a, b] = &pair.rigs;
    a.write("large.list", &many(150_000));
    b.write("large.rules", &many(5000).lines().map(|it| format!("drop src {it}\n")).collect::<String>());
    let ids = std::thread::scope(|scope| {
        scope.spawn(|| a.json("list set large --file /run/large.list"));
        scope.spawn(|| b.json("rule add --file /run/large.rules --tenant six"));
        let add = |rig: &super::Rig| rig.json("rule add drop dport 1")["ids"][0].as_u64().unwrap();
        let adders = [a, b, a, b].map(|rig| scope.spawn(move || [(); 5].map(|()| add(rig))));
        adders.into_iter().flat_map(|adder| adder.join().unwrap()).collect::<BTreeSet<_>>()
    });
    pair.settle();
    assert_eq!((ids.len(), rules(a), rules(b)), (20, 5020, 5020));
    assert_eq!(a.json("list show large"), b.json("list show large"));
    assert_eq!((a.json("history"), actions(a).len()), (b.json("history"), 23));
}

#[test]
#[ignore = "needs root"]
fn a_timeout_acts_once_and_a_reload_stays_with_its_member() {
    let (pair, _daemons) = Pair::running();
    let [a, b] = &pair.rigs;
    a.json("rule add drop dport 1 --for 1s");
    a.json("rule add drop dport 2 --confirm-within 1s");
    eventually("both end", || [a, b].map(rules) == [0; 2]);
    a.json("rule add drop dport 3 --confirm-within 1h");
    b.json("confirm");
    pair.settle();
    a.json("log-level warn");
    a.json("reload");
    b.json("rule add drop dport 4");
    assert_eq!(a.json("rollback")["changes"][0]["number"], 7);
    assert_eq!(a.json("rollback")["changes"][0]["number"], 1_000_000_002);
    pair.settle();
    let shared =
        ["cluster import", "rule add", "rule add", "rollback", "rule add", "confirm", "rule add", "rollback"];
    assert_eq!(actions(b), shared);
    assert_eq!(actions(a), [&shared[..6], &["log-level", "reload"], &shared[6..], &["rollback"]].concat());
}
