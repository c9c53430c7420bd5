//! Alerts that the hub has not yet counted.

use std::collections::VecDeque;
use std::time::Duration;

use weir_chain::Alert;
use weir_hub::protocol::Report;
use weir_wire::Time;

const RETRY: Duration = Duration::from_secs(1);
const MAX_ALERTS: usize = 4096;
/// Of alerts in one message, so that it needs no fragments.
const ALERT_BYTES: usize = 1100;
const MAX_MSG_CHARS: usize = 200;

#[derive(Default)]
pub(super) struct Outbox {
    alerts: VecDeque<Alert>,
    first: u64,
    pub(super) lost: u64,
    send_from: Time,
}

impl Outbox {
    /// All that have been raised.
    pub(super) fn total(&self) -> u64 {
        self.first + self.alerts.len() as u64 + self.lost
    }

    pub(super) fn add(&mut self, alert: Alert) {
        if self.alerts.len() < MAX_ALERTS {
            self.alerts.push_back(Alert { msg: alert.msg.chars().take(MAX_MSG_CHARS).collect(), ..alert });
        } else {
            self.lost += 1;
        }
    }

    pub(super) fn report(&mut self, now: Time) -> Option<Report> {
        if self.alerts.is_empty() || now < self.send_from {
            return None;
        }
        self.send_from = now + RETRY;
        let mut bytes = 0;
        let fits = self.alerts.iter().take_while(|alert| {
            bytes += serde_json::to_vec(alert).map_or(0, |json| json.len() + 1);
            bytes <= ALERT_BYTES
        });
        let count = fits.count().max(1);
        Some(Report::Alerts { first: self.first, alerts: self.alerts.range(..count).cloned().collect() })
    }

    /// The hub has all before this one.
    pub(super) fn count(&mut self, next: u64) {
        let done = next.saturating_sub(self.first).min(self.alerts.len() as u64);
        if done > 0 {
            self.alerts.drain(..done as usize);
            (self.first, self.send_from) = (self.first + done, Time(0));
        }
    }
}
