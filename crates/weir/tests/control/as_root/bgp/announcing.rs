//! The table of events in `docs/bgp.md`.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;
use weir_lab::{Daemon, Family, Network, Process};

use super::{Peering, STEADY, flag};
use crate::WEIR;
use crate::as_root::rig::{self, Rig, SERVERS, column, eventually};

const BOTH: [bool; 2] = [true, true];
const NEITHER: [bool; 2] = [false, false];
/// Long enough for BIRD to have seen any change, where none is expected.
const TWO_SCANS: Duration = Duration::from_millis(2200);

#[track_caller]
fn expect_states(rig: &Rig, states: [&str; 2]) {
    let holds = || column(&rig.json("announcements")["prefixes"], "state") == states;
    eventually(&format!("the states are {states:?}"), holds);
}

/// How often the upstream router has been told to withdraw a prefix.
fn withdrawals(peering: &Peering) -> Vec<String> {
    let sessions = peering.upstream.ask("show protocols all \"gate*\"").unwrap();
    let counts: Vec<_> =
        sessions.lines().filter(|line| line.contains("Import withdraws")).map(String::from).collect();
    assert_eq!(counts.len(), 4);
    counts
}

#[test]
#[ignore = "needs root"]
fn a_router_learns_the_prefixes_and_loses_them_to_a_drain_that_outlasts_a_crash() {
    let peering = Peering::new(STEADY, "");
    let rig = &peering.rig;
    assert_eq!(peering.routed(), NEITHER);
    let daemon = rig.start();
    peering.expect(BOTH);
    eventually("packets follow the announcement", || rig.reaches() == BOTH);
    assert!(peering.gate.ask("show route export transit4").unwrap().contains("198.18.2.0/24"));
    let marked = || peering.upstream.ask("show route all table all").unwrap().matches("(64501,7)").count();
    eventually("the operator's own filter applies", || marked() == 2);

    assert_eq!(rig.json("drain --tenant FOUR")["drained_tenants"], json!(["four"]));
    peering.expect([false, true]);
    assert_eq!(rig.json("drain")["announced"], 0);
    peering.expect(NEITHER);
    assert!(rig.ctl("status").text().contains("0 of 2 prefixes announced; the gate is DRAINED"));
    assert_eq!(column(&rig.json("history")["changes"], "action"), ["drain", "drain"]);

    drop(daemon);
    let _daemon = rig.start();
    expect_states(rig, ["drained", "drained"]);
    rig.front.near.host.route(Network::ALL, rig.front.far.address).unwrap();
    eventually("a drained gate serves what still comes", || rig.reaches() == BOTH);
    assert_eq!(peering.routed(), NEITHER);
    rig.json("undrain");
    peering.expect([false, true]);
    rig.json("undrain --tenant four");
    peering.expect(BOTH);
}

#[test]
#[ignore = "needs root"]
fn an_operator_can_withdraw_without_the_daemon() {
    let peering = Peering::new(STEADY, "");
    let daemon = peering.rig.start();
    peering.expect(BOTH);
    drop(daemon);
    for (command, routed) in [("disable", NEITHER), ("enable", BOTH)] {
        peering.gate.ask(&format!("{command} \"weir_lease*\"")).unwrap();
        peering.expect(routed);
    }
    peering.rig.gate().run("ip link del weir-87").unwrap();
    peering.expect(NEITHER);
}

#[test]
#[ignore = "needs root"]
fn an_announcement_follows_birds_own_route_to_the_tenant_and_does_not_displace_it() {
    let peering = Peering::new(STEADY, "");
    let (rig, server) = (&peering.rig, &peering.rig.back.far);
    let hops = [2, 3].map(|number| Network::numbered(8).address(number));
    let mut bird = String::from_utf8(rig.read("bird.conf")).unwrap();
    for (family, v) in Family::BOTH.into_iter().zip([4, 6]) {
        let ways = hops.map(|hop| format!("via {}%back onlink", hop.ip(family))).join(" ");
        bird +=
            &format!("protocol static tenant{v} {{ ipv{v}; route {} {ways}; }}\n", SERVERS.prefix(family));
        rig.gate().run(&format!("ip route del {}", SERVERS.prefix(family))).unwrap();
        rig.gate().run(&format!("ip route add unreachable {} metric 9999", SERVERS.prefix(family))).unwrap();
    }
    hops.into_iter().for_each(|hop| server.add_address(hop).unwrap());
    let _daemon = rig.start();
    expect_states(rig, ["no_route", "no_route"]);
    rig.write("bird.conf", &bird);
    peering.gate.ask("configure").unwrap();
    peering.expect(BOTH);
    eventually("packets arrive", || rig.reaches() == BOTH);
    for family in Family::BOTH {
        let found = rig.json(&format!("routes {}", server.address.ip(family)));
        let gateways = hops.map(|hop| hop.ip(family).to_string());
        assert_eq!(column(&found["routes"][0]["hops"], "gateway"), gateways.each_ref());
    }
    peering.gate.ask("disable tenant6").unwrap();
    peering.expect([true, false]);
}

#[test]
#[ignore = "needs root"]
fn a_tunnelled_tenant_is_announced_while_a_grantor_answers_or_a_route_leads_to_it() {
    let rig = Rig::new("");
    let (gate, far) = (rig.gate(), &rig.back.far.host);
    Daemon::share_key(Path::new(WEIR), "far.key", &[gate, far]).unwrap();
    let config = |role, network, lease| {
        format!(
            "role = '{role}'\n[network]\n{network}\nhang_timeout = '60s'\n[admission]\nflows = 1000
            [bgp]\nsettle = '0s'\nlease = '{lease}'\n[[tenant]]\nname = 'far'\nlink = '1gbit'\nkey_file = 'far.key'
            prefixes = ['198.18.7.0/24', '2001:db8:7::/48']
            grantors = [{{ address = '198.18.2.2' }}, {{ address = '198.18.2.9' }}]"
        )
    };
    let ports = "front = ['front']\nback = ['back']";
    rig.write("weir.toml", &config("gate", ports, "1h"));
    let file = far.write("weir.toml", config("grantor", "front = ['eth0']", "1h").as_bytes()).unwrap();
    let mut daemon = rig.start();
    expect_states(&rig, ["no_tunnel", "no_tunnel"]);
    let grantor = Process::spawn("grantor", far.command(WEIR).arg("run").arg(file)).unwrap();
    expect_states(&rig, ["announced", "announced"]);
    rig.json("bypass on front");
    expect_states(&rig, ["no_tunnel", "no_tunnel"]);
    rig.json("bypass off front");
    expect_states(&rig, ["announced", "announced"]);

    // Neither a grantor's silence nor a restart within it withdraws before the lease's time is up.
    drop(grantor);
    daemon.wait_for(&["198.18.2.2 is silent"]).unwrap();
    drop(daemon);
    let daemon = rig.start();
    expect_states(&rig, ["announced", "announced"]);
    drop(daemon);
    rig.write("weir.toml", &config("gate", ports, "2s"));
    let _daemon = rig.start();
    gate.run("ip route add 198.18.7.0/24 via 198.18.2.2").unwrap();
    expect_states(&rig, ["announced", "no_tunnel"]);
}

#[test]
#[ignore = "needs root"]
fn a_reload_changes_what_is_announced_and_a_second_daemon_does_not() {
    let rig = Rig::new(&format!("[bgp]\n{STEADY}"));
    let table = || rig.gate().run("ip -4 route show table 87").unwrap_or_default();
    let mut daemon = rig.start();
    expect_states(&rig, ["announced", "announced"]);
    rig.gate().run("ip route add 198.18.7.0/24 dev back").unwrap();
    eventually("the route is seen", || rig.json("routes 198.18.7.0")["total"] == 1);
    rig.write("weir.toml", &rig::config(&format!("[bgp]\n{STEADY}")).replace("198.18.2.0", "198.18.7.0"));
    rig.json("reload");
    assert!(!table().contains("198.18.2.0/24"));
    eventually("the new prefix is there", || table().contains("198.18.7.0/24"));

    // Frozen, it cannot mend what the other does.
    daemon.signal(Signal::SIGSTOP).unwrap();
    rig.write("other.toml", &rig::config("socket = '/run/other.sock'\n[bgp]"));
    rig.weir("run /run/other.toml", "").refused("in use by another Weir process");
    assert!(table().contains("198.18.7.0/24"));
}

#[test]
#[ignore = "needs root"]
fn the_kernel_withdraws_for_a_daemon_that_is_frozen_or_killed() {
    let peering = Peering::new("lease = '2s'\nsettle = '0s'", "");
    let mut daemon = peering.rig.start();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        daemon.signal(Signal::SIGCONT).unwrap();
        peering.expect(BOTH);
        let start = Instant::now();
        daemon.signal(signal).unwrap();
        peering.expect(NEITHER);
        println!("withdrawn {:?} after {signal}", start.elapsed());
        // The kernel may end a lifetime a few ticks early.
        thread::sleep(Duration::from_millis(100));
    }
    daemon.logged(&["WARN", "longer than its lease"]).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_restart_withdraws_nothing_and_a_stop_does_after_the_grace() {
    let peering = Peering::new(&STEADY.replace("lease = '1h'", "lease = '10m'"), "");
    let (rig, daemon) = (&peering.rig, peering.rig.start());
    peering.expect(BOTH);
    let before = withdrawals(&peering);
    daemon.stop().unwrap();
    let device: serde_json::Value = rig.gate().run("ip -json address show weir-87").unwrap().parse().unwrap();
    let lifetimes = column(&device[0]["addr_info"], "valid_life_time");
    assert_eq!(lifetimes.iter().filter(|left| (601..=3600).contains(&left.as_u64().unwrap())).count(), 2);
    drop(rig.start());
    peering.configure("lease = '1h'\nsettle = '0s'\nrestart_grace = '1s'");
    let daemon = rig.start();
    thread::sleep(TWO_SCANS);
    assert_eq!((peering.routed(), withdrawals(&peering)), (BOTH, before));
    daemon.stop().unwrap();
    peering.expect(NEITHER);
}

#[test]
#[ignore = "needs root"]
fn a_gate_that_would_send_packets_back_upstream_withdraws_and_drops_them() {
    // Upstream offers a route to everywhere, and to a part of the tenant, as if another gate announced that.
    let offers =
        [(Family::V4, 4, "198.18.2.0/25"), (Family::V6, 6, "2001:db8:2::/49")].map(|(family, v, part)| {
            format!(
                "protocol static {{ ipv{v}; route {} blackhole; route {part} blackhole; }}",
                Network::ALL.prefix(family)
            )
        });
    let peering = Peering::new(STEADY, &offers.concat());
    let (rig, _daemon) = (&peering.rig, peering.rig.start());
    peering.expect(BOTH);
    for family in Family::BOTH {
        let expected = [Network::ALL.prefix(family), SERVERS.prefix(family)];
        let routes = || rig.json(&format!("routes {}", SERVERS.prefix(family)));
        eventually("the gate has the wide route alone", || {
            column(&routes()["routes"], "prefix") == expected.each_ref()
        });
    }

    rig.gate().run_for_both(|family| format!("ip route del {}", SERVERS.prefix(family))).unwrap();
    peering.expect(NEITHER);
    expect_states(rig, ["no_route", "no_route"]);
    rig.front.near.host.route(Network::ALL, rig.front.far.address).unwrap();
    eventually("the packets end at the gate", || {
        assert_eq!(rig.reaches(), NEITHER);
        column(&rig.json("counters")["counters"], "reason")
            .iter()
            .filter(|reason| **reason == "no_route")
            .count()
            == 2
    });
    rig.gate().run_for_both(|family| format!("ip route add {} dev back", SERVERS.prefix(family))).unwrap();
    peering.expect(BOTH);
    rig.back.far.host.run("ip link set eth0 down").unwrap();
    peering.expect(NEITHER);
}

#[test]
#[ignore = "needs root"]
fn the_table_is_mended_and_holds_only_what_the_gate_can_serve() {
    let rig = Rig::new("");
    let config = rig::config(&format!("[bgp]\ntable = 1000\n{STEADY}"));
    let other = "[[tenant]]\nname = 'quiet'\nprefixes = ['198.18.7.0/24']\nlink = '1gbit'\nannounce = false";
    rig.write("weir.toml", &(config + other));
    rig.gate().run("ip route add 198.18.7.0/24 dev back").unwrap();
    let held = |family| {
        let routes = rig.gate().run(&format!("ip {} route show table 1000", flag(family)));
        routes.unwrap_or_default().matches(" src ").count()
    };
    let daemon = rig.start();
    for damage in ["route flush table 1000", "link set weir-1000 down", "link del weir-1000"] {
        eventually("the table is whole", || Family::BOTH.map(held) == [1, 1]);
        rig.gate().run(&format!("ip {damage}")).unwrap();
    }
    eventually("the table is whole", || Family::BOTH.map(held) == [1, 1]);
    rig.ctl("drain --tenant quiet").refused("no tenant");

    rig.front.near.host.run("ip link set eth0 down").unwrap();
    expect_states(&rig, ["front_down", "front_down"]);
    assert_eq!(Family::BOTH.map(held), [0, 0]);
    assert_eq!(rig.ctl("status").status, Some(1));
    drop(daemon);

    rig.front.near.host.run("ip link set eth0 up").unwrap();
    rig.write("weir.toml", &rig::config("[bgp]\ntable = 1000\nsettle = '1h'\nrestart_grace = '0s'"));
    let daemon = rig.start();
    expect_states(&rig, ["waiting", "waiting"]);
    assert_eq!(Family::BOTH.map(held), [0, 0]);
    drop(daemon);

    rig.write("weir.toml", &rig::config(""));
    let _daemon = rig.start();
    rig.ctl("drain").refused("announces nothing");
}
