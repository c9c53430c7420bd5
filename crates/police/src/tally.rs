//! What one worker has seen of one tenant since it last told the commons.

use std::ops::AddAssign;

#[derive(Default)]
pub struct Tally {
    pub counts: Counts,
    /// Whether answers from a grantor have gone missing.
    pub is_unheard: bool,
    pub(crate) votes: Votes,
    /// The units that were sent with privilege, and without.
    pub(crate) sent: [u64; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub privileged: u64,
    pub best_effort: u64,
    /// Of the best-effort packets, those whose share found no place in the table.
    pub homeless: u64,
    /// Packets without a valid tag, and those of them that a puzzle let go first.
    pub requests: u64,
    pub solved: u64,
    pub legacy: u64,
    pub tags: u64,
    pub receipts: u64,
    pub withheld: u64,
    /// An estimate of the receipts in messages that were lost.
    pub missed: u64,
}

/// From the shares that were judged.
#[derive(Clone, Copy, Default)]
pub(crate) struct Votes {
    pub(crate) shares: u64,
    pub(crate) blamed: u64,
    /// Tags with privilege, and without.
    pub(crate) issued: [u64; 2],
    pub(crate) lost: [f64; 2],
    /// The units of its window that each used, and their squares.
    pub(crate) used: f64,
    pub(crate) used_squared: f64,
    /// Which those leave out.
    pub(crate) used_by_blamed: f64,
}

impl Votes {
    #[inline(always)]
    pub(crate) fn of(issued: [u8; 2], lost: [f32; 2], used: u32, is_blamed: bool) -> Self {
        let (issued, lost, used) = (issued.map(u64::from), lost.map(f64::from), f64::from(used));
        let (used, used_by_blamed) = if is_blamed { (0.0, used) } else { (used, 0.0) };
        Self {
            shares: 0,
            blamed: is_blamed.into(),
            issued,
            lost,
            used,
            used_squared: used * used,
            used_by_blamed,
        }
    }

    /// With privilege, and without.
    pub(crate) fn loss(&self) -> [f64; 2] {
        [0, 1].map(|class| self.lost[class] / self.issued[class].max(1) as f64)
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.counts += other.counts;
        self.votes += other.votes;
        self.is_unheard |= other.is_unheard;
        self.sent = [0, 1].map(|class| self.sent[class] + other.sent[class]);
    }
}

impl AddAssign for Votes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.shares += other.shares;
        self.blamed += other.blamed;
        self.issued = [0, 1].map(|class| self.issued[class] + other.issued[class]);
        self.lost = [0, 1].map(|class| self.lost[class] + other.lost[class]);
        self.used += other.used;
        self.used_by_blamed += other.used_by_blamed;
        self.used_squared += other.used_squared;
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.privileged += other.privileged;
        self.best_effort += other.best_effort;
        self.homeless += other.homeless;
        self.requests += other.requests;
        self.solved += other.solved;
        self.legacy += other.legacy;
        self.tags += other.tags;
        self.receipts += other.receipts;
        self.withheld += other.withheld;
        self.missed += other.missed;
    }
}
