//! The exchanges that cover the most, within a count and a budget.
//!
//! This is branch and bound. An exchange adds no more to a larger choice than to a smaller one, so the sum of the
//! present gains bounds a branch. The first descent is the greedy choice.

use crate::Crossings;

/// Shares and costs that differ by less are equal.
pub(crate) const SLACK: f64 = 1e-9;

#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) count: usize,
    /// May be infinite.
    pub(crate) budget: f64,
}

pub(crate) struct Found {
    pub(crate) chosen: Vec<usize>,
    /// The search ended before its effort was spent.
    pub(crate) is_best: bool,
}

#[derive(Clone, Copy)]
struct Offer {
    exchange: usize,
    gain: f64,
    cost: f64,
}

struct Search {
    /// For each exchange, the paths that cross it.
    paths: Vec<Vec<usize>>,
    /// For each path, its share, or zero while it is covered.
    open: Vec<f64>,
    chosen: Vec<usize>,
    best: (f64, Vec<usize>),
    effort: usize,
    is_cut_short: bool,
}

/// Chooses among exchanges with their costs, to add to `held`. `effort` bounds the looks at a path.
pub(crate) fn search(
    crossings: &Crossings,
    held: &[usize],
    costs: impl Iterator<Item = (usize, f64)>,
    room: Room,
    effort: usize,
) -> Found {
    let (mut paths, mut open) = (vec![Vec::new(); crossings.exchanges], Vec::new());
    for (path, share) in crossings.missed_by(&crossings.places(held)) {
        path.iter().for_each(|&exchange| paths[exchange].push(open.len()));
        open.push(*share);
    }
    let offers = Vec::from_iter(costs.map(|(exchange, cost)| Offer { exchange, gain: 0.0, cost }));
    let mut search =
        Search { paths, open, chosen: Vec::new(), best: (0.0, Vec::new()), effort, is_cut_short: false };
    search.extend(0.0, &offers, room);
    Found { chosen: search.best.1, is_best: !search.is_cut_short }
}

impl Search {
    fn extend(&mut self, covered: f64, offers: &[Offer], room: Room) {
        if covered > self.best.0 + SLACK {
            self.best = (covered, self.chosen.clone());
        }
        if room.count == 0 {
            return;
        }
        let offers = self.rank(offers, room.budget);
        for (turn, offer) in offers.iter().enumerate() {
            self.effort = self.effort.saturating_sub(offers.len());
            if covered + bound(&offers[turn..], room) <= self.best.0 + SLACK {
                return;
            }
            if turn > 0 && self.effort == 0 {
                self.is_cut_short = true;
                return;
            }
            let paths = self.paths[offer.exchange].iter();
            let taken = Vec::from_iter(paths.map(|&path| (path, std::mem::take(&mut self.open[path]))));
            self.chosen.push(offer.exchange);
            let left = Room { count: room.count - 1, budget: room.budget - offer.cost };
            self.extend(covered + offer.gain, &offers[turn + 1..], left);
            self.chosen.pop();
            taken.into_iter().for_each(|(path, share)| self.open[path] = share);
        }
    }

    /// Those that fit and add something: by gain for their cost if there is a budget, or else by gain.
    fn rank(&mut self, offers: &[Offer], budget: f64) -> Vec<Offer> {
        let mut ranked = Vec::new();
        for offer in offers.iter().filter(|offer| offer.cost <= budget + SLACK) {
            let paths = &self.paths[offer.exchange];
            self.effort = self.effort.saturating_sub(paths.len());
            let gain = paths.iter().map(|&path| self.open[path]).sum();
            ranked.extend((gain > 0.0).then_some(Offer { gain, ..*offer }));
        }
        let worth = |offer: &Offer| if budget.is_finite() { offer.gain / offer.cost } else { offer.gain };
        ranked.sort_unstable_by(|a, b| {
            let by_worth = worth(b).total_cmp(&worth(a)).then(b.gain.total_cmp(&a.gain));
            by_worth.then(a.cost.total_cmp(&b.cost)).then(a.exchange.cmp(&b.exchange))
        });
        ranked
    }
}

/// The most that ranked offers can add.
fn bound(offers: &[Offer], room: Room) -> f64 {
    if room.budget.is_infinite() {
        return offers.iter().take(room.count).map(|offer| offer.gain).sum();
    }
    // As if a part of an exchange could be bought.
    let (mut left, mut by_budget) = (room.budget + SLACK, 0.0);
    for offer in offers {
        if offer.cost > left {
            by_budget += offer.gain * left / offer.cost;
            break;
        }
        (left, by_budget) = (left - offer.cost, by_budget + offer.gain);
    }
    let cheapest = offers.iter().map(|offer| offer.cost).fold(f64::INFINITY, f64::min);
    let count = room.count.min(((room.budget + SLACK) / cheapest + SLACK) as usize);
    let mut gains = Vec::from_iter(offers.iter().map(|offer| offer.gain));
    if count < gains.len() {
        gains.select_nth_unstable_by(count, |a, b| b.total_cmp(a));
    }
    by_budget.min(gains.iter().take(count).sum())
}
