use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

/// Prints a command's result. A reader that has gone away, as `head` does, is no error.
pub(crate) fn print(value: &impl Serialize, text: &impl Display, json: bool) -> Result<ExitCode> {
    let written = match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(value)?),
        false => write!(io::stdout(), "{text}"),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub(crate) fn would_overwrite<'a>(
    file: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> bool {
    let Some(Ok(file)) = file.map(Path::canonicalize) else { return false };
    inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == file))
}

/// Writes a plot or a report, if a file was named for it.
pub(crate) fn write(file: Option<&Path>, draw: impl FnOnce() -> Result<String>) -> Result<()> {
    let Some(file) = file else { return Ok(()) };
    std::fs::write(file, draw()?).with_context(|| format!("cannot write {}", file.display()))
}

pub(crate) fn warn(warning: &impl Display) {
    say(format_args!("warning: {warning}"));
}

pub(crate) fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
