//! Local search for items of any size on gates of any size. It moves only what stands above a goal.

use super::board::{Board, Held, Usage};
use super::{Limits, ROUNDING};

/// Moves that one search may weigh, which bounds its time.
const EFFORT: usize = 4_000_000;
/// A broken limit costs more than any unevenness, and broken rules the most.
const BREACH: Usage = Usage { bandwidth: 100.0, rules: 1000.0 };

pub(crate) struct Search<'a, 'b> {
    board: &'b mut Board<'a>,
    goal: Usage,
    /// How far above the goal a gate may stay, as a part of the goal.
    tolerance: f64,
    mean_gbps: f64,
    mean_rules: f64,
    effort: usize,
}

#[derive(Clone, Copy)]
struct Move {
    piece: usize,
    to: usize,
    fraction: f64,
    /// A piece that comes back in exchange.
    back: Option<usize>,
    merit: f64,
}

impl<'a, 'b> Search<'a, 'b> {
    pub(crate) fn new(board: &'b mut Board<'a>, goal: Usage, tolerance: f64) -> Self {
        let mean = |of: fn(Limits) -> f64| {
            board.gates.iter().map(|gate| of(gate.limits)).sum::<f64>() / board.gates.len() as f64
        };
        let (mean_gbps, mean_rules) = (mean(|limits| limits.gbps), mean(|limits| limits.rules.into()));
        Self { board, goal, tolerance, mean_gbps, mean_rules, effort: EFFORT }
    }

    /// Finds a gate for whatever has none, largest first.
    pub(crate) fn fill(&mut self) {
        let mut homeless = Vec::new();
        for (piece, parts) in self.board.parts.iter().enumerate() {
            if parts.is_empty() {
                let gbps = self.board.pieces[piece].gbps;
                let size = gbps / self.mean_gbps + self.board.rules_of(piece) as f64 / self.mean_rules;
                homeless.push((piece, size));
            }
        }
        homeless.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (piece, _) in homeless {
            let gbps = self.board.pieces[piece].gbps;
            let costs = self.board.gates.iter().enumerate().map(|(index, gate)| {
                let after = gate.usage_with(gbps, self.board.rules_added(piece, index) as i64);
                // Bandwidth can be split off later, and rules cannot.
                let rules = |usage| self.cost(gate, Usage { bandwidth: 0.0, ..usage });
                let square = |usage: Usage| usage.bandwidth.powi(2) + usage.rules.powi(2);
                let growth = square(after) - square(gate.usage());
                (index, rules(after) - rules(gate.usage()), growth)
            });
            if let Some((gate, ..)) = costs.min_by(|a, b| a.1.total_cmp(&b.1).then(a.2.total_cmp(&b.2))) {
                self.board.set(piece, gate, 1.0);
            }
        }
    }

    /// Moves load off the gates that are above the goal, for as long as that helps.
    pub(crate) fn relieve(&mut self) {
        let mut stuck = vec![false; self.board.gates.len()];
        let mut moved = false;
        while self.effort > 0 {
            let gates = self.board.gates.iter().enumerate();
            let above = gates.filter(|&(index, gate)| !stuck[index] && self.is_above(gate.usage()));
            let costs = above.map(|(index, gate)| (index, self.cost(gate, gate.usage())));
            let Some((from, _)) = costs.max_by(|a, b| a.1.total_cmp(&b.1)) else {
                if !std::mem::take(&mut moved) {
                    return;
                }
                stuck.fill(false);
                continue;
            };
            match self.best_move(from).or_else(|| self.best_exchange(from)) {
                Some(step) => {
                    self.apply(from, step);
                    moved = true;
                }
                None => stuck[from] = true,
            }
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        !self.is_above(self.board.peak())
    }

    fn is_above(&self, usage: Usage) -> bool {
        let above = |share: f64, goal: f64| {
            let bound = goal * (1.0 + self.tolerance);
            share > ROUNDING + if goal <= 1.0 { bound.min(1.0) } else { bound }
        };
        above(usage.bandwidth, self.goal.bandwidth) || above(usage.rules, self.goal.rules)
    }

    /// Weighted by the gate's size, so that the sum is least when unequal gates are equally full.
    fn cost(&self, gate: &Held, usage: Usage) -> f64 {
        let of = |share: f64, goal: f64, breach: f64| {
            (share - goal).max(0.0).powi(2) + breach * (share - 1.0).max(0.0)
        };
        of(usage.bandwidth, self.goal.bandwidth, BREACH.bandwidth) * gate.limits.gbps / self.mean_gbps
            + of(usage.rules, self.goal.rules, BREACH.rules) * f64::from(gate.limits.rules) / self.mean_rules
    }

    /// Of sending bandwidth from one gate to another, with the change in rules on each.
    fn gain(&self, [from, to]: [&Held; 2], gbps: f64, rules: [i64; 2]) -> f64 {
        let before = self.cost(from, from.usage()) + self.cost(to, to.usage());
        let after =
            self.cost(from, from.usage_with(-gbps, rules[0])) + self.cost(to, to.usage_with(gbps, rules[1]));
        if before - after > before * 1e-9 { before - after } else { 0.0 }
    }

    fn best_move(&mut self, from: usize) -> Option<Move> {
        let board = &*self.board;
        let source = &board.gates[from];
        let excess = source.gbps - self.goal.bandwidth * source.limits.gbps;
        let least = self.goal.bandwidth * source.limits.gbps * self.tolerance / 4.0;
        let mut best: Option<Move> = None;
        for &piece in &source.pieces {
            let (gbps, held) = (board.pieces[piece].gbps, board.fraction(piece, from));
            let freed = board.rules_freed(piece, from) as i64;
            for (to, target) in board.gates.iter().enumerate().filter(|&(to, _)| to != from) {
                let added = board.rules_added(piece, to) as i64;
                let mut offer = |fraction: f64, freed: i64, liking: f64| {
                    let size = gbps * fraction / self.mean_gbps + added as f64 / self.mean_rules;
                    let gain = self.gain([source, target], gbps * fraction, [-freed, added]);
                    // Of equal moves, the one to the emptiest gate.
                    let merit = gain * liking / (1.0 + size + target.usage().larger() / 100.0);
                    if merit > best.map_or(0.0, |best| best.merit) {
                        best = Some(Move { piece, to, fraction, back: None, merit });
                    }
                };
                offer(held, freed, 1.0);
                let room = self.goal.bandwidth * target.limits.gbps - target.gbps;
                let level = (source.usage().bandwidth - target.usage().bandwidth)
                    / (source.limits.gbps.recip() + target.limits.gbps.recip());
                let part = excess.min(if room > least { room } else { level });
                if (part > least || !source.usage().fits()) && part > 0.0 && part < gbps * held {
                    offer(part / gbps, 0, 0.5);
                }
            }
        }
        self.effort = self.effort.saturating_sub(1 + source.pieces.len() * board.gates.len());
        best
    }

    fn best_exchange(&mut self, from: usize) -> Option<Move> {
        let board = &*self.board;
        let source = &board.gates[from];
        let mut best: Option<Move> = None;
        for (to, target) in board.gates.iter().enumerate().filter(|&(to, _)| to != from) {
            // Gates with many pieces are evened out well enough by single moves.
            let pairs = source.pieces.len() * target.pieces.len();
            if pairs > 4096 {
                continue;
            }
            self.effort = self.effort.saturating_sub(pairs);
            let offers = |own: usize, other: usize| -> Vec<(usize, f64, i64, i64)> {
                let alone =
                    board.gates[own].pieces.iter().filter(|&&piece| board.fraction(piece, other) == 0.0);
                let offer = |&piece: &usize| {
                    let gbps = board.pieces[piece].gbps * board.fraction(piece, own);
                    (
                        piece,
                        gbps,
                        board.rules_freed(piece, own) as i64,
                        board.rules_added(piece, other) as i64,
                    )
                };
                alone.map(offer).collect()
            };
            let returns = offers(to, from);
            for (piece, gbps, freed, added) in offers(from, to) {
                for &(back, back_gbps, back_freed, back_added) in &returns {
                    let kept = board.rules_kept(piece, back, [from, to]);
                    let rules = [back_added - freed + kept[0], added - back_freed + kept[1]];
                    let merit = self.gain([source, target], gbps - back_gbps, rules);
                    if merit > best.map_or(0.0, |best| best.merit) {
                        best = Some(Move {
                            piece,
                            to,
                            fraction: board.fraction(piece, from),
                            back: Some(back),
                            merit,
                        });
                    }
                }
            }
        }
        best
    }

    fn apply(&mut self, from: usize, Move { piece, to, fraction, back, .. }: Move) {
        self.board.add(piece, from, -fraction);
        self.board.add(piece, to, fraction);
        if let Some(back) = back {
            self.board.add(back, from, self.board.fraction(back, to));
            self.board.set(back, to, 0.0);
        }
    }
}
