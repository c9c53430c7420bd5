//! The flood as a fluid, and the clients' requests on their way through it.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::tree::{Host, Tree};
use super::trial::{Load, Trial};
use super::{Deployment, HOST_BPS, PATIENCE, REQUEST_GAP};

/// What a plain router's full queue adds.
const QUEUE: Duration = Duration::from_millis(50);

pub(super) struct Flood<'a> {
    tree: &'a Tree,
    /// To each router's link.
    offered_bps: Vec<u64>,
}

impl<'a> Flood<'a> {
    /// Each link passes as much as it can carry, with a gate or without.
    pub(super) fn new(tree: &'a Tree) -> Self {
        let mut offered_bps = vec![0; tree.routers.len()];
        tree.attackers.iter().for_each(|attacker| offered_bps[attacker.router] += HOST_BPS);
        for (index, router) in tree.routers.iter().enumerate().rev() {
            if let Some(next) = router.next {
                offered_bps[next] += offered_bps[index].min(router.rate_bps);
            }
        }
        Self { tree, offered_bps }
    }

    /// The trial that stands for a gate at this router.
    pub(super) fn load(&self, router: usize) -> Load {
        Load::at_least(self.tree.routers[router].rate_bps, self.offered_bps[router])
    }

    /// From a client's first request to the first answer, unless that takes longer than [`PATIENCE`].
    pub(super) fn connect(
        &self,
        client: Host,
        (deployment, trials): (Deployment, &BTreeMap<Load, Trial>),
        rng: &mut Rng,
    ) -> Option<Duration> {
        let gate =
            |router| deployment.covers(&self.tree.routers[router]).then(|| &trials[&self.load(router)]);
        let hops: Vec<_> = self.tree.path(client).map(|router| (router, gate(router))).collect();
        let (mut earliest, mut unhindered) = (None, self.tree.round_trip(client));
        while unhindered <= earliest.unwrap_or(PATIENCE) {
            let waits = hops.iter().map(|&(router, gate)| match gate {
                Some(trial) => trial.draw(rng),
                None => self.pass_plainly(router, rng),
            });
            let answered = waits.sum::<Option<Duration>>().map(|wait| unhindered + wait);
            earliest = answered.filter(|&time| time <= earliest.unwrap_or(PATIENCE)).or(earliest);
            unhindered += REQUEST_GAP;
        }
        earliest
    }

    /// A plain router loses the same part of all that it is offered.
    fn pass_plainly(&self, router: usize, rng: &mut Rng) -> Option<Duration> {
        let (offered_bps, rate_bps) = (self.offered_bps[router], self.tree.routers[router].rate_bps);
        if offered_bps <= rate_bps {
            Some(Duration::ZERO)
        } else {
            (rng.u64(..offered_bps) < rate_bps).then_some(QUEUE)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tree::Router;
    use super::*;

    #[test]
    fn plain_routers_lose_requests_as_they_lose_the_flood() {
        // 20 Gbit/s meet a link of 1, and what is left a link of 0.1. So one request in 200 arrives.
        let router = |next, rate_bps| Router { next, rate_bps, delay: REQUEST_GAP, borders: 0 };
        let host = Host { router: 1, delay: REQUEST_GAP };
        let routers = vec![router(None, 100_000_000), router(Some(0), 1_000_000_000)];
        let tree = Tree { routers, attackers: vec![host; 2000], clients: Vec::new() };
        let (flood, mut rng) = (Flood::new(&tree), Rng::with_seed(1));
        let connect = |_| flood.connect(host, (Deployment::None, &BTreeMap::new()), &mut rng);
        let times: Vec<_> = (0..4000).filter_map(connect).collect();
        let least = 6 * REQUEST_GAP + 2 * QUEUE;
        let share = times.iter().filter(|&&time| time < least + 100 * REQUEST_GAP).count() as f64 / 4000.0;
        assert_eq!(times.iter().min(), Some(&least));
        assert!((share - (1.0 - 0.995f64.powi(100))).abs() < 0.03, "{share}");
    }
}
