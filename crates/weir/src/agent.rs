//! `weir agent`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use weir_agent::{Config, Settings, managed};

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
    /// Show any user of a managed host its hub, its chain, and whether TLS is inspected
    Status,
}

pub(crate) fn run(config: &Path, json: bool) -> Result<ExitCode> {
    let config = Config::load(config)?;
    if let Some(hub) = &config.hub {
        let view = managed::run(hub, &config.layout)?;
        return output::print(&view, &view, json);
    }
    let summary = weir_agent::run(&config)?;
    output::print(&summary, &summary, json)
}

pub(crate) fn status(json: bool) -> Result<ExitCode> {
    let view = managed::View::ask()?;
    output::print(&view, &view, json)
}

pub(crate) fn check(config: &Path, json: bool) -> Result<ExitCode> {
    let Config { settings: Settings { protected, served, .. }, tenants, hub, .. } = Config::load(config)?;
    if let Some(managed::Hub { address: (name, port), key_log, .. }) = hub {
        let keys = if key_log.is_some() { "with" } else { "without" };
        let text =
            format!("{} is valid: the hub {name}, port {port}, {keys} a log of TLS keys\n", config.display());
        return output::print(&json!({ "hub": name, "port": port, "key_log": key_log }), &text, json);
    }
    let (protected, served, tenants) = (protected.len(), served.len(), tenants.len());
    let marks = if tenants > 0 { format!("; tenants to mark for {tenants}") } else { String::new() };
    let text = format!(
        "{} is valid: prefixes to send to {protected}, to receive at {served}{marks}\n",
        config.display()
    );
    output::print(&json!({ "protected": protected, "served": served, "tenants": tenants }), &text, json)
}
