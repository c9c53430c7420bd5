use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use weir_node::replay::{self, Options};

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pcap or pcapng file, gzipped or not, or - for standard input
    capture: PathBuf,

    /// Alone, run only the filter, for every destination. With --config, replace each tenant's rules
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,

    /// Run the filter, admission, the channels and the policy of this configuration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Run only the filter of the contract in this tenant's file, with its secret key
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rules", "config"])]
    contract: Option<PathBuf>,

    /// Write each packet's verdict as CSV
    #[arg(long, value_name = "FILE")]
    verdicts: Option<PathBuf>,

    /// Write the forwarded packets as a capture
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
}

pub(crate) fn run(args: &Args, json: bool) -> Result<ExitCode> {
    let options = Options {
        capture: &args.capture,
        rules: args.rules.as_deref(),
        config: args.config.as_deref(),
        contract: args.contract.as_deref(),
        verdicts: args.verdicts.as_deref(),
        write: args.write.as_deref(),
    };
    let tally = replay::run(&options, output::warn)?;
    output::print(&tally, &tally, json)
}
