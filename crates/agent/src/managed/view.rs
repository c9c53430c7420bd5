//! What a managed host's users can see of its agent.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_chain::{Edition, Outline};
use weir_hub::protocol::{PublicKey, Standing};
use weir_hub::status::{self, Counters};

/// Any user of the host can reach an abstract socket.
const SOCKET: &str = "weir/agent/status";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub hub: SocketAddr,
    pub key: PublicKey,
    pub addresses: Vec<IpAddr>,
    /// `None` while the hub is silent.
    pub standing: Option<Standing>,
    pub integrity_only: bool,
    pub edition: Option<Edition>,
    /// The hub's newest.
    pub announced: Option<Edition>,
    pub chain: Outline,
    pub key_log: Option<PathBuf>,
    /// The connections whose keys are held.
    pub tls_keys: usize,
    pub alerts: u64,
    #[serde(flatten)]
    pub counters: Counters,
}

impl View {
    /// Asks this host's agent.
    pub fn ask() -> Result<Self> {
        let socket = UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(SOCKET)?);
        status::ask(socket.context("no agent with a [hub] runs on this host")?)
    }

    pub(super) fn listen() -> Result<UnixListener> {
        UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(SOCKET)?)
            .context("the status socket is taken")
    }

    pub(super) fn is_behind(&self) -> bool {
        self.edition != self.announced
    }

    pub(super) fn tls(&self) -> String {
        match (self.chain.decrypts_tls, &self.key_log) {
            (true, Some(log)) => format!("ON, for applications with SSLKEYLOGFILE={}", log.display()),
            (true, None) => "off: the chain asks for keys, and this host's file has no `key_log`".into(),
            (false, _) => "off".into(),
        }
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protection = if self.integrity_only { "integrity only, NOT encrypted" } else { "encrypted" };
        writeln!(
            f,
            "Hub             {}, {}",
            self.hub,
            if self.standing.is_some() { protection } else { "silent" }
        )?;
        writeln!(
            f,
            "Addresses       {}",
            Vec::from_iter(self.addresses.iter().map(IpAddr::to_string)).join(", ")
        )?;
        match &self.edition {
            Some(Edition { serial, .. }) => {
                let standing = self.standing.map(|it| format!(" ({it})")).unwrap_or_default();
                writeln!(f, "Chain           {serial}{standing}: {}", self.chain.functions.join(", "))?;
            }
            None => writeln!(f, "Chain           none, so nothing passes")?,
        }
        writeln!(f, "TLS inspection  {}", self.tls())?;
        writeln!(f, "Alerts          {}\n", self.alerts)?;
        self.counters.fmt(f)
    }
}
