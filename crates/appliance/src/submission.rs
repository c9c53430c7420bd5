//! What the owner sends: tenants with their rules, policies and programs.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use weir_attest::channel::Channel;
use weir_attest::files::{self, Version};
use weir_attest::{Base64, Error};
use weir_text::quote;

use crate::settings::diagnose;

/// A gate with large tables takes minutes to start.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);
pub(crate) const CONFIG: &str = "weir.toml";

/// The others are the host's, or name files to write and programs to run.
const SECTIONS: [&str; 5] = ["version", "tenant", "programs", "admission", "dscp"];
const MAX_FILES: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    version: Version,
    config: String,
    /// By the names that the configuration uses.
    pub(crate) files: BTreeMap<PathBuf, Base64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    /// If not, the gate runs as it did before.
    pub running: bool,
    /// What the gate said as it started, or why it did not.
    pub detail: String,
}

impl Submission {
    /// `names` are relative to the configuration.
    pub fn read(config: &Path, names: &[PathBuf]) -> Result<Self> {
        let read =
            |name: &PathBuf| Ok((name.clone(), Base64(files::read(&config.with_file_name("").join(name))?)));
        let files = names.iter().map(read).collect::<Result<_, Error>>()?;
        let submission = Self { version: Version, config: weir_text::decode(files::read(config)?), files };
        submission.checked_config(&config.display().to_string()).map(|_| submission)
    }

    /// Nothing is sent to an appliance that has another owner.
    pub fn send(&self, channel: &mut Channel) -> Result<Answer, Error> {
        channel.finish_within(PATIENCE);
        if !channel.receive::<bool>(files::MAX_BYTES)? {
            return Ok(Answer { running: false, detail: "the appliance has another owner".into() });
        }
        channel.send(self)?;
        channel.receive(files::MAX_BYTES)
    }

    /// Whoever could run native code here could have the TPM attest anything, so not even the owner may.
    pub(crate) fn checked_config(&self, name: &str) -> Result<String> {
        ensure!(self.files.len() <= MAX_FILES, "there are over {MAX_FILES} files");
        for file in self.files.keys() {
            let is_below = file.components().all(|part| matches!(part, Component::Normal(_)));
            let is_own = file.to_string_lossy().starts_with(CONFIG);
            let shown = quote(&file.to_string_lossy());
            ensure!(
                is_below && !is_own,
                "{shown} must lie below the configuration, and not begin with {CONFIG}"
            );
        }
        // The gate must parse the very text that was checked.
        let text = weir_text::decode(self.config.clone().into());
        let root: Table = toml::from_str(&text).map_err(|error| diagnose(name, &text, &error))?;
        for (key, value) in &root {
            let is_allowed = SECTIONS.contains(&usual(key).as_str());
            ensure!(
                is_allowed,
                "{name}: an appliance takes only {}, and not {}",
                SECTIONS.join(", "),
                quote(key)
            );
            ensure!(
                usual(key) != "tenant" || value.as_array().is_some_and(|all| all.iter().all(has_no_dialect)),
                "{name}: each tenant must be a table without policy_dialect, since an appliance allows no FFI"
            );
        }
        Ok(text)
    }
}

/// The gate would also take a list for a table, with the values in the order of its keys.
fn has_no_dialect(tenant: &Value) -> bool {
    tenant.as_table().is_some_and(|table| table.keys().all(|key| usual(key) != "policy_dialect"))
}

fn usual(key: &str) -> String {
    key.to_ascii_lowercase().replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(config: &str, files: &[&str]) -> Result<String> {
        let files = files.iter().map(|name| (name.into(), Base64::default())).collect();
        Submission { version: Version, config: config.into(), files }.checked_config(CONFIG)
    }

    #[test]
    fn tenants_and_their_files_are_taken() {
        let config = "[Admission]\r\nflows = 1\r\n[[tenant]]\r\nrules = \"lists/a\"\r\n";
        assert_eq!(check(config, &["lists/a"]).unwrap(), config.replace('\r', ""));
    }

    #[test]
    fn ffi_is_refused_however_it_is_spelled() {
        for config in [
            "[[tenant]]\n[[tenant]]\npolicy_dialect = \"gatekeeper\"",
            "[[TENANT]]\n\"Policy-\\u0044ialect\" = \"gatekeeper\"",
            "[[tenant]]\n# a comment\rpolicy_dialect = \"gatekeeper\"",
            "[[tenant]]\n\"policy_\u{feff}dialect\" = \"gatekeeper\"",
            "tenant = [{ policy_dialect = \"gatekeeper\" }]",
            "tenant = [[\"name\", \"gatekeeper\"]]",
        ] {
            assert!(check(config, &[]).unwrap_err().to_string().contains("no FFI"), "{config}");
        }
    }

    #[test]
    fn nothing_is_written_beyond_the_submissions_folder_or_into_the_hosts_part() {
        for config in ["[network]", "control.state = \"/usr/bin/weir\"", "[BGP]", "role = \"grantor\""] {
            assert!(check(config, &[]).unwrap_err().to_string().contains("takes only"), "{config}");
        }
        for file in ["/usr/bin/weir", "../x", "a/../../x", "weir.toml", "./weir.toml", "weir.toml.state"] {
            assert!(check("", &[file]).unwrap_err().to_string().contains("must lie below"), "{file}");
        }
        assert!(check("\na = \"\"\"", &[]).unwrap_err().to_string().starts_with("weir.toml:2:"));
    }
}
