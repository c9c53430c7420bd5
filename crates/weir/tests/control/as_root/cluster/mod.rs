//! Members of a cluster, with real etcd.

mod changes;
mod outages;
mod store;
mod tenants;

use serde_json::{Value, json};
use weir_lab::{Etcd, Family, Host, Link, Network, Process};

use super::rig::{Rig, column, config, eventually};

/// Two gates, each between a client and a server of its own, and one member of etcd.
struct Pair {
    rigs: [Rig; 2],
    etcd: Etcd,
    /// Each gate's way to etcd.
    links: [Link; 2],
}

impl Pair {
    /// The first gate has a single node's file as `weir.toml`, and both have a member's as `member.toml`.
    fn apart() -> Self {
        let (rigs, host) = ([Rig::new(""), Rig::new("")], Host::new("etcd").unwrap());
        let link = |number, name, rig: &Rig| {
            Link::new(Network::numbered(number), (&host, name), (rig.gate(), "etcd"))
        };
        let links = [link(8, "a", &rigs[0]).unwrap(), link(9, "b", &rigs[1]).unwrap()];
        rigs[1].gate().route(Network::numbered(8), links[1].near.address).unwrap();
        let etcd = Etcd::start(&[(&host, links[0].near.address.ip(Family::V4))]).unwrap();
        let own = config("").split("[[tenant]]").next().unwrap().to_owned();
        for (rig, name) in rigs.iter().zip(["a", "b"]) {
            let keys = etcd.admit(rig.gate()).unwrap();
            rig.write(
                "member.toml",
                &format!("{own}[cluster]\nname = '{name}'\nsite = 'ams'\nlease = '20s'\n{keys}"),
            );
        }
        rigs[1].gate().run("rm /run/policy.lua /run/weir.toml").unwrap();
        Self { rigs, etcd, links }
    }

    fn running() -> (Self, [Process; 2]) {
        let pair = Self::apart();
        pair.import().text();
        let daemons = pair.rigs.each_ref().map(start);
        (pair, daemons)
    }

    fn import(&self) -> crate::Run {
        self.rigs[0].weir("cluster import /run/weir.toml --member /run/member.toml", "")
    }

    /// Waits until each member has applied the latest change that either has made.
    fn settle(&self) {
        eventually("all have applied all", || {
            let seen = self.rigs.each_ref().map(overview);
            let latest = seen.iter().map(|it| it["change"].as_u64()).max().flatten();
            column(&seen[0]["members"], "applied") == [&json!(latest); 2]
        });
    }

    /// Whether each gate lets its client's datagrams through to the two tenants.
    fn reaches(&self) -> [[bool; 2]; 2] {
        std::thread::scope(|scope| {
            self.rigs.each_ref().map(|rig| scope.spawn(|| rig.reaches())).map(|probe| probe.join().unwrap())
        })
    }

    fn connect(&self, gate: usize, is_connected: bool) {
        let verb = if is_connected { "del" } else { "add" };
        let etcd = self.links[0].near.address.ip(Family::V4);
        self.rigs[gate].gate().run(&format!("ip route {verb} blackhole {etcd}")).unwrap();
    }
}

fn start(rig: &Rig) -> Process {
    let mut command = rig.gate().command(crate::WEIR);
    let mut daemon = Process::spawn("weir", command.args(["run", "/run/member.toml"])).unwrap();
    daemon.wait_for(&["ready"]).unwrap();
    daemon
}

/// Whatever the exit status.
fn overview(rig: &Rig) -> Value {
    serde_json::from_str(&rig.ctl("cluster --json").stdout).unwrap()
}

fn problems(rig: &Rig) -> String {
    serde_json::from_str::<Value>(&rig.ctl("status --json").stdout).unwrap()["problems"].to_string()
}

fn actions(rig: &Rig) -> Vec<String> {
    let history = rig.json("history --limit 1000");
    column(&history["changes"], "action").iter().map(|action| action.as_str().unwrap().into()).collect()
}

fn rules(rig: &Rig) -> usize {
    rig.json("rule list")["rules"].as_array().unwrap().len()
}
