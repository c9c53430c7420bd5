//! Items on gates, with what each gate then holds.

use super::Limits;

/// An item whose rules may also be other items'. A gate holds those once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Piece {
    pub gbps: f64,
    /// Rules of no other piece.
    pub own: u64,
    /// Ascending indices of groups of rules.
    pub shared: Vec<u32>,
}

/// A bandwidth and a number of rules, each as a share of its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub bandwidth: f64,
    pub rules: f64,
}

#[derive(Clone)]
pub(crate) struct Board<'a> {
    pub pieces: &'a [Piece],
    pub gates: Vec<Held>,
    /// For each piece, its gates and the fraction on each.
    pub parts: Vec<Vec<(usize, f64)>>,
    group_sizes: &'a [u32],
}

#[derive(Clone)]
pub(crate) struct Held {
    pub limits: Limits,
    pub gbps: f64,
    pub rules: u64,
    pub pieces: Vec<usize>,
    /// For each group, how many of the pieces need it.
    users: Vec<u32>,
}

impl<'a> Board<'a> {
    pub(crate) fn new(pieces: &'a [Piece], group_sizes: &'a [u32], gates: &[Limits]) -> Self {
        let users = vec![0; group_sizes.len()];
        let empty = |&limits| Held { limits, gbps: 0.0, rules: 0, pieces: Vec::new(), users: users.clone() };
        let parts = vec![Vec::new(); pieces.len()];
        Self { pieces, gates: gates.iter().map(empty).collect(), parts, group_sizes }
    }

    pub(crate) fn fraction(&self, piece: usize, gate: usize) -> f64 {
        self.parts[piece].iter().find(|part| part.0 == gate).map_or(0.0, |part| part.1)
    }

    /// A fraction of zero takes the piece off the gate.
    pub(crate) fn set(&mut self, piece: usize, gate: usize, fraction: f64) {
        let before = self.fraction(piece, gate);
        let Piece { gbps, shared, .. } = &self.pieces[piece];
        if before == 0.0 && fraction > 0.0 {
            self.gates[gate].rules += self.rules_added(piece, gate);
            self.gates[gate].pieces.push(piece);
            shared.iter().for_each(|&group| self.gates[gate].users[group as usize] += 1);
        } else if before > 0.0 && fraction == 0.0 {
            self.gates[gate].rules -= self.rules_freed(piece, gate);
            self.gates[gate].pieces.retain(|&other| other != piece);
            shared.iter().for_each(|&group| self.gates[gate].users[group as usize] -= 1);
        }
        self.gates[gate].gbps += gbps * (fraction - before);
        self.parts[piece].retain(|part| part.0 != gate);
        self.parts[piece].extend((fraction > 0.0).then_some((gate, fraction)));
    }

    pub(crate) fn add(&mut self, piece: usize, gate: usize, fraction: f64) {
        self.set(piece, gate, self.fraction(piece, gate) + fraction);
    }

    pub(crate) fn rules_added(&self, piece: usize, gate: usize) -> u64 {
        if self.fraction(piece, gate) > 0.0 { 0 } else { self.rules_with_users(piece, gate, 0) }
    }

    pub(crate) fn rules_freed(&self, piece: usize, gate: usize) -> u64 {
        self.rules_with_users(piece, gate, 1)
    }

    /// When two pieces change gates, the rules that each would free but for the other.
    pub(crate) fn rules_kept(&self, piece: usize, other: usize, gates: [usize; 2]) -> [i64; 2] {
        let theirs = &self.pieces[other].shared;
        let both = self.pieces[piece].shared.iter().filter(|group| theirs.binary_search(group).is_ok());
        gates.map(|gate| {
            let last = both.clone().filter(|&&group| self.gates[gate].users[group as usize] == 1);
            last.map(|&group| i64::from(self.group_sizes[group as usize])).sum()
        })
    }

    pub(crate) fn rules_of(&self, piece: usize) -> u64 {
        let Piece { own, shared, .. } = &self.pieces[piece];
        own + shared.iter().map(|&group| u64::from(self.group_sizes[group as usize])).sum::<u64>()
    }

    /// The largest usage of any gate.
    pub(crate) fn peak(&self) -> Usage {
        self.gates.iter().map(Held::usage).fold(Usage::default(), |peak, usage| Usage {
            bandwidth: peak.bandwidth.max(usage.bandwidth),
            rules: peak.rules.max(usage.rules),
        })
    }

    /// The bandwidth of all pieces, and their rules, each counted once.
    pub(crate) fn demand(&self) -> (f64, u64) {
        let shared: u64 = self.group_sizes.iter().copied().map(u64::from).sum();
        self.pieces.iter().fold((0.0, shared), |(gbps, rules), piece| (gbps + piece.gbps, rules + piece.own))
    }

    /// No placement has a lower peak.
    pub(crate) fn floor(&self) -> Usage {
        let (gbps, rules) = self.demand();
        let limits = || self.gates.iter().map(|gate| gate.limits);
        let largest = (0..self.pieces.len()).map(|piece| self.rules_of(piece)).max().unwrap_or(0);
        let roomiest = limits().map(|limits| limits.rules).max().unwrap_or(1);
        let even = rules as f64 / limits().map(|limits| f64::from(limits.rules)).sum::<f64>();
        Usage {
            bandwidth: gbps / limits().map(|limits| limits.gbps).sum::<f64>(),
            rules: even.max(largest as f64 / f64::from(roomiest)),
        }
    }

    fn rules_with_users(&self, piece: usize, gate: usize, users: u32) -> u64 {
        let Piece { own, shared, .. } = &self.pieces[piece];
        let groups = shared.iter().filter(|&&group| self.gates[gate].users[group as usize] == users);
        own + groups.map(|&group| u64::from(self.group_sizes[group as usize])).sum::<u64>()
    }
}

impl Held {
    pub(crate) fn usage(&self) -> Usage {
        self.usage_with(0.0, 0)
    }

    pub(crate) fn usage_with(&self, gbps: f64, rules: i64) -> Usage {
        Usage {
            bandwidth: (self.gbps + gbps) / self.limits.gbps,
            rules: self.rules.saturating_add_signed(rules) as f64 / f64::from(self.limits.rules),
        }
    }
}

impl Usage {
    pub(crate) fn larger(self) -> f64 {
        self.bandwidth.max(self.rules)
    }

    pub(crate) fn fits(self) -> bool {
        self.larger() <= 1.0 + super::ROUNDING
    }
}
