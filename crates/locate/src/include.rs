//! The file that the tenant's bird.conf includes. Only numbers and parsed prefixes get into it.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_wire::Prefix;

use crate::Asn;

pub(crate) const FUNCTION: &str = "weir_avoid";
const HEADING: &str = "# Written by `weir audit locate`.";
const MAX_BYTES: u64 = 4096;

pub struct Include {
    path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Missing,
    Neutral,
    Poisoned,
}

impl Include {
    pub fn new(path: &Path) -> Result<Self> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        // BIRD has no escapes there, and expands wildcards.
        let is_plain = |text: &str| !text.contains(|c: char| c.is_control() || "\"\\*?[".contains(c));
        ensure!(
            path.to_str().is_some_and(is_plain),
            "BIRD cannot include {}: its name must be UTF-8, without control characters or any of \"\\*?[",
            weir_text::quote(&path.to_string_lossy())
        );
        Ok(Self { path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What bird.conf needs.
    pub fn snippet(&self) -> String {
        format!(
            "include \"{}\";\n\n# In each session with another AS, before the filter accepts:\n\
             # export filter {{ {FUNCTION}(); ... }};\n",
            self.path.display()
        )
    }

    /// Holds the folder, since the file itself is replaced.
    pub(crate) fn lock(&self) -> Result<File> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let lock = File::open(folder).with_context(|| folder.display().to_string())?;
        let is_free = lock.try_lock().is_ok();
        ensure!(is_free, "another `weir audit locate` is running in {}: stop it first", folder.display());
        Ok(lock)
    }

    /// Fails if the file is someone else's.
    pub(crate) fn content(&self) -> Result<Content> {
        let read = || {
            let metadata = match self.path.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Content::Missing),
                metadata => metadata?,
            };
            ensure!(metadata.is_file(), "not a regular file");
            let mut bytes = Vec::new();
            File::open(&self.path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
            let text = weir_text::decode(bytes);
            let is_own = text.starts_with(HEADING) || metadata.len() == 0;
            ensure!(is_own, "`weir audit locate` did not write this file, and has left it as it is");
            Ok(if text.contains("prepend") { Content::Poisoned } else { Content::Neutral })
        };
        read().with_context(|| self.path.display().to_string())
    }

    pub(crate) fn write_neutral(&self) -> Result<()> {
        self.write("")
    }

    /// BIRD puts the origin in front once more as it sends the route.
    pub(crate) fn write_poisoned(&self, prefixes: &[Prefix], origin: Asn, avoided: Asn) -> Result<()> {
        let action = format!("bgp_path.prepend({}); bgp_path.prepend({});", origin.0, avoided.0);
        let line = |prefix| format!("    if net = {prefix} then {{ {action} }}\n");
        self.write(&prefixes.iter().map(line).collect::<String>())
    }

    fn write(&self, body: &str) -> Result<()> {
        // No wildcard includes a hidden file.
        let draft = self.path.with_file_name(".weir-avoid.new");
        let replace = || {
            fs::write(&draft, format!("{HEADING}\nfunction {FUNCTION}()\n{{\n{body}}}\n"))?;
            fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &self.path)
        };
        replace().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
