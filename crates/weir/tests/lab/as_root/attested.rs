//! Attested senders with real stacks, swtpm and every service.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use weir_lab::config::{Assay, Delivery};
use weir_lab::{
    Defence, Design, Download, Family, Host, Link, Machine, Site, Sponsorship, Upload, WebServer,
};

use super::{eventually, share_turn};
use crate::WEIR;

/// A site that takes only marked packets, so that a transfer completes only if its packets were marked.
struct World {
    site: Site,
    family: Family,
    defence: Defence,
    _web: WebServer,
}

impl World {
    fn new(family: Family, delivery: Delivery) -> Self {
        let site = Site::build(Design { delivery, outer: family, ..Design::default() }).unwrap();
        let mut config = site.config();
        config.tenants[0].assay =
            Some(Assay { required: true, keep_marks: delivery == Delivery::Udp, budget: Some("100%") });
        let _web = WebServer::start(site.server(), site.server_address()).unwrap();
        Self { defence: site.defend(Path::new(WEIR), &config).unwrap(), site, family, _web }
    }

    fn sponsor(&self, hosts: &[&Host], terms: &str) -> (Vec<Machine>, Sponsorship) {
        let machines: Vec<_> =
            hosts.iter().map(|host| Machine::boot(Path::new(WEIR), host).unwrap()).collect();
        let sponsorship =
            Sponsorship::start(Path::new(WEIR), (&self.site, self.family), &Vec::from_iter(&machines), terms);
        (machines, sponsorship.unwrap())
    }

    fn upload(&self, Link { near, .. }: &Link, seconds: f64) -> Upload {
        let (host, to, deadline) =
            (near.host.clone(), self.site.server_address(), Duration::from_secs_f64(seconds));
        Upload { host, family: self.family, from: near.address, to, bytes: 200_000, deadline }
    }

    #[track_caller]
    fn assert_passes(&self, link: &Link) {
        assert!(self.upload(link, 20.0).run().unwrap().completed);
        assert!(Download(self.upload(link, 20.0)).run().unwrap().completed);
    }

    fn is_shut_out(&self, link: &Link) -> bool {
        !self.upload(link, 0.5).run().unwrap().completed
    }

    fn command(&self, line: &str) -> String {
        let output = self.site.gate().command(WEIR).args(line.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn roster(&self) -> Value {
        self.defence.gate.call("GET /v1/rosters", None).unwrap()["rosters"][0].clone()
    }
}

#[test]
#[ignore = "needs root"]
fn a_client_behind_a_nat_keeps_its_token_until_it_is_revoked_or_its_code_changes() {
    let _turn = share_turn();
    let mut world = World::new(Family::V4, Delivery::Udp);
    let home = world.site.add_home(0).unwrap();
    let (machines, mut sponsorship) =
        world.sponsor(&[&home.near.host], "[[module]]\nkind = 'limiter'\nrate = '10kpps'");
    assert!(world.is_shut_out(&home));
    let mut agent = sponsorship.agent(&machines[0], "").unwrap();
    let (client, _) = agent.token().unwrap();
    world.assert_passes(&home);

    let children = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|it| std::fs::read_to_string(it.path().join("status")));
    let modules: Vec<_> =
        children.filter(|status| status.contains(&format!("PPid:\t{}\n", agent.process.id()))).collect();
    assert!(
        modules.len() == 1
            && modules[0].contains("Uid:\t65534")
            && modules[0].contains("CapPrm:\t0000000000000000")
    );

    world.command(&format!("sponsor revoke sponsor.toml client {client}"));
    assert!(world.roster()["revoked_clients"] == 1 && world.is_shut_out(&home));
    agent.process.wait_for(&["takes the token for revoked"]).unwrap();
    agent.stop().unwrap();
    home.near.host.run("rm -r agent-state").unwrap();
    let mut renamed = sponsorship.agent(&machines[0], "identity = 1").unwrap();
    renamed.process.wait_for(&["no token: the CA", "revoked"]).unwrap();
    world.command(&format!("sponsor pardon sponsor.toml client {client}"));
    renamed.process.wait_for(&["no token: the CA", "other_identity"]).unwrap();
    renamed.stop().unwrap();
    let mut agent = sponsorship.agent(&machines[0], "").unwrap();
    assert_eq!(agent.token().unwrap().0, client);
    agent.stop().unwrap();

    // Neither the gate nor the agent needs the sponsor or a verifier to start again.
    sponsorship.sponsor.signal(nix::sys::signal::Signal::SIGKILL).unwrap();

    world.defence.gate = world.defence.gate.restart(Path::new(WEIR)).unwrap();

    let mut agent = sponsorship.agent(&machines[0], "").unwrap();
    agent.process.wait_for(&["has unsealed the token"]).unwrap();
    world.assert_passes(&home);
    assert_eq!(agent.stop().unwrap()["tokens"], 0);

    machines[0].tamper().unwrap();
    let mut agent = sponsorship.agent(&machines[0], "").unwrap();
    agent.process.wait_for(&["key does not unseal", "state_changed"]).unwrap();
    agent.process.wait_for(&["no token", "unknown_measurement"]).unwrap();
    assert!(world.is_shut_out(&home));
}

#[test]
#[ignore = "needs root"]
fn an_attributor_and_a_proxy_mark_with_signatures_over_ipv6_and_a_narrow_path() {
    let _turn = share_turn();
    let world = World::new(Family::V6, Delivery::Direct);
    let (home, own) = (world.site.add_home(0).unwrap(), &world.site.access);
    // An ISP's router translates no addresses. The way back to its customer is a route.
    home.far.host.filter("flush ruleset").unwrap();
    world.site.route_to_home(0).unwrap();
    let curl = own.near.host.run("sha256sum /usr/bin/curl").unwrap();
    let terms = format!(
        "scheme = 'asymmetric'\n[[module]]\nkind = 'attributor'\nrate = '10kpps'\nprograms = ['{}']\n\
         [[module]]\nkind = 'proxy'\nrate = '10kpps'\nhost_rate = '5kpps'\npriority = 1",
        &curl[..64]
    );
    let (machines, sponsorship) = world.sponsor(&[&own.near.host, &home.far.host], &terms);
    let mut attributor = sponsorship.agent(&machines[0], "module = 'attributor'").unwrap();
    let mut proxy = sponsorship.agent(&machines[1], "module = 'proxy'\n[network]\nproxy = ['lan']").unwrap();
    assert_ne!(attributor.token().unwrap().0, proxy.token().unwrap().0);
    world.assert_passes(&home);
    world.site.front.set_mtu(1480).unwrap();
    world.assert_passes(own);

    let server = world.site.server_address().socket(Family::V6, WebServer::PORT);
    let connects = || Ok(std::net::TcpStream::connect_timeout(&server, Duration::from_millis(500)).is_ok());
    assert!(!own.near.host.enter(connects).unwrap(), "this program is not approved");
    world.command("sponsor revoke sponsor.toml verifier 1");
    assert!(world.roster()["verifiers"] == serde_json::json!([]) && world.is_shut_out(own));
}

#[test]
#[ignore = "needs root"]
fn a_client_that_exceeds_its_count_is_caught_and_revoked_everywhere() {
    let _turn = share_turn();
    let world = World::new(Family::V4, Delivery::Direct);
    let own = &world.site.access;
    let (machines, mut sponsorship) =
        world.sponsor(&[&own.near.host], "[[module]]\nkind = 'limiter'\ncount = 6400\nper = '12h'");

    for _ in 0..2 {
        let mut agent = sponsorship.agent(&machines[0], "").unwrap();
        agent.process.wait_for(&["token", "client"]).unwrap();

        assert!(world.upload(own, 20.0).run().unwrap().completed);
        agent.stop().unwrap();
    }
    assert_eq!(world.roster()["offenders"], serde_json::json!([]), "a restart goes on counting");

    // Its owner makes it forget what it has sent.
    own.near.host.run("rm -r agent-state").unwrap();
    let mut agent = sponsorship.agent(&machines[0], "").unwrap();
    let (client, _) = agent.token().unwrap();
    assert!(world.is_shut_out(own));
    sponsorship.sponsor.wait_for(&["knows 1 of 1 revoked clients"]).unwrap();
    eventually("the gate has the revocation", || world.roster()["revoked_clients"] == 1);
    assert!(
        String::from_utf8(world.site.gate().read("revoked.txt").unwrap())
            .unwrap()
            .starts_with(&format!("client {client}"))
    );
    assert_eq!(world.defence.stop().unwrap().gate.dropped["mark_excess"], 1);
}

#[test]
#[ignore = "needs root"]
fn the_scenario_marking_measures_both_schemes() {
    let _turn = share_turn();
    let demo = super::demo::Demo::run_in_turn(std::process::Command::new(WEIR), "marking --seconds 1");
    for scheme in ["symmetric", "asymmetric"] {
        assert!(
            demo.figure(&format!("{scheme}_marked_percent")) > 90.0
                && demo.0["phases"][scheme]["completed"] == 1
        );
    }
}
