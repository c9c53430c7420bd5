//! A site with several grantors, each on a host of its own.
//!
//! ```text
//! gate ── bottleneck ══ router ── server
//!                        ├── grantor 0
//!                        └── grantor 1
//! ```

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::config::{Config, Delivery, Interfaces, Role, Weighted};
use crate::{Daemon, Host, Link, Network, Site};

const FIRST_NETWORK: u8 = 24;
const MAX_GRANTORS: usize = 8;

/// Starts the daemons, as often as they are stopped or killed.
#[derive(Debug)]
pub struct Farm {
    /// From the router, whose end is named `grantor0` and so on, to each grantor.
    pub links: Vec<Link>,
    /// The gate's. Every grantor has the same tenant.
    pub config: Config,
    gate: Host,
    weir: PathBuf,
}

impl Farm {
    /// Gives the tenant in `config` a grantor for each weight. The host of the site's own grantor only routes.
    pub fn build(site: &Site, weir: &Path, mut config: Config, weights: &[u16]) -> Result<Self> {
        ensure!(site.design.delivery != Delivery::Direct, "grantors need a tunnel");
        ensure!(weights.len() <= MAX_GRANTORS, "a farm is limited to {MAX_GRANTORS} grantors");
        let links = (0..weights.len() as u8).map(|index| attach(site, index)).collect::<Result<Vec<_>>>()?;
        let tenant = config.tenants.first_mut().context("grantors need a tenant")?;
        let weighted = |(link, &weight): (&Link, _)| Weighted {
            address: link.far.address.ip(site.design.outer),
            weight,
        };
        (tenant.grantor, tenant.grantors) = (None, links.iter().zip(weights).map(weighted).collect());
        let hosts: Vec<_> = links.iter().map(|link| &link.far.host).chain([site.gate()]).collect();
        Daemon::share_key(weir, tenant.key_file.as_ref().context("grantors need a key")?, &hosts)?;
        Ok(Self { links, config, gate: site.gate().clone(), weir: weir.into() })
    }

    pub fn start_grantor(&self, index: usize) -> Result<Daemon> {
        let (port, mut config) = (&self.links[index].far, self.config.clone());
        config.tenants.iter_mut().for_each(|tenant| tenant.rules = None);
        let network = Interfaces { front: vec![port.name.clone()], back: Vec::new(), ..config.network };
        Daemon::start(&self.weir, &port.host, &Config { role: Role::Grantor, network, ..config })
    }

    pub fn start_gate(&self) -> Result<Daemon> {
        Daemon::start(&self.weir, &self.gate, &self.config)
    }

    /// Starts all grantors and the gate, and waits until they have shaken hands.
    pub fn start(&self) -> Result<(Daemon, Vec<Daemon>)> {
        let grantors = (0..self.links.len()).map(|index| self.start_grantor(index)).collect::<Result<_>>()?;
        let mut gate = self.start_gate()?;
        for index in 0..self.links.len() {
            gate.process.wait_for(&[&self.name(index), "answers"])?;
        }
        Ok((gate, grantors))
    }

    /// That of a grantor's link.
    pub fn network(index: u8) -> Network {
        Network::numbered(FIRST_NETWORK + index)
    }

    /// What the gate's log calls a grantor.
    pub fn name(&self, index: usize) -> String {
        format!("grantor {} ", self.config.tenants[0].grantors[index].address)
    }
}

fn attach(site: &Site, index: u8) -> Result<Link> {
    let (network, name) = (Farm::network(index), format!("grantor{index}"));
    let link = Link::new(network, (&site.narrow.far.host, &name), (&Host::new(&name)?, "eth0"))?;
    link.far.host.route(Network::ALL, link.near.address)?;
    [&site.back, &site.narrow].iter().try_for_each(|hop| hop.near.host.route(network, hop.far.address))?;
    Ok(link)
}
