//! Where a command's results and remarks go.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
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

/// An error may quote a file or a peer.
pub(crate) fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", without_controls(&line.to_string()));
}

/// Carries out `--write` and `--then`.
pub(crate) fn deliver(text: &str, write: Option<&Path>, then: Option<&str>) -> Result<()> {
    if let Some(path) = write {
        replace(path, text).with_context(|| path.display().to_string())?;
    }
    if let Some([program, words @ ..]) = then.map(|line| Vec::from_iter(line.split_whitespace())).as_deref() {
        let status = Command::new(program).args(words).stdout(io::stderr()).status();
        let status = status.with_context(|| format!("cannot run {}", weir_text::quote(program)))?;
        ensure!(status.success(), "{} has failed: {status}", weir_text::quote(program));
    }
    Ok(())
}

/// A reader sees the old file or the new one, and never a part.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let new = path.with_added_extension("new");
    std::fs::write(&new, text).and_then(|()| std::fs::rename(&new, path))
}

/// For lines that someone else has written, which must not steer the terminal.
pub(crate) fn without_controls(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}
