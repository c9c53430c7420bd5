//! Agents on real network stacks, with a gate between them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use weir_lab::config::Police;
use weir_lab::{Agent, Daemon, Design, Download, Family, Host, Site, Upload, WebServer};

use super::{eventually, share_turn, side_by_side};
use crate::WEIR;

const PATIENCE: Duration = Duration::from_secs(30);
/// What routers without NAT commonly run in front of their clients.
const STATEFUL: &str = r#"table inet f { chain c { type filter hook forward priority 0;
    ct state invalid drop; oifname "clients" ct state new drop; }; }"#;

struct Rig {
    site: Site,
    family: Family,
    _gate: Daemon,
    _web: WebServer,
}

impl Rig {
    fn new(family: Family) -> Self {
        let site = Site::build(Design::default()).unwrap();
        let mut config = site.config();
        config.tenants[0].link = "10gbit".into();
        config.tenants[0].police = Some(Police::Agent { puzzle_key_file: None });
        let _gate = Daemon::start(Path::new(WEIR), site.gate(), &config).unwrap();
        let _web = WebServer::start(site.server(), site.server_address()).unwrap();
        Self { site, family, _gate, _web }
    }

    fn sender(&self, host: &Host) -> Agent {
        Agent::sender(Path::new(WEIR), host, Site::TENANT, None).unwrap()
    }

    fn receiver(&self) -> Agent {
        Agent::receiver(Path::new(WEIR), self.site.server(), Site::TENANT).unwrap()
    }

    fn upload(&self, port: &weir_lab::Port) -> Upload {
        let (host, to) = (port.host.clone(), self.site.server_address());
        Upload { host, family: self.family, from: port.address, to, bytes: 50_000, deadline: PATIENCE }
    }

    #[track_caller]
    fn transfer_both_ways(&self, port: &weir_lab::Port) {
        assert!(self.upload(port).run().unwrap().completed);
        assert!(Download(self.upload(port)).run().unwrap().completed);
    }

    /// Waits until a shimmed packet has left the server's applications for the client.
    fn establish(&self) {
        let sent = || self.site.server().run("cat /sys/class/net/weir0/statistics/tx_bytes").unwrap();
        let sent = || sent().trim().parse::<u64>().unwrap();
        let before = sent();
        eventually("replies pass the receiver's agent", || {
            self.transfer_both_ways(&self.site.access.near);
            sent() > before + 50_000
        });
    }

    fn routing(&self, host: &Host) -> String {
        let version = if self.family == Family::V4 { "-4" } else { "-6" };
        ["rule", "route show table all"]
            .map(|what| host.run(&format!("ip {version} {what}")).unwrap())
            .concat()
    }
}

#[test]
#[ignore = "needs root"]
fn unchanged_applications_work_through_agents_on_a_narrow_path_and_leave_no_trace() {
    side_by_side(Family::BOTH, |family| {
        let rig = Rig::new(family);
        let (site, client) = (&rig.site, &rig.site.access.near);
        let (sender, receiver) = (rig.sender(site.clients()), rig.receiver());
        rig.establish();
        site.front.set_mtu(1400).unwrap();
        rig.transfer_both_ways(client);
        // The attacker's host has no agent.
        rig.transfer_both_ways(&site.attack.near);

        let target = site.server_address().socket(family, 7);
        let listener = site.server().enter(|| Ok(UdpSocket::bind(target)?)).unwrap();
        let caller = client.host.enter(|| Ok(UdpSocket::bind(client.address.socket(family, 0))?)).unwrap();
        listener.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        eventually("a datagram in fragments arrives", || {
            caller.send_to(&[5; 4000], target).is_ok()
                && listener.recv(&mut [0; 5000]).is_ok_and(|len| len == 4000)
        });

        let second = client.host.command(WEIR).args(["agent", "run", "agent.toml"]).output().unwrap();
        assert!(String::from_utf8_lossy(&second.stderr).contains("another agent runs"));
        let (sent, received) = (sender.stop().unwrap(), receiver.stop().unwrap());
        assert!(sent["wrapped"] > 35 && sent["unwrapped"] > 35 && sent["errors"] > 0, "{sent:?}");
        assert!(sent["returned"] > 0 && received["echoed"] >= sent["returned"], "{received:?}");
        for host in [site.clients(), site.server()] {
            let routing = rig.routing(host);
            assert!(!routing.contains("5253") && !routing.contains("weir0"), "{routing}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_killed_agent_cuts_nobody_off_and_its_successor_takes_over() {
    side_by_side(Family::BOTH, |family| {
        let rig = Rig::new(family);
        let mut agents = [rig.sender(rig.site.clients()), rig.receiver()];
        for (index, host) in [rig.site.clients(), rig.site.server()].into_iter().enumerate() {
            rig.establish();
            agents[index].process.signal(Signal::SIGKILL).unwrap();
            eventually("the agent is gone", || agents[index].process.has_ended().unwrap());
            rig.transfer_both_ways(&rig.site.access.near);
            agents[index] = if index == 0 { rig.sender(host) } else { rig.receiver() };
            assert_eq!(rig.routing(host).matches("lookup 5253").count(), 1);
        }
        rig.establish();
    });
}

#[test]
#[ignore = "needs root"]
fn firewalls_see_ordinary_connections_and_a_nat_gets_plain_packets() {
    side_by_side(Family::BOTH, |family| {
        let rig = Rig::new(family);
        let (site, home) = (&rig.site, rig.site.add_home(0).unwrap());
        site.front.near.host.filter(STATEFUL).unwrap();
        let closed = "ct state invalid drop; tcp dport 22 reject with tcp reset";
        site.server()
            .filter(&format!(
                "table inet f {{ chain c {{ type filter hook input priority 0; {closed}; }}; }}"
            ))
            .unwrap();
        let (_sender, _receiver, behind_nat) =
            (rig.sender(site.clients()), rig.receiver(), rig.sender(&home.near.host));

        // This connection begins plain, and goes on with shims.
        let address = |port| site.server_address().socket(family, port);
        let listen = |port| site.server().enter(|| Ok(TcpListener::bind(address(port))?)).unwrap();
        let (open, _closed) = (listen(7), listen(22));
        let mut client = site.clients().enter(|| Ok(TcpStream::connect(address(7))?)).unwrap();
        let mut server = open.accept().unwrap().0;
        rig.establish();
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::spawn(move || client.write_all(&vec![1; 200_000]));
        server.read_exact(&mut vec![0; 200_000]).unwrap();
        let refused =
            site.clients().enter(|| Ok(TcpStream::connect_timeout(&address(22), PATIENCE))).unwrap();
        assert_eq!(refused.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);

        (0..2).for_each(|_| rig.transfer_both_ways(&home.near));
        let counters = behind_nat.stop().unwrap();
        assert!(
            counters["requests"] > 0 && counters["plain"] > 35 && counters["wrapped"] == 0,
            "{counters:?}"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn the_list_of_withheld_senders_is_followed_and_a_faulty_one_is_refused() {
    let _turn = share_turn();
    let rig = Rig::new(Family::V4);
    let (_sender, mut receiver) = (rig.sender(rig.site.clients()), rig.receiver());
    rig.establish();
    let server = rig.site.server();
    for (list, logged) in
        [("198.18.5.0/24\n", "tags of 1 prefixes"), ("nonsense\n", "the earlier list stays")]
    {
        server.write("next.txt", list.as_bytes()).unwrap();
        server.run(&format!("mv next.txt {}", Agent::WITHHELD_FILE)).unwrap();
        receiver.process.wait_for(&[logged]).unwrap();
    }
    rig.transfer_both_ways(&rig.site.access.near);
    assert!(receiver.stop().unwrap()["withheld"] > 0);
}

#[test]
#[ignore = "needs root"]
fn a_loose_reverse_path_filter_works_and_a_strict_one_is_named() {
    let _turn = share_turn();
    let rig = Rig::new(Family::V4);
    let filter = |host: &Host, mode| host.set("net/ipv4/conf/all/rp_filter", mode).unwrap();
    filter(rig.site.clients(), "1");
    let refusal = Agent::sender(Path::new(WEIR), rig.site.clients(), Site::TENANT, None).unwrap_err();
    assert!(refusal.to_string().contains("net.ipv4.conf.eth0.rp_filter"), "{refusal}");
    assert!(!rig.routing(rig.site.clients()).contains("5253"));

    filter(rig.site.clients(), "2");
    filter(rig.site.server(), "1");
    let (_sender, mut receiver) = (rig.sender(rig.site.clients()), rig.receiver());
    eventually("the receiver keeps its replies plain", || {
        rig.transfer_both_ways(&rig.site.access.near);
        receiver.process.logged(&["rp_filter"]).is_some()
    });
    rig.transfer_both_ways(&rig.site.access.near);
    receiver.process.ensure_running().unwrap();
}
