//! Keeps the workers' copy of the kernel's routes and neighbours up to date.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weir_engine::{Delivery, Event, Interface, Neighbour, Network, NextHop, Role, Route, Routes, Settings};
use weir_io::netlink::{LinkInfo, Mirror};
use weir_io::ports::{Ports, Waker};
use weir_table::PrefixMap;
use weir_wire::{Address, Prefix};

use super::Shared;
use super::log::log_event;
use crate::config;

/// The longest that a worker's request for a neighbour waits.
const EVENT_PERIOD: Duration = Duration::from_millis(10);
/// The kernel does not see Weir's packets, so it would let the neighbours that they use expire.
const REFRESH_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Routing {
    mirror: Mirror,
    port_names: Vec<String>,
    needed: Vec<Prefix>,
    needed_map: PrefixMap,
    unreachable: BTreeSet<Prefix>,
    interfaces: Vec<Interface>,
    routes: Arc<Routes>,
    /// The network before the current one, kept so that no worker has to free it.
    retired: Arc<Network>,
}

/// Lets other threads look at the mirror. Each waits for its answer, which bounds the queue.
pub(crate) struct Inspector(Sender<Inspection>);

/// It also gets the indices of the interfaces that the daemon can send on.
pub(super) type Inspection = Box<dyn FnOnce(&Mirror, &BTreeSet<u32>) + Send>;

pub(crate) fn own_addresses(mirror: &Mirror) -> Vec<Address> {
    mirror.links().flat_map(|link| link.addresses.iter().copied()).collect()
}

/// Where packets must be able to go: to tenants' prefixes, or to their grantors.
pub(super) fn needed_prefixes(settings: &Settings) -> Vec<Prefix> {
    let needed = settings.tenants.iter().flat_map(|tenant| match (settings.role, tenant.delivery) {
        (Role::Gate, Delivery::Tunnel) => {
            tenant.grantors.iter().map(|to| Prefix::host(settings.tunnels[to.tunnel].grantor)).collect()
        }
        _ => tenant.prefixes.clone(),
    });
    needed.collect()
}

impl Inspector {
    pub(super) fn new() -> (Self, Receiver<Inspection>) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), receiver)
    }

    /// `None` if the daemon is stopping.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Mirror, &BTreeSet<u32>) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        self.0.send(Box::new(move |mirror, usable| drop(sender.send(look(mirror, usable))))).ok()?;
        answer.recv().ok()
    }
}

impl Routing {
    pub(super) fn new(mirror: Mirror, network: &config::Network, needed: Vec<Prefix>) -> Self {
        let mut routing = Self {
            mirror,
            port_names: network.ports.iter().map(|port| port.name.clone()).collect(),
            needed_map: PrefixMap::new(needed.iter().map(|&prefix| (prefix, 0))),
            needed,
            unreachable: BTreeSet::new(),
            interfaces: Vec::new(),
            routes: Arc::default(),
            retired: Arc::default(),
        };
        routing.rebuild_routes();
        routing
    }

    pub(super) fn follow(
        &mut self,
        shared: &Shared,
        ports: &mut Ports,
        events: &Receiver<Event>,
        inspections: Receiver<Inspection>,
    ) -> Result<()> {
        let mut refresh_at = Instant::now();
        while !shared.stopping() {
            if Instant::now() >= refresh_at {
                self.refresh_neighbours();
                refresh_at = Instant::now() + REFRESH_PERIOD;
            }
            let changes = self.mirror.wait(EVENT_PERIOD).context("cannot follow the kernel's routes")?;
            if changes.links
                && let Err(error) = ports.set_own(&own_addresses(&self.mirror))
            {
                tracing::warn!("{error}");
            }
            ports.watch();
            if changes.links || changes.routes {
                self.rebuild_routes();
            }
            if changes.links || changes.routes || changes.neighbours {
                self.publish(shared);
            }
            for event in events.try_iter() {
                match event {
                    Event::Resolve { interface, address } => self.resolve(interface, address),
                    other => log_event(other),
                }
            }
            if let Ok(inspect) = inspections.try_recv() {
                inspect(&self.mirror, &self.usable());
            }
        }
        Ok(())
    }

    pub(super) fn publish(&mut self, shared: &Shared) {
        let neighbours = self.mirror.neighbours().map(|known| Neighbour {
            interface: known.link,
            address: known.address,
            mac: known.mac,
        });
        self.retired =
            shared.network.swap(Arc::new(Network::new(self.routes.clone(), &self.interfaces, neighbours)));
        shared.wakers.iter().for_each(Waker::wake);
    }

    fn usable(&self) -> BTreeSet<u32> {
        self.interfaces.iter().map(|interface| interface.index).collect()
    }

    fn rebuild_routes(&mut self) {
        let links: HashMap<_, _> = self.mirror.links().map(|link| (link.index, link)).collect();
        self.interfaces = self.mirror.links().filter_map(|link| self.interface(link, &links)).collect();
        let usable = self.usable();
        let down = |hop: &weir_io::netlink::Hop| links.get(&hop.link).is_none_or(|link| !link.up);
        // Routes come in order of prefix and metric. One whose links are all down gives way to the next.
        let live = self.mirror.routes().filter(|route| route.hops.is_empty() || !route.hops.iter().all(down));
        let mut routes: Vec<_> = live
            .map(|route| {
                let hops = route.hops.iter().filter(|hop| usable.contains(&hop.link));
                let hops =
                    hops.map(|hop| NextHop { interface: hop.link, gateway: hop.gateway, weight: hop.weight });
                (route.prefix, Route { hops: hops.collect(), mtu: route.mtu.map(clamp_mtu) })
            })
            .collect();
        routes.dedup_by_key(|route| route.0);
        let leading: Vec<_> =
            routes.iter().filter(|route| !route.1.hops.is_empty()).map(|route| route.0).collect();
        self.routes = Arc::new(Routes::new(routes));
        self.report_unreachable(&leading);
    }

    /// `leading` holds the prefixes of the routes that Weir can use, in order.
    fn report_unreachable(&mut self, leading: &[Prefix]) {
        for &prefix in &self.needed {
            let within = leading
                .get(leading.partition_point(|route| *route < prefix))
                .is_some_and(|route| prefix.covers(route));
            if within || self.routes.lookup(prefix.address()).is_some_and(|route| !route.hops.is_empty()) {
                self.unreachable.remove(&prefix);
            } else if self.unreachable.insert(prefix) {
                tracing::warn!(
                    "no route leads to {prefix} through a front or back interface, so its packets are dropped"
                );
            }
        }
    }

    /// A link that is up and is a port, a VLAN on one, or the bond or bridge that one belongs to.
    fn interface(&self, link: &LinkInfo, links: &HashMap<u32, &LinkInfo>) -> Option<Interface> {
        let (mut base, mut tags) = (link, Vec::new());
        while let Some(vlan) = base.vlan.filter(|_| tags.len() < Interface::MAX_TAGS) {
            tags.insert(0, (u32::from(vlan.ethertype) << 16 | u32::from(vlan.id)).to_be_bytes());
            base = links.get(&vlan.parent)?;
        }
        let serves = |port: &&&LinkInfo| {
            port.up && (port.index == base.index || self.mirror.master(port.index) == Some(base.index))
        };
        let port = self
            .port_names
            .iter()
            .position(|name| links.values().filter(serves).any(|port| port.name == *name))?;
        let (index, mac, mtu) = (link.index, link.mac, clamp_mtu(link.mtu));
        link.up.then(|| Interface { index, port, mac, mtu, tags, addresses: link.addresses.clone() })
    }

    /// Resolves every gateway before a packet needs it, and keeps the tenants' own hosts fresh.
    fn refresh_neighbours(&mut self) {
        let mut wanted: BTreeSet<_> =
            self.routes.hops().filter_map(|hop| Some((hop.interface, hop.gateway?))).collect();
        for known in self.mirror.neighbours() {
            let key = (known.link, known.address);
            if !known.stale {
                wanted.remove(&key);
            } else if self.needed_map.get(known.address).is_some() {
                wanted.insert(key);
            }
        }
        wanted.into_iter().for_each(|(interface, address)| self.resolve(interface, address));
    }

    fn resolve(&mut self, interface: u32, address: Address) {
        if let Err(error) = self.mirror.resolve(interface, address) {
            tracing::debug!("cannot resolve {address}: {error}");
        }
    }
}

fn clamp_mtu(mtu: u32) -> u16 {
    mtu.try_into().unwrap_or(u16::MAX)
}
