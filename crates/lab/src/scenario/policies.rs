//! What a policy's rate and program are worth as a flood grows: section 6.1.1 of the Gatekeeper paper.
//!
//! Each policy has a small site of its own, and all sites meet each strength of attack at the same time.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use weir_plot::{Curve, Plot, Point};

use super::{Scenario, Settings};
use crate::config::{Algorithm, Enforcement, Grant, Policy};
use crate::patience::joined;
use crate::{
    Counters, Defence, Flood, Kind, Phase, Progress, Report, Site, Sources, Upload, Vector, WebServer,
    upload_in_turn,
};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "policies",
    summary: "four policies that grant every flow, and no defence, as a flood grows",
    plots: true,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 5_000_000,
    play,
};

/// Their grants add up to 77% of the link at 64 kbit/s, and to 154% at 128 kbit/s.
const ATTACKERS: u16 = 60;
const STRENGTHS_MBPS: [u64; 5] = [2, 5, 10, 20, 40];
/// Budgets that start together refill together, and would let the attackers through in volleys.
const ONSET: Duration = Duration::from_secs(1);
/// Lets the attackers use up their bursts, and the queues settle.
const WARM_UP: Duration = Duration::from_secs(6);
/// Each comes from a client of its own, so that it starts with a full budget.
const UPLOADS_A_SECOND: u32 = 2;
const DEADLINE: Duration = Duration::from_secs(15);
/// A flood is stopped well before this.
const FLOOD_LIMIT: Duration = Duration::from_secs(120);

const SERIES: [Series; 5] = [
    Series { name: "no_defence", label: "No defence", grant: None },
    Series { name: "32kbit", label: "32 kbit/s", grant: Some((32_000, "granted")) },
    Series { name: "64kbit", label: "64 kbit/s", grant: Some((64_000, "granted")) },
    Series { name: "128kbit", label: "128 kbit/s", grant: Some((128_000, "granted")) },
    Series {
        name: "128kbit_negative",
        label: "128 kbit/s, negative bandwidth",
        grant: Some((128_000, "grantedv2")),
    },
];

#[derive(Clone, Copy)]
struct Series {
    name: &'static str,
    label: &'static str,
    /// The rate in bits a second and the program that every flow gets.
    grant: Option<(u64, &'static str)>,
}

/// The site of one series, and what it has measured.
struct Trial {
    series: Series,
    site: Site,
    _web: WebServer,
    uploads: Vec<Upload>,
    /// One for each strength so far.
    samples: Vec<Sample>,
}

struct Sample {
    uploads: Phase,
    flood_mbps: f64,
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let mut trials = SERIES.iter().map(|&series| Trial::new(series, settings)).collect::<Result<Vec<_>>>()?;
    let defences = trials.iter().filter_map(|trial| trial.defend(settings)).collect::<Result<Vec<_>>>()?;
    for mbps in STRENGTHS_MBPS {
        progress.say(&format!("{ATTACKERS} attackers send {mbps} Mbit/s at each of {} sites", trials.len()));
        side_by_side(&mut trials, |trial| trial.attack(mbps, settings))?;
        for trial in &trials {
            let (uploads, label) = (trial.latest(), trial.series.label);
            progress.say(&format!("  {label}: {uploads}, mean {} ms", uploads.mean().as_millis()));
        }
    }
    let totals = defences.into_iter().map(Defence::stop).collect::<Result<Vec<_>>>()?;

    let mut report = tabulate(&trials);
    report.figure("link_mbps", settings.design.link_bps as f64 / 1e6);
    report.figure("attackers", ATTACKERS.into());
    report.io = totals.first().map(|totals| totals.gate.io);
    report.plot = Some(plot(&trials, settings));
    for (series, totals) in SERIES.iter().filter(|series| series.grant.is_some()).zip(&totals) {
        report.count(&format!("{}_gate", series.name), &totals.gate);
    }
    let accounted = totals.iter().all(|totals| totals.each().all(Counters::add_up));
    report.check("every packet is in exactly one counter", accounted);
    judge(&trials, &mut report);
    Ok(report)
}

impl Trial {
    fn new(series: Series, settings: &Settings) -> Result<Self> {
        let site = Site::build(settings.design)?;
        let clients = (UPLOADS_A_SECOND * settings.seconds).try_into()?;
        let uploads = site.add_uploaders(clients, settings.family, DEADLINE)?;
        let web = WebServer::start(site.server(), site.server_address())?;
        Ok(Self { series, site, _web: web, uploads, samples: Vec::new() })
    }

    fn defend(&self, settings: &Settings) -> Option<Result<Defence>> {
        let (rate_bps, program) = self.series.grant?;
        let grant = Grant { program: Some(program.into()), ..Grant::for_all(rate_bps) };
        let mut config = self.site.config_with(Policy::Entries(vec![grant]));
        config.tenants[0].admission = Enforcement::Always;
        config.tenants[0].algorithm = Some(Algorithm::Gatekeeper);
        Some(self.site.defend(&settings.weir, &config))
    }

    fn attack(&mut self, mbps: u64, settings: &Settings) -> Result<()> {
        let vector = Vector {
            kind: Kind::TcpData { port: WebServer::PORT },
            family: settings.family,
            sources: Sources::Fixed(100..100 + ATTACKERS),
            target: self.site.server_address(),
            packet_bytes: 1_024,
            rate_bps: mbps * 1_000_000,
            onset: ONSET,
        };
        let flood = Flood::start(&self.site.attack, &[vector], FLOOD_LIMIT)?;
        thread::sleep(WARM_UP);
        let gap = Duration::from_secs(1) / UPLOADS_A_SECOND;
        let (uploads, flood_bps) =
            flood.measure(&self.site.front.far, || upload_in_turn(self.uploads.iter(), gap, |_| ()))?;
        self.samples.push(Sample { uploads, flood_mbps: flood_bps / 1e6 });
        flood.stop().map(drop)
    }

    /// The uploads under the strongest attack so far.
    fn latest(&self) -> &Phase {
        &self.samples[self.samples.len() - 1].uploads
    }

    fn overall(&self) -> Phase {
        self.samples.iter().map(|sample| &sample.uploads).collect()
    }
}

fn side_by_side(trials: &mut [Trial], work: impl Fn(&mut Trial) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = trials.iter_mut().map(|trial| scope.spawn(|| work(trial))).collect();
        threads.into_iter().try_for_each(|thread| joined(thread.join()))
    })
}

fn tabulate(trials: &[Trial]) -> Report {
    let phases = trials.iter().map(|trial| (trial.series.name, trial.overall()));
    let mut report = Report::new(SCENARIO.name, phases);
    for (step, mbps) in STRENGTHS_MBPS.into_iter().enumerate() {
        let samples = trials.iter().map(|trial| (trial.series.name, &trial.samples[step]));
        let means: Vec<_> =
            samples.clone().map(|(name, sample)| (name, sample.uploads.mean().as_secs_f64() * 1e3)).collect();
        report.row(&format!("Mean time at {mbps} Mbit/s (ms)"), &format!("mean_ms_at_{mbps}mbps"), &means);
        for (name, sample) in samples {
            report.figure(&format!("{name}_completed_at_{mbps}mbps"), sample.uploads.completed() as f64);
            report.figure(&format!("{name}_flood_mbps_at_{mbps}mbps"), sample.flood_mbps);
        }
    }
    report
}

/// The paper's findings.
fn judge(trials: &[Trial], report: &mut Report) {
    let reached = |(sample, mbps): (&Sample, u64)| sample.flood_mbps >= 0.9 * mbps as f64;
    let all_reached = trials.iter().flat_map(|trial| trial.samples.iter().zip(STRENGTHS_MBPS)).all(reached);
    report.check("every flood reached 90% of its strength", all_reached);

    let [none, at_32, at_64, at_128, negative] = std::array::from_fn(|series| trials[series].latest());
    let mut check = |claim, holds| report.check(&format!("in the strongest attack, {claim}"), holds);
    check("under half complete with no defence", none.mostly_failed());
    check(
        "all complete at 64 kbit/s and with negative bandwidth",
        at_64.all_completed() && negative.all_completed(),
    );
    check("64 kbit/s is faster than 32", at_64.mean() < at_32.mean());
    check("128 kbit/s is slower than 64", at_128.mean() > at_64.mean());
    let others = [none, at_32, at_64, at_128];
    check("negative bandwidth is the fastest", others.iter().all(|other| negative.mean() < other.mean()));
}

fn plot(trials: &[Trial], settings: &Settings) -> Plot {
    let point = |(sample, mbps): (&Sample, u64)| Point {
        x: mbps as f64,
        y: sample.uploads.mean().as_secs_f64(),
        is_lower_bound: !sample.uploads.all_completed(),
    };
    let curve = |trial: &Trial| Curve {
        label: trial.series.label,
        points: trial.samples.iter().zip(STRENGTHS_MBPS).map(point).collect(),
    };
    let link_mbps = settings.design.link_bps / 1_000_000;
    Plot {
        title: format!("Uploading 20 KB past {ATTACKERS} granted attackers, over a {link_mbps} Mbit/s link"),
        x_label: "Attack (Mbit/s, logarithmic)".into(),
        y_label: "Mean transfer time (s)".into(),
        bound_label: format!("Some timed out, and count as {} s", DEADLINE.as_secs()),
        curves: trials.iter().map(curve).collect(),
    }
}
