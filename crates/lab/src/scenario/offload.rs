//! What a hub saves when its clients run the functions: EndBox's measurements of scale and of its optimisations.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Scenario, Settings};
use crate::office::{Managed, Office, Peer, WireGuard};
use crate::workload::upload_for;
use crate::{Host, Network, Outcome, Phase, Process, Progress, Report, WebServer};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "offload",
    summary: "the hub's processor time for each gigabyte, with the functions on the clients and at the hub",
    plots: false,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 0,
    play,
};

const CROWDS: [(usize, &str); 5] =
    [(1, "clients_1"), (2, "clients_2"), (4, "clients_4"), (8, "clients_8"), (16, "clients_16")];
const INSPECT: &str = "[[function]]\nkind = 'inspect'\nrules = 'ids.rules'\n";
/// As many as in the paper.
const FIREWALL_RULES: u16 = 16;
const IDS_RULES: u32 = 377;

struct Bench {
    office: Office,
    agents: Vec<Managed>,
    stock: Vec<WireGuard>,
    time: Duration,
    /// For each crowd.
    phases: Vec<Phase>,
    rows: Vec<(String, String, Vec<f64>)>,
}

/// Of one upload.
struct Cost {
    mbps: f64,
    /// Processor seconds for each gigabyte.
    hub: f64,
    clients: f64,
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let crowds = Vec::from_iter(CROWDS.into_iter().filter(|crowd| crowd.0 <= settings.clients));
    let (count, mut office) =
        (crowds.last().map_or(1, |crowd| crowd.0), Office::build(&settings.weir, settings.family)?);
    let machines =
        (0..count.max(2)).map(|n| office.add_machine(&format!("agent{n}"))).collect::<Result<Vec<_>>>()?;
    let stock =
        (0..count).map(|n| office.add_unattested(&format!("stock{n}"))).collect::<Result<Vec<_>>>()?;
    office.trust(&Vec::from_iter(&machines))?;
    write_rules(&office, settings)?;
    office.publish("")?;
    office.start("lifetime = '1h'")?;
    stock.iter().try_for_each(|client| office.configure(client))?;
    let agents = machines.iter().map(|machine| office.manage(machine)).collect::<Result<_>>()?;
    let (time, phases) =
        (Duration::from_secs(settings.seconds.into()) / 4, vec![Phase::default(); crowds.len()]);
    let mut bench = Bench { office, agents, stock, time, phases, rows: Vec::new() };

    let (server, service) = (bench.office.at_server(0).ip(), bench.office.service());
    for (name, chain, to) in [
        ("forward", "", server),
        ("balance", &bench.office.balancer(WebServer::PORT, "connection"), service),
        ("firewall", "[[function]]\nkind = 'firewall'\nrules = 'firewall.rules'\n", server),
        ("ids", INSPECT, server),
        (
            "ddos",
            "[[function]]\nkind = 'limit'\nrate = '100gbit'\nsyns = '1kpps'\nrepeats = '1kpps'\n",
            server,
        ),
    ] {
        progress.say(&format!("The use `{name}`"));
        bench.publish(chain)?;
        bench.compare(name, to, crowds.iter().map(|crowd| crowd.0))?;
    }
    progress.say("From client to client, inspected once and twice");
    for (name, key) in [("once", ""), ("twice", "inspect_twice = true\n")] {
        bench.publish(&format!("{key}{INSPECT}"))?;
        let cost = bench.between_clients()?;
        bench.note(&format!("Inspected {name}"), name, &cost);
    }
    progress
        .say("One client without functions: wireguard-go, the agent, and the agent in integrity-only mode");
    let serial = bench.publish("")?;
    let plain = bench.plain_wireguard()?;
    bench.note("wireguard-go twice", "wireguard_go", &plain);
    for (name, protection) in [("encrypted", "encrypted"), ("integrity_only", "integrity")] {
        bench.agents.drain(..).try_for_each(|agent| agent.process.stop().map(drop))?;
        bench.office.start(&format!("lifetime = '1h'\nprotection = '{protection}'"))?;
        bench.agents.push(bench.office.manage(&machines[0])?);
        bench.agents[0].runs(serial)?;
        let cost = bench.on_clients(1, server)?;
        bench.note(&format!("Agent, {protection}"), name, &cost);
    }

    let names = crowds.iter().map(|crowd| crowd.1);
    let is_complete = bench.phases.iter().all(Phase::all_completed);
    let mut report = Report::new(SCENARIO.name, names.clone().zip(bench.phases));
    for (label, name, values) in bench.rows {
        report.row(&label, &name, &Vec::from_iter(names.clone().zip(values)));
    }
    report.check("every upload moves data", is_complete);
    Ok(report)
}

/// No packet of the uploads matches a rule.
fn write_rules(office: &Office, settings: &Settings) -> Result<()> {
    let firewall: String =
        (0..FIREWALL_RULES).map(|n| format!("drop proto tcp dport {}\n", 1000 + 7 * n)).collect();
    office.hub.write("firewall.rules", firewall.as_bytes())?;
    let rule = |sid: u32| {
        let mut random = fastrand::Rng::with_seed(sid.into());
        let pattern: String = (0..random.usize(6..24)).map(|_| random.alphanumeric()).collect();
        format!(
            "drop tcp any any -> any any (msg:\"lab\"; flow:established; content:\"{pattern}\"; sid:{sid};)\n"
        )
    };
    let ids = match &settings.ids_rules {
        Some(file) => std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?,
        None => (1..=IDS_RULES).map(rule).collect::<String>().into(),
    };
    office.hub.write("ids.rules", &ids).map(drop)
}

impl Bench {
    fn publish(&mut self, chain: &str) -> Result<u64> {
        let serial = self.office.publish(chain)?;
        self.agents.iter_mut().try_for_each(|agent| agent.runs(serial).map(drop))?;
        Ok(serial)
    }

    fn compare(&mut self, name: &str, to: IpAddr, crowds: impl Iterator<Item = usize>) -> Result<()> {
        let mut costs = Vec::new();
        for (index, count) in crowds.enumerate() {
            let pair = [self.on_clients(count, to)?, self.at_hub(count, to)?];
            pair.iter().for_each(|cost| {
                self.phases[index].record(Outcome { completed: cost.mbps > 0.0, time: self.time })
            });
            costs.push(pair);
        }
        type Part = fn(&[Cost; 2]) -> f64;
        let parts: [(&str, &str, Part); 5] = [
            (&format!("{name}: on clients (hub s/GB)"), "on_clients_s_per_gb", |it| it[0].hub),
            ("  at the hub (hub s/GB)", "at_hub_s_per_gb", |it| it[1].hub),
            ("  gain in the hub's capacity", "gain", |it| it[1].hub / it[0].hub),
            ("  on clients (Mbit/s)", "on_clients_mbps", |it| it[0].mbps),
            ("  at the hub (Mbit/s)", "at_hub_mbps", |it| it[1].mbps),
        ];
        for (label, figure, part) in parts {
            self.rows.push((label.into(), format!("{name}_{figure}"), costs.iter().map(part).collect()));
        }
        Ok(())
    }

    /// For one client.
    fn note(&mut self, label: &str, name: &str, cost: &Cost) {
        self.phases[0].record(Outcome { completed: cost.mbps > 0.0, time: self.time });
        self.rows.extend([
            (format!("{label} (Mbit/s)"), format!("{name}_mbps"), vec![cost.mbps]),
            ("  clients (s/GB)".into(), format!("{name}_clients_s_per_gb"), vec![cost.clients]),
            ("  hub (s/GB)".into(), format!("{name}_hub_s_per_gb"), vec![cost.hub]),
        ]);
    }

    fn on_clients(&self, count: usize, to: IpAddr) -> Result<Cost> {
        let agents = &self.agents[..count];
        let hosts = Vec::from_iter(agents.iter().map(|agent| &agent.host));
        self.measure((&hosts, to, &self.office.server), self.office.process()?, || {
            agents.iter().map(Managed::cpu_time).sum()
        })
    }

    fn at_hub(&self, count: usize, to: IpAddr) -> Result<Cost> {
        let hosts = Vec::from_iter(self.stock[..count].iter().map(|client| &client.host));
        self.measure((&hosts, to, &self.office.server), self.office.process()?, || Ok(Duration::ZERO))
    }

    fn between_clients(&self) -> Result<Cost> {
        let (from, to) = (&self.agents[0], &self.agents[1]);
        let way = (&[&from.host][..], to.address(self.office.family)?, &to.host);
        self.measure(way, self.office.process()?, || Ok(from.cpu_time()? + to.cpu_time()?))
    }

    /// The same way to the server, with `wireguard-go` in the places of both agent and hub.
    fn plain_wireguard(&mut self) -> Result<Cost> {
        let (tunnel, family) = (Network::numbered(4), self.office.family);
        let client = WireGuard::start(&self.office.add_host("plain")?, tunnel.address(2).ip(family))?;
        let server = WireGuard::start(&self.office.hub, tunnel.address(1).ip(family))?;
        let endpoint = Some(self.office.outer_address(WireGuard::PORT));
        server.join(&Peer { key: &client.key, endpoint: None, networks: &[tunnel] })?;
        client.join(&Peer { key: &server.key, endpoint, networks: &[Office::SERVERS] })?;
        let way = (&[&client.host][..], self.office.at_server(0).ip(), &self.office.server);
        self.measure(way, &server.process, || client.process.cpu_time())
    }

    fn measure(
        &self,
        way: (&[&Host], IpAddr, &Host),
        hub: &Process,
        clients: impl Fn() -> Result<Duration>,
    ) -> Result<Cost> {
        let (bytes, spent, time) = upload_for(self.time, way, || Ok([hub.cpu_time()?, clients()?]))?;
        let [hub, clients] = spent.map(|spent| spent.as_secs_f64() * 1e9 / bytes);
        Ok(Cost { mbps: 8e-6 * bytes / time.as_secs_f64(), hub, clients })
    }
}
