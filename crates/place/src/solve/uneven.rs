//! Items or gates that differ: local search under several goals for the rules, then from shaken copies of the best.

use fastrand::Rng;

use super::board::{Board, Piece, Usage};
use super::search::Search;
use super::{Item, Limits, Part};

const GOALS: u32 = 16;
/// Divided by the pairs of an item and a gate, since only small cases gain from being shaken.
const SHAKES: usize = 30_000;
const TOLERANCE: f64 = 1e-4;

pub(super) fn solve(items: &[Item], gates: &[Limits]) -> Option<Vec<Vec<Part>>> {
    let piece = |item: &Item| Piece { gbps: item.gbps, own: item.rules.into(), shared: Vec::new() };
    let pieces: Vec<Piece> = items.iter().map(piece).collect();
    let empty = Board::new(&pieces, &[], gates);
    let floor = empty.floor();
    let largest = items.iter().map(|item| item.rules).max()?;
    let reach = 2.0 * f64::from(largest) / f64::from(gates.iter().map(|gate| gate.rules).min()?);

    // Each looser goal leaves more room for splits.
    let mut best = improve(empty.clone(), floor);
    for step in 1..=GOALS {
        let rules = floor.rules + reach * (f64::from(step) / f64::from(GOALS)).powi(2);
        if cost(&best) <= (rules + floor.bandwidth) * 1.001 {
            break;
        }
        let next = improve(empty.clone(), Usage { rules, ..floor });
        best = if cost(&next) < cost(&best) { next } else { best };
    }

    let mut rng = Rng::with_seed(0);
    let mut walker = best.clone();
    for _ in 0..(SHAKES / (items.len() * gates.len())).min(1000) {
        let mut next = walker.clone();
        for _ in 0..rng.usize(1..=3) {
            let piece = rng.usize(..items.len());
            (0..gates.len()).for_each(|gate| next.set(piece, gate, 0.0));
            next.set(piece, rng.usize(..gates.len()), 1.0);
        }
        let rules = floor.rules + rng.f64() * (cost(&best) - floor.bandwidth - floor.rules).min(reach);
        let next = improve(next, Usage { rules, ..floor });
        if cost(&next) < cost(&best) {
            best = next.clone();
        }
        if cost(&next) < cost(&best) * 1.05 {
            walker = next;
        }
    }

    let mut parts = vec![Vec::new(); gates.len()];
    for (item, own) in best.parts.iter().enumerate() {
        own.iter().for_each(|&(gate, share)| parts[gate].push(Part { item, gbps: items[item].gbps * share }));
    }
    best.peak().fits().then_some(parts)
}

fn improve(mut board: Board, goal: Usage) -> Board {
    let mut search = Search::new(&mut board, Usage { rules: goal.rules.min(1.0), ..goal }, TOLERANCE);
    search.fill();
    search.relieve();
    // The fullest gate sets the cost of rules, so the others may as well use as many.
    let rules = board.peak().rules.min(1.0);
    Search::new(&mut board, Usage { rules, ..goal }, TOLERANCE).relieve();
    board
}

/// The objective, or more than any placement that fits.
fn cost(board: &Board) -> f64 {
    let peak = board.peak();
    if peak.fits() { peak.bandwidth + peak.rules } else { 2.0 + peak.larger() }
}
