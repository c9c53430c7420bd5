//! What all of a tenant's shares tell together, for all workers to read.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use weir_wire::Time;

use crate::steward::Steward;
use crate::{Counts, Tally, Tuning};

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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    pub counts: Counts,
    pub window_bps: Option<u64>,
    /// Of privileged packets, in the last step.
    pub loss: f64,
    /// The shares that went on sending into loss, in the last step.
    pub blamed: u64,
    /// No tag returns, and the grantor's answers are being lost.
    pub is_blind: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Congested(bool),
    Blind(bool),
}

#[derive(Default)]
struct State {
    report: Report,
    /// Its counts are of this half step, as is what was sent.
    tally: Tally,
    steward: Steward,
    ticked_at: Time,
    due: Time,
    halves: usize,
    doubts: [f32; DOUBTS],
}

impl Commons {
    /// Empties the tally, unless the commons are busy.
    pub fn take(&self, tally: &mut Tally) -> bool {
        let Ok(mut state) = self.state.try_lock() else { return false };
        state.tally += std::mem::take(tally);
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
        let before = state.report;
        self.doubt.store(state.measure_doubt().to_bits(), Relaxed);
        state.steer(now, tuning);
        let (after, Steward { bounds, equal_part, .. }) = (state.report, &state.steward);
        self.equal_part.store(if after.blamed > 0 { *equal_part as u32 } else { 0 }, Relaxed);
        self.window.store(bounds.map_or(u32::MAX, |bounds| bounds.window as u32), Relaxed);
        self.capacity_bps.store(bounds.map_or(u64::MAX, |bounds| tuning.rate_bps(bounds.capacity)), Relaxed);
        drop(state);
        if before.window_bps.is_some() != after.window_bps.is_some() {
            tell(Change::Congested(after.window_bps.is_some()));
        }
        if before.is_blind != after.is_blind {
            tell(Change::Blind(after.is_blind));
        }
    }

    pub fn report(&self) -> Report {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut report = state.report;
        report.counts += state.tally.counts;
        report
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
        let counts @ Counts { receipts, missed, .. } = std::mem::take(&mut self.tally.counts);
        self.report.counts += counts;
        // Silence alone proves nothing: a large flood loses every tag.
        self.report.is_blind = std::mem::take(&mut self.tally.is_unheard) && receipts == 0;
        self.doubts[self.halves % DOUBTS] =
            if self.report.is_blind { 1.0 } else { missed as f32 / (missed + receipts).max(1) as f32 };
        self.doubts.into_iter().fold(0.0, f32::max)
    }

    fn steer(&mut self, now: Time, tuning: &Tuning) {
        let steps = (now - std::mem::replace(&mut self.ticked_at, now)).div_duration_f64(tuning.step);
        self.steward
            .measure(std::mem::take(&mut self.tally.sent).map(|units| units as f64 / steps.max(0.25)));
        if self.halves.is_multiple_of(2) {
            let votes = std::mem::take(&mut self.tally.votes);
            (self.report.loss, self.report.blamed) = (votes.loss()[0], votes.blamed);
            self.steward.count(&votes, tuning);
        }
        self.steward.steer();
        self.report.window_bps = self.steward.bounds.map(|bounds| tuning.rate_bps(bounds.window));
    }
}
