//! The host's addresses and routes for its tunnel.

use std::io;
use std::net::IpAddr;

use weir_hub::protocol::Admission;
use weir_io::host::{Device, Diversion, Layout, has_ipv6};
use weir_wire::{Address, Family, Prefix};

/// Dropping it removes the rules. All else ends with the device.
pub(super) struct Routing {
    diversion: Diversion,
    device: Device,
    families: Vec<Family>,
    bypass: Vec<Prefix>,
    addresses: Vec<Address>,
    routes: Vec<Prefix>,
}

impl Routing {
    /// The hub itself is always reached as before.
    pub(super) fn open(layout: &Layout, hub: IpAddr, bypass: &[Prefix]) -> io::Result<Self> {
        let families: Vec<_> =
            [Family::V4].into_iter().chain(has_ipv6(&layout.device).then_some(Family::V6)).collect();
        let mut diversion = Diversion::start(layout.clone(), families.clone(), 0)?;
        let bypass = bypass.iter().copied().chain([Prefix::host(hub.into())]);
        let bypass: Vec<_> = bypass.filter(|prefix| families.contains(&prefix.family())).collect();
        bypass.iter().try_for_each(|&prefix| diversion.pass_by(prefix))?;
        let (device, addresses, routes) = (Device::open(&layout.device)?, Vec::new(), Vec::new());
        Ok(Self { diversion, device, families, bypass, addresses, routes })
    }

    /// What stays is not touched, so a renewal disturbs no connection.
    pub(super) fn follow(
        &mut self,
        Admission { addresses, pool, routes, mtu, .. }: &Admission,
    ) -> io::Result<()> {
        let addresses = addresses.iter().map(|&address| Address::from(address));
        let addresses: Vec<_> = addresses.filter(|address| self.families.contains(&address.family)).collect();
        let is_wanted = |route: &Prefix| {
            self.families.contains(&route.family()) && !self.bypass.iter().any(|prefix| prefix.covers(route))
        };
        let routes: Vec<_> = routes.iter().chain(pool).map(|net| net.0).filter(is_wanted).collect();
        self.device.raise((*mtu).into())?;
        for &address in addresses.iter().filter(|it| !self.addresses.contains(it)) {
            self.device.assign(address, address.family.width())?;
        }
        for &route in routes.iter().filter(|it| !self.routes.contains(it)) {
            self.diversion.capture(route)?;
        }
        for route in
            std::mem::replace(&mut self.routes, routes).into_iter().filter(|it| !self.routes.contains(it))
        {
            self.diversion.release(route)?;
        }
        let old = std::mem::replace(&mut self.addresses, addresses);
        old.into_iter().filter(|it| !self.addresses.contains(it)).try_for_each(|it| self.device.withdraw(it))
    }
}

impl Drop for Routing {
    fn drop(&mut self) {
        for &prefix in &self.bypass {
            self.diversion.release(prefix).ok();
        }
    }
}
