//! `weir protect`: the configuration with which one server protects itself.

mod management;
mod sockets;

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub(crate) use management::complete;
use weir_io::ports::{self, Management, Mode, PortSpec, Survey};
use weir_setup::is_interface_name;
use weir_text::quote;

use crate::config::MAX_WRITTEN_MANAGEMENT;

const FOLDER: &str = "/run/weir-protect";
/// No more than the interface's speed can arrive, so that rate would never count as exceeded. A host pays by the packet,
/// and these two stand for what one worker can hand on.
const WORKER_BPS: u64 = 1_000_000_000;
const PACKET_COST: &str =
    "\n# A host pays for each packet, so each counts as this much longer.\nframing = \"1000B\"";
/// Each has some 50 MB of frames.
const MOST_DEFAULT_WORKERS: usize = 8;

pub struct Protection {
    pub interfaces: Vec<String>,
    pub link_bps: Option<u64>,
    pub management: Vec<Management>,
    pub rules: Option<PathBuf>,
    pub enforces: bool,
}

/// While this lasts, no other process replaces the file.
pub struct Written {
    pub path: PathBuf,
    _lock: File,
}

impl Protection {
    /// Looks at the machine, and changes nothing.
    pub fn configuration(&self) -> Result<String> {
        let workers = self.check_interfaces()?.min(MOST_DEFAULT_WORKERS);
        let ports = management::found().into_iter().filter(|found| !found.names_source());
        let mut management: Vec<_> = ports.chain(self.management.iter().copied()).collect();
        management.sort_unstable();
        management.dedup();
        ensure!(
            management.len() <= MAX_WRITTEN_MANAGEMENT,
            "--management: at most {MAX_WRITTEN_MANAGEMENT} entries are possible"
        );
        let rules = match &self.rules {
            Some(path) => {
                crate::files::compile_rules(path)?;
                format!("rules = {}", string(std::path::absolute(path)?.display()))
            }
            None => "# rules = \"host.rules\"".into(),
        };
        Ok(format!(
            include_str!("template.toml"),
            front = list(&self.interfaces),
            workers = workers,
            management = list(&management),
            link = rate(self.link_bps.unwrap_or(workers as u64 * WORKER_BPS)),
            framing = if self.link_bps.is_none() { PACKET_COST } else { "" },
            monitor = !self.enforces,
            rules = rules,
        ))
    }

    /// Puts the configuration where the daemon reads it, and reads it again at a reload. What an earlier run was told
    /// goes, so the command line alone says how this one starts, and a restart ends any mistake.
    pub fn write(&self) -> Result<Written> {
        let (text, first) = (self.configuration()?, self.interfaces.first().context("name an interface")?);
        let path = Path::new(FOLDER).join(format!("{first}.toml"));
        let opened = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(FOLDER)
            .and_then(|()| OpenOptions::new().create(true).append(true).open(&path));
        let mut file =
            opened.with_context(|| format!("cannot write {}; run this as root", path.display()))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => anyhow!("another `weir protect` runs on {first}; stop it first"),
            TryLockError::Error(error) => error.into(),
        })?;
        let written = file.set_len(0).and_then(|()| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        let state = crate::config::state_of(&path)?;
        if state.exists() {
            std::fs::remove_file(&state).with_context(|| format!("cannot remove {}", state.display()))?;
        }
        Ok(Written { path, _lock: file })
    }

    /// Returns the number of workers that their queues ask for.
    fn check_interfaces(&self) -> Result<usize> {
        if let Some(name) = self.interfaces.iter().find(|name| !is_interface_name(name)) {
            bail!("{} cannot be an interface's name", quote(name));
        }
        let specs: Vec<_> = self
            .interfaces
            .iter()
            .map(|name| PortSpec { name: name.clone(), front: true, peer: None })
            .collect();
        for port in ports::survey(&specs)? {
            let Survey { name, driver, xdp_obstacles, .. } = port?;
            ensure!(
                driver.as_deref() != Some("bridge"),
                "{name} is a bridge; name its member that leads outside (see `ip link show master {name}`)"
            );
            xdp_obstacles.first().map_or(Ok(()), |obstacle| Err(anyhow!("{obstacle}")))?;
        }
        Ok(ports::default_workers(&specs, Mode::Xdp)?)
    }
}

fn rate(bps: u64) -> String {
    let units = [(1_000_000_000, "gbit"), (1_000_000, "mbit"), (1_000, "kbit")];
    let (size, unit) = units.into_iter().find(|(size, _)| bps.is_multiple_of(*size)).unwrap_or((1, "bit"));
    format!("{}{unit}", bps / size)
}

/// JSON's escapes are also TOML's.
fn string(text: impl ToString) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}

fn list(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(|item| string(item.to_string())).collect::<Vec<_>>().join(", "))
}
