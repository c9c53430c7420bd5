//! A generated graph of autonomous systems, and their routes to one of them.
//!
//! The constants fit the graph to CAIDA's AS relationships of March 2018. `docs/simulator.md` compares the two.

use fastrand::Rng;

/// These networks come first, have no provider, and are all each other's peers.
const TOP: usize = 15;
/// The part of all networks that may have customers.
const TRANSIT: f64 = 0.15;
const MOST_PROVIDERS_OF_TRANSIT: usize = 5;
const MOST_PROVIDERS_OF_STUB: usize = 3;
/// The chance that the nth network is taken as a provider falls as 1 / (n + this).
const ZIPF_OFFSET: f64 = 3.0;

pub(super) struct Network {
    /// The next on the way to the victim. The victim's ISP is its own.
    pub(super) next: usize,
    /// It has no customers.
    pub(super) is_stub: bool,
}

/// The victim's ISP is first, and each network comes after its next. That ISP is drawn as any stub's provider is.
pub(super) fn generate(count: usize, rng: &mut Rng) -> Vec<Network> {
    let transit = ((count as f64 * TRANSIT) as usize).max(TOP);
    let count = count.max(transit + 1);
    let (mut providers, mut customers) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    for (network, own) in providers.iter_mut().enumerate().skip(TOP) {
        let most = if network < transit { MOST_PROVIDERS_OF_TRANSIT } else { MOST_PROVIDERS_OF_STUB };
        for _ in 0..rng.usize(1..=most) {
            let provider = draw_provider(network.min(transit), rng);
            own.push(provider);
            customers[provider].push(network);
        }
    }
    let mut routes = Routes { found: Vec::new(), is_found: vec![false; count], by_length: Vec::new() };
    routes.add(draw_provider(transit, rng), 0, 0);
    // As in BGP, a route from a customer beats one from a peer, which beats one from a provider.
    routes.spread(|network| &providers[network]);
    let summit =
        routes.found.iter().position(|&(network, ..)| network < TOP).expect("providers lead to the top");
    (0..TOP).for_each(|peer| routes.add(peer, summit, routes.found[summit].2 + 1));
    routes.spread(|network| &customers[network]);
    let network = |&(id, next, _): &(usize, _, _)| Network { next, is_stub: customers[id].is_empty() };
    routes.found.iter().map(network).collect()
}

fn draw_provider(among: usize, rng: &mut Rng) -> usize {
    let rank = ZIPF_OFFSET * (1.0 + among as f64 / ZIPF_OFFSET).powf(rng.f64()) - ZIPF_OFFSET;
    (rank as usize).min(among - 1)
}

struct Routes {
    /// A network, the place of its next in this list, and its route's length.
    found: Vec<(usize, usize, usize)>,
    is_found: Vec<bool>,
    by_length: Vec<Vec<usize>>,
}

impl Routes {
    fn add(&mut self, network: usize, next: usize, length: usize) {
        if !std::mem::replace(&mut self.is_found[network], true) {
            self.by_length.resize(self.by_length.len().max(length + 1), Vec::new());
            self.by_length[length].push(self.found.len());
            self.found.push((network, next, length));
        }
    }

    /// Announces every route to the neighbours that have none, the shortest first.
    fn spread<'a>(&mut self, neighbours: impl Fn(usize) -> &'a [usize]) {
        let mut length = 0;
        while let Some(places) = self.by_length.get(length).cloned() {
            length += 1;
            for place in places {
                neighbours(self.found[place].0).iter().for_each(|&network| self.add(network, place, length));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_network_has_a_route_and_a_few_carry_most() {
        let networks = generate(60_000, &mut Rng::with_seed(1));
        let mut behind = vec![0; networks.len()];
        for (place, network) in networks.iter().enumerate().skip(1) {
            assert!(network.next < place);
            behind[network.next] += 1;
        }
        let [any, hundred, thousand] =
            [1, 100, 1000].map(|least| behind.iter().filter(|&&n| n >= least).count());
        assert_eq!(networks.len(), 60_000);
        assert!((5500..6500).contains(&any) && (55..85).contains(&hundred), "{any} {hundred}");
        assert!((3..15).contains(&thousand), "{thousand}");
    }
}
