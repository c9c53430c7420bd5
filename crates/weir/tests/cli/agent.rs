//! `weir agent check` and `weir seeds`.

use crate::desk::Desk;

#[test]
fn an_agents_file_is_checked_without_privileges() {
    let desk = Desk::new();
    desk.write("agent.toml", "version = 1\n[receiver]\naddresses = [\"198.18.1.2\"]\n");
    assert_eq!(desk.weir("agent check agent.toml --json").json()["served"], 1);
    desk.write("agent.toml", "version = 1\n[receiver]\naddress = []\n");
    desk.weir("agent check agent.toml").refused(&["agent.toml:3", "unknown key `address`"]);
}

#[test]
fn a_seed_is_printed_for_a_zone_file_or_nsupdate() {
    let desk = Desk::new();
    desk.weir("keygen puzzle.key").succeeded();
    let record = desk.weir("seeds puzzle.key Seeds.Example.com --json").json();
    assert_eq!(record["name"], "seeds.example.com.");
    assert!(record["text"].as_str().unwrap().starts_with(&format!("weir-seed-1 {} ", record["number"])));
    let commands = desk.weir("seeds puzzle.key seeds.example.com --nsupdate").stdout;
    let start =
        "update delete seeds.example.com. TXT\nupdate add seeds.example.com. 60 IN TXT \"weir-seed-1 ";
    assert!(commands.starts_with(start) && commands.ends_with("\"\nsend\n"), "{commands}");

    desk.write("other.key", "secret");
    desk.weir("seeds other.key seeds.example.com").refused(&["other.key", "not a key"]);
    desk.weir("seeds puzzle.key a;b").refused(&["is not a name"]);
    desk.weir("seeds puzzle.key seeds.example.com --serve 127.0.0.1").refused(&["--server-name"]);
}
