//! Uploaded policies and programs.

use serde_json::json;
use weir_lab::Family;

use super::rig::{CLIENTS, Rig, column, config, eventually};

const LISTED: &str = "local listed = weir.prefixes '@bad'
local yes = weir.grant { rate = '1mbit', lifetime = '1ms', renew_after = '1ms' }
local no = weir.decline { lifetime = '1ms' }
function decide(packet) return listed:lookup(packet.src) and no or yes end";
const GAME: &str = "local yes = weir.grant { rate = '1mbit', lifetime = '1h', program = 'game' }
function decide() return yes end";

#[test]
#[ignore = "needs root"]
fn a_tenant_uploads_a_policy_that_reads_its_lists_and_no_file() {
    let rig = Rig::new("");
    let daemon = rig.start();
    let own = |line: &str| rig.ctl(&format!("--token-file /run/own.token {line}"));
    rig.token("six");
    rig.write("bad", "::/0");
    rig.write("own.lua", LISTED);
    own("policy set /run/own.lua").refused("/run/own.lua: (policy of six):1: ");
    own(&format!("list set bad {}", CLIENTS.prefix(Family::V6))).text();
    own("policy set /run/own.lua").text();
    assert_eq!((rig.reaches(), own("policy show").text()), ([true, false], LISTED));
    own("list delete bad").refused("the list stays");
    own("list set bad 2001:db8:ffff::1").text();
    assert_eq!(rig.reaches(), [true, true]);
    own("rollback").text();

    drop(daemon);
    let _daemon = rig.start();
    rig.json("reload");
    assert_eq!(rig.reaches(), [true, false]);
    assert_eq!(column(&rig.json("policy list")["policies"], "source"), ["file", "uploaded"]);
    own("policy reset").text();
    assert_eq!((rig.reaches(), rig.json("reload")["policies"].take()), ([true; 2], json!(1)));
}

#[test]
#[ignore = "needs root"]
fn an_uploaded_program_is_verified_enforces_and_stays_while_it_is_named() {
    let rig = Rig::new("");
    let daemon = rig.start();
    rig.compile_program();
    rig.write("game.lua", GAME);
    rig.ctl("program load game /run/game.c").refused("/run/game.c: (program game): ");
    rig.ctl("program load web /run/game.o").refused("has this name");
    rig.json("program load game /run/game.o");
    rig.json("policy set /run/game.lua --tenant four");
    rig.ctl("program remove game").refused("(policy of four):1: ");
    rig.configure("solicited = { rate = '1mbit', program = 'game' }");
    rig.ctl("reload").refused("the next start needs a configuration that loads without what was uploaded");
    rig.write("weir.toml", &config(""));
    drop(daemon);

    let _daemon = rig.start();
    assert_eq!(
        rig.json("program list")["programs"].as_array().unwrap().last(),
        Some(&json!({ "name": "game", "source": "uploaded" }))
    );
    eventually("the program drops", || rig.reaches() == [false, true]);
    assert_eq!(rig.explain("").json()["reason"], "unwanted");
}

#[test]
#[ignore = "needs root"]
fn an_upload_that_no_longer_loads_is_reported_and_the_gate_starts_without_it() {
    let rig = Rig::new("");
    rig.compile_program();
    rig.write("game.lua", GAME);
    rig.write("weir.toml", &format!("programs = {{ game = 'game.o' }}\n{}", config("")));
    let daemon = rig.start();
    rig.json("policy set /run/game.lua --tenant four");
    daemon.stop().unwrap();

    rig.write("weir.toml", &config(""));
    let _daemon = rig.start();
    eventually("it is reported", || {
        rig.ctl("status").stdout.contains("is not in force: (policy of four):1: ")
    });
    eventually("the configured policy decides", || rig.reaches() == [true; 2]);
    rig.json("reload");
    assert_eq!(rig.reaches(), [true; 2]);
    rig.json("policy reset --tenant four");
    assert_eq!(rig.json("status")["problems"], json!([]));
}
