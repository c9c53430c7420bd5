//! Strangers get in, and an old connection goes on, while every SYN of a flood has a new source.

mod nftables;
mod stage;

use std::thread;
use std::time::Duration;

use anyhow::Result;

use self::stage::{Sample, Stage};
use super::{Scenario, Settings};
use crate::config::{Algorithm, Config};
use crate::phase::milliseconds;
use crate::{Progress, Report, Totals};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "spoofed",
    summary: "new clients upload through a SYN flood from random sources, which outnumber the flow table",
    plots: false,
    has_peers: true,
    needs_tunnel: false,
    link_bps: 5_000_000,
    play,
};

const MAX_ADDED_MEDIAN: Duration = Duration::from_millis(1_200);
/// How long a transfer has run when a variant's flood begins.
const HEAD_START: Duration = Duration::from_secs(2);
/// How long the flood has its way before a cold start.
const OUTAGE: Duration = Duration::from_secs(2);
/// A transfer flows again once this much has arrived: far more than slips through a full queue.
const RESUMED_BYTES: u64 = 32_000;
const RESUME_DEADLINE: Duration = Duration::from_secs(20);

/// The phases of the first site.
struct Story {
    quiet: Sample,
    defended: Sample,
    masqueraded: Sample,
    cold_start: Sample,
    undefended: Sample,
    /// From the cold start until the transfer flowed again.
    resumed: Option<Duration>,
    bystander_packets: u64,
    totals: Totals,
}

/// Another defence, which meets the same attack at a site of its own.
#[derive(Clone, Copy)]
enum Variant {
    FewChallenges,
    Gatekeeper,
    Nftables,
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let story = tell(settings, progress)?;
    let mut variants = vec![Variant::FewChallenges];
    if settings.peers {
        variants.extend([Variant::Gatekeeper, Variant::Nftables]);
    }
    let others =
        variants.iter().map(|variant| variant.play(settings, progress)).collect::<Result<Vec<_>>>()?;

    let mut samples = vec![
        ("quiet", &story.quiet),
        ("undefended", &story.undefended),
        ("defended", &story.defended),
        ("masqueraded", &story.masqueraded),
        ("cold_start", &story.cold_start),
    ];
    samples.extend(variants.iter().map(|variant| variant.name()).zip(&others));
    let mut report = tabulate(&samples, settings);
    let resumed_ms = milliseconds(story.resumed.unwrap_or(RESUME_DEADLINE));
    report.row("Transfer resumed after (ms)", "resumed_after_ms", &[("cold_start", resumed_ms)]);
    report.figure("bystander_packets", story.bystander_packets as f64);
    report.account(story.totals.clone());
    judge(&story, &mut report);
    Ok(report)
}

fn tell(settings: &Settings, progress: &mut Progress) -> Result<Story> {
    let (mut stage, seconds) = (Stage::build(settings)?, settings.seconds);
    let at_home = stage.strangers_at_home(seconds)?;
    let defence = stage.site.defend(&settings.weir, &stage.config())?;
    let transfer = stage.start_transfer()?;
    progress.say("Quiet: a long transfer begins, and each upload comes from a new address");
    let visitors = stage.strangers(seconds)?;
    let quiet = stage.measure(&visitors, &transfer, None, progress)?;

    progress.say("Defended: the flood begins, and a live host answers for a tenth of its sources");
    let (flood, defended) = stage.attack(&transfer, progress)?;
    let bystander_packets = stage.bystanders.near.counter("tx_packets")?;
    progress.say("Masqueraded: each client is behind a router that drops invalid packets");
    let masqueraded = stage.measure(&at_home, &transfer, Some(&flood), progress)?;
    let totals = defence.stop()?;

    progress.say(&format!(
        "Cold start: the gate is gone for {} s, and a new one knows no flow",
        OUTAGE.as_secs()
    ));
    stage.site.forget_flows()?;
    thread::sleep(OUTAGE);
    let defence = stage.site.defend(&settings.weir, &stage.config())?;
    let resumed = transfer.wait_for(RESUMED_BYTES, RESUME_DEADLINE);
    let visitors = stage.strangers(seconds)?;
    let cold_start = stage.measure(&visitors, &transfer, Some(&flood), progress)?;
    defence.stop()?;

    progress.say("Undefended: the gate is stopped, and its host forwards everything");
    let visitors = stage.strangers(seconds)?;
    let undefended = stage.measure(&visitors, &transfer, Some(&flood), progress)?;
    flood.stop()?;
    Ok(Story { quiet, defended, masqueraded, cold_start, undefended, resumed, bystander_packets, totals })
}

impl Variant {
    fn name(self) -> &'static str {
        match self {
            Self::FewChallenges => "few_challenges",
            Self::Gatekeeper => "gatekeeper",
            Self::Nftables => "nftables",
        }
    }

    fn play(self, settings: &Settings, progress: &mut Progress) -> Result<Sample> {
        let mut stage = Stage::build(settings)?;
        let config = self.prepare(&stage, progress)?;
        let defence = config.map(|config| stage.site.defend(&settings.weir, &config)).transpose()?;
        let transfer = stage.start_transfer()?;
        thread::sleep(HEAD_START);
        let (flood, sample) = stage.attack(&transfer, progress)?;
        flood.stop()?;
        defence.map(|defence| defence.stop()).transpose()?;
        Ok(sample)
    }

    /// Returns the gate's configuration, if there is a gate.
    fn prepare(self, stage: &Stage<'_>, progress: &mut Progress) -> Result<Option<Config>> {
        let mut config = stage.config();
        match self {
            Self::FewChallenges => {
                progress
                    .say("Few challenges: a new site, whose gate may challenge only a tenth of the flood");
                config.tenants[0].challenge_rate = Some(stage.vector().packets_per_second()? as u64 / 10);
            }
            Self::Gatekeeper => {
                progress.say("Gatekeeper: a new site, whose gate runs the paper's plain algorithm");
                config.tenants[0].algorithm = Some(Algorithm::Gatekeeper);
            }
            Self::Nftables => {
                progress.say("Nftables: a new site, with meters and a SYN limit in place of a gate");
                return nftables::install(stage).map(|()| None);
            }
        }
        Ok(Some(config))
    }
}

fn tabulate(samples: &[(&'static str, &Sample)], settings: &Settings) -> Report {
    let phases = samples.iter().map(|&(name, sample)| (name, &sample.uploads));
    let mut report = Report::new(SCENARIO.name, phases);
    let column = |value: fn(&Sample) -> Option<f64>| -> Vec<_> {
        samples.iter().filter_map(|&(name, sample)| Some((name, value(sample)?))).collect()
    };
    let slow_ms = column(|sample| Some(milliseconds(sample.uploads.percentile(90))));
    report.row("90th percentile (ms)", "p90_ms", &slow_ms);
    report.row("Long transfer (kbit/s)", "transfer_kbps", &column(|sample| Some(sample.transfer_bps / 1e3)));
    report.flood(settings.design.link_bps, &column(|sample| sample.flood_bps));
    report
}

fn judge(story: &Story, report: &mut Report) {
    let Story { quiet, undefended, defended, .. } = story;
    report.check("quiet, every upload completes", quiet.uploads.all_completed());
    report.check("undefended, under half complete", undefended.uploads.mostly_failed());
    report.check("defended, at least 99% complete", defended.uploads.share_completed() >= 0.99);
    let prompt = defended.uploads.median() <= quiet.uploads.median() + MAX_ADDED_MEDIAN;
    report.check("defended, the median is within 1.2 s of quiet", prompt);
    let steady = defended.transfer_bps >= 0.9 * quiet.transfer_bps;
    report.check("defended, the long transfer keeps 90% of its rate", steady);
    report.check("after a cold start, the long transfer flows again", story.resumed.is_some());
}
