//! The table in `docs/failures.md`, with real daemons. `crates/io/tests/live` hangs single workers.
//!
//! The gate admits only the web here, so datagrams arrive only if they go past it.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::{Value, json};
use weir_lab::config::{Enforcement, Grant, Io, OnFailure, Policy};
use weir_lab::{Address, Daemon, Design, Family, Host, Link, Network, Process, WebServer};

use super::eventually;
use super::forwarding::with_each_io;
use super::rig::Rig;
use crate::WEIR;

const TIMEOUT: Duration = Duration::from_millis(300);
/// In each IP version.
const DATAGRAMS: u8 = 20;

fn start(rig: &Rig, on_failure: OnFailure) -> Daemon {
    let defence = rig.defend_with(|config| {
        config.network.on_failure = Some(on_failure);
        config.network.hang_timeout = None;
        config.tenants[0].admission = Enforcement::Always;
    });
    defence.gate
}

fn hang(gate: &mut Daemon) {
    gate.process.signal(Signal::SIGSTOP).unwrap();
    thread::sleep(2 * TIMEOUT);
}

/// What arrives of the datagrams, by IP version.
fn arrivals(rig: &Rig) -> [Vec<Vec<u8>>; 2] {
    // A decision holds for a pair of addresses, so the client that uploads must be another.
    let stranger = &rig.site.attack.near;
    thread::scope(|scope| {
        let send = |family| scope.spawn(move || rig.deliver(stranger, family, &datagrams()));
        Family::BOTH.map(send).map(|sender| sender.join().unwrap())
    })
}

fn datagrams() -> Vec<Vec<u8>> {
    (0..DATAGRAMS).map(|number| vec![number; 8]).collect()
}

/// Each datagram arrives exactly once. The XDP program has no delay to wait for, but a guardian has.
#[track_caller]
fn assert_passes(rig: &Rig) {
    let all = [datagrams(), datagrams()];
    match rig.site.design.io {
        Io::AfXdp => assert_eq!(arrivals(rig), all),
        _ => eventually("the kernel forwards", || arrivals(rig) == all),
    }
}

#[track_caller]
fn assert_blocks(rig: &Rig) {
    assert_eq!(arrivals(rig).concat().len(), 0);
}

#[track_caller]
fn assert_protects(rig: &Rig) {
    eventually("the gate filters", || arrivals(rig).concat().is_empty());
    assert!(reaches_the_web(rig));
}

fn reaches_the_web(rig: &Rig) -> bool {
    Family::BOTH.into_iter().all(|family| {
        let web = rig.site.server_address().socket(family, WebServer::PORT);
        rig.client().host.enter(|| Ok(TcpStream::connect_timeout(&web, 20 * TIMEOUT)?)).is_ok()
    })
}

/// A neighbour that has to resolve the gate's addresses anew can open TCP connections to them.
fn assert_is_reachable(rig: &Rig) {
    let (neighbour, gate) = (&rig.site.front.near.host, &rig.site.front.far);
    neighbour.run("ip neighbour flush all").unwrap();
    for family in Family::BOTH {
        let listener = gate.host.enter(|| Ok(TcpListener::bind(gate.address.socket(family, 0))?)).unwrap();
        let connect = || Ok(TcpStream::connect_timeout(&listener.local_addr()?, 20 * TIMEOUT)?);
        neighbour.enter(connect).unwrap();
    }
}

/// Only the XDP program counts.
fn assert_logs_count(rig: &Rig, gate: &mut Daemon, when: &str, count: &str) {
    if rig.site.design.io == Io::AfXdp {
        gate.process.wait_for(&["reached no worker", when, count]).unwrap();
    }
}

fn read_proc(path: String) -> String {
    fs::read_to_string(Path::new("/proc").join(path)).unwrap()
}

fn guardian(gate: &Daemon) -> Pid {
    let children = read_proc(format!("{0}/task/{0}/children", gate.process.id()));
    let find =
        || children.split_whitespace().find(|id| read_proc(format!("{id}/cmdline")).contains("guardian"));
    eventually("the guardian shows its arguments", || find().is_some());
    Pid::from_raw(find().unwrap().parse().unwrap())
}

/// Stops one thread as a debugger does, for as long as its process lives.
fn freeze_thread(gate: &Daemon, name: &str) {
    let process = gate.process.id();
    let tasks = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let mut ids = tasks.map(|task| task.unwrap().file_name().into_string().unwrap());
    let id = ids.find(|id| read_proc(format!("{process}/task/{id}/comm")).trim() == name).unwrap();
    let (id, (frozen, has_frozen)) = (Pid::from_raw(id.parse().unwrap()), mpsc::channel());
    thread::spawn(move || {
        ptrace::seize(id, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(id)).unwrap();
        while let Ok(WaitStatus::PtraceEvent(..)) = waitpid(id, Some(WaitPidFlag::__WALL)) {
            frozen.send(()).ok();
        }
    });
    has_frozen.recv().unwrap();
}

fn ctl(rig: &Rig, command: &str) -> anyhow::Result<Value> {
    let host = rig.site.gate();
    let line = format!("{WEIR} ctl {command} --json --config {}", host.path("weir.toml").display());
    Ok(serde_json::from_str(&host.run(&line)?)?)
}

#[test]
#[ignore = "needs root"]
fn traffic_passes_while_the_gate_is_killed_hung_or_stopped() {
    with_each_io(Design::default(), |rig| {
        drop(start(rig, OnFailure::Pass));
        assert_passes(rig);
        let mut gate = start(rig, OnFailure::Pass);
        assert_logs_count(rig, &mut gate, "before this start", "passed=40 ");
        assert_blocks(rig);

        hang(&mut gate);
        assert_passes(rig);
        gate.process.signal(Signal::SIGCONT).unwrap();
        assert_logs_count(rig, &mut gate, "just now", "passed=40 ");
        assert_protects(rig);
        assert!(gate.stop().unwrap().add_up());
        assert_passes(rig);
    });
}

#[test]
#[ignore = "needs root"]
fn a_dropping_gate_blocks_all_but_its_own_traffic_until_it_is_detached() {
    with_each_io(Design::default(), |rig| {
        let mut gate = start(rig, OnFailure::Drop);
        assert!(ctl(rig, "detach").unwrap_err().to_string().contains("in use by another Weir process"));
        hang(&mut gate);
        assert_blocks(rig);
        assert_is_reachable(rig);
        drop(gate);
        assert_blocks(rig);
        assert_is_reachable(rig);

        let mut gate = start(rig, OnFailure::Drop);
        assert_logs_count(rig, &mut gate, "before this start", "dropped=80 ");
        gate.stop().unwrap();
        assert_blocks(rig);
        let clean =
            json!({"name": rig.site.front.far.name, "io": null, "on_failure": "pass", "bypass": false});
        assert_eq!(ctl(rig, "detach").unwrap()["interfaces"][0], clean);
        assert_passes(rig);
    });
}

#[test]
#[ignore = "needs root"]
fn the_bypass_works_on_a_hung_or_dead_gate_and_lasts_through_a_restart() {
    with_each_io(Design::default(), |rig| {
        let mut gate = start(rig, OnFailure::Drop);
        hang(&mut gate);
        let (name, io) = (&rig.site.front.far.name, rig.site.design.io);
        let bypassed = json!({"name": name, "io": io, "on_failure": "drop", "bypass": true});
        assert_eq!(ctl(rig, "bypass on").unwrap()["interfaces"][0], bypassed);
        assert_passes(rig);
        drop(gate);
        ctl(rig, "bypass off").unwrap();
        assert_blocks(rig);
        ctl(rig, "bypass on").unwrap();
        assert_passes(rig);

        let mut gate = start(rig, OnFailure::Drop);
        gate.process.wait_for(&["WARN", "the bypass is on"]).unwrap();
        assert_eq!(ctl(rig, "bypass status").unwrap()["interfaces"][0], bypassed);
        assert_passes(rig);
        ctl(rig, "bypass off").unwrap();
        gate.process.wait_for(&["the bypass is off"]).unwrap();
        assert_protects(rig);
    });
}

#[test]
#[ignore = "needs root"]
fn a_passing_gate_can_be_bypassed_too() {
    with_each_io(Design::default(), |rig| {
        let _gate = start(rig, OnFailure::Pass);
        ctl(rig, "bypass on").unwrap();
        assert_passes(rig);
        ctl(rig, "bypass off").unwrap();
        assert_protects(rig);
    });
}

#[test]
#[ignore = "needs root"]
fn a_dropping_gate_serves_again_when_it_recovers() {
    with_each_io(Design::default(), |rig| {
        let mut gate = start(rig, OnFailure::Drop);
        hang(&mut gate);
        gate.process.signal(Signal::SIGCONT).unwrap();
        assert!(reaches_the_web(rig));
        assert_blocks(rig);
    });
}

#[test]
#[ignore = "needs root"]
fn traffic_passes_until_a_starting_gate_is_ready() {
    with_each_io(Design::default(), |rig| {
        start(rig, OnFailure::Pass).stop().unwrap();
        // The daemon waits a second for a port that is claimed, and is frozen meanwhile.
        let (host, port) = (rig.site.gate(), &rig.site.front.far.name);
        let index = host.run(&format!("cat /sys/class/net/{port}/ifindex")).unwrap();
        let name = SocketAddr::from_abstract_name(format!("weir/port/{}", index.trim())).unwrap();
        let claim = host.enter(|| Ok(UnixDatagram::bind_addr(&name)?)).unwrap();
        let mut gate =
            Process::spawn("weir", host.command(WEIR).arg("run").arg(host.path("weir.toml"))).unwrap();
        gate.wait_for(&["control API"]).unwrap();
        gate.signal(Signal::SIGSTOP).unwrap();
        drop(claim);
        assert_passes(rig);
        gate.signal(Signal::SIGCONT).unwrap();
        gate.wait_for(&["ready"]).unwrap();
        assert_blocks(rig);
    });
}

#[test]
#[ignore = "needs root"]
fn a_passing_gate_protects_again_after_a_link_was_down() {
    protects_again_after_a_link_was_down(OnFailure::Pass);
}

#[test]
#[ignore = "needs root"]
fn a_dropping_gate_protects_again_after_a_link_was_down() {
    protects_again_after_a_link_was_down(OnFailure::Drop);
}

fn protects_again_after_a_link_was_down(on_failure: OnFailure) {
    with_each_io(Design::default(), |rig| {
        let gate = start(rig, on_failure);
        let (host, port) = (rig.site.gate(), &rig.site.front.far.name);
        host.set(&format!("net/ipv6/conf/{port}/keep_addr_on_down"), "1").unwrap();
        host.run(&format!("ip link set dev {port} down")).unwrap();
        assert_blocks(rig);
        host.run(&format!("ip link set dev {port} up")).unwrap();
        host.route(Network::ALL, rig.site.front.near.address).unwrap();
        eventually("the web is reached again", || reaches_the_web(rig));
        assert_blocks(rig);
        assert!(gate.stop().unwrap().add_up());
    });
}

#[test]
#[ignore = "needs root"]
fn a_gate_whose_guardian_is_killed_says_so_and_goes_on() {
    let _turn = super::share_turn();
    let rig = &Rig::new(Design { io: Io::AfPacket, ..Design::default() });
    let mut gate = start(rig, OnFailure::Pass);
    kill(guardian(&gate), Signal::SIGKILL).unwrap();
    gate.process.wait_for(&["the guardian has ended"]).unwrap();
    ctl(rig, "bypass on").unwrap();
    assert_passes(rig);
    ctl(rig, "bypass off").unwrap();
    assert_protects(rig);

    drop(gate);
    assert_blocks(rig);
    ctl(rig, "bypass on").unwrap();
    assert_passes(rig);
}

#[test]
#[ignore = "needs root"]
fn the_guardian_outlasts_a_watchdogs_signal_to_all_of_the_service() {
    let _turn = super::share_turn();
    let rig = &Rig::new(Design { io: Io::AfPacket, ..Design::default() });
    let gate = start(rig, OnFailure::Pass);
    let guardian = guardian(&gate);
    eventually("the guardian has started", || {
        let status = read_proc(format!("{guardian}/status"));
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        u64::from_str_radix(ignored.trim(), 16).unwrap() >> (Signal::SIGABRT as i32 - 1) & 1 == 1
    });
    kill(guardian, Signal::SIGABRT).unwrap();
    drop(gate);
    assert_passes(rig);
}

#[test]
#[ignore = "needs root"]
fn a_gate_with_a_hung_worker_still_stops_and_saves_the_other_flows() {
    const FLOWS: u64 = 40;
    with_each_io(Design::default(), |rig| {
        let start = || {
            let defence = rig.defend_with(|config| {
                config.network.workers = Some(2);
                config.tenants[0].policy = Policy::Entries(vec![Grant::for_all(1_000_000)]);
            });
            defence.gate
        };
        let flows = |gate: &Daemon| gate.call("GET /v1/flows", None).unwrap()["total"].as_u64().unwrap();
        let (gate, mut crowd) = (start(), rig.site.add_crowd().unwrap());
        let (strangers, to) = (crowd.strangers(FLOWS as u32).unwrap(), rig.site.server_address());
        let send = |from: &Address| {
            UdpSocket::bind(from.socket(Family::V4, 0))?.send_to(&[], to.socket(Family::V4, 9))
        };
        eventually("all flows are known", || {
            crowd.host.enter(|| Ok(strangers.iter().try_for_each(|from| send(from).map(drop))?)).unwrap();
            flows(&gate) == FLOWS
        });

        freeze_thread(&gate, "worker-1");
        let failure = gate.stop().unwrap_err().to_string();
        assert!(failure.contains("exit status: 1") && failure.contains("worker 1 is hung"), "{failure}");
        assert!((1..FLOWS).contains(&flows(&start())));
    });
}

#[test]
#[ignore = "needs root"]
fn bypass_and_detach_act_on_the_configured_interfaces_that_are_left() {
    with_each_io(Design::default(), |rig| {
        let (host, peer) = (rig.site.gate(), Host::new("peer").unwrap());
        let _peering = Link::new(Network::numbered(10), (&peer, "eth0"), (host, "peering")).unwrap();
        drop(rig.defend_with(|config| {
            config.network.on_failure = Some(OnFailure::Drop);
            config.network.front.insert(0, "peering".into());
        }));
        host.run("ip link delete dev peering").unwrap();
        assert_blocks(rig);

        let mut bypass = host.command(WEIR);
        let output =
            bypass.args(["ctl", "bypass", "on", "--config"]).arg(host.path("weir.toml")).output().unwrap();
        let warning = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && warning.contains("warning: there is no interface `peering`"),
            "{warning}"
        );
        assert_passes(rig);
        ctl(rig, "bypass off").unwrap();
        assert_blocks(rig);
        assert!(
            host.run(&format!("{WEIR} ctl detach front peering")).is_err(),
            "a name that is given must exist"
        );
        ctl(rig, "detach").unwrap();
        assert_passes(rig);
        assert!(!host.run("ip rule").unwrap().contains("iif"));
    });
}
