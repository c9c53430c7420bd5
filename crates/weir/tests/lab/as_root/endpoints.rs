//! `weir demo endpoints` and `offload`.

use std::process::Command;

use super::demo::Demo;
use super::{share_turn, side_by_side};
use crate::WEIR;

#[test]
#[ignore = "needs root"]
fn every_function_works_and_only_attested_agents_with_the_current_chain_get_through() {
    side_by_side(["", "--ipv6"], |family| {
        let demo = Demo::run_without_gate(Command::new(WEIR), &format!("endpoints {family}"));
        assert_eq!(
            [demo.figure("checks_passed"), demo.figure("swap_lost_packets")],
            [demo.figure("checks"), 0.0]
        );
        assert!(demo.figure("checks") >= 26.0 && demo.figure("swap_ms") > 0.0);
    });
}

#[test]
#[ignore = "needs root"]
fn the_scenario_offload_measures_each_use() {
    let _turn = share_turn();
    let demo = Demo::run_without_gate(Command::new(WEIR), "offload --clients 1 --seconds 1");
    // On a busy machine, an upload may not move in its quarter of a second.
    let names = demo.0["figures"].as_object().unwrap().keys();
    assert!(names.filter(|name| name.ends_with("_gain") && demo.figure(name) > 0.0).count() >= 3);
    for name in ["wireguard_go", "encrypted", "integrity_only", "once", "twice"] {
        assert!(demo.figure(&format!("clients_1_{name}_mbps")) >= 0.0);
    }
}
