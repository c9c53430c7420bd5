//! A gate beside the path learns of a flood from a router's flow records, takes the victim's traffic, and gives it back.

mod border;

use std::time::{Duration, Instant};

use anyhow::Result;

use super::amplification::ATTACKS;
use super::siege::upload;
use super::{DEADLINE, Scenario, Settings};
use crate::patience::wait_until;
use crate::report::milliseconds;
use crate::workload::{Caller, Session};
use crate::{Flood, Progress, Report, Site, Totals, WebServer};
use border::Border;

pub(super) const SCENARIO: Scenario = Scenario {
    name: "divert",
    summary: "a gate beside the path notices a flood in NetFlow, diverts the victim, cleans its traffic and releases it",
    plots: false,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 10_000_000,
    play,
};

const CLIENTS: u8 = 5;
/// The narrow link's queue holds the flood for so long after the diversion.
const DRAINING: Duration = Duration::from_millis(500);

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    SCENARIO.refuse_tunnel(settings)?;
    let (site, &Settings { family, seconds, .. }) = (Site::build(settings.design)?, settings);
    let _web = WebServer::start(site.server(), site.server_address())?;
    let uploads = site.add_uploaders(CLIENTS, family, DEADLINE)?;
    let (border, gate) = Border::build(&site, settings)?;
    let open = |it: &crate::Upload| {
        Session::open(&Caller { host: it.host.clone(), family, from: it.from, to: it.to }, site.server())
    };
    let sessions = uploads.iter().map(open).collect::<Result<Vec<_>>>()?;

    progress.say("Quiet: softflowd tells the gate of the traffic, none of which passes through it");
    let quiet = upload(&uploads, seconds, progress)?;
    let was_aside = border.count("diverted")? == 0;

    progress.say("DNS, NTP, CLDAP and memcached servers reflect a flood");
    let vectors: Vec<_> = ATTACKS.iter().map(|attack| attack.on(&site, family)).collect();
    let attack = || Flood::start(&site.attack, &vectors, Flood::MAX_DURATION);
    let (flood, began) = (attack()?, Instant::now());
    wait_until("the victim is diverted", || border.diverts())?;
    let (diverted_after, detected) = (began.elapsed(), gate.process.logged(&["incident 1:"]));
    super::pause(DRAINING);
    progress.say("Defended: the border sends the victim's traffic to the gate, and takes it back by a table of its own");
    let (defended, defended_bps) = flood.measure(&site.front.far, || upload(&uploads, seconds, progress))?;
    let (has_leaked, measures) = (border.has_leaked()?, gate.call("GET /v1/measures", None)?);
    Session::count_broken(&sessions);
    let stall = sessions.iter().map(Session::take_longest_wait).max().unwrap_or_default();

    progress.say("The flood ends, and the gate holds the diversion for a moment longer");
    flood.stop()?;
    let ended = Instant::now();
    wait_until("the victim is released", || Ok(!border.diverts()?))?;
    let (released_after, diverted) = (ended.elapsed(), border.count("diverted")?);
    // These bring the exporter's last records of the flood, too.
    let released = upload(&uploads, seconds.max(2), progress)?;
    let broken_connections = Session::count_broken(&sessions);
    let is_aside = border.count("diverted")? == diverted;
    let incidents = gate.call("GET /v1/incidents", None)?["incidents"].as_array().map_or(0, Vec::len);
    drop(sessions);
    let counters = gate.stop()?;

    progress.say("Undefended: the gate is stopped, and the flood comes back");
    let flood = attack()?;
    super::pause(DRAINING);
    let (undefended, undefended_bps) =
        flood.measure(&site.front.far, || upload(&uploads, seconds, progress))?;
    flood.stop()?;

    let phases =
        [("quiet", &quiet), ("undefended", &undefended), ("defended", &defended), ("released", &released)];
    let mut report = Report::new(SCENARIO.name, phases.map(|(name, phase)| (name, phase.clone())));
    report.flood(site.design.link_bps, &[("undefended", undefended_bps), ("defended", defended_bps)]);
    let detect_ms = detected.map_or(f64::NAN, |time| milliseconds(time.saturating_duration_since(began)));
    let [divert_ms, release_ms, stall_ms] = [diverted_after, released_after, stall].map(milliseconds);
    progress.say(&format!(
        "Noticed after {detect_ms:.0} ms, diverted after {divert_ms:.0} ms, and released {release_ms:.0} ms after the flood"
    ));
    let (looped, returned) = (border.count("looped")?, border.count("returned")?);
    let figures = [
        ("detect_ms", detect_ms),
        ("divert_ms", divert_ms),
        ("release_ms", release_ms),
        ("stall_ms", stall_ms),
        ("diverted_packets", diverted as f64),
        ("returned_packets", returned as f64),
        ("looped_packets", looped as f64),
        ("broken_connections", broken_connections as f64),
    ];
    figures.into_iter().for_each(|(name, value)| report.figure(name, value));
    report.account(Totals { gate: counters, grantor: None });
    report.check(
        "quiet, every upload completes and no packet goes to the gate",
        quiet.all_completed() && was_aside,
    );
    report.check("undefended, under half complete", 2 * undefended.completed() < undefended.attempted());
    report.check("defended, every upload completes", defended.all_completed());
    let victim = format!("{}/", site.server_address().ip(family));
    let is_victim =
        |it: &serde_json::Value| it["prefix"].as_str().is_some_and(|prefix| prefix.starts_with(&victim));
    let only_victim = measures["measures"].as_array().is_some_and(|all| all.len() == 1 && is_victim(&all[0]));
    report.check(
        "it is one incident, and only the victim's address is diverted",
        incidents == 1 && only_victim,
    );
    report.check("the announcement stays inside the network", !has_leaked);
    report.check("no packet loops", looped == 0 && returned > 0);
    report.check("no connection breaks", broken_connections == 0);
    report.check(
        "released, every upload completes and no packet goes to the gate",
        released.all_completed() && is_aside,
    );
    Ok(report)
}
