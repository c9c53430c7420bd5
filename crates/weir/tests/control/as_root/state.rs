use serde_json::json;

use super::rig::{Rig, column, config, eventually, many};

const STATE: &str = "weir.toml.state";

#[test]
#[ignore = "needs root"]
fn changes_come_back_after_a_kill_with_their_expiry_and_their_history() {
    let rig = Rig::new("");
    let daemon = rig.start();
    for change in [
        "add ids 198.18.9.1 198.18.9.2 sport+19 --for 10m",
        "remove ids 198.18.9.2",
        "add ids 198.18.9.3 --for 1ms",
    ] {
        rig.json(&format!("feed {change}"));
    }
    let left = || rig.json("feed list ids")["items"][0]["expires_in_ms"].as_u64().unwrap();
    let (before, history) = (left(), rig.json("history"));
    drop(daemon);

    let _daemon = rig.start();
    assert_eq!(column(&rig.json("feed list ids")["items"], "item"), ["198.18.9.1/32", "sport 19"]);
    assert!((480_000..before).contains(&left()));
    assert_eq!(rig.json("history"), history);
    let first = &history["changes"][0];
    assert!(first["by"].as_str().unwrap().starts_with("uid 0 pid "), "{first}");
    assert_eq!(first["detail"], "ids: 198.18.9.1/32; 198.18.9.2/32; sport 19 for 10m");
    assert_eq!(column(&rig.json("history --limit 2")["changes"], "action"), ["feed remove", "feed add"]);
}

#[test]
#[ignore = "needs root"]
fn the_items_of_a_tenant_that_is_gone_count_for_nobody() {
    let rig = Rig::new("");
    let daemon = rig.start();
    rig.json("feed add ids proto+udp --tenant six");
    daemon.stop().unwrap();
    rig.write("weir.toml", &config("").replace("'six'", "'seven'"));
    let daemon = rig.start();
    assert!(daemon.log().contains("left out: there is no tenant `six`"));
    assert_eq!(rig.json("status")["feed_items"], 0);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_changes_and_leaves_forwarding_alone() {
    let rig = Rig::new("state = 'small/state'");
    let run = |line| rig.gate().run(line);
    run("mkdir /run/small").and_then(|_| run("mount -t tmpfs -o size=4m small /run/small")).unwrap();
    let daemon = rig.start();
    rig.json("feed add ids proto+udp --tenant six");
    run("dd if=/dev/zero of=/run/small/filler bs=4k count=2000").unwrap_err();

    let change = || rig.weir("ctl feed add ids - --json", &(many(5000) + "proto udp"));
    (0..2).for_each(|_| change().refused("cannot be stored: /run/small/state: "));
    let status = rig.ctl("status");
    assert!(status.status == Some(1) && status.stdout.contains("No space left"), "{status:?}");
    eventually("nothing has changed", || rig.reaches() == [true, false]);
    rig.json("reload");

    drop(daemon);
    let daemon = rig.start();
    assert_eq!(column(&rig.json("feed list")["feeds"], "items"), [1]);
    change().refused("No space left");
    run("rm /run/small/filler").unwrap();
    assert_eq!(change().json()["added"], 5001);
    assert_eq!(rig.json("status")["problems"], json!([]));
    drop(daemon);
    let _daemon = rig.start();
    assert_eq!(rig.json("status")["feed_items"], 5002);
}

#[test]
#[ignore = "needs root"]
fn a_gate_reports_a_damaged_state_forwards_without_it_and_leaves_it_alone() {
    let rig = Rig::new("");
    let daemon = rig.start();
    rig.json("feed add ids proto+udp");
    daemon.stop().unwrap();
    let mut damaged = rig.read(STATE);
    for at in 0..damaged.len() - 2 {
        if damaged[at..].starts_with(b"udp") {
            damaged[at..at + 3].copy_from_slice(b"tcp");
        }
    }
    rig.gate().write(STATE, &damaged).unwrap();

    let daemon = rig.start();
    assert!(daemon.log().contains("/run/weir.toml.state: damaged"), "{}", daemon.log());
    eventually("packets pass", || rig.reaches() == [true; 2]);
    rig.ctl("feed add ids 198.18.9.1").refused("damaged");
    assert_eq!(rig.ctl("status").status, Some(1));
    daemon.stop().unwrap();
    assert!(rig.read(STATE) == damaged);
}
