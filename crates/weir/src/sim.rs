//! `weir sim`: plays a scenario in the simulator.

use std::fmt::Display;
use std::fs;
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_sim::scenario::BUILT_IN;
use weir_sim::{Report, Run, Scenario, assayer, play_all};
use weir_text::{decode, quote};

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A scenario file, or the built-in `flowpolice` or `assayer`
    scenario: PathBuf,

    /// The same seed gives the same output
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Play only the runs that have all of these names, as in remote/flat. May be repeated
    #[arg(long, value_name = "NAMES")]
    only: Vec<String>,

    /// Also report each second of each run
    #[arg(long)]
    series: bool,

    /// Write SVG plots, and report.json with all details, to this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,

    /// How many runs are played at once [default: the number of CPUs]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,

    /// Exit with status 1 unless the first defence meets every figure's target
    #[arg(long)]
    check: bool,

    /// Print the scenario's file, to start one's own from, and play nothing
    #[arg(long, conflicts_with_all = ["only", "series", "out", "check"])]
    print: bool,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<ExitCode> {
    if args.scenario.as_os_str().eq_ignore_ascii_case(assayer::NAME) {
        return run_assayer(args, json);
    }
    let (name, bytes) = read(&args.scenario)?;
    let scenario = Scenario::parse(&name, bytes.clone())?;
    if args.print {
        let text = decode(bytes);
        return output::print(&serde_json::json!({ "scenario": name, "text": text }), &text, json);
    }
    let runs = choose(&scenario, &args.only)?;
    make_folder(args)?;
    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = args.threads.map_or(cpus, usize::from);
    let outcomes =
        play_all(&runs, args.seed, threads, |done, run| show_progress((done, runs.len()), "runs", run))?;
    let mut report = Report::new(&name, &scenario, args.seed, outcomes);
    if let Some(folder) = &args.out {
        write(folder, report.plots(&scenario)?, &report)?;
    }
    if !args.series {
        report.forget_seconds();
    }
    output::print(&report, &report, json)?;
    let unmet = if args.check { report.unmet(&scenario) } else { Vec::new() };
    unmet.iter().for_each(|figure| output::say(format_args!("{figure} has not met its target")));
    Ok(if unmet.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_assayer(args: &Args, json: bool) -> Result<ExitCode> {
    let others = [
        ("--only", !args.only.is_empty()),
        ("--series", args.series),
        ("--threads", args.threads.is_some()),
        ("--check", args.check),
        ("--print", args.print),
    ];
    for (flag, is_given) in others {
        ensure!(!is_given, "{flag} does not apply to `assayer`, which takes only --seed, --out and --json");
    }
    make_folder(args)?;
    let progress = |done, all, load| show_progress((done, all), "trials", load);
    let report = assayer::play(assayer::Size::PAPER, args.seed, progress)?;
    if let Some(folder) = &args.out {
        write(folder, vec![("assayer.svg".into(), report.to_svg()?)], &report)?;
    }
    output::print(&report, &report, json)
}

fn make_folder(args: &Args) -> Result<()> {
    let Some(folder) = &args.out else { return Ok(()) };
    fs::create_dir_all(folder).with_context(|| format!("--out: cannot make {}", folder.display()))
}

fn write(folder: &Path, plots: Vec<(String, String)>, report: &impl Serialize) -> Result<()> {
    for (name, text) in plots.into_iter().chain([("report.json".into(), serde_json::to_string(report)?)]) {
        let file = folder.join(name);
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

/// A built-in name comes first. `./flowpolice` is a file.
fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    if let Some((name, text)) = BUILT_IN.iter().find(|(name, _)| path.as_os_str().eq_ignore_ascii_case(name))
    {
        return Ok((name.to_string(), text.as_bytes().into()));
    }
    let read = weir_text::input::file(path, Scenario::MAX_BYTES as u64);
    let built_in = [&BUILT_IN.map(|(name, _)| name)[..], &[assayer::NAME]].concat().join(", ");
    let bytes = read.with_context(|| {
        format!("{} is neither built in ({built_in}) nor a readable file", path.display())
    })?;
    Ok((path.display().to_string(), bytes))
}

fn choose<'a>(scenario: &'a Scenario, patterns: &[String]) -> Result<Vec<Run<'a>>> {
    let mut runs = scenario.runs();
    for pattern in patterns {
        let is_used = runs.iter().any(|run| run.matches(pattern));
        ensure!(is_used, "--only: no run has the names {}; the first is {}", quote(pattern), runs[0]);
    }
    runs.retain(|run| patterns.is_empty() || patterns.iter().any(|pattern| run.matches(pattern)));
    Ok(runs)
}

fn show_progress((done, all): (usize, usize), unit: &str, last: impl Display) {
    // On a terminal, each line takes the place of the one before.
    if done > 1 && io::stderr().is_terminal() {
        io::Write::write_all(&mut io::stderr(), b"\x1b[F\x1b[K").ok();
    }
    output::say(format_args!("{done} of {all} {unit}: {last}"));
}
