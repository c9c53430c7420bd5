//! Tells the operator of packets that went past the workers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{Board, FailsafeCounts};
use crate::ports::interface::Interface;

const REPORT_PERIOD: Duration = Duration::from_secs(1);
const REMINDER_PERIOD: Duration = Duration::from_secs(60);

/// A view of the ports for any thread.
#[derive(Clone)]
pub struct Health {
    pub(in crate::ports) board: Arc<Board>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    /// The counts that have been taken off the board, so that the next daemon does not log them again.
    logged: FailsafeCounts,
    bypassed_ports: Vec<String>,
    troubles: Vec<String>,
}

#[derive(Default)]
pub(in crate::ports) struct Watch {
    reported_at: Option<Instant>,
    reminded_at: Option<Instant>,
}

impl Health {
    /// That of no port, whose workers never beat.
    pub fn detached() -> std::io::Result<Self> {
        Ok(Self::new(Board::in_memory()?.0))
    }

    /// Whether every worker has had a heartbeat within the timeout.
    pub fn workers_alive(&self) -> bool {
        self.board.workers_alive()
    }

    pub fn is_bypassed(&self) -> bool {
        !self.seen().bypassed_ports.is_empty()
    }

    /// Since the ports were opened.
    pub fn counts(&self) -> FailsafeCounts {
        let seen = self.seen();
        seen.logged + self.board.counts()
    }

    /// What keeps tenants from being protected, in words.
    pub fn problems(&self) -> Vec<String> {
        let hung = (!self.workers_alive()).then(|| "a worker is hung".into());
        let troubles = self.seen().troubles.clone();
        self.bypass_warning().into_iter().chain(hung).chain(troubles).collect()
    }

    pub(in crate::ports) fn set_troubles(&self, troubles: Vec<String>) {
        self.seen().troubles = troubles;
    }

    pub(in crate::ports) fn new(board: Arc<Board>) -> Self {
        Self { board, seen: Arc::default() }
    }

    fn bypass_warning(&self) -> Option<String> {
        let ports = self.seen().bypassed_ports.join(", ");
        (!ports.is_empty()).then(|| {
            format!(
                "the bypass is on at {ports}, so tenants are not protected; `weir ctl bypass off` ends it"
            )
        })
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    pub(in crate::ports) fn note_bypass(&mut self, health: &Health, interfaces: &[Interface]) {
        let bypassed = interfaces.iter().filter(|port| port.front && port.marks().bypass);
        let bypassed: Vec<_> = bypassed.map(|port| port.name().to_owned()).collect();
        let before = std::mem::replace(&mut health.seen().bypassed_ports, bypassed.clone());
        if bypassed != before {
            self.reminded_at = None;
            if bypassed.is_empty() {
                tracing::info!(bypassed = health.counts().bypassed, "the bypass is off");
            }
        }
    }

    pub(in crate::ports) fn report(&mut self, health: &Health) {
        if is_due(&mut self.reported_at, REPORT_PERIOD) {
            let (mut seen, news) = (health.seen(), health.board.take_counts());
            seen.logged = seen.logged + news;
            drop(seen);
            log_counts("just now", FailsafeCounts { bypassed: 0, ..news });
        }
        if let Some(warning) = health.bypass_warning()
            && is_due(&mut self.reminded_at, REMINDER_PERIOD)
        {
            tracing::warn!(bypassed = health.counts().bypassed, "{warning}");
        }
    }
}

pub(super) fn log_counts(when: &str, counts: FailsafeCounts) {
    let FailsafeCounts { passed, dropped, bypassed } = counts;
    if counts != FailsafeCounts::default() {
        tracing::warn!(passed, dropped, bypassed, "tenants' packets reached no worker {when}");
    }
}

fn is_due(last: &mut Option<Instant>, period: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= period);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
