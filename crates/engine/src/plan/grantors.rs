//! Spreads a tenant's flows over its grantors by weighted rendezvous hashing, so that the loss of one moves
//! only its own flows, and moves them to the others by their weights.

use weir_table::KeyedHash;

use crate::{TunnelSettings, WeightedTunnel};

/// Flows are hashed to this many lots.
const LOTS: usize = 2048;

#[derive(PartialEq)]
pub(crate) struct Grantors {
    tunnels: Vec<usize>,
    /// For each lot, all places in `tunnels`, from the most preferred. Empty with under two grantors.
    preferences: Vec<u8>,
}

impl Grantors {
    pub(super) fn new(grantors: &[WeightedTunnel], tunnels: &[TunnelSettings]) -> Self {
        // A fixed key, so that a reload moves no flow.
        let mut seed = fastrand::Rng::with_seed(0);
        let (hash, mut preferences) = (KeyedHash::new(|| seed.u64(..)), Vec::new());
        for lot in (0..LOTS).filter(|_| grantors.len() > 1) {
            let distance = |place: u8| {
                let WeightedTunnel { tunnel, weight } = grantors[usize::from(place)];
                let draw = hash.pair(
                    tunnels[tunnel].grantor.bits,
                    (lot << 16 | usize::from(tunnels[tunnel].port)) as u128,
                );
                -((draw as f64 + 1.0) / (u64::MAX as f64 + 1.0)).ln() / f64::from(weight)
            };
            let start = preferences.len();
            preferences.extend(0..grantors.len() as u8);
            preferences[start..].sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        }
        Self { tunnels: grantors.iter().map(|grantor| grantor.tunnel).collect(), preferences }
    }

    #[inline]
    pub(crate) fn tunnels(&self) -> &[usize] {
        &self.tunnels
    }

    /// The tunnels in the order in which the flow with this hash should try them.
    #[inline]
    pub(crate) fn for_flow(&self, hash: u64) -> impl Iterator<Item = usize> {
        let (count, lot) = (self.tunnels.len(), hash as usize % LOTS);
        let places = self.preferences.get(lot * count..(lot + 1) * count).unwrap_or(&[0][..count.min(1)]);
        places.iter().map(|&place| self.tunnels[usize::from(place)])
    }
}
