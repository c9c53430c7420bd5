//! Weir's classifier against `rte_acl`.
//!
//! Both clocks are the thread's processor time, and cover look-ups that write each packet's rule to an array. Weir
//! starts from 64 bytes of parsed headers, so its clock also covers making the keys. The peer's 16-byte keys lie
//! ready. A build is timed from parsed rules to tables.

use std::fmt;
use std::hint::black_box;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_bench::median;
use weir_filter::Classifier;
use weir_plot::{Bar, Bars};

use crate::dpdk::{Dpdk, Setup};
use crate::measure::{on_one_core, peak_memory, timed};
use crate::work::{Set, Work, checksum};

const ROUNDS: usize = 21;
const PACKETS_PER_ROUND: usize = 1 << 20;
/// As the gate's.
const BATCH: usize = 64;

/// Displays as a table in Markdown.
#[derive(Serialize)]
pub struct Report {
    pub rows: Vec<Row>,
    /// The geometric mean of the speed-ups on ClassBench's sets, if any ran.
    pub classbench_speedup: Option<f64>,
}

/// Times of look-ups are medians over the rounds.
#[derive(Serialize)]
pub struct Row {
    pub set: String,
    pub rules: usize,
    pub ns_per_packet: f64,
    pub peer_ns_per_packet: f64,
    pub speedup: f64,
    pub build_ms: f64,
    /// What the build added to the resident memory at its peak, with the tables themselves.
    pub build_bytes: u64,
    /// Of the matches, on both sides.
    pub checksum: u64,
    pub peer: Setup,
}

pub fn run(dpdk: &Dpdk, sets: &[Set]) -> Result<Report> {
    let rows = sets.iter().map(|set| {
        eprintln!("Timing {}", set.name());
        on_one_core(|| compare(dpdk, set)).with_context(|| set.name())
    });
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let published = sets.iter().zip(&rows).filter(|(set, _)| matches!(set, Set::ClassBench(_)));
    let logs: Vec<f64> = published.map(|(_, row)| row.speedup.ln()).collect();
    let classbench_speedup = (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp());
    Ok(Report { rows, classbench_speedup })
}

fn compare(dpdk: &Dpdk, set: &Set) -> Result<Row> {
    let Work { rules, packets } = set.load()?;
    let ((classifier, build_ns), build_bytes) = peak_memory(|| timed(|| Classifier::new(&rules)))?;
    let mut peer = dpdk.classifier(&rules, &packets)?;
    let passes = PACKETS_PER_ROUND.div_ceil(packets.len());
    let (mut found, mut own_ns, mut peer_ns) = (vec![None; packets.len()], Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let ((), ns) = timed(|| {
            for _ in 0..passes {
                for (batch, found) in packets.chunks(BATCH).zip(found.chunks_mut(BATCH)) {
                    classifier.first_matches(black_box(batch), black_box(found));
                }
            }
        });
        own_ns.push(ns / (passes * packets.len()) as f64);
        let round = peer.round(0..packets.len(), passes)?;
        ensure!(round.checksum == checksum(&found), "Weir and rte_acl match different rules");
        peer_ns.push(round.ns_per_packet);
    }
    let (ns_per_packet, peer_ns_per_packet) = (median(own_ns), median(peer_ns));
    Ok(Row {
        set: set.name(),
        rules: rules.len(),
        ns_per_packet,
        peer_ns_per_packet,
        speedup: peer_ns_per_packet / ns_per_packet,
        build_ms: build_ns / 1e6,
        build_bytes,
        checksum: checksum(&found),
        peer: peer.setup,
    })
}

impl Report {
    pub fn plot(&self) -> Bars {
        let rates = |row: &Row| {
            [row.ns_per_packet, row.peer_ns_per_packet]
                .map(|ns| Bar { value: 1e3 / ns, is_lower_bound: false })
        };
        Bars {
            title: "Millions of look-ups a second, on one core".into(),
            legend: vec!["Weir".into(), "rte_acl".into()],
            rows: self.rows.iter().map(|row| (row.set.clone(), rates(row).to_vec())).collect(),
            target: None,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Set | Rules | Weir, ns | `rte_acl`, ns | Speed-up | Weir's build | `rte_acl`'s quickest build | `rte_acl` as run |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|---|")?;
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))?;
        match self.classbench_speedup {
            Some(mean) => writeln!(f, "| ClassBench, geometric mean | | | | {mean:.2}x | | | |"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { set, rules, ns_per_packet, peer_ns_per_packet, speedup, build_ms, .. } = self;
        let Setup { pages, code, burst, least_build_ms, .. } = &self.peer;
        let [own_mb, peer_mb] = [self.build_bytes, self.peer.acl_bytes].map(|bytes| bytes as f64 / 1e6);
        write!(f, "| `{set}` | {rules} | {ns_per_packet:.1} | {peer_ns_per_packet:.1} | {speedup:.2}x ")?;
        write!(f, "| {build_ms:.1} ms, {own_mb:.1} MB | {least_build_ms:.1} ms ")?;
        write!(f, "| {code}, bursts of {burst}, {peer_mb:.1} MB on {pages} pages |")
    }
}
