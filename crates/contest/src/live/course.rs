//! A sender, a host in the middle and a receiver, and one contestant on that host.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_lab::{Address, Daemon, Family, Host, Link, Network, Port, Probes, Process};

use crate::measure::{keep_to_core, on_core};

/// Every contestant with rules drops this many sources, the first of [`Network::SPOOFED`]. `xdp-filter` has no richer rule
/// that would leave the other packets alone.
pub(super) const BLOCKED: u16 = 3000;
pub(super) const PORT: u16 = 9;
const TENANT: Network = Network::numbered(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Contestant {
    Weir,
    Forwarder,
    XdpFilter,
    Nftables,
}

pub(super) struct Programs<'a> {
    pub(super) weir: &'a Path,
    pub(super) forwarder: &'a Path,
}

pub(super) struct Course {
    pub(super) contestant: Contestant,
    pub(super) front: Link,
    pub(super) back: Link,
    pub(super) probes: Probes,
    running: Running,
    /// The kernel's thread that receives for the contestant.
    receiver: u32,
}

enum Running {
    Weir(Daemon),
    Forwarder(Process),
    InKernel,
}

impl Contestant {
    pub const ALL: [Self; 4] = [Self::Weir, Self::Forwarder, Self::XdpFilter, Self::Nftables];

    pub fn name(self) -> &'static str {
        match self {
            Self::Weir => "Weir",
            Self::Forwarder => "Bare AF_XDP",
            Self::XdpFilter => "xdp-filter",
            Self::Nftables => "nftables",
        }
    }
}

impl Course {
    /// All of the contestant's work, in the kernel and outside, is kept to `core`.
    pub(super) fn new(contestant: Contestant, programs: &Programs, core: usize) -> Result<Self> {
        // The kernel's thread for the interface is found by this name.
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let name = format!("w{:x}n{}", std::process::id(), NUMBER.fetch_add(1, Relaxed));
        let (sender, middle, receiver) =
            (Host::new("sender")?, Host::router("middle")?, Host::new("receiver")?);
        let front = Link::new(Network::numbered(1), (&sender, "out"), (&middle, &name))?;
        let back = Link::new(TENANT, (&middle, "back"), (&receiver, "in"))?;
        sender.route(TENANT, front.far.address)?;
        receiver.route(Network::ALL, back.near.address)?;
        front.pin_neighbours()?;
        back.pin_neighbours()?;
        // The receiver's work falls on the contestant's core too, so it is the least that can be.
        receiver.filter(&ingress("in", "", &format!("udp dport {PORT} drop")))?;
        middle.run("mount --types bpf bpf /sys/fs/bpf")?;

        let running = on_core(core, || start(contestant, programs, &front, &back))?;
        let receiver = receive_on(core, &front.far).context("cannot give the interface a thread")?;
        let probes = Probes::new(&sender, &back.far, Family::V4)?;
        Ok(Self { contestant, front, back, probes, running, receiver })
    }

    /// Fails if the contestant has died, or has not done the work itself.
    pub(super) fn finish(self) -> Result<()> {
        match self.running {
            Running::Weir(daemon) => {
                let (delivered, counters) = (self.back.far.counter("rx_packets")?, daemon.stop()?);
                let is_own = counters.forwarded as f64 > 0.999 * delivered as f64;
                let only_rules = counters.dropped.keys().all(|reason| reason == "rule");
                ensure!(is_own && only_rules, "{delivered} packets arrived, and Weir counts {counters:?}");
                Ok(())
            }
            Running::Forwarder(mut process) => process.ensure_running(),
            Running::InKernel => Ok(()),
        }
    }

    /// All that the contestant has used, in the kernel and outside.
    pub(super) fn cpu_time(&self) -> Result<Duration> {
        let own = match &self.running {
            Running::Weir(daemon) => daemon.process.cpu_time()? + daemon.process.children_cpu_time()?,
            Running::Forwarder(process) => process.cpu_time()?,
            Running::InKernel => Duration::ZERO,
        };
        Ok(own + weir_lab::cpu_time(&self.receiver.to_string())?)
    }

    /// Has packets wait this long for others, as a NIC does under load to spare interrupts.
    pub(super) fn moderate(&self, wait: Duration) -> Result<()> {
        set(&self.front.far, "gro_flush_timeout", wait.as_nanos())?;
        set(&self.front.far, "napi_defer_hard_irqs", if wait.is_zero() { 0 } else { 2 })
    }

    pub(super) fn target(&self) -> Address {
        self.back.far.address
    }
}

fn start(contestant: Contestant, programs: &Programs, front: &Link, back: &Link) -> Result<Running> {
    let (host, name) = (&front.far.host, &front.far.name);
    let blocked = (0..BLOCKED.into()).map(|index| Network::SPOOFED.address(index).ip(Family::V4));
    match contestant {
        Contestant::Weir => {
            let rules = blocked.fold(String::new(), |mut rules, source| {
                let _ = writeln!(rules, "drop src {source}/32");
                rules
            });
            host.write("rules", rules.as_bytes())?;
            let prefix = TENANT.prefix(Family::V4);
            let config = format!(
                "version = 1\n[network]\nfront = ['{name}']\nback = ['back']\nio = 'af_xdp'\non_failure = 'drop'\n\
                 [[tenant]]\nname = 'contest'\nprefixes = ['{prefix}']\nlink = '100gbit'\nrules = 'rules'\n"
            );
            host.write("weir.toml", config.as_bytes())?;
            Daemon::start_as_configured(programs.weir, host).map(Running::Weir)
        }
        Contestant::Forwarder => {
            let mut command = host.command(programs.forwarder);
            command.args([name, "back", &back.far.mac_text(), &back.near.mac_text()]);
            let mut process = Process::spawn("the bare forwarder", &mut command)?;
            process.wait_for(&["ready"])?;
            Ok(Running::Forwarder(process))
        }
        Contestant::XdpFilter => {
            // Its manual advises loading only the features in use.
            host.run(&format!("xdp-filter load --mode native --features ipv4 {name}"))?;
            let list: Vec<_> = blocked.map(|source| format!("xdp-filter ip --mode src {source}\n")).collect();
            host.write("block.sh", list.concat().as_bytes())?;
            host.run("sh -e block.sh").map(|_| Running::InKernel)
        }
        Contestant::Nftables => {
            let list = Vec::from_iter(blocked.map(|source| source.to_string())).join(",");
            let set = format!("set blocked {{ type ipv4_addr; size {BLOCKED}; elements = {{ {list} }}; }}");
            host.filter(&ingress(name, &set, "ip saddr @blocked drop"))?;
            // Without XDP, a veth has a receive queue of its own only for this.
            host.run(&format!("ethtool -K {name} gro on")).map(|_| Running::InKernel)
        }
    }
}

/// The earliest hook of nftables.
fn ingress(interface: &str, sets: &str, rule: &str) -> String {
    format!(
        "table netdev contest {{\n{sets}\nchain early {{\ntype filter hook ingress device \"{interface}\" priority 0;\n{rule}\n}}\n}}\n"
    )
}

/// A veth otherwise receives on its sender's core, and would do the kernel's part of the work there for free.
/// Returns the thread that does it instead.
fn receive_on(core: usize, port: &Port) -> Result<u32> {
    port.host.run("mount --options remount,rw /sys")?;
    set(port, "threaded", 1)?;
    let wanted = format!("napi/{}-", port.name);
    let is_it = |it: &fs::DirEntry| {
        fs::read_to_string(it.path().join("comm")).is_ok_and(|name| name.starts_with(&wanted))
    };
    let found = fs::read_dir("/proc")?.flatten().find(is_it).context("it is hidden, as in a container")?;
    let thread: u32 = found.file_name().to_string_lossy().parse()?;
    keep_to_core(thread.cast_signed(), core).map(|()| thread)
}

fn set(port: &Port, setting: &str, value: u128) -> Result<()> {
    port.host.enter(|| Ok(fs::write(format!("/sys/class/net/{}/{setting}", port.name), value.to_string())?))
}
