//! The kernel's network stack, as the agent's [`Host`].

use std::time::Duration;

use anyhow::{Context, Result};
use weir_assay::Scheme;
use weir_io::host::{Diversion, Raw, Tun};
use weir_wire::{Address, Family, Flow, Link, Prefix, Time, icmp, parse, shim};

use super::puzzles::Puzzles;
use crate::attested::Markers;
use crate::system::explain;
use crate::{Config, Host};

/// How soon the routes follow a change of the host's addresses, interfaces or MTU.
const REFRESH: Duration = Duration::from_secs(2);
const ALERT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Stack {
    pub(super) tun: Tun,
    pub(super) raw: Raw,
    pub(super) puzzles: Puzzles,
    pub(super) markers: Markers,
    pub(super) lost: u64,
    /// An ICMP error about a packet that its interface could not take.
    pub(super) bounced: Option<Vec<u8>>,
    diversion: Diversion,
    protected: Vec<Prefix>,
    refresh_at: Time,
    has_new_ipv6_routes: bool,
    alert_from: Time,
}

impl Stack {
    pub(super) fn open(config: &Config, puzzles: Puzzles) -> Result<Self> {
        let layout = config.layout.clone();
        let tun = Tun::create(&layout.device)
            .map_err(|error| explain(&format!("make {}", layout.device), &error))?;
        let raw = Raw::open(shim::PROTO, layout.mark).map_err(|error| explain("open raw sockets", &error))?;
        let families = [Family::V4, Family::V6].into_iter().filter(|&family| raw.has(family)).collect();
        let markers = Markers::open(&config.tenants, &tun, layout.mark)?;
        let has_shims = !(config.settings.protected.is_empty() && config.settings.served.is_empty());
        // A longer mark makes the application lower its MTU further, when that shows.
        let overheads = [(has_shims, shim::LEN), (!config.tenants.is_empty(), Scheme::Symmetric.mark_len())];
        let overhead_bytes = overheads.iter().filter(|it| it.0).map(|it| it.1 as u32).sum();
        let marked = config.tenants.iter().flat_map(|tenant| &tenant.prefixes);
        let protected: Vec<_> = config.settings.protected.iter().chain(marked).copied().collect();
        let mut diversion = Diversion::start(layout, families, overhead_bytes)
            .map_err(|error| explain("set up routing", &error))?;
        for &prefix in &protected {
            let is_new = diversion.divert(prefix).with_context(|| format!("cannot divert {prefix}"))?;
            if !is_new {
                tracing::warn!("there is no route to {prefix} yet");
            }
        }
        Ok(Self {
            has_new_ipv6_routes: raw.has(Family::V6),
            tun,
            raw,
            puzzles,
            lost: 0,
            bounced: None,
            diversion,
            protected,
            markers,
            refresh_at: Time(0) + REFRESH,
            alert_from: Time(0),
        })
    }

    /// Keeps the routes up to date, and returns when to call again.
    pub(super) fn tend(&mut self, now: Time) -> Time {
        if now >= self.refresh_at {
            self.protected.clone().into_iter().for_each(|prefix| self.lead(prefix));
            self.refresh_at = now + REFRESH;
        }
        if self.has_new_ipv6_routes && now >= self.alert_from {
            (self.has_new_ipv6_routes, self.alert_from) = (false, now + ALERT_PAUSE);
            self.diversion
                .alert_sockets()
                .unwrap_or_else(|error| tracing::warn!("cannot renew the rule: {error}"));
        }
        self.refresh_at.min(if self.has_new_ipv6_routes { self.alert_from } else { Time::NEVER })
    }

    fn lead(&mut self, prefix: Prefix) {
        match self.diversion.divert(prefix) {
            Ok(is_new) => self.has_new_ipv6_routes |= is_new && prefix.family() == Family::V6,
            Err(error) => tracing::warn!("cannot divert {prefix}: {error}"),
        }
    }

    /// The kernel tells only the raw socket, and the application must learn it too.
    fn bounce(&mut self, pair: &Flow, packet: &[u8]) -> Option<Vec<u8>> {
        let mtu =
            self.diversion.way_to(pair.destination(), Some(pair.source())).ok()??.mtu.try_into().ok()?;
        let about = parse(Link::Raw, packet).ok()??;
        let mut error = vec![0; icmp::error_len(&about)];
        icmp::write(&mut error, icmp::Error::TooBig { mtu }, pair.destination(), &about, packet);
        Some(error)
    }
}

impl Host for Stack {
    fn send(&mut self, pair: &Flow, packet: &[u8]) {
        if !self.markers.take(pair.destination(), packet)
            && let Err(error) = self.raw.send(pair, packet)
        {
            self.lost += 1;
            if Raw::is_too_big(&error) {
                self.bounced = self.bounce(pair, packet);
            }
        }
    }

    fn deliver(&mut self, packet: &[u8]) {
        self.lost += u64::from(self.tun.deliver(packet).is_err());
    }

    fn divert(&mut self, peer: Address, is_diverted: bool) {
        if is_diverted {
            self.lead(Prefix::host(peer));
        } else if let Err(error) = self.diversion.restore(Prefix::host(peer)) {
            tracing::warn!("cannot remove the route to {peer}: {error}");
        }
    }

    fn solve(&mut self, pair: &Flow, difficulty: u8) -> bool {
        self.puzzles.order(pair, difficulty)
    }
}
