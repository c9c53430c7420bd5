//! `weir agent` on a lab host.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::Shell;
use crate::{Family, Host, Network, Process};

const SEEDS_NAME: &str = "seeds.example.com";

#[derive(Debug)]
pub struct Agent {
    pub process: Process,
}

impl Agent {
    /// The receiver's list of senders, which starts empty.
    pub const WITHHELD_FILE: &str = "withheld.txt";

    /// Sends to `network` with the shim. With a server from [`Self::serve_seeds`], it waits for a seed.
    pub fn sender(weir: &Path, host: &Host, network: Network, seeds: Option<IpAddr>) -> Result<Self> {
        let lookup = seeds.map(|server| format!("seeds = \"{SEEDS_NAME}\"\nresolver = \"{server}\"\n"));
        let table = format!("[[protected]]\nprefixes = {}\n{}", list(network), lookup.unwrap_or_default());
        let mut agent = Self::start(weir, host, &table)?;
        if seeds.is_some() {
            agent.process.wait_for(&["has seed"])?;
        }
        Ok(agent)
    }

    /// Answers the shim at the host's addresses in `network`.
    pub fn receiver(weir: &Path, host: &Host, network: Network) -> Result<Self> {
        host.write(Self::WITHHELD_FILE, b"")?;
        let table =
            format!("[receiver]\naddresses = {}\nwithheld = \"{}\"\n", list(network), Self::WITHHELD_FILE);
        Self::start(weir, host, &table)
    }

    /// Runs `weir seeds` on a host that has the key.
    pub fn serve_seeds(weir: &Path, host: &Host, key_file: &str, address: IpAddr) -> Result<Process> {
        let arguments =
            format!("seeds {key_file} {SEEDS_NAME} --serve {address} --server-name ns.example.com");
        let mut server = Shell { weir, host }.spawn(&arguments)?;
        server.wait_for(&["serving"])?;
        Ok(server)
    }

    /// Waits for a new token. Returns the client's id, and the milliseconds that it took to get.
    pub fn token(&mut self) -> Result<(String, f64)> {
        self.process.wait_for_line("a token", |_, line| {
            let mut words = line.split_once("token for client ")?.1.split(' ');
            Some((words.next()?.to_owned(), words.nth(1)?.parse().ok()?))
        })
    }

    /// Returns its counters.
    pub fn stop(self) -> Result<BTreeMap<String, u64>> {
        let output = self.process.stop()?;
        serde_json::from_str(&output).with_context(|| format!("cannot read the agent's counters: {output}"))
    }

    pub(crate) fn start(weir: &Path, host: &Host, tables: &str) -> Result<Self> {
        let mut process = Self::spawn(weir, host, tables)?;
        process.wait_for(&["ready"])?;
        Ok(Self { process })
    }

    pub(crate) fn spawn(weir: &Path, host: &Host, tables: &str) -> Result<Process> {
        host.write("agent.toml", format!("version = 1\n{tables}").as_bytes())?;
        Shell { weir, host }.spawn("agent run agent.toml --json")
    }
}

fn list(network: Network) -> String {
    format!("{:?}", Family::BOTH.map(|family| network.prefix(family)))
}
