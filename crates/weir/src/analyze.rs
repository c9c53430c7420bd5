//! `weir analyze`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use weir_detect::{AllowList, Capture, Caution};
use weir_filter::PrefixSet;
use weir_io::capture::Reader;
use weir_wire::Prefix;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pcap or pcapng file, gzipped or not, or - for standard input
    capture: PathBuf,

    /// A capture of normal traffic, best to the same addresses, which the rules must spare
    #[arg(long, value_name = "CAPTURE")]
    baseline: Option<PathBuf>,

    /// Also write a report with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Sources that are never dropped
    #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
    allow: Vec<Prefix>,

    /// The most rules to write
    #[arg(long, value_name = "N", default_value_t = Caution::default().max_rules as u8, value_parser = clap::value_parser!(u8).range(1..=32))]
    max_rules: u8,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<ExitCode> {
    let inputs = args.baseline.iter().chain([&args.capture]);
    ensure!(!output::would_overwrite(args.html.as_deref(), inputs), "--html would overwrite a capture");
    let (capture, baseline) = (read(&args.capture)?, args.baseline.as_deref().map(read).transpose()?);
    let allowed = AllowList { sources: PrefixSet::new(args.allow.clone()), ..AllowList::default() };
    let caution = Caution { max_rules: args.max_rules.into(), ..Caution::default() };
    let report = weir_detect::analyze(
        &args.capture.display().to_string(),
        &capture,
        baseline.as_ref(),
        &allowed,
        caution,
    );
    output::write(args.html.as_deref(), || report.to_html())?;
    output::print(&report, &report.to_rules(), json)
}

fn read(path: &Path) -> Result<Capture> {
    let (mut reader, mut capture, mut malformed) = (Reader::open(path)?, Capture::default(), 0u64);
    while let Some(record) = reader.read()? {
        match weir_wire::parse_captured(record.link, record.bytes, record.wire_len as usize) {
            Ok(headers) => headers.iter().for_each(|headers| capture.add(record.time, headers)),
            Err(_) => malformed += 1,
        }
    }
    if malformed > 0 {
        output::warn(&format_args!(
            "{}: {malformed} packets are malformed, and a gate drops those without a rule",
            path.display()
        ));
    }
    reader.warning().inspect(output::warn);
    Ok(capture)
}
