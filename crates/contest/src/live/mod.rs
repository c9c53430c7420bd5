//! Weir and its live peers on veths, with the same rules and packets, one core each and another for the sender.

mod course;
mod report;

use std::ops::Range;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use course::Contestant;
use course::{BLOCKED, Course, PORT, Programs};
pub use report::{Report, Row};
use weir_bench::median;
use weir_lab::{Family, Flood, Kind, Sources, Vector};

use crate::measure::{on_core, two_cores};
use crate::peer::Compiled;

/// On the wire, with the checksum. The largest holds an IP packet of 1,500 bytes.
const FRAME_BYTES: [usize; 5] = [64, 256, 512, 1024, 1518];
const LINK_BYTES: usize = 18;
const IP_AND_UDP_BYTES: usize = 28;
const ROUNDS: usize = 7;
const SETTLING: Duration = Duration::from_millis(50);
const MODERATION: Duration = Duration::from_micros(100);
const WINDOW: Duration = Duration::from_millis(400);
/// Loss and delay are measured at a rate that every contestant should carry.
const PACED_PPS: u64 = 100_000;

const ALLOWED: Range<u16> = BLOCKED..2 * BLOCKED;
/// Nine packets in ten are from blocked sources.
const MOSTLY_BLOCKED: Range<u16> = 0..BLOCKED / 9 * 10;

#[derive(Default)]
struct Results {
    rates_pps: Vec<f64>,
    busy: Vec<f64>,
    offered: u64,
    delivered: u64,
    delays: Vec<Duration>,
}

/// `weir` is the program. This needs root.
pub fn run(weir: &Path) -> Result<Report> {
    ensure!(weir.is_file(), "the live rows need {}: run `make build`", weir.display());
    ensure!(rustix::process::geteuid().is_root(), "the live rows need root");
    weir_lab::acquire_privileges()?;
    let forwarder = Compiled::new("af_xdp", &["forward.c"], "libxdp", &[])?;
    let ([senders, contestants], programs) = (two_cores()?, Programs { weir, forwarder: &forwarder.path() });
    on_core(senders, || {
        let courses = Contestant::ALL.map(|contestant| Course::new(contestant, &programs, contestants));
        let courses = courses.into_iter().collect::<Result<Vec<_>>>()?;
        courses.iter().try_for_each(check_rules)?;
        let works =
            FRAME_BYTES.map(|bytes| (bytes, ALLOWED)).into_iter().chain([(FRAME_BYTES[0], MOSTLY_BLOCKED)]);
        let mut rows = Vec::new();
        for (frame_bytes, sources) in works {
            eprintln!("Timing live frames of {frame_bytes} bytes");
            rows.extend(compare(&courses, frame_bytes, &sources)?);
        }
        courses.into_iter().try_for_each(Course::finish)?;
        Ok(Report(rows))
    })
}

/// The bare forwarder has no rules, and so no part in work that needs them.
fn compare(courses: &[Course], frame_bytes: usize, sources: &Range<u16>) -> Result<Vec<Row>> {
    let blocked = (sources.start..BLOCKED).len() as f64 / sources.len() as f64;
    let courses = courses.iter().filter(|it| blocked == 0.0 || it.contestant != Contestant::Forwarder);
    let mut all: Vec<_> = courses.map(|course| (course, Results::default())).collect();
    for _ in 0..ROUNDS {
        for (course, results) in &mut all {
            let vector = vector(course, frame_bytes, sources.clone());
            saturate(course, &vector, 1.0 - blocked, results)?;
            if blocked == 0.0 {
                pace(course, &vector, results)?;
            }
        }
    }
    let row = |(course, mut results): (&Course, Results)| {
        results.delays.sort_unstable();
        let delay_us = |part: f64| {
            let delay = results.delays.get((results.delays.len() as f64 * part) as usize)?;
            Some(delay.as_secs_f64() * 1e6)
        };
        Row {
            contestant: course.contestant,
            frame_bytes,
            blocked,
            loss: (results.offered > 0)
                .then(|| (1.0 - results.delivered as f64 / results.offered as f64).max(0.0)),
            delay_us: delay_us(0.5).zip(delay_us(0.99)),
            busy: median(results.busy),
            rate_pps: median(results.rates_pps),
        }
    };
    Ok(all.into_iter().map(row).collect())
}

fn vector(course: &Course, frame_bytes: usize, sources: Range<u16>) -> Vector {
    Vector {
        kind: Kind::Udp { port: PORT },
        family: Family::V4,
        sources: Sources::Fixed(sources),
        target: course.target(),
        packet_bytes: frame_bytes - LINK_BYTES,
        // The generator counts no checksum.
        rate_bps: PACED_PPS * 8 * (frame_bytes as u64 - 4),
        onset: Duration::ZERO,
    }
}

/// The rate is that of the packets that were judged, of which the share `allowed` arrives. It is for a second of the
/// contestant's processor time, since sending costs about as much, and one core of it does not keep every contestant busy.
fn saturate(course: &Course, vector: &Vector, allowed: f64, results: &mut Results) -> Result<()> {
    course.moderate(MODERATION)?;
    let (count, time) = (delivered(course)?, course.cpu_time()?);
    let flood = Flood::saturate(&course.front, vector)?;
    thread::sleep(WINDOW);
    flood.stop()?;
    thread::sleep(SETTLING);
    let (judged, time) = ((delivered(course)? - count) as f64 / allowed, course.cpu_time()? - time);
    results.rates_pps.push(judged / time.as_secs_f64());
    results.busy.push(time.div_duration_f64(WINDOW).min(1.0));
    course.moderate(Duration::ZERO)
}

fn pace(course: &Course, vector: &Vector, results: &mut Results) -> Result<()> {
    let before = delivered(course)?;
    let flood = Flood::start(&course.front, std::slice::from_ref(vector), WINDOW)?;
    results.offered += course.probes.send_for(WINDOW, vector.packet_bytes - IP_AND_UDP_BYTES)?;
    thread::sleep(SETTLING);
    results.offered += flood.offered_packets();
    flood.stop()?;
    results.delivered += delivered(course)? - before;
    results.delays.extend(course.probes.delays()?);
    Ok(())
}

/// A contestant that lets blocked packets through, or drops others, is quick for the wrong reason.
fn check_rules(course: &Course) -> Result<()> {
    const LEAST_SHARE: f64 = 0.98;
    for (sources, passes) in [(ALLOWED, true), (0..BLOCKED, course.contestant == Contestant::Forwarder)] {
        let slow = Vector { rate_bps: 8 * 60 * 25_000, ..vector(course, FRAME_BYTES[0], sources.clone()) };
        let measure = || -> Result<f64> {
            let mut results = Results::default();
            pace(course, &slow, &mut results)?;
            let probes = results.delays.len() as f64;
            Ok((results.delivered as f64 - probes) / (results.offered as f64 - probes))
        };
        let mut share = measure()?;
        // A stall of the machine loses packets whatever the rules are.
        for _ in 0..4 {
            share = if passes && share < LEAST_SHARE { measure()? } else { share };
        }
        let name = course.contestant.name();
        ensure!(
            if passes { share >= LEAST_SHARE } else { share < 0.005 },
            "{name} passed {share:.3} of the sources {sources:?}"
        );
    }
    Ok(())
}

fn delivered(course: &Course) -> Result<u64> {
    course.back.far.counter("rx_packets")
}
