//! Makes fewer records stand for many, without bias.

use std::collections::HashMap;

use fastrand::Rng;

/// Rounds in which the records that are sure to stay are told from the rest.
const ROUNDS: usize = 3;

pub(crate) trait Weighty {
    /// Its tenant and vector. Each such pair gets an equal share of the room, so a flood thins only its own.
    fn stratum(&self) -> (u32, usize);
    fn size(&self) -> f64;
    /// It stayed by a chance of one in so many.
    fn stand_for(&mut self, factor: f64);
}

#[derive(Clone, Copy, Default)]
struct Stratum {
    count: f64,
    /// What is smaller stays with a chance in proportion to its size.
    bar: f64,
    /// How many reach the bar, and the sum of the others.
    large: f64,
    small: f64,
}

/// Leaves about `target` of them, and never more than a quarter above that.
pub(crate) fn thin<T: Weighty>(items: &mut Vec<T>, target: usize, random: &mut Rng) {
    while items.len() > target + target / 4 {
        let (mut places, mut strata) = (HashMap::new(), Vec::new());
        let place = |item: &T| {
            let place = *places.entry(item.stratum()).or_insert(strata.len());
            strata.resize(places.len(), Stratum { bar: f64::MAX, ..Stratum::default() });
            strata[place].count += 1.0;
            place
        };
        let own: Vec<_> = items.iter().map(place).collect();
        let quota = quota(&strata, target as f64);
        for _ in 0..ROUNDS {
            for (item, &place) in items.iter().zip(&own) {
                match (&mut strata[place], item.size()) {
                    (stratum, size) if size > stratum.bar => stratum.large += 1.0,
                    (stratum, size) => stratum.small += size,
                }
            }
            for stratum in &mut strata {
                let room = (quota - stratum.large).max(1e-6);
                let bar = if stratum.count <= quota { 0.0 } else { stratum.small / room };
                *stratum = Stratum { bar, large: 0.0, small: 0.0, ..*stratum };
            }
        }
        let mut bars = own.iter().map(|&place| strata[place].bar);
        items.retain_mut(|item| {
            let factor = bars.next().unwrap_or_default() / item.size();
            if factor > 1.0 {
                item.stand_for(factor);
            }
            random.f64() * factor < 1.0
        });
    }
}

/// The most that a stratum can keep, when the small ones keep all.
fn quota(strata: &[Stratum], mut room: f64) -> f64 {
    let mut counts: Vec<_> = strata.iter().map(|stratum| stratum.count).collect();
    counts.sort_unstable_by(f64::total_cmp);
    for (index, &count) in counts.iter().enumerate() {
        let share = room / (counts.len() - index) as f64;
        if count > share {
            return share;
        }
        room -= count;
    }
    f64::MAX
}
