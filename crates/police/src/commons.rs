//! What all of a tenant's shares tell together: how much a share may send before it has shown anything, and how far
//! missing receipts can be believed.
//!
//! The thesis lifts every limit from a share that has been quiet. Attackers could then flood in turn, each with full
//! privilege. Here such a share has the common window, which is unbounded only while privileged packets get through.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use weir_wire::Time;

use crate::Tuning;

/// Fewer lost tags in a step are no sign of congestion.
const LEAST_LOST: f64 = 2.5;
/// A cut shows in the votes only after this many steps.
const LAG_STEPS: u8 = 2;
/// The part of the capacity that is handed out after a loss.
const MARGIN: f64 = 0.97;
/// Each quiet step raises the capacity by this much more than the one before.
const PROBING: f64 = 0.003;
const MOST_GROWTH: f64 = 1.5;
/// Doubt is measured every half step, and lasts until the tags of that time are judged.
const DOUBTS: usize = 5;

/// Of the request channel.
const LEAST_REQUEST_BPS: u64 = 100_000;
const FULL_REQUEST_BYTES: u64 = 1600;

pub struct Commons {
    window: AtomicU32,
    /// Of all that is delivered, for each share, while any is blamed.
    equal_part: AtomicU32,
    doubt: AtomicU32,
    /// What the path is known to carry, or [`u64::MAX`].
    capacity_bps: AtomicU64,
    requests_free_at: AtomicU64,
    state: Mutex<State>,
}

/// What one worker has seen of one tenant since it last told the commons.
#[derive(Default)]
pub struct Tally {
    pub counts: Counts,
    pub(crate) votes: Votes,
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    pub counts: Counts,
    pub window_bps: Option<u64>,
    /// Of privileged packets, in the last step.
    pub loss: f64,
    /// The shares that went on sending into loss, in the last step.
    pub blamed: u64,
    /// Tags go out, and none returns.
    pub is_blind: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Congested(bool),
    Blind(bool),
}

/// From the shares that were judged. Volumes are in units.
#[derive(Clone, Copy, Default)]
pub(crate) struct Votes {
    judged: f64,
    delivered: f64,
    /// Those with privileged tags. The next four count only such tags and traffic.
    shares: f64,
    issued: f64,
    lost: f64,
    used: f64,
    used_squared: f64,
    pub(crate) blamed: u64,
}

#[derive(Default)]
struct State {
    report: Report,
    votes: Votes,
    /// As they were half a step ago.
    earlier: Counts,
    due: Time,
    halves: usize,
    doubts: [f32; DOUBTS],
    /// Tags that were issued since the last receipt.
    unanswered: u64,
    /// In units a step. `None` while nothing is congested.
    bounds: Option<Bounds>,
}

#[derive(Clone, Copy)]
struct Bounds {
    window: f64,
    capacity: f64,
    quiet_steps: u16,
    lag_steps: u8,
}

impl Commons {
    /// Empties the tally, unless the commons are busy.
    pub fn take(&self, tally: &mut Tally) -> bool {
        let Ok(mut state) = self.state.try_lock() else { return false };
        let Tally { counts, votes } = std::mem::take(tally);
        state.report.counts += counts;
        state.votes += votes;
        true
    }

    /// One thread calls this, several times in a step.
    pub fn tick(&self, now: Time, tuning: &Tuning, mut tell: impl FnMut(Change)) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if now < state.due {
            return;
        }
        state.due = (state.due + tuning.step / 2).max(now + tuning.step / 4);
        state.halves += 1;
        let before = (state.bounds.is_some(), state.report.is_blind);
        self.doubt.store(state.measure_doubt().to_bits(), Relaxed);
        if state.halves.is_multiple_of(2) {
            let Votes { blamed, delivered, judged, .. } = state.votes;
            self.equal_part.store(if blamed > 0 { (delivered / judged) as u32 } else { 0 }, Relaxed);
            state.count_votes(tuning);
            let rate = |units: f64| tuning.rate_bps(units);
            state.report.window_bps = state.bounds.map(|bounds| rate(bounds.window));
            self.window.store(state.bounds.map_or(u32::MAX, |bounds| bounds.window as u32), Relaxed);
            self.capacity_bps.store(state.bounds.map_or(u64::MAX, |bounds| rate(bounds.capacity)), Relaxed);
        }
        let after = (state.bounds.is_some(), state.report.is_blind);
        drop(state);
        (before.0 != after.0).then(|| tell(Change::Congested(after.0)));
        (before.1 != after.1).then(|| tell(Change::Blind(after.1)));
    }

    pub fn report(&self) -> Report {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).report
    }

    /// Pays for a request from the request channel, which has `share` of the link or of what the path is known to
    /// carry. A harder puzzle draws deeper: that is strict priority without a queue. `is_solved` is asked last.
    pub fn take_request(
        &self,
        now: Time,
        (link_bps, share): (u64, f64),
        (bytes, difficulty): (u32, u8),
        is_solved: impl FnOnce() -> bool,
    ) -> bool {
        let rate_bps = (link_bps.min(self.capacity_bps.load(Relaxed)) as f64 * share) as u64;
        let nanos = |bytes: u64| bytes * 8_000_000_000 / rate_bps.max(LEAST_REQUEST_BPS);
        let depth = nanos(FULL_REQUEST_BYTES).max(1_000_000) * (u64::from(difficulty) + 1);
        let takes = self.requests_free_at.load(Relaxed).saturating_sub(now.0) < depth && is_solved();
        if takes {
            self.requests_free_at
                .update(Relaxed, Relaxed, |free_at| free_at.max(now.0) + nanos(bytes.into()));
        }
        takes
    }

    #[inline]
    pub(crate) fn window(&self) -> u32 {
        self.window.load(Relaxed)
    }

    #[inline]
    pub(crate) fn equal_part(&self) -> u32 {
        self.equal_part.load(Relaxed)
    }

    #[inline]
    pub(crate) fn doubt(&self) -> f32 {
        f32::from_bits(self.doubt.load(Relaxed))
    }
}

impl Default for Commons {
    fn default() -> Self {
        Self {
            window: u32::MAX.into(),
            equal_part: 0.into(),
            doubt: 0.into(),
            capacity_bps: u64::MAX.into(),
            requests_free_at: 0.into(),
            state: Mutex::default(),
        }
    }
}

impl State {
    fn measure_doubt(&mut self) -> f32 {
        let (counts, earlier) =
            (self.report.counts, std::mem::replace(&mut self.earlier, self.report.counts));
        let (heard, missed) = (counts.receipts - earlier.receipts, counts.missed - earlier.missed);

        self.report.is_blind = heard == 0 && self.unanswered >= 64;
        self.unanswered = if heard == 0 { self.unanswered + counts.tags - earlier.tags } else { 0 };

        self.doubts[self.halves % DOUBTS] =
            if self.unanswered > 0 { 1.0 } else { missed as f32 / (missed + heard).max(1) as f32 };
        self.doubts.into_iter().fold(0.0, f32::max)
    }

    fn count_votes(&mut self, tuning: &Tuning) {
        let Votes { shares, issued, lost, used, used_squared, blamed, .. } = std::mem::take(&mut self.votes);
        let loss = lost / issued.max(1.0);
        (self.report.loss, self.report.blamed) = (loss, blamed);
        let is_lossy = lost >= LEAST_LOST && loss >= tuning.quiet_loss.into() && used > 0.0;
        let lag_steps = self.bounds.map_or(0, |bounds| bounds.lag_steps.saturating_sub(1));
        self.bounds = match self.bounds {
            Some(bounds) if is_lossy && bounds.lag_steps > 0 => Some(Bounds { lag_steps, ..bounds }),
            earlier if is_lossy => {
                // The window falls from what the mean byte's share used, but not below an equal part for all.
                let typical = earlier.map_or(f64::MAX, |bounds| bounds.window).min(used_squared / used);
                let kept = (1.0 - loss) * MARGIN;
                let window = (typical.max(used / shares) * kept).max(tuning.increase.into());
                Some(Bounds { window, capacity: used * kept, quiet_steps: 0, lag_steps: LAG_STEPS })
            }
            Some(bounds) if bounds.quiet_steps < tuning.release_after => {
                let probe = (1.0 + PROBING * f64::from(bounds.quiet_steps)).min(MOST_GROWTH);
                let capacity = (bounds.capacity * probe).min(1e18);
                let growth = (capacity / used.max(1.0)).powf(1.0 / f64::from(LAG_STEPS + 1));
                let window = (bounds.window * growth.clamp(1.0, MOST_GROWTH)).min((u32::MAX - 1).into());
                Some(Bounds { window, capacity, quiet_steps: bounds.quiet_steps + 1, lag_steps })
            }
            _ => None,
        };
    }
}

impl Votes {
    #[inline]
    pub(crate) fn add(&mut self, (issued, lost): (u8, f32), used: u32, delivered: u32) {
        self.judged += 1.0;
        self.delivered += f64::from(delivered);
        if issued > 0 {
            self.shares += 1.0;
            self.issued += f64::from(issued);
            self.lost += f64::from(lost);
            self.used += f64::from(used);
            self.used_squared += f64::from(used).powi(2);
        }
    }
}

impl AddAssign for Votes {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.judged += other.judged;
        self.delivered += other.delivered;
        self.shares += other.shares;
        self.issued += other.issued;
        self.lost += other.lost;
        self.used += other.used;
        self.used_squared += other.used_squared;
        self.blamed += other.blamed;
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
