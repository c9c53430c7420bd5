//! Unmodified `wireguard-go`, set up with `wg`.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};

use crate::patience::wait_until;
use crate::{Family, Host, Network, Process};

/// As a hub gives its agents.
const MTU: u16 = 1392;

pub(crate) struct WireGuard {
    pub host: Host,
    pub address: IpAddr,
    /// The public one.
    pub key: String,
    pub process: Process,
}

pub(crate) struct Peer<'a> {
    pub key: &'a str,
    pub endpoint: Option<SocketAddr>,
    pub networks: &'a [Network],
}

impl WireGuard {
    pub(crate) const PORT: u16 = 51_820;

    pub(crate) fn start(host: &Host, address: IpAddr) -> Result<Self> {
        let mut process =
            Process::spawn("wireguard-go", host.command("wireguard-go").args(["--foreground", "wg0"]))
                .context("this scenario needs the packages wireguard-go and wireguard-tools")?;
        wait_until("wireguard-go is up", || {
            process.ensure_running()?;
            host.enter(|| Ok(fs::exists("/var/run/wireguard/wg0.sock")?))
        })?;
        host.write("wg.key", host.run("wg genkey")?.as_bytes())?;
        host.run(&format!("wg set wg0 private-key wg.key listen-port {}", Self::PORT))?;
        host.run(&format!("ip link set dev wg0 mtu {MTU} txqueuelen 1000 up"))?;
        host.run(&format!("ip address add {address} dev wg0"))?;
        let key = host.run("wg show wg0 public-key")?.trim().to_owned();
        Ok(Self { host: host.clone(), address, key, process })
    }

    pub(crate) fn join(&self, &Peer { key, endpoint, networks }: &Peer) -> Result<()> {
        let family = if self.address.is_ipv4() { Family::V4 } else { Family::V6 };
        let prefixes: Vec<_> = networks.iter().map(|network| network.prefix(family)).collect();
        let endpoint = endpoint.map(|address| format!("endpoint {address}")).unwrap_or_default();
        self.host.run(&format!("wg set wg0 peer {key} {endpoint} allowed-ips {}", prefixes.join(",")))?;
        prefixes
            .iter()
            .try_for_each(|prefix| self.host.run(&format!("ip route replace {prefix} dev wg0")).map(drop))
    }

    pub(crate) fn has_shaken_hands(&self) -> Result<bool> {
        Ok(!self.host.run("wg show wg0 latest-handshakes")?.trim().ends_with("\t0"))
    }
}
