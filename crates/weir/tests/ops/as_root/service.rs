//! The daemon's privileges, and what it tells a service manager.

use std::collections::BTreeSet;
use std::fs;
use std::net::UdpSocket;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::time::Duration;

use weir_lab::{Address, Family, Host, Process};

use super::{CLIENTS, CONFIG, Line, SERVERS, USER};
use crate::Run;

const UNIT: &str = include_str!("../../../../../packaging/weir.service");
const POLICY: &str =
    "local yes = weir.grant { rate = '1mbit', lifetime = '1m' }\nfunction decide(packet) return yes end";
const WITH_POLICY: &str = "admission = 'always'\npolicy_file = 'policy.lua'";
const WITH_ENTRY: &str = "admission = 'always'\n[[tenant.policy]]\nrate = '1mbit'";
const NOBODY: &str = "65534";

const DAC_OVERRIDE: u64 = 1 << 1;
const DAC_READ_SEARCH: u64 = 1 << 2;
const KILL_SETGID_SETUID: u64 = 0b111 << 5;
const NET_ADMIN: u64 = 1 << 12;
/// Old kernels need it, and the log says whether it is kept.
const BPF: u64 = 1 << 39;

struct Service {
    process: Process,
    pid: String,
}

impl Service {
    fn start(line: &Line, command: &mut Command) -> Self {
        let mut process = Process::spawn("weir", command).unwrap();
        process.wait_for(&["ready"]).unwrap();
        let namespace = line.middle().enter(|| Ok(fs::read_link("/proc/thread-self/ns/net")?)).unwrap();
        let is_there =
            |pid: &String| fs::read_link(format!("/proc/{pid}/ns/net")).is_ok_and(|its| its == namespace);
        let children = fs::read_to_string("/proc/thread-self/children").unwrap();
        Self { process, pid: children.split_whitespace().map(String::from).find(is_there).unwrap() }
    }

    fn of_threads(&self, file: &str) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap();
        threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join(file)).ok()).collect()
    }

    #[track_caller]
    fn assert_holds(&self, expected: u64) {
        let expected = expected | self.process.logged(&["capabilities kept", "CAP_BPF"]).map_or(0, |_| BPF);
        let threads = self.of_threads("status");
        assert!(threads.len() > 2);
        for status in threads {
            let expected = if field(&status, "Name") == "log" { 0 } else { expected };
            let sets = ["CapEff", "CapPrm", "CapAmb"]
                .map(|set| u64::from_str_radix(field(&status, set), 16).unwrap());
            assert_eq!((sets, field(&status, "NoNewPrivs")), ([expected, expected, 0], "1"), "{status}");
        }
    }

    /// Asserts that the old policy's process makes way for a new one, which has no capability. Returns its user.
    fn reload(&mut self) -> String {
        let policies = |service: &Self| -> BTreeSet<String> {
            let is_guardian = |pid: &str| {
                fs::read_to_string(format!("/proc/{pid}/cmdline"))
                    .is_ok_and(|line| line.contains("guardian-process"))
            };
            service
                .of_threads("children")
                .concat()
                .split_whitespace()
                .filter(|pid| !is_guardian(pid))
                .map(String::from)
                .collect()
        };
        let old = policies(self);
        self.signal("-HUP");
        self.process.wait_for(&["reloaded"]).unwrap();
        let mut new = BTreeSet::new();
        let replaced = (0..1000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            new = policies(self);
            new.len() == 1 && new.is_disjoint(&old)
        });
        assert!(replaced, "{old:?} {new:?}");
        let status = fs::read_to_string(format!("/proc/{}/status", new.first().unwrap())).unwrap();
        assert_eq!(u64::from_str_radix(field(&status, "CapPrm"), 16), Ok(0));
        field(&status, "Uid").into()
    }

    fn signal(&self, signal: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {signal} {}", self.pid)])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Uses all that needs a privilege after set-up: neighbours, maps or rules, and their removal.
    fn assert_serves_and_cleans_up(self, line: &Line) {
        let gate = line.middle();
        let (server, own) = (SERVERS.address(50), SERVERS.address(60));
        line.back.far.add_address(server).unwrap();
        line.back.near.add_address(own).unwrap();
        for family in Family::BOTH {
            assert!(reaches(line, &line.back.far.host, server, family), "{family:?}");
            assert!(reaches(line, gate, own, family), "{family:?}");
        }
        assert!(self.process.logged(&["cannot"]).is_none());
        let counters: serde_json::Value = serde_json::from_str(&self.process.stop().unwrap()).unwrap();
        assert!(counters["decisions"]["granted"].as_u64() >= Some(2), "{counters}");
        assert!(!gate.run("ip rule").unwrap().contains("proto 87"));
    }
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next())
        .unwrap()
}

fn reaches(line: &Line, host: &Host, address: Address, family: Family) -> bool {
    let bind = |host: &Host, address: Address| {
        host.enter(|| Ok(UdpSocket::bind(address.socket(family, 0))?)).unwrap()
    };
    let (sender, receiver) = (bind(&line.front.near.host, CLIENTS.address(1)), bind(host, address));
    receiver.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    (0..100).any(|_| {
        sender
            .send_to(b"hello", receiver.local_addr().unwrap())
            .and_then(|_| receiver.recv(&mut [0; 8]))
            .is_ok()
    })
}

fn gate(network: &str, tenant: &str) -> Line {
    let line = Line::new();
    line.configure(network, tenant);
    line.publish("policy.lua", POLICY);
    line
}

fn assert_stores(line: &Line, state: &str) {
    Run::of(&mut line.weir("ctl feed add reported 198.18.9.9")).text();
    line.middle().run(&format!("test -s {state}")).unwrap();
}

fn run() -> String {
    format!("run {CONFIG} --json")
}

#[test]
#[ignore = "needs root"]
fn without_a_lua_policy_every_thread_keeps_only_net_admin() {
    for io in ["io = 'af_xdp'", "io = 'af_packet'"] {
        let line = gate(io, WITH_ENTRY);
        let service = Service::start(&line, &mut line.weir(&run()));
        service.assert_holds(NET_ADMIN);
        service.assert_serves_and_cleans_up(&line);
    }
}

#[test]
#[ignore = "needs root"]
fn a_reload_still_reads_another_users_policy_and_runs_it_as_nobody() {
    for (owner, more) in [(0, 0), (USER, DAC_READ_SEARCH)] {
        let line = gate("", WITH_POLICY);
        line.middle().run(&format!("chown {owner} /run/policy.lua")).unwrap();
        line.middle().run("chmod 600 /run/policy.lua").unwrap();
        let mut service = Service::start(&line, &mut line.weir(&run()));
        service.assert_holds(NET_ADMIN | KILL_SETGID_SETUID | more);
        assert_eq!(service.reload(), NOBODY);
        service.assert_serves_and_cleans_up(&line);
    }
}

#[test]
#[ignore = "needs root"]
fn a_change_is_still_stored_in_another_users_folder() {
    let line = gate("[control]\nstate = 'home/new/state'", WITH_ENTRY);
    line.middle().run(&format!("install --directory --owner {USER} --mode 755 /run/home")).unwrap();
    let service = Service::start(&line, &mut line.weir(&run()));
    service.assert_holds(NET_ADMIN | DAC_OVERRIDE);
    assert_stores(&line, "/run/home/new/state");
}

#[test]
#[ignore = "needs root"]
fn the_units_capabilities_are_enough_for_an_ordinary_user() {
    let granted = UNIT.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let granted = granted.to_lowercase().replace("cap_", ",+").replace(' ', "");
    let options = format!(
        "--no-new-privs --bounding-set -all{granted} --inh-caps -all{granted} --ambient-caps -all{granted}"
    );
    for io in ["io = 'af_xdp'", "io = 'af_packet'"] {
        let line = gate(io, WITH_POLICY);
        line.middle().run(&format!("install --directory --owner {USER} /run/weir /run/lib")).unwrap();
        // The unit lifts the limit on locked memory, which a test may be unable to do.
        let options = options.replace("-all", "-all,+ipc_lock");
        let mut service =
            Service::start(&line, line.weir_as_user(&options, &run()).env("STATE_DIRECTORY", "/run/lib"));
        service.assert_holds(NET_ADMIN);
        assert_eq!(service.reload(), USER.to_string());
        assert_stores(&line, "/run/lib/state");
        service.assert_serves_and_cleans_up(&line);
    }
}

#[test]
#[ignore = "needs root"]
fn the_manager_hears_of_readiness_life_and_the_end() {
    let addresses = [
        ("/run/notify", SocketAddr::from_pathname("/run/notify")),
        ("@notify", SocketAddr::from_abstract_name("notify")),
    ];
    for (name, address) in addresses {
        let line = gate("", WITH_ENTRY);
        let manager = line.middle().enter(|| Ok(UnixDatagram::bind_addr(&address?)?)).unwrap();
        manager.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let mut messages = std::iter::from_fn(|| {
            let mut buffer = [0; 100];
            manager.recv(&mut buffer).ok().map(|len| String::from_utf8_lossy(&buffer[..len]).into_owned())
        });
        let service = Service::start(
            &line,
            line.weir(&run()).envs([("NOTIFY_SOCKET", name), ("WATCHDOG_USEC", "400000")]),
        );
        assert_eq!(messages.by_ref().take(3).collect::<Vec<_>>(), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
        service.signal("-TERM");
        assert_eq!(messages.find(|message| message != "WATCHDOG=1").as_deref(), Some("STOPPING=1"));
    }
}
