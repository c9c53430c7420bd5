//! The routers and hosts on the ways to the victim.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::{CORE_BPS, Size, VICTIM_BPS, networks};

/// A network has a router for so many of the networks that route through it.
const NEIGHBOURS_FOR_A_ROUTER: usize = 16;
const HOST_DELAY_US: Range<u64> = 1000..10_000;
const INNER_DELAY_US: Range<u64> = 500..3000;
const BORDER_DELAY_US: Range<u64> = 2000..20_000;

pub(super) struct Tree {
    /// The victim's is first, and each comes after its next.
    pub(super) routers: Vec<Router>,
    pub(super) attackers: Vec<Host>,
    pub(super) clients: Vec<Host>,
}

/// With its link toward the victim.
pub(super) struct Router {
    pub(super) next: Option<usize>,
    pub(super) rate_bps: u64,
    pub(super) delay: Duration,
    /// Those between its network and the victim's ISP.
    pub(super) borders: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Host {
    pub(super) router: usize,
    pub(super) delay: Duration,
}

impl Tree {
    pub(super) fn generate(size: Size, rng: &mut Rng) -> Self {
        let networks = networks::generate(size.networks, rng);
        let mut neighbours = vec![0; networks.len()];
        networks.iter().skip(1).for_each(|network| neighbours[network.next] += 1);
        let (mut routers, mut spans, mut stubs) =
            (Vec::<Router>::new(), Vec::<Range<usize>>::new(), Vec::new());
        for (network, neighbours) in networks.iter().zip(neighbours) {
            let first = routers.len();
            let next = spans.get(network.next).map(|span| rng.usize(span.clone()));
            let borders = next.map_or(0, |next| routers[next].borders + 1);
            let (rate_bps, delays) =
                if next.is_some() { (CORE_BPS, BORDER_DELAY_US) } else { (VICTIM_BPS, HOST_DELAY_US) };
            routers.push(Router { next, rate_bps, delay: delay(delays, rng), borders });
            for _ in 0..neighbours / NEIGHBOURS_FOR_A_ROUTER {
                // Either end of a random link is a router in proportion to its links, which makes hubs.
                let end = rng.usize(first..routers.len());
                let next = if end > first && rng.bool() { routers[end].next } else { Some(end) };
                routers.push(Router { next, rate_bps: CORE_BPS, delay: delay(INNER_DELAY_US, rng), borders });
            }
            spans.push(first..routers.len());
            stubs.extend(network.is_stub.then_some(first));
        }
        let mut hosts = |count| {
            let host = |_| Host { router: stubs[rng.usize(..stubs.len())], delay: delay(HOST_DELAY_US, rng) };
            (0..count).map(host).collect()
        };
        Self { routers, attackers: hosts(size.attackers), clients: hosts(size.clients) }
    }

    /// The routers from a host to the victim.
    pub(super) fn path(&self, host: Host) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(host.router), |&router| self.routers[router].next)
    }

    /// Without queues.
    pub(super) fn round_trip(&self, host: Host) -> Duration {
        2 * (host.delay + self.path(host).map(|router| self.routers[router].delay).sum())
    }
}

fn delay(micros: Range<u64>, rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(micros))
}
