//! `weir agent`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use weir_agent::{Config, Settings};

use crate::{log, output};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Run the agent until it is told to stop
    Run {
        config: PathBuf,
        #[command(flatten)]
        log: log::Args,
    },
    /// Validate an agent's configuration and its list
    Check { config: PathBuf },
}

pub(crate) fn run(config: &Path, json: bool) -> Result<ExitCode> {
    let summary = weir_agent::run(&Config::load(config)?)?;
    output::print(&summary, &summary, json)
}

pub(crate) fn check(config: &Path, json: bool) -> Result<ExitCode> {
    let Settings { protected, served, .. } = Config::load(config)?.settings;
    let (protected, served) = (protected.len(), served.len());
    let text =
        format!("{} is valid: prefixes to send to {protected}, to receive at {served}\n", config.display());
    output::print(&json!({ "protected": protected, "served": served }), &text, json)
}
