//! Stacked devices, a gate's configuration, and traffic that fills the MTU.

use std::net::UdpSocket;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use weir_lab::config::{Config, Grant, Interfaces, Io, Policy, Role, Tenant};
use weir_lab::{Address, Daemon, Family, Host, Network, Port, Upload, WebServer};

pub(crate) const TENANT: Network = Network::numbered(1);
pub(crate) const CLIENTS: Network = Network::numbered(2);
pub(crate) const WEIR: &str = "/usr/bin/weir";
/// Enough that each member of a bond gets some.
const SOURCES: u32 = 24;
const ALLOWED: u16 = 7;
const DROPPED: u16 = 19;
const PATIENCE: Duration = Duration::from_secs(60);

/// The two ends of a path through the gate.
pub(crate) struct Ends {
    pub(crate) client: Host,
    pub(crate) server: Host,
    pub(crate) mtu: u16,
}

impl Ends {
    pub(crate) fn new(mtu: u16) -> Self {
        weir_lab::acquire_privileges().unwrap();
        let [client, server] = ["client", "server"].map(|name| Host::new(name).unwrap());
        client.claim(CLIENTS).unwrap();
        server.claim(TENANT).unwrap();
        Self { client, server, mtu }
    }

    /// Waits until a full packet from each source arrives once, in both IP versions, and none that the rule drops.
    #[track_caller]
    pub(crate) fn assert_filters(&self) {
        eventually("the gate filters", || self.arrivals() == [[SOURCES, 0]; 2]);
    }

    #[track_caller]
    pub(crate) fn assert_passes_all(&self) {
        eventually("all passes", || self.arrivals() == [[SOURCES; 2]; 2]);
    }

    pub(crate) fn assert_uploads(&self) {
        let _web = WebServer::start(&self.server, TENANT.address(1)).unwrap();
        for family in Family::BOTH {
            let (host, from, to) = (self.client.clone(), CLIENTS.address(1), TENANT.address(1));
            let upload = Upload { host, family, from, to, bytes: 200_000, deadline: PATIENCE };
            assert!(upload.run().unwrap().completed, "{family:?}");
        }
    }

    /// By IP version: how many packets arrive at the allowed port, and at the dropped one.
    fn arrivals(&self) -> [[u32; 2]; 2] {
        Family::BOTH.map(|family| {
            let targets = [ALLOWED, DROPPED].map(|port| TENANT.address(1).socket(family, port));
            let receivers = targets.map(|at| self.server.enter(|| Ok(UdpSocket::bind(at)?)).unwrap());
            let payload = vec![7; usize::from(self.mtu) - if family == Family::V4 { 28 } else { 48 }];
            let (mut counts, mut buffer) = ([0; 2], [0; 10_000]);
            let mut receive = |patience| {
                for (receiver, count) in receivers.iter().zip(&mut counts) {
                    receiver.set_read_timeout(Some(patience)).unwrap();
                    while let Ok(len) = receiver.recv(&mut buffer) {
                        assert!(buffer[..len] == payload);
                        *count += 1;
                    }
                }
            };
            for source in 1..=SOURCES {
                let from = CLIENTS.address(source).socket(family, 0);
                let sender = self.client.enter(|| Ok(UdpSocket::bind(from)?)).unwrap();
                // A route may be missing for the moment, and then too few arrive.
                targets.iter().for_each(|target| drop(sender.send_to(&payload, target)));
                receive(Duration::from_millis(1));
            }
            receive(Duration::from_millis(200));
            counts
        })
    }
}

pub(crate) fn interfaces(front: &[&str], back: &[&str], io: Io) -> Interfaces {
    let [front, back] = [front, back].map(|names| names.iter().map(ToString::to_string).collect());
    let hang_timeout = Some("60s".into());
    Interfaces {
        front,
        back,
        outbound: Vec::new(),
        bridge: false,
        io,
        workers: None,
        on_failure: None,
        hang_timeout,
    }
}

pub(crate) fn write_rules(host: &Host) {
    host.write("rules", format!("drop proto udp dport {DROPPED}").as_bytes()).unwrap();
}

pub(crate) fn start(gate: &Host, network: Interfaces) -> Daemon {
    write_rules(gate);
    let tenant =
        Tenant::new("web", TENANT, 1_000_000_000, Policy::Entries(vec![Grant::for_all(100_000_000)]));
    let mut config = Config::new(Role::Gate, network, vec![Tenant { rules: Some("rules".into()), ..tenant }]);
    config.admission.flows = 1024;
    let daemon = Daemon::start(Path::new(WEIR), gate, &config).unwrap();
    println!("\n  {}", daemon.process.log().lines().find(|line| line.contains(": AF_")).unwrap());
    daemon
}

/// Stops a gate that has forwarded packets in this mode, and has found none too big.
#[track_caller]
pub(crate) fn stop(daemon: Daemon, io: Io) {
    let counters = daemon.stop().unwrap();
    assert!(counters.add_up() && counters.forwarded >= 2 * u64::from(SOURCES), "{counters:?}");
    assert_eq!((counters.io, counters.generated, counters.dropped.get("too_big")), (io, 0, None));
}

/// What a gate with `io = "auto"` must choose.
pub(crate) fn best_io(mtu: u16) -> Io {
    if mtu == 1500 || weir_io::ports::kernel_version() >= Some((6, 6)) { Io::AfXdp } else { Io::AfPacket }
}

pub(crate) fn ip(host: &Host, line: &str) -> String {
    host.run(&format!("ip {line}")).unwrap()
}

pub(crate) fn set_mtu<'a>(ports: impl IntoIterator<Item = &'a Port>, mtu: u16) {
    ports.into_iter().for_each(|port| drop(ip(&port.host, &format!("link set dev {} mtu {mtu}", port.name))));
}

pub(crate) fn bond(name: &str, members: [&Port; 2], mtu: u16) {
    let host = &members[0].host;
    let settings = "mode 802.3ad miimon 100 lacp_rate fast xmit_hash_policy layer2+3";
    ip(host, &format!("link add {name} mtu {mtu} up type bond {settings}"));
    for member in members {
        ip(host, &format!("address flush dev {}", member.name));
        ip(host, &format!("link set {} down", member.name));
        ip(host, &format!("link set {} master {name}", member.name));
    }
}

/// Whether the member and its partner have agreed to use the link.
pub(crate) fn is_aggregated(member: &Port) -> bool {
    let details = ip(&member.host, &format!("-details link show {}", member.name));
    details.contains("state ACTIVE") && details.matches("distributing").count() == 2
}

/// Makes the device `PARENT.ID`.
pub(crate) fn vlan(host: &Host, parent: &str, protocol: &str, id: u8) -> String {
    ip(host, &format!("link add link {parent} name {parent}.{id} up type vlan protocol {protocol} id {id}"));
    format!("{parent}.{id}")
}

pub(crate) fn address(host: &Host, device: &str, network: Network, position: u32) -> Address {
    let address = network.address(position);
    for family in Family::BOTH {
        let length = network.prefix(family).split_once('/').unwrap().1.to_owned();
        ip(host, &format!("address add {}/{length} dev {device}", address.ip(family)));
    }
    address
}

/// Asserts that each port gets several of the full packets.
#[track_caller]
pub(crate) fn assert_all_carry(ends: &Ends, ports: &[&Port]) {
    let bytes = || ports.iter().map(|port| port.counter("rx_bytes").unwrap()).collect::<Vec<_>>();
    let before = bytes();
    ends.assert_filters();
    let carried: Vec<_> = bytes().iter().zip(before).map(|(after, before)| after - before).collect();
    assert!(carried.iter().all(|&bytes| bytes > 3 * u64::from(ends.mtu)), "{carried:?}");
}

#[track_caller]
pub(crate) fn eventually(claim: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never true: {claim}");
        thread::sleep(Duration::from_millis(200));
    }
}
