//! `weir demo audit`. It has no flood, so it need not run alone.

use std::process::Command;

use super::demo::Demo;
use super::share_turn;
use crate::WEIR;

#[test]
#[ignore = "needs root"]
fn each_cheat_is_placed_on_its_segment_and_an_honest_host_raises_no_alarm() {
    let _turn = share_turn();
    let demo = Demo::run_in_turn(Command::new(WEIR), "audit --seconds 2");
    let figures =
        ["cheats", "cheats_placed", "false_alarms", "bundles_verified"].map(|name| demo.figure(name));
    assert_eq!(figures, [7.0, 7.0, 0.0, 6.0]);
    // A stall of the machine can make an alarm late, so `cheats_caught` is left to the demo.
    assert!(demo.figure("honest_rounds") >= 16.0);
    for check in [
        "in every honest round, each audit finds that the logs agree",
        "meanwhile the rules drop packets, and others come by another path",
        "the gate refuses its host's rule",
    ] {
        assert_eq!(demo.0["checks"][check], true, "{check}");
    }
    for (cheat, drops, injects) in [
        ("drop_before", true, false),
        ("drop_after", true, false),
        ("inject", false, true),
        ("swap", true, true),
        ("bypass", true, true),
        ("discriminate", true, false),
        ("own_rule", true, false),
    ] {
        let found = ["dropped", "injected"].map(|kind| demo.figure(&format!("{cheat}_{kind}")) > 0.0);
        assert_eq!(found, [drops, injects], "{cheat}");
    }
    assert!(demo.figure("bare_packets") > 0.0 && demo.figure("uploads_completed") > 0.0);
}
