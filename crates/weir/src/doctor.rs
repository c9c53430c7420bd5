//! `weir doctor`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use weir_node::doctor::{self, Level};

use crate::output;

pub(crate) fn run(config: Option<&Path>, json: bool) -> Result<ExitCode> {
    let report = doctor::examine(config)?;
    output::print(&report, &report, json)?;
    Ok(if report.count(Level::Failure) == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
