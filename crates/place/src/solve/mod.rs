//! Spreads items over gates. The aim is the least sum of the largest bandwidth and the largest number of
//! rules, each as a share of its limit. An item that is split counts its rules on each of its gates.

pub(crate) mod board;
mod even;
mod groups;
pub(crate) mod search;
mod uneven;

/// The relative error that sums of bandwidths may have.
pub(crate) const ROUNDING: f64 = 1e-12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    /// Finite, and not negative.
    pub gbps: f64,
    pub rules: u32,
}

/// Of one gate. Both are above zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub gbps: f64,
    pub rules: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub item: usize,
    pub gbps: f64,
}

/// Why items do not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    Bandwidth,
    Rules,
    Both,
    /// The totals fit, but no way was found to keep both limits on every gate.
    Together,
}

/// Each gate's parts, in the order of the items.
pub fn solve(items: &[Item], gates: &[Limits]) -> Result<Vec<Vec<Part>>, Broken> {
    let (gbps, rules) = totals(items);
    let too_fast = gbps > sum(gates.iter().map(|gate| gate.gbps)) * (1.0 + ROUNDING);
    let roomiest = gates.iter().map(|gate| gate.rules).max();
    let too_many = rules > gates.iter().map(|gate| u64::from(gate.rules)).sum()
        || items.iter().map(|item| item.rules).max() > roomiest;
    let mut parts = match (too_fast, too_many) {
        (true, true) => return Err(Broken::Both),
        (true, false) => return Err(Broken::Bandwidth),
        (false, true) => return Err(Broken::Rules),
        _ if items.is_empty() => Some(vec![Vec::new(); gates.len()]),
        _ if is_plain(items) && gates.iter().all(|gate| *gate == gates[0]) => {
            even::solve(items, gates.len(), gates[0])
        }
        _ => uneven::solve(items, gates),
    }
    .ok_or(Broken::Together)?;
    for (parts, gate) in parts.iter_mut().zip(gates) {
        parts.sort_unstable_by_key(|part| part.item);
        shave(parts, gate.gbps);
    }
    Ok(parts)
}

/// The fewest equal gates on which [`solve`] was seen or is proven to place single rules with these loads.
/// The search begins at `given`, so the answer is above that exactly if [`solve`] refuses that many.
pub fn gates_needed(loads: &[f64], limits: Limits, given: u64) -> u64 {
    let gates_for = |gbps: f64| ((gbps / limits.gbps / (1.0 + ROUNDING / 2.0)).ceil() as u64).max(1);
    if limits.rules == 1 {
        return loads.iter().map(|&gbps| gates_for(gbps)).fold(0, u64::saturating_add).max(1);
    }
    let items: Vec<Item> = loads.iter().map(|&gbps| Item { gbps, rules: 1 }).collect();
    let (count, most) = (loads.len() as u64, u64::from(limits.rules));
    let mut low = gates_for(totals(&items).0).max(count.div_ceil(most));
    // With room for a split between each gate and the next, the bandwidth divides evenly.
    let mut high = low.max(count.saturating_sub(1).div_ceil(most - 1));
    while low < high {
        let middle = if (low..high).contains(&given) { given } else { low.midpoint(high) };
        match even::solve(&items, middle as usize, limits) {
            Some(_) => high = middle,
            None => low = middle + 1,
        }
    }
    high
}

/// The gates that the totals fill, with a margin of spares such as 0.1.
pub fn gates_with_spares(gbps: f64, rules: u64, limits: Limits, spare: f64) -> u64 {
    let filled = (gbps / limits.gbps).max(rules as f64 / f64::from(limits.rules));
    ((filled * (1.0 + spare) / (1.0 + ROUNDING)).ceil() as u64).max(1)
}

/// A sum whose error does not grow with the number of terms.
pub fn sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, lost) = terms.into_iter().fold((0.0, 0.0), |(sum, lost): (f64, f64), term| {
        let next = sum + term;
        (next, lost + (sum.max(term) - next) + sum.min(term))
    });
    sum + lost
}

fn totals(items: &[Item]) -> (f64, u64) {
    (sum(items.iter().map(|item| item.gbps)), items.iter().map(|item| u64::from(item.rules)).sum())
}

fn is_plain(items: &[Item]) -> bool {
    items.iter().all(|item| item.rules == 1)
}

/// Takes rounding errors off the largest part of a full gate, so that a reader's sum keeps the limit too.
fn shave(parts: &mut [Part], limit: f64) {
    loop {
        let all = || parts.iter().map(|part| part.gbps);
        let excess = sum(all()).max(all().sum()) - limit;
        match parts.iter_mut().max_by(|a, b| a.gbps.total_cmp(&b.gbps)) {
            Some(largest) if excess > 0.0 => largest.gbps -= excess,
            _ => return,
        }
    }
}
