//! A host whose agent has a hub.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::patience::wait_until;
use crate::shell::Shell;
use crate::{Family, Host, Process};

pub(crate) struct Managed {
    pub host: Host,
    pub process: Process,
    weir: PathBuf,
}

impl Managed {
    pub(crate) const KEY_LOG: &str = "tls-keys";

    pub(super) fn new(weir: &Path, host: &Host, process: Process) -> Self {
        Self { host: host.clone(), process, weir: weir.into() }
    }

    pub(crate) fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&Shell { weir: &self.weir, host: &self.host }.run("agent status --json")?)?)
    }

    /// Waits until the hub has taken its word for that. Returns the milliseconds to open, build and swap the chain.
    pub(crate) fn runs(&mut self, serial: u64) -> Result<[f64; 3]> {
        let start = format!("runs chain {serial}: ");
        let times = self.process.wait_for_line(&start, |_, line| {
            let numbers = line.split_once(&start)?.1.split(' ').filter_map(|word| word.parse().ok());
            numbers.collect::<Vec<_>>().try_into().ok()
        })?;
        wait_until("the hub takes the chain", || Ok(self.status()?["standing"] == "current"))?;
        Ok(times)
    }

    pub(crate) fn address(&self, family: Family) -> Result<IpAddr> {
        let addresses: Vec<IpAddr> = serde_json::from_value(self.status()?["addresses"].take())?;
        addresses.get(family as usize).copied().context("the agent has no address")
    }

    /// That of the capsule, which moves all packets.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        self.process.children_cpu_time()
    }
}
