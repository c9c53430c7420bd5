//! An operator changes rules and restarts the gate in mid-flood, and daemons crash.
//!
//! Everything is judged from outside. Granted clients show when packets are lost, and trespassers, whom the policy
//! declines, show when the gate does not protect.

mod changes;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::traffic::forged;
use super::{DEADLINE, Scenario, Settings, pause};
use crate::config::{Grant, Policy};
use crate::phase::milliseconds;
use crate::workload::game::{self, Pace, Players, Record};
use crate::workload::{Caller, Session};
use crate::{Farm, Flood, Kind, Progress, Report, Site, Totals};
use changes::{CHANGES, RULES_FILE};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "restart",
    summary: "under a flood, rules change, the gate restarts and is killed, and so is a grantor",
    plots: false,
    has_peers: false,
    needs_tunnel: true,
    link_bps: 20_000_000,
    play,
};

/// Of each kind: granted clients, trespassers and connections. Each has an address, and so a flow, of its own.
const CLIENTS: u32 = 8;
/// The first grantor is killed. One run in 65,536 has no granted client there.
const WEIGHTS: [u16; 2] = [3, 1];
const TICK: Duration = Duration::from_millis(20);
const PACKET_BYTES: usize = 1_000;
const GRANTED: Pace = Pace { port: game::PORT, tick: TICK, payload_bytes: PACKET_BYTES, deadline: DEADLINE };
/// So small that they find room in a queue that the flood keeps full.
const TRESPASSING: Pace = Pace { port: 7, payload_bytes: 4, ..GRANTED };
/// `RestartSec` in `packaging/weir.service`, which applies only after a failure.
const RESTART_DELAY: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// The least time for which the gate is watched after each blow.
const WATCH: Duration = Duration::from_secs(2);
/// The flood's first packets must have left the narrow link's queue by then.
const TIME_TO_ENGAGE: Duration = Duration::from_millis(1_500);
/// A phase's last datagrams must be through before the next signal.
const IN_FLIGHT: Duration = Duration::from_millis(200);

/// A restart or a crash.
struct Blow {
    name: &'static str,
    /// From its signal until every connection has been heard from.
    period: Range<Instant>,
    longest_stall: Duration,
    broken_connections: usize,
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let site = Site::build(settings.design)?;
    let farm = farm(&site, settings)?;
    let (mut crowd, phase) = (site.add_crowd()?, Duration::from_secs(settings.seconds.into()));
    let mut strangers = |count| Caller::strangers(&mut crowd, count, settings.family, site.server_address());
    let _servers = [game::serve(site.server(), GRANTED)?, game::serve(site.server(), TRESPASSING)?];
    let (gate, mut grantors) = farm.start()?;
    let granted = Players::start(&strangers(CLIENTS)?, GRANTED)?;
    let trespassers = Players::start(&strangers(CLIENTS)?, TRESPASSING)?;
    let open = |caller| Session::open(caller, site.server());
    let sessions = strangers(CLIENTS)?.iter().map(open).collect::<Result<Vec<_>>>()?;
    let witness = strangers(1)?.remove(0);
    let _witness_stays_granted = Players::start(std::slice::from_ref(&witness), game::PACE)?;
    progress.say("Quiet: the gate and two grantors run, and nobody attacks");
    let quiet = pause(phase);

    progress.say(&format!("Defended: the flood begins, and the rules change {CHANGES} times"));
    let vector = forged(Kind::Udp { port: 9_999 }, PACKET_BYTES, &site, settings.family);
    let flood = Flood::start(&site.attack, &[vector], Flood::MAX_DURATION)?;
    let began = pause(TIME_TO_ENGAGE).end;
    let (in_force, defended_bps) =
        flood.measure(&site.front.far, || changes::make(&gate, site.gate(), &witness, progress))?;
    let defended = began..Instant::now();
    pause(IN_FLIGHT);

    sessions.iter().for_each(|session| _ = session.take_longest_wait());
    let watch = |name, signalled| Blow::watch(name, signalled, phase.max(WATCH), &sessions);
    progress.say("Restart: the gate gets SIGTERM, and starts again at once");
    let signalled = Instant::now();
    let counters = gate.stop()?;
    let gate = farm.start_gate()?;
    let restart = watch("restart", signalled);

    progress.say("Killed gate: it gets SIGKILL, and starts again as under its service unit");
    let signalled = Instant::now();
    drop(gate);
    pause(RESTART_DELAY);
    let gate = farm.start_gate()?;
    let killed_gate = watch("killed_gate", signalled);

    progress.say("Killed grantor: the one with three quarters of the flows gets SIGKILL, and stays dead");
    let signalled = Instant::now();
    drop(grantors.remove(0));
    let killed_grantor = watch("killed_grantor", signalled);
    gate.stop()?;

    progress.say("Undefended: the gate is stopped, and its host forwards everything");
    let (undefended, undefended_bps) = flood.measure(&site.front.far, || Ok(pause(phase)))?;
    let (granted, trespassers) = (granted.stop()?, trespassers.stop()?);
    flood.stop()?;

    let blows = [restart, killed_gate, killed_grantor];
    let mut report = tabulate([quiet, undefended, defended.clone()], &blows, &granted, &trespassers);
    report.figure("rule_changes", in_force as f64);
    report.figure("rule_changes_ms", milliseconds(defended.end - defended.start));
    report.check(&format!("each of {CHANGES} rule changes is in force at once"), in_force == CHANGES);
    report.flood(site.design.link_bps, &[("undefended", undefended_bps), ("defended", defended_bps)]);
    report.account(Totals { gate: counters, grantor: Some(grantors.remove(0).stop()?) });
    Ok(report)
}

impl Blow {
    fn watch(name: &'static str, signalled: Instant, time: Duration, sessions: &[Session]) -> Self {
        pause(time);
        let broken_connections = Session::count_broken(sessions);
        let longest_stall = sessions.iter().map(Session::take_longest_wait).max().unwrap_or_default();
        let period = signalled..Instant::now();
        pause(IN_FLIGHT);
        Self { name, period, longest_stall, broken_connections }
    }

    /// From the signal until the datagram after the last one that met this fate was sent.
    fn until_last(&self, record: &Record, echoed: bool) -> Duration {
        record.last(&self.period, echoed).map_or(Duration::ZERO, |sent| sent + TICK - self.period.start)
    }
}

fn farm(site: &Site, settings: &Settings) -> Result<Farm> {
    let offer = |matches| Grant { matches: Some(matches), ..Grant::for_all(2_000_000) };
    let services =
        [format!("proto udp dport {}", GRANTED.port), format!("proto tcp dport {}", Session::PORT)];
    let mut config = site.config_with(Policy::Entries(services.map(offer).into()));
    config.tenants[0].rules = Some(RULES_FILE.into());
    site.gate().write(RULES_FILE, b"")?;
    Farm::build(site, &settings.weir, config, &WEIGHTS)
}

fn tabulate(
    periods: [Range<Instant>; 3],
    blows: &[Blow; 3],
    granted: &Record,
    trespassers: &Record,
) -> Report {
    let [quiet, undefended, defended] = periods.each_ref().map(|period| granted.during(period));
    let [_, unhindered, hindered] = periods.each_ref().map(|period| trespassers.during(period));
    let floods = [("quiet", &quiet), ("undefended", &undefended), ("defended", &defended)];
    let phases = floods.map(|(name, phase)| (name, phase.clone())).into_iter();
    let phases = phases.chain(blows.iter().map(|blow| (blow.name, granted.during(&blow.period))));
    let mut report = Report::new(SCENARIO.name, phases);
    report.label = "Granted datagrams echoed";

    let lossy = |blow: &Blow| blow.until_last(granted, false);
    let open = |blow: &Blow| blow.until_last(trespassers, true);
    let gap = |blow: &Blow| lossy(blow).max(open(blow));
    let mut row = |label, name, time: &dyn Fn(&Blow) -> Duration| {
        report.row(label, name, &blows.each_ref().map(|blow| (blow.name, milliseconds(time(blow)))));
    };
    row("Watched for (ms)", "watched_ms", &|blow| blow.period.end - blow.period.start);
    row("Granted packets lost until (ms)", "lossy_ms", &lossy);
    row("Trespassers passed until (ms)", "unprotected_ms", &open);
    row("No working gate for (ms)", "gap_ms", &gap);
    row("Longest TCP stall (ms)", "stall_ms", &|blow| blow.longest_stall);

    let longest_gap = blows.iter().map(gap).max().unwrap_or_default();
    // One that has broken stays so.
    let broken = blows.iter().map(|blow| blow.broken_connections).max().unwrap_or_default();
    let lost = defended.failed();
    report.figure("reload_lost_packets", lost as f64);
    report.figure("connections", CLIENTS.into());
    report.figure("broken_connections", broken as f64);
    report.figure("longest_gap_ms", milliseconds(longest_gap));
    report.check("quiet, no granted packet is lost", quiet.all_completed());
    report.check("undefended, over half of the granted packets are lost", undefended.mostly_failed());
    report.check("trespassers get through without the gate", unhindered.completed() > 0);
    report.check("no trespasser gets through while the rules change", hindered.completed() == 0);
    report.check("no granted packet is lost while the rules change", lost == 0);
    report.check("no connection breaks", broken == 0);
    report.check("the gate works again within a second of each signal", longest_gap < LONGEST_GAP);
    report
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_killed_gate_waits_as_long_as_under_the_packaged_unit() {
        let unit = include_str!("../../../../../packaging/weir.service");
        assert!(unit.contains(&format!("\nRestartSec={}ms\n", super::RESTART_DELAY.as_millis())));
    }
}
