//! The hosts and their links. No static route leads to the tenant before the gates.
//!
//! ```text
//! clients ── west ── router ams ─┬─ ams-1 ─┐                ┌─ server
//!           ╱ │                  └─ ams-2 ─┼─ core ══ home ─┼─ grantor-1
//!   attacker  │                            │                └─ grantor-2
//!           ╲ │                            │
//! clients ── east ── router fra ─── fra-1 ─┘
//! ```
//!
//! Replies go from the core straight to `west`. A switch joins gates, grantors, the sites' routers and etcd.

use anyhow::Result;

use crate::net::Switch;
use crate::workload::Caller;
use crate::{Address, Family, Host, Link, Network, Port};

pub(super) const TENANT: Network = Network::numbered(1);
/// By gate, its name and its site.
pub(super) const GATES: [(&str, usize); 3] = [("ams-1", AMS), ("ams-2", AMS), ("fra-1", FRA)];
pub(super) const AMS: usize = 0;
pub(super) const FRA: usize = 1;

/// Bits of `fib_multipath_hash_fields`: the source and the destination address, which are what makes a flow.
const ADDRESS_PAIR: &str = "3";
const DARKNESS: &str = "table inet dark {
    chain in { type filter hook prerouting priority raw; drop; }
    chain out { type filter hook output priority raw; drop; }
}
";

pub(super) struct World {
    /// [`AMS`] and [`FRA`].
    pub sites: [Site; 2],
    /// From the region of the first site to that of the second.
    pub peering: Link,
    pub gates: Vec<Gate>,
    pub grantors: Vec<Grantor>,
    /// One in each site, and one at the tenant's.
    pub etcd: Vec<Port>,
    pub server: Host,
    /// The server's addresses, one in each half of the prefix.
    pub services: [Address; 2],
    /// Hosts last only while something holds them.
    _between: [Host; 2],
}

/// A site's router, with the region of the internet that is nearest to it.
pub(super) struct Site {
    pub name: &'static str,
    /// From the clients to the region's router.
    pub access: Link,
    pub attack: Link,
    /// From the region's router to the site's.
    pub uplink: Link,
}

pub(super) struct Gate {
    /// From its site's router.
    pub front: Link,
    pub back: Link,
    pub management: Port,
}

pub(super) struct Grantor {
    pub port: Port,
    pub management: Port,
}

/// Hands out the numbered networks, and the management network's addresses.
struct Builder {
    last_network: u8,
    switch: Switch,
}

impl World {
    pub(super) fn build(link_bps: u64) -> Result<Self> {
        let mut builder = Builder { last_network: 2, switch: Switch::new("switch", Network::numbered(2))? };
        let (attacker, server) = (Host::new("attacker")?, Host::new("server")?);
        let (core, home) = (Host::router("core")?, Host::router("home")?);
        let sites = [builder.site("ams", "west", &attacker)?, builder.site("fra", "east", &attacker)?];
        let [west, east] = sites.each_ref().map(|site| &site.uplink.near.host);
        let peering = builder.link((west, "east"), (east, "west"))?;
        west.route(sites[FRA].access.near.network(), peering.far.address)?;
        east.route(sites[AMS].access.near.network(), peering.near.address)?;
        let replies = builder.link((&core, "west"), (west, "core"))?;
        core.swallow(Network::ALL)?;
        for clients in sites.iter().map(|site| site.access.near.network()) {
            core.route(clients, replies.far.address)?;
            sites.iter().try_for_each(|site| site.router().route(clients, site.uplink.near.address))?;
        }

        let narrow = builder.link((&core, "narrow"), (&home, "core"))?;
        narrow.shape(link_bps)?;
        let lan = Link::new(TENANT, (&home, "server"), (&server, "eth0"))?;
        let services = [lan.far.address, TENANT.address(200)];
        lan.far.add_address(services[1])?;
        core.route(TENANT, narrow.far.address)?;
        [&narrow, &lan].iter().try_for_each(|link| link.far.host.route(Network::ALL, link.near.address))?;

        let gates = GATES.iter().map(|&(name, site)| builder.gate(name, sites[site].router(), &core));
        let gates = gates.collect::<Result<_>>()?;
        let grantors = ["grantor-1", "grantor-2"].iter().map(|name| builder.grantor(name, &narrow));
        let grantors = grantors.collect::<Result<_>>()?;
        let etcd = ["etcd-ams", "etcd-fra", "etcd-home"].iter().map(|name| builder.manage(&Host::new(name)?));
        let etcd = etcd.collect::<Result<_>>()?;
        Ok(Self {
            sites,
            peering,
            gates,
            grantors,
            etcd,
            server,
            services,
            _between: [home, builder.switch.host],
        })
    }

    /// A new client in each region for each of the server's addresses, and so at least one for each gate. Each
    /// `batch` has its own addresses.
    pub(super) fn callers(&self, batch: u32, family: Family) -> Result<Vec<Caller>> {
        let mut callers = Vec::new();
        for port in self.sites.iter().map(|site| &site.access.near) {
            for (&to, number) in self.services.iter().zip(10 + 2 * batch..) {
                let from = port.network().address(number);
                port.add_address(from)?;
                callers.push(Caller { host: port.host.clone(), family, from, to });
            }
        }
        Ok(callers)
    }
}

impl Site {
    pub(super) fn router(&self) -> &Host {
        &self.uplink.far.host
    }
}

impl Gate {
    pub(super) fn host(&self) -> &Host {
        &self.management.host
    }
}

/// The host takes and sends no IP packet. Its links stay up, so its neighbours get no sign of that.
pub(super) fn darken(host: &Host) -> Result<()> {
    host.filter(DARKNESS)
}

pub(super) fn brighten(host: &Host) -> Result<()> {
    host.run("nft delete table inet dark").map(drop)
}

impl Builder {
    fn link(&mut self, near: (&Host, &str), far: (&Host, &str)) -> Result<Link> {
        self.last_network += 1;
        Link::new(Network::numbered(self.last_network), near, far)
    }

    fn manage(&mut self, host: &Host) -> Result<Port> {
        self.switch.plug((host, "management"))
    }

    fn site(&mut self, name: &'static str, region: &str, attacker: &Host) -> Result<Site> {
        let clients = Host::new(&format!("clients {region}"))?;
        let (region, router) = (Host::router(region)?, Host::router(&format!("router {name}"))?);
        let access = self.link((&clients, "eth0"), (&region, "clients"))?;
        clients.route(Network::ALL, access.far.address)?;
        [&region, &router].iter().try_for_each(|host| host.swallow(Network::ALL))?;
        for version in ["ipv4", "ipv6"] {
            router.set(&format!("net/{version}/fib_multipath_hash_fields"), ADDRESS_PAIR)?;
            router.set(&format!("net/{version}/fib_multipath_hash_policy"), "3")?;
        }
        self.manage(&router)?;
        Ok(Site {
            name,
            access,
            attack: self.link((attacker, name), (&region, "attacker"))?,
            uplink: self.link((&region, name), (&router, "uplink"))?,
        })
    }

    fn gate(&mut self, name: &str, router: &Host, core: &Host) -> Result<Gate> {
        let host = Host::router(name)?;
        let front = self.link((router, name), (&host, "front"))?;
        let back = self.link((&host, "back"), (core, name))?;
        host.route(Network::ALL, back.far.address)?;
        Ok(Gate { front, back, management: self.manage(&host)? })
    }

    fn grantor(&mut self, name: &str, narrow: &Link) -> Result<Grantor> {
        let host = Host::new(name)?;
        let link = self.link((&narrow.far.host, name), (&host, "eth0"))?;
        host.route(Network::ALL, link.near.address)?;
        narrow.near.host.route(link.far.network(), narrow.far.address)?;
        Ok(Grantor { port: link.far, management: self.manage(&host)? })
    }
}
