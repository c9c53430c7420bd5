//! The whole gate in memory: against DPDK's look-ups, and against itself at other sizes.
//!
//! Weir's clock is the wall's, and covers all from a received frame to one that is wrapped and authenticated. The peer's
//! is its thread's processor time, and covers only `rte_acl` and `rte_hash` on ready keys.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_bench::{GateOptions, Track, Traffic};
use weir_wire::{Address, Headers};

use crate::dpdk::Dpdk;
use crate::measure::{on_core, on_one_core, two_cores};

const ROUNDS: usize = 15;
const PACKETS_PER_ROUND: usize = 1 << 20;
/// A 64-byte frame on 25 GbE.
const LINE_RATE_NS: f64 = 26.88;
pub const NAMES: [&str; 8] = ["known", "churn", "dropped", "flows", "rules", "tenants", "workers", "sprayed"];

/// Displays as a table in Markdown.
#[derive(Serialize)]
pub struct Report(pub Vec<Row>);

/// Both sides take turns in rounds, and the times are those of the round with the median ratio.
#[derive(Serialize)]
pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    pub ns_per_packet: f64,
    pub against: &'static str,
    pub other_ns_per_packet: f64,
    /// Of Weir's rate to the other's.
    pub ratio: f64,
    pub target: f64,
}

enum Other {
    Dpdk,
    LineRate,
    /// The gate with the default options.
    Plain(&'static str),
}

pub fn compare(dpdk: &Dpdk, name: &'static str) -> Result<Row> {
    let plain = GateOptions { packets: ROUNDS * PACKETS_PER_ROUND, ..GateOptions::default() };
    let (whole, base) =
        (GateOptions { flows: 1 << 24, audit: true, detect: true, ..plain.clone() }, plain.clone());
    let (work, options, other, target) = match name {
        "known" => ("Audit, detection and 2^24 known flows", whole, Other::Dpdk, 1.5),
        "churn" => (
            "The same with a new source in every packet",
            GateOptions { traffic: Traffic::Churn, ..whole },
            Other::Dpdk,
            5.0,
        ),
        "dropped" => (
            "A rule drops every packet",
            GateOptions { traffic: Traffic::Dropped, ..base },
            Other::LineRate,
            1.0,
        ),
        "flows" => {
            ("100 million flows", GateOptions { flows: 100_000_000, ..base }, Other::Plain("2^20 flows"), 0.5)
        }
        "rules" => {
            ("150,000 rules", GateOptions { rules: 150_000, ..base }, Other::Plain("3,000 rules"), 0.5)
        }
        "tenants" => {
            ("1,000 tenants", GateOptions { tenants: 1000, ..base }, Other::Plain("One tenant"), 1.0 / 1.5)
        }
        "workers" => ("Two workers", GateOptions { workers: 2, ..base }, Other::Plain("One worker"), 1.9),
        _ => {
            let options = GateOptions { workers: 2, is_sprayed: true, ..base };
            ("Two workers, with flows sprayed over both", options, Other::Plain("One worker"), 1.6)
        }
    };
    let start = |options| Track::new(options, &Arc::default(), |_| Ok(()));
    let mut track = start(&options)?;
    let (against, [own, other]) = match other {
        Other::LineRate => ("25 GbE's line rate", take_turns(&mut track, |_| Ok(LINE_RATE_NS))?),
        Other::Plain(against) => {
            let mut other = start(&plain)?;
            let times = take_turns(&mut track, |round| match options.workers {
                1 => Ok(other.run(round)),
                _ => on_each_core(&mut other, round),
            })?;
            check(&mut other, Traffic::Known).map(|()| (against, times))?
        }
        Other::Dpdk => {
            ("`rte_acl` and `rte_hash`", on_one_core(|| against_dpdk(dpdk, &mut track, &options))?)
        }
    };
    check(&mut track, options.traffic).with_context(|| work)?;
    Ok(Row {
        name,
        work,
        ns_per_packet: own,
        against,
        other_ns_per_packet: other,
        ratio: other / own,
        target,
    })
}

fn against_dpdk(dpdk: &Dpdk, track: &mut Track, options: &GateOptions) -> Result<[f64; 2]> {
    let rules: Vec<_> = track.rules.rules().iter().map(|rule| rule.matches.clone()).collect();
    let packets = || track.drawn.packets.iter().map(|packet| packet.headers());
    let is_known = options.traffic == Traffic::Known;
    // No timed packet goes to this destination.
    let filler =
        |source| Headers { src: Address::v4(source).bits, dst: 0, ..track.drawn.packets[0].headers() };
    let mut peer = match is_known {
        true => dpdk.gate(&rules, packets(), packets())?,
        false => dpdk.gate(&rules, packets(), (0..options.flows as u32).map(filler))?,
    };
    take_turns(track, |packets| {
        let round = peer.round(packets, 1)?;
        ensure!(
            round.flows_found == if is_known { PACKETS_PER_ROUND } else { 0 },
            "the peer has other flows"
        );
        Ok(round.ns_per_packet)
    })
}

fn take_turns(track: &mut Track, mut other: impl FnMut(Range<usize>) -> Result<f64>) -> Result<[f64; 2]> {
    let mut times = Vec::new();
    for round in (0..ROUNDS).map(|round| round * PACKETS_PER_ROUND..(round + 1) * PACKETS_PER_ROUND) {
        times.push([track.run(round.clone()), other(round)?]);
    }
    times.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    Ok(times[ROUNDS / 2])
}

/// The time at the mean of one worker's rates on the two cores that two workers get, since cores differ in speed.
fn on_each_core(track: &mut Track, round: Range<usize>) -> Result<f64> {
    let (middle, mut rates) = (round.start.midpoint(round.end), 0.0);
    for (core, half) in two_cores()?.into_iter().zip([round.start..middle, middle..round.end]) {
        rates += on_core(core, || Ok(track.run(half)))?.recip();
    }
    Ok(2.0 / rates)
}

/// A gate that drops what it should forward is quick for the wrong reason.
fn check(track: &mut Track, traffic: Traffic) -> Result<()> {
    let [before, after] = track.finish()?;
    let share = (after.forwarded - before.forwarded) as f64 / (after.packets - before.packets) as f64;
    let due = match traffic {
        Traffic::Known => 0.99..=1.0,
        Traffic::Churn => 0.05..=0.15,
        Traffic::Dropped => 0.0..=0.0,
    };
    ensure!(due.contains(&share), "the gate forwarded {:.1}% of the packets", 100.0 * share);
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Work | Weir, ns | Against | Its ns | Weir's rate | Target |\n|---|---|---|---|---|---|"
        )?;
        for Row { work, ns_per_packet, against, other_ns_per_packet, ratio, target, .. } in &self.0 {
            let verdict = if ratio >= target { "met" } else { "**missed**" };
            writeln!(
                f,
                "| {work} | {ns_per_packet:.1} | {against} | {other_ns_per_packet:.1} | {ratio:.2}x | {target:.2}x, {verdict} |"
            )?;
        }
        Ok(())
    }
}
