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
    let Config { settings: Settings { protected, served, .. }, tenants, .. } = Config::load(config)?;
    let (protected, served, tenants) = (protected.len(), served.len(), tenants.len());
    let marks = if tenants > 0 { format!("; tenants to mark for {tenants}") } else { String::new() };
    let text = format!(
        "{} is valid: prefixes to send to {protected}, to receive at {served}{marks}\n",
        config.display()
    );
    output::print(&json!({ "protected": protected, "served": served, "tenants": tenants }), &text, json)
}
