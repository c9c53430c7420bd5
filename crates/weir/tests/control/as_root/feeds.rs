use std::path::Path;

use serde_json::json;
use weir_lab::config::{Delivery, Policy};
use weir_lab::{Design, Family, Site};

use super::rig::{CLIENTS, POLICY, Rig, column, config, eventually, many};
use crate::{Run, WEIR};

#[test]
#[ignore = "needs root"]
fn an_item_counts_from_the_next_packet_for_its_tenant_or_for_all() {
    let rig = Rig::new("");
    let (_daemon, client) = (rig.start(), rig.client());
    eventually("packets pass", || rig.reaches() == [true; 2]);
    for (change, expected) in [
        (format!("add ids {client} --tenant four"), [false, true]),
        (format!("remove ids {client}"), [false, true]),
        (format!("remove IDS {client} --tenant FOUR"), [true, true]),
        ("add ids proto+udp --tenant six".into(), [true, false]),
        (format!("add ids {client}"), [false, false]),
        ("clear ids".into(), [true, false]),
    ] {
        rig.json(&format!("feed {change}"));
        assert_eq!(rig.reaches(), expected, "{change}");
    }
    rig.json("feed add ids proto+udp --tenant six --for 300ms");
    eventually("the item expires", || rig.reaches() == [true; 2]);
    assert_eq!(rig.json("feed list"), json!({ "feeds": [] }));
}

#[test]
#[ignore = "needs root"]
fn a_feed_waits_for_a_policy_that_reads_it_and_lasts_through_reloads_and_kills() {
    let rig = Rig::new("");
    let daemon = rig.start();
    let added = rig.ctl(&format!("feed add later {} --tenant six", rig.client()));
    assert!(added.stderr.contains("warning: nothing on this node reads the feed `later`"), "{added:?}");
    eventually("packets pass", || rig.reaches() == [true; 2]);

    rig.write("policy.lua", &POLICY.replace("ids", "later"));
    rig.json("reload");
    assert_eq!(rig.reaches(), [true, false]);
    let expected = json!([{ "name": "later", "tenant": "six", "items": 2, "read_by": ["policy"] }]);
    assert_eq!(rig.json("feed list")["feeds"], expected);

    drop(daemon);
    let _daemon = rig.start();
    assert_eq!(rig.reaches(), [true, false]);
}

#[test]
#[ignore = "needs root"]
fn a_gate_without_lua_ranks_vouched_sources_as_established() {
    // The marks of granted packets. A flow's first datagram only asks for its grant.
    const ESTABLISHED: Option<u8> = Some(26);
    const UNPROVEN: Option<u8> = Some(0);
    let rig = Rig::new("");
    let config = config("").replace("policy_file = 'policy.lua'", "[[tenant.policy]]\nrate = '100kbit'");
    rig.write(
        "weir.toml",
        &config.replace("50mbit", "2mbit").replace("admission = 'always'", "hold = '10m'"),
    );
    let daemon = rig.start();
    rig.press();
    // A flow keeps its standing, so each probe comes from a new address.
    let mut sources = (10..250).map(|index| CLIENTS.address(index));
    let mut marks = || {
        let source = sources.next().unwrap();
        rig.front.near.add_address(source).unwrap();
        Family::BOTH.map(|family| rig.send(source, family).and(rig.send(source, family)))
    };
    eventually("strangers are unproven", || marks() == [UNPROVEN; 2]);

    let clients = Family::BOTH.map(|family| CLIENTS.prefix(family)).join(" ");
    assert_eq!(rig.json(&format!("feed add vouched {clients} --tenant six"))["warnings"], json!([]));
    eventually("one tenant vouches", || marks() == [UNPROVEN, ESTABLISHED]);
    rig.json(&format!("feed add vouched {clients}"));
    drop(daemon);
    let _daemon = rig.start();
    rig.press();
    eventually("both come back", || marks() == [ESTABLISHED; 2]);
    rig.json(&format!("feed add vouched {clients} --for 1ms"));
    eventually("the node's items expire", || marks() == [UNPROVEN, ESTABLISHED]);
    rig.ctl("feed add vouched proto+udp").refused("holds only addresses and prefixes");
}

#[test]
#[ignore = "needs root"]
fn a_change_with_one_fault_changes_nothing() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    rig.write("list", "\u{feff}198.18.9.1\r\n# remark\r\nproto udp sport 99999\r\n");
    let signatures: String = (0..1025).map(|port| format!("sport {port}\n")).collect();
    for (line, input, cause) in [
        ("ids 198.18.9.1 198.18.9.300", "", "item 2: `198.18.9.300`"),
        ("ids 198.18.9.1 --file /run/list", "", "/run/list:3: "),
        ("ids -", "198.18.9.1\nsrc @list\n", "-:2: "),
        ("ids -", &signatures, "at most 1024 signatures"),
        ("ids 198.18.9.1 --for 31d", "", "from 1ms to 30d"),
        ("ids 198.18.9.1 --for 60", "", "not a duration"),
        ("ids 198.18.9.1 --tenant five", "", "no tenant `five`"),
        ("198.18.9.1 198.18.9.2", "", "name the feed before its items"),
        ("i/ds 198.18.9.1", "", "not a feed's name"),
    ] {
        rig.weir(&format!("ctl feed add {line} --json"), input).refused(cause);
    }
    assert_eq!(
        (&rig.json("status")["feed_items"], rig.json("history")),
        (&json!(0), json!({ "changes": [] }))
    );
}

#[test]
#[ignore = "needs root"]
fn full_feeds_list_whole_and_reach_the_policy() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    let list = many(249_998) + &rig.client().replace(' ', "\n");
    assert_eq!(rig.weir("ctl feed add ids - --json", &list).json()["added"], 250_000);
    assert_eq!(rig.reaches(), [false; 2]);
    rig.ctl("feed add other 198.18.9.1").refused("at most 250000 prefixes");
    assert_eq!(column(&rig.json("history")["changes"], "action"), ["feed add"]);

    let listed = rig.ctl("feed list ids");
    let removed = rig.weir("ctl feed remove ids - --json", listed.text()).json();
    assert_eq!((&removed["removed"], &removed["items"]), (&json!(250_000), &json!(0)));
    eventually("packets pass", || rig.reaches() == [true; 2]);
}

#[test]
#[ignore = "needs root"]
fn a_call_that_likely_misses_its_aim_gets_a_warning() {
    let rig = Rig::new("");
    let _daemon = rig.start();
    assert_eq!(rig.ctl("feed add ids 198.18.9.1 --tenant six").stderr, "");
    for (call, warning) in [
        ("list ids", "tenant `six` has items"),
        ("remove ids 198.18.9.1", "tenant `six` has items"),
        ("add ids proto+icmp+dport+80", "`proto icmp dport 80` can never match"),
        ("clear ids --tenant six", "the whole node has items"),
    ] {
        let run = rig.ctl(&format!("feed {call}"));
        assert!(run.status == Some(0) && run.stderr.contains(warning), "{run:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_separate_grantor_reads_the_policys_feeds_and_its_gate_the_vouched() {
    weir_lab::acquire_privileges().unwrap();
    let site = Site::build(Design { delivery: Delivery::Udp, ..Design::default() }).unwrap();
    let _defence = site.defend(Path::new(WEIR), &site.config_with(Policy::lua(POLICY))).unwrap();
    let (gate, grantor) = (site.gate(), &site.narrow.far.host);
    for (host, feed, advice) in [
        (gate, "vouched", None),
        (gate, "ids", Some("policies run on the grantor, so fill it there")),
        (grantor, "vouched", Some("fill it on the gate")),
        (grantor, "ids", None),
    ] {
        let added =
            Run::of(host.command(WEIR), &format!("ctl feed add {feed} 198.18.9.1 --json"), b"").json();
        let warning = added["warnings"][0].as_str();
        assert_eq!(warning.and_then(|text| text.split(": ").nth(1)), advice, "{} {feed}", host.name());
    }
}
