//! A tenant finds the AS that drops its packets, and then the gates' own host. Last, the host's balancer missteers.

mod gates;
mod internet;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gates::Gates;
use internet::{BIRD_OPTIONS, HOST_ASN, Internet, TENANT, TENANT_ASN, VIA};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Scenario, Settings};
use crate::patience::wait_until;
use crate::shell::Shell;
use crate::watch::{Finding, Verdict, Watch, now};
use crate::{Outcome, Phase, Progress, Report, Totals};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "locate",
    summary: "a tenant finds the network that drops its packets, and gates report a balancer that missteers",
    plots: false,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 50_000_000,
    play,
};

/// The tenant's.
const NAME: &str = "shop";
const ROUND: Duration = Duration::from_millis(500);
/// BGP converges at once here. No trial cuts the tenant off, so a stall of the machine must not look like that.
const PACE: &str = "--settle 500ms --rounds 2 --silence 10s";
const DROPPING_ASN: u32 = VIA[1];
/// For a gate or the audit to report the balancer.
const TO_REPORT: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(100);

/// The tenant, as it audits and searches.
struct Auditor<'a> {
    settings: &'a Settings,
    internet: &'a Internet,
    watch: Watch,
}

/// What `weir audit locate` concluded.
#[derive(Deserialize)]
struct Located {
    verdict: String,
    detail: String,
    suspects: Vec<u32>,
    kept: Option<u32>,
    trials: Vec<IgnoredAny>,
    locate_ms: u64,
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    SCENARIO.refuse_tunnel(settings)?;
    let internet = Internet::build(&settings.weir, settings.family)?;
    progress.say("Two attested gates share the tenant's rules, and the balancer follows `weir steer`");
    let gates = Gates::start(settings, &internet)?;
    let mut tenant = Auditor { settings, internet: &internet, watch: gates.start_watch()? };
    gates.steer()?;
    let datagrams = internet.start_datagrams()?;
    wait_until("the audit has judged a round with packets", || {
        Ok(tenant.watch.findings()?.iter().any(|it| it.outcome == Verdict::Clean && it.sent > 0))
    })?;
    let steered = tenant.expect_clean()?;

    progress.say(&format!("AS{DROPPING_ASN} drops a fifth of the tenant's packets"));
    let (transit, avoided, detour) = internet.while_dropping(&internet.via[1], || {
        Ok((tenant.search("--keep", progress)?, tenant.expect_clean()?, internet.path()))
    })?;
    progress.say(&format!("The host's route now has the path {detour:?}. The tenant ends the detour"));
    tenant.restore()?;
    progress.say("The gates' host drops a fifth instead");
    let host = internet.while_dropping(&internet.core.host, || tenant.search("", progress))?;
    wait_until("the announcement is as it was", || Ok(internet.has_usual_path()))?;

    let false_reports = reports(&gates, &mut tenant)?.into_iter().filter(|&is_made| is_made).count();
    progress.say("The balancer sends everything to gate a");
    let missteered = missteer(&gates, &mut tenant)?;
    let ([strays, others], other_complains) = (gates.missteered()?, gates.complains(1)?);
    datagrams.stop()?;
    tenant.watch.stop()?;
    let [first, second] = gates.stop()?;

    let (named, blamed) = (transit.phase("transit", DROPPING_ASN), host.phase("host", HOST_ASN));
    let is_kept = transit.kept == Some(DROPPING_ASN) && detour.get(1).is_some_and(|&asn| asn != DROPPING_ASN);
    let checks = [
        ("while nobody drops, the audit is clean", steered.all_completed()),
        ("the search names the AS that drops, and no other", named.all_completed()),
        ("that AS stays avoided", is_kept),
        ("on the detour, the audit is clean again", avoided.all_completed()),
        ("when the gates' host drops, the search says so", blamed.all_completed()),
        ("a balancer that follows `weir steer` is not reported", false_reports == 0),
        ("one that missteers is, by the placement, the status and the audit", missteered.all_completed()),
        ("only the gate that got the packets reports it", others == 0 && !other_complains),
        ("every packet of the other gate is in exactly one counter", second.add_up()),
    ];
    let phases = [
        ("steered", steered),
        ("transit", named),
        ("avoided", avoided),
        ("host", blamed),
        ("missteered", missteered),
    ];
    let mut report = Report::new(SCENARIO.name, phases);
    report.label = "Right findings";
    let trials = [("transit", &transit), ("host", &host)].map(|(name, it)| (name, it.trials.len() as f64));
    report.row("Trials", "trials", &trials);
    report.row("Packets reported", "packets", &[("missteered", strays as f64)]);
    report.figure("dropping_asn", DROPPING_ASN.into());
    report.figure("located_asn", transit.sole_suspect().unwrap_or_default().into());
    report.figure("false_reports", false_reports as f64);
    checks.into_iter().for_each(|(claim, holds)| report.check(claim, holds));
    report.account(Totals { gate: first, grantor: None });
    report.count("other_gate", &second);
    Ok(report)
}

/// Whether `weir ctl placement`, `weir ctl status` and the tenant's audit have reported the balancer.
fn reports(gates: &Gates, tenant: &mut Auditor) -> Result<[bool; 3]> {
    let is_audited = tenant.watch.findings()?.iter().any(|finding| finding.outcome == Verdict::Missteered);
    Ok([gates.missteered()? != [0, 0], gates.complains(0)?, is_audited])
}

/// An attempt for each of the [`reports`].
fn missteer(gates: &Gates, tenant: &mut Auditor) -> Result<Phase> {
    gates.missteer()?;
    let (start, mut times) = (Instant::now(), [None; 3]);
    while times.contains(&None) && start.elapsed() < TO_REPORT {
        thread::sleep(POLL);
        for (time, is_made) in times.iter_mut().zip(reports(gates, tenant)?) {
            *time = time.or(is_made.then(|| start.elapsed()));
        }
    }
    let outcome = |time: Option<_>| Outcome { completed: time.is_some(), time: time.unwrap_or(TO_REPORT) };
    Ok(times.into_iter().map(outcome).collect())
}

impl Auditor<'_> {
    /// An attempt for each of the next rounds that have packets and are judged, timed from its end.
    fn expect_clean(&mut self) -> Result<Phase> {
        let round_ms = ROUND.as_millis() as u64;
        let (last, count) =
            (now().as_millis() as u64 / round_ms, u64::from(self.settings.seconds) * 1000 / round_ms);
        let outcome = |finding: &Finding| Outcome {
            completed: finding.outcome == Verdict::Clean,
            time: finding.time().saturating_sub(Duration::from_millis((finding.round + 1) * round_ms)),
        };
        let is_judged =
            |it: &&Finding| it.sent > 0 && !matches!(it.outcome, Verdict::Unaudited | Verdict::Interrupted);
        let mut phase = Phase::default();
        thread::sleep(ROUND * count as u32);
        wait_until("the audit has judged enough rounds", || {
            let findings = self.watch.findings()?;
            let new = findings.iter().filter(|finding| finding.round > last).filter(is_judged);
            phase = new.take(count as usize).map(outcome).collect();
            Ok(phase.attempted() as u64 == count)
        })?;
        Ok(phase)
    }

    /// The tenant knows the path from the host's looking glass.
    fn search(&self, options: &str, progress: &mut Progress) -> Result<Located> {
        let via: Vec<_> = self.internet.path().iter().take(VIA.len()).map(u32::to_string).collect();
        let mut search = self.shell().spawn(&format!(
            "audit locate --apply --json --asn {TENANT_ASN} --host-asn {HOST_ASN} --via {} --prefix {} \
             --findings {} {BIRD_OPTIONS} {PACE} {options}",
            via.join(","),
            TENANT.prefix(self.internet.family),
            self.watch.file
        ))?;
        // Each of its trials has a time limit.
        let (mut shown, mut has_ended) = (0, false);
        while !has_ended {
            has_ended = search.has_ended()?;
            thread::sleep(POLL);
            for line in search.log().lines().skip(shown) {
                progress.say(&format!("  {line}"));
                shown += 1;
            }
        }
        let output = search.stop_with(&[0, 1])?;
        let located: Located =
            serde_json::from_str(&output).with_context(|| format!("cannot read {output}"))?;
        progress.say(&format!("  {}", located.detail));
        Ok(located)
    }

    fn restore(&self) -> Result<()> {
        self.shell().run(&format!("audit locate --restore {BIRD_OPTIONS}"))?;
        wait_until("the usual path is back", || Ok(self.internet.has_usual_path()))
    }

    fn shell(&self) -> Shell<'_> {
        Shell { weir: &self.settings.weir, host: &self.internet.door.host }
    }
}

impl Located {
    fn sole_suspect(&self) -> Option<u32> {
        self.suspects.first().copied().filter(|_| self.suspects.len() == 1)
    }

    /// One attempt.
    fn phase(&self, verdict: &str, culprit: u32) -> Phase {
        let completed = self.verdict == verdict && self.sole_suspect() == Some(culprit);
        [Outcome { completed, time: Duration::from_millis(self.locate_ms) }].into_iter().collect()
    }
}
