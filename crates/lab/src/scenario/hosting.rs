//! A host with no list of services goes on downloading and resolving under reflection, which looks like the
//! replies that it waits for.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::traffic::Attack;
use super::{DEADLINE, Scenario, Settings};
use crate::config::{Config, Policy};
use crate::patience::joined;
use crate::workload::{Caller, dns, in_turn};
use crate::{Address, Crowd, Download, Flood, Kind, Phase, Progress, Report, Site, Upload, WebServer};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "hosting",
    summary: "a host downloads and resolves names under SYN-ACK and DNS reflection, with the default policy",
    plots: false,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 10_000_000,
    play,
};

const ATTACKS: [Attack; 2] = [
    Attack {
        kind: Kind::SynAck { service_port: WebServer::PORT },
        sources: 1_000..3_000,
        packet_bytes: 0,
        percent: 25,
    },
    Attack {
        kind: Kind::Reflection { service_port: dns::PORT },
        sources: 3_000..5_000,
        packet_bytes: 1_400,
        percent: 75,
    },
];

const ONE_WAY: Duration = Duration::from_millis(10);
const DOWNLOAD_BYTES: usize = 500_000;
const QUERIES_A_SECOND: u32 = 25;
/// Web servers, and as many resolvers, that the host has used before the attack.
const KNOWN_SERVERS: u32 = 2;
/// Long enough to use each of them.
const SECONDS_TO_LEARN: u32 = 2;
const TIME_TO_ENGAGE: Duration = Duration::from_secs(2);
const MIN_SHARE: f64 = 0.9;

/// The protected host, and the servers that it calls.
struct Customer<'a> {
    site: &'a Site,
    settings: &'a Settings,
    distant: Crowd,
}

/// Each download or query goes to the next of these, in a circle.
struct Servers {
    web: Vec<Address>,
    dns: Vec<Address>,
}

/// What one phase measured.
struct Sample {
    seconds: u32,
    downloads: Phase,
    queries: Phase,
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let site = Site::build(settings.design)?;
    let (distant, _delay) = site.add_distant_crowd(ONE_WAY)?;
    let _servers = (WebServer::start_everywhere(&distant.host)?, dns::serve(&distant.host)?);
    let mut customer = Customer { site: &site, settings, distant };
    let (seconds, gate) = (settings.seconds, &site.front.far);

    progress.say("Quiet: Weir sees the host's outbound packets, and every server is new");
    let defence = site.defend(&settings.weir, &config(&site, &["back"]))?;
    let quiet = customer.call_strangers(progress)?;
    progress.say("Defended: the flood begins");
    let flood = customer.attack()?;
    let defended = flood.measure(gate, || customer.call_strangers(progress))?;
    flood.stop()?;
    let totals = defence.stop()?;
    site.forget_flows()?;

    progress.say("Quiet again: a new gate does not see outbound packets, and the host uses a few servers");
    let defence = site.defend(&settings.weir, &config(&site, &[]))?;
    let known = customer.strangers(KNOWN_SERVERS)?;
    customer.call(&known, SECONDS_TO_LEARN, progress)?;
    progress.say("One way, known: the flood begins, and the host keeps to those servers");
    let flood = customer.attack()?;
    let one_way_known = flood.measure(gate, || customer.call(&known, seconds, progress))?;
    progress.say("One way, new: every server is new");
    let one_way_new = flood.measure(gate, || customer.call_strangers(progress))?;
    let one_way_totals = defence.stop()?;
    progress.say("Undefended: the gate is stopped, and its host forwards everything");
    let undefended = flood.measure(gate, || customer.call_strangers(progress))?;
    flood.stop()?;

    let attacked = [
        ("undefended", &undefended),
        ("defended", &defended),
        ("one_way_known", &one_way_known),
        ("one_way_new", &one_way_new),
    ];
    let mut report = tabulate(&quiet, &attacked.map(|(name, (sample, _))| (name, sample)));
    report.flood(site.design.link_bps, &attacked.map(|(name, (_, bps))| (name, *bps)));
    report.account(totals);
    report.count("one_way_gate", &one_way_totals.gate);
    judge(&quiet, &undefended.0, &defended.0, &mut report);
    Ok(report)
}

fn config(site: &Site, outbound: &[&str]) -> Config {
    let mut config = site.config_with(Policy::Default {});
    config.network.outbound = outbound.iter().map(|&name| name.into()).collect();
    // Downloads fill the link, so its true cost matters: a veth has no preamble, checksum or gap.
    config.tenants[0].framing = Some("0B".into());
    config
}

impl Customer<'_> {
    /// Returns once the gate has had time to engage.
    fn attack(&self) -> Result<Flood> {
        let vectors = ATTACKS.map(|attack| attack.on(self.site, self.settings.family));
        let flood = Flood::start(&self.site.attack, &vectors, Flood::MAX_DURATION)?;
        thread::sleep(TIME_TO_ENGAGE);
        Ok(flood)
    }

    fn strangers(&mut self, count: u32) -> Result<Servers> {
        Ok(Servers { web: self.distant.strangers(count)?, dns: self.distant.strangers(count)? })
    }

    /// Uses no server twice, since the link carries far fewer downloads than there are queries.
    fn call_strangers(&mut self, progress: &mut Progress) -> Result<Sample> {
        let servers = self.strangers(QUERIES_A_SECOND * self.settings.seconds)?;
        self.call(&servers, self.settings.seconds, progress)
    }

    fn call(&self, servers: &Servers, seconds: u32, progress: &mut Progress) -> Result<Sample> {
        thread::scope(|scope| {
            let queries = scope.spawn(|| self.resolve(&servers.dns, seconds));
            let downloads = self.download(&servers.web, seconds, progress)?;
            let queries = joined(queries.join())?;
            progress.update(1, 1, &format!("downloads: {downloads}; queries: {queries}"));
            Ok(Sample { seconds, downloads, queries })
        })
    }

    fn resolve(&self, resolvers: &[Address], seconds: u32) -> Result<Phase> {
        let (host, family, from) = (self.site.server(), self.settings.family, self.site.server_address());
        let queries = resolvers.iter().cycle().zip(0..QUERIES_A_SECOND * seconds);
        let query = |(&to, id)| dns::query(&Caller { host: host.clone(), family, from, to }, id as u16);
        in_turn(queries, Duration::from_secs(1) / QUERIES_A_SECOND, query, |_| ())
    }

    /// One after another, each as fast as it can go.
    fn download(&self, servers: &[Address], seconds: u32, progress: &mut Progress) -> Result<Phase> {
        let (host, family, from) = (self.site.server(), self.settings.family, self.site.server_address());
        let (start, mut phase) = (Instant::now(), Phase::default());
        for &to in servers.iter().cycle().take_while(|_| start.elapsed().as_secs() < seconds.into()) {
            progress.update(
                start.elapsed().as_secs() as usize,
                seconds as usize,
                &format!("downloads: {phase}"),
            );
            let request =
                Upload { host: host.clone(), family, from, to, bytes: DOWNLOAD_BYTES, deadline: DEADLINE };
            phase.record(Download(request).run()?);
        }
        Ok(phase)
    }
}

impl Sample {
    /// Handshakes take part of the time, and a failure brings nothing for its whole deadline.
    fn download_mbps(&self) -> f64 {
        let megabits = 8.0 * DOWNLOAD_BYTES as f64 / 1e6;
        megabits * self.downloads.share_completed() / self.downloads.mean().as_secs_f64()
    }

    fn answers_a_second(&self) -> f64 {
        self.queries.completed() as f64 / f64::from(self.seconds)
    }
}

fn tabulate(quiet: &Sample, attacked: &[(&'static str, &Sample)]) -> Report {
    let samples = || [("quiet", quiet)].into_iter().chain(attacked.iter().copied());
    let phases = samples().map(|(name, sample)| (name, &sample.downloads));
    let mut report = Report::new(SCENARIO.name, phases);
    report.label = "Downloads completed";
    let mut row = |label, name, value: &dyn Fn(&Sample) -> f64| {
        report.row(label, name, &samples().map(|(name, sample)| (name, value(sample))).collect::<Vec<_>>());
    };
    row("Download rate (Mbit/s)", "download_mbps", &Sample::download_mbps);
    row("  of quiet (%)", "download_percent", &|sample| {
        100.0 * sample.download_mbps() / quiet.download_mbps()
    });
    row("DNS answers a second", "dns_per_second", &Sample::answers_a_second);
    row("  of quiet (%)", "dns_percent", &|sample| {
        100.0 * sample.answers_a_second() / quiet.answers_a_second()
    });
    report
}

fn judge(quiet: &Sample, undefended: &Sample, defended: &Sample, report: &mut Report) {
    let flawless = quiet.downloads.all_completed() && quiet.queries.all_completed();
    report.check("quiet, every download and query completes", flawless);
    let harmed = undefended.download_mbps() < 0.5 * quiet.download_mbps();
    report.check("undefended, downloads lose over half of their quiet rate", harmed);
    let mut compare = |name: &str, rate: fn(&Sample) -> f64| {
        let claim = format!("defended, {name} keep {:.0}% of their quiet rate", 100.0 * MIN_SHARE);
        report.check(&claim, rate(defended) >= MIN_SHARE * rate(quiet));
    };
    compare("downloads", Sample::download_mbps);
    compare("DNS queries", Sample::answers_a_second);
}
