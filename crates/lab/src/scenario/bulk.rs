//! No harm in peacetime: a transfer that fills the link is not an attack.

use std::time::Duration;

use anyhow::Result;

use super::{Scenario, Settings};
use crate::{Phase, Progress, Report, Site, Upload, WebServer};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "bulk",
    summary: "with no attack, one client uploads far above its granted rate",
    plots: false,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 50_000_000,
    play,
};

/// A tunnel's headers take up to 7% of the link.
const MIN_SHARE: f64 = 0.85;

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let site = Site::build(settings.design)?;
    let _web = WebServer::start(site.server(), site.server_address())?;
    let upload = Upload {
        host: site.clients().clone(),
        family: settings.family,
        from: site.access.near.address,
        to: site.server_address(),
        bytes: (site.design.link_bps / 8 * u64::from(settings.seconds)).try_into()?,
        deadline: Duration::from_secs(settings.seconds.into()) * 3 + Duration::from_secs(5),
    };

    progress.say("Without the gate");
    let (without, without_mbps) = transfer(&upload, progress)?;
    progress.say("With the gate");
    let defence = site.defend(&settings.weir, &site.config())?;
    let (with, with_mbps) = transfer(&upload, progress)?;
    let totals = defence.stop()?;

    let completed = without.all_completed() && with.all_completed();
    let mut report = Report::new(SCENARIO.name, [("without_gate", without), ("with_gate", with)]);
    report.row("Payload rate (Mbit/s)", "mbps", &[("without_gate", without_mbps), ("with_gate", with_mbps)]);
    report.figure("link_mbps", site.design.link_bps as f64 / 1e6);
    report.check("both transfers complete", completed);
    let claim = format!("the transfer keeps {:.0}% of its rate through the gate", 100.0 * MIN_SHARE);
    report.check(&claim, with_mbps >= MIN_SHARE * without_mbps);
    report.account(totals);
    Ok(report)
}

/// Also returns the payload's rate in Mbit/s, which is zero for a failure.
fn transfer(upload: &Upload, progress: &mut Progress) -> Result<(Phase, f64)> {
    let megabytes = upload.bytes as f64 / 1e6;
    progress.update(0, 1, &format!("sending {megabytes:.0} MB"));
    let outcome = upload.run()?;
    let mbps = if outcome.completed { 8.0 * megabytes / outcome.time.as_secs_f64() } else { 0.0 };
    progress.update(1, 1, &format!("{megabytes:.0} MB at {mbps:.1} Mbit/s"));
    let mut phase = Phase::default();
    phase.record(outcome);
    Ok((phase, mbps))
}
