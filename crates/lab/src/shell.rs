//! The program `weir` on a lab host, as an operator would type it there.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use crate::{Host, Process};

/// Arguments are split at white space, and name the host's files without a folder.
#[derive(Clone, Copy)]
pub(crate) struct Shell<'a> {
    pub weir: &'a Path,
    pub host: &'a Host,
}

impl Shell<'_> {
    /// Expects success, and returns what the command printed.
    pub(crate) fn run(self, arguments: &str) -> Result<String> {
        let Output { status, stdout, stderr } = self.attempt(arguments)?;
        let [printed, complaint] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(status.success(), "{} failed: {}{}", self.name(arguments), complaint, printed.trim());
        Ok(printed.into_owned())
    }

    pub(crate) fn attempt(self, arguments: &str) -> Result<Output> {
        self.command(arguments).output().with_context(|| format!("cannot start {}", self.weir.display()))
    }

    pub(crate) fn spawn(self, arguments: &str) -> Result<Process> {
        Process::spawn(&self.name(arguments), &mut self.command(arguments))
    }

    fn command(self, arguments: &str) -> Command {
        let mut command = self.host.command(self.weir);
        command.args(arguments.split_whitespace());
        command
    }

    fn name(self, arguments: &str) -> String {
        format!("`weir {arguments}` on lab host {}", self.host.name())
    }
}
