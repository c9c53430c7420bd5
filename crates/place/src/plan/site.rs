//! Arranges cells on a site's gates, cutting them only as far as that helps.

use weir_filter::Rules;

use super::THRESHOLD;
use super::cut::{self, Cuts, Plot};
use crate::placement::weights;
use crate::solve::Limits;
use crate::solve::board::{Board, Held, Piece, Usage};
use crate::solve::search::Search;

/// A gate is relieved to well below the threshold, so that it does not cross it again at once.
const RELIEVED: f64 = 0.8;
/// Less than this share of a limit is not worth a change.
pub(super) const WORTHWHILE: f64 = 0.02;
const MAX_GATES_TRIED: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    /// Each tenant's.
    pub rules: &'a [&'a Rules],
    pub gates: &'a [Limits],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    /// Only gates that are nearly full give up load.
    Relieve,
    /// All gates get the same share of their bandwidth.
    Level,
}

pub(super) struct Arranged {
    pub plots: Vec<Plot>,
    pub usage: Vec<Usage>,
    pub peak: Usage,
    /// The bandwidth and rules of all cells.
    pub demand: (f64, u64),
}

impl Site<'_> {
    pub(super) fn arrange(&self, mut plots: Vec<Plot>, aim: Aim) -> Arranged {
        let (mut best, mut miss) = self.settle(plots.clone(), aim);
        let limit = self.gates.iter().map(|gate| gate.rules as usize).max().unwrap_or(0);
        let smallest = self.gates.iter().map(|gate| gate.rules as usize).min().unwrap_or(0);
        for by_source in [false, true] {
            // Plain routes cannot steer by source, so evenness alone is no reason for such cells.
            let is_enough = |best: &Arranged, miss: f64| match by_source {
                true => best.peak.larger() <= THRESHOLD,
                // Finer cells gain ever less, and traffic waits for them when a gate is lost.
                false => miss == 0.0 || aim == Aim::Relieve && best.peak.larger() <= THRESHOLD - WORTHWHILE,
            };
            for halvings in 0..6 {
                let grain = ((smallest as f64 * RELIEVED) as usize >> halvings).max(1);
                if !is_enough(&best, miss)
                    && cut::cut(&mut plots, self.rules, Cuts { grain, by_source, limit })
                {
                    let (next, next_miss) = self.settle(plots.clone(), aim);
                    let is_better = match (next.peak.fits(), best.peak.fits()) {
                        (true, false) => true,
                        (false, true) => false,
                        _ if by_source => next.peak.larger() < best.peak.larger() - WORTHWHILE,
                        _ => next_miss == 0.0 || next_miss < miss - WORTHWHILE,
                    };
                    if is_better {
                        (best, miss) = (next, next_miss);
                    }
                }
            }
        }
        best
    }

    /// A number of gates on which the cells were seen to fit, if those added are like the largest.
    pub(super) fn gates_that_do(&self, arranged: &Arranged) -> Option<usize> {
        let like = *self.gates.iter().max_by(|a, b| a.rules.cmp(&b.rules).then(a.gbps.total_cmp(&b.gbps)))?;
        let (gbps, rules) = arranged.demand;
        let mut gates = [self.gates, &[like]].concat();
        let is_short = |gates: &[Limits]| {
            gates.iter().map(|gate| gate.gbps).sum::<f64>() < gbps
                || gates.iter().map(|gate| u64::from(gate.rules)).sum::<u64>() < rules
        };
        while is_short(&gates) && gates.len() <= MAX_GATES_TRIED {
            gates.push(like);
        }
        let mut more = 1;
        while gates.len() <= MAX_GATES_TRIED {
            let tried = Site { gates: &gates, ..*self }.arrange(arranged.plots.clone(), Aim::Relieve);
            if tried.peak.fits() {
                return Some(gates.len());
            }
            if tried.plots.iter().any(|plot| plot.rules.len() > like.rules as usize) {
                return None;
            }
            gates.resize(gates.len() + more, like);
            more *= 2;
        }
        None
    }

    /// Also returns how far the result is from the aim.
    fn settle(&self, mut plots: Vec<Plot>, aim: Aim) -> (Arranged, f64) {
        let (mut pieces, groups) = cut::pieces(&plots, self.rules);
        let measured = pieces.clone();
        let capacity: f64 = self.gates.iter().map(|gate| gate.gbps).sum();
        let quiet = (1.0 - 10.0 * plots.iter().map(|plot| plot.gbps).sum::<f64>() / capacity).max(0.0);
        pieces.iter_mut().zip(&plots).for_each(|(piece, plot)| piece.gbps += plot.idle_gbps * quiet);

        let mut board = self.board(&plots, &pieces, &groups);
        let floor = board.floor();
        let bandwidth = if aim == Aim::Level { floor.bandwidth } else { floor.bandwidth.max(RELIEVED) };
        let even = board.demand().1 as f64 / self.gates.iter().map(|gate| f64::from(gate.rules)).sum::<f64>();
        let goal = Usage { bandwidth, rules: floor.rules.min(1.0).max(even).max(RELIEVED) };
        let mut search = Search::new(&mut board, goal, WORTHWHILE);
        search.fill();
        search.relieve();
        let (is_done, peak) = (search.is_done(), board.peak());
        let miss = match is_done && peak.rules <= THRESHOLD {
            true => 0.0,
            false => {
                let uneven = (peak.bandwidth / bandwidth - 1.0).clamp(0.0, 1.0);
                uneven + 10.0 * ((peak.bandwidth - RELIEVED).max(0.0) + (peak.rules - RELIEVED).max(0.0))
            }
        };

        for (plot, mut parts) in plots.iter_mut().zip(board.parts) {
            parts.sort_unstable_by_key(|part| part.0);
            let weights = weights(parts);
            let all: f64 = weights.iter().map(|&(_, weight)| f64::from(weight)).sum();
            plot.parts = weights.into_iter().map(|(gate, weight)| (gate, f64::from(weight) / all)).collect();
        }
        (self.assess(plots, &measured, &groups), miss)
    }

    /// Takes the cells as they lie.
    pub(super) fn assess(&self, plots: Vec<Plot>, pieces: &[Piece], groups: &[u32]) -> Arranged {
        let board = self.board(&plots, pieces, groups);
        let usage = board.gates.iter().map(Held::usage).collect();
        Arranged { plots, usage, peak: board.peak(), demand: board.demand() }
    }

    fn board<'a>(&self, plots: &[Plot], pieces: &'a [Piece], groups: &'a [u32]) -> Board<'a> {
        let mut board = Board::new(pieces, groups, self.gates);
        for (index, plot) in plots.iter().enumerate() {
            plot.parts.iter().for_each(|&(gate, fraction)| board.set(index, gate, fraction));
        }
        board
    }
}
