//! `weir protect`: one server protects itself.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;
use weir_io::ports::Management;
use weir_node::protect::Protection;

use crate::{log, output};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Where the server's traffic arrives; for a bond, its members
    #[arg(value_name = "INTERFACE", required = true)]
    interfaces: Vec<String>,

    /// Drop from the start, and do not wait for `weir ctl monitor off`
    #[arg(long)]
    enforce: bool,

    /// What the server can take [default: 116,000 small or 50,000 full packets a second for each queue]
    #[arg(long, value_name = "RATE", value_parser = link_bps)]
    link: Option<u64>,

    /// More that is never dropped: tcp/8006, udp/1194, 198.51.100.0/24 or "tcp/8006 from 2001:db8::1"
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    management: Vec<Management>,

    /// A rules file
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,

    /// Print the configuration for `weir run`, and change nothing
    #[arg(long)]
    print_config: bool,

    #[command(flatten)]
    log: log::Args,
}

pub(crate) fn run(args: Args, json: bool) -> Result<ExitCode> {
    let Args { interfaces, enforce, link, management, rules, print_config, log } = args;
    let protection = Protection { interfaces, link_bps: link, management, rules, enforces: enforce };
    if print_config {
        let config = protection.configuration()?;
        return output::print(&json!({ "config": config }), &config, json);
    }
    crate::with_log(log, |log, set_level| {
        let written = protection.write()?;
        tracing::info!("configuration in {}", written.path.display());
        crate::run(&written.path, log, set_level, json)
    })
}

fn link_bps(text: &str) -> Result<u64> {
    let bps = weir_text::units::bits_per_second(text)?;
    ensure!((1_000..=10_000_000_000_000).contains(&bps), "choose 1kbit to 10tbit");
    Ok(bps)
}
