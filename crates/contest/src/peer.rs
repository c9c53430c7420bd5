//! Compiles a peer in `benches` for this processor.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches");

pub(crate) struct Compiled(TempDir);

impl Compiled {
    /// `library` is as `pkg-config` knows it, and Debian's package has the same name with `-dev`.
    pub(crate) fn new(folder: &str, files: &[&str], library: &str, options: &[&str]) -> Result<Self> {
        let flags = Command::new("pkg-config").args(["--cflags", "--libs", library]).output();
        let flags = flags.ok().filter(|flags| flags.status.success());
        let flags =
            flags.with_context(|| format!("a peer needs the packages {library}-dev and pkg-config"))?;
        let compiled = Self(TempDir::new()?);
        let status = Command::new("cc")
            .args(["-O3", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-o"])
            .arg(compiled.path())
            .args(files.iter().map(|file| Path::new(SOURCES).join(folder).join(file)))
            .args(String::from_utf8(flags.stdout)?.split_whitespace())
            .arg("-march=native")
            .args(options)
            .status()
            .context("cannot run cc")?;
        ensure!(status.success(), "the peer in benches/{folder} does not compile");
        Ok(compiled)
    }

    /// It goes with the program, and has room for the peer's files.
    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder().join("peer")
    }
}
