//! What a receiver knows of one sender.
//!
//! Replies get a shim even when they have no tag to echo: a stateful firewall that has seen only shims would take a
//! plain reply for a stray.

use std::time::Duration;

use weir_wire::Time;
use weir_wire::shim::Tag;

use super::peers::{Line, Peer};

/// After so many replies and so long without a shim from the sender, its agent may be gone, and replies go plain.
const UNANSWERED: u8 = 3;
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Client {
    pub(super) line: Line,
    unanswered: u8,
    plain_from: Time,
}

impl Client {
    pub(super) fn new(now: Time) -> Self {
        Self { line: Line::new(now, Tag::NONE), unanswered: 0, plain_from: Time::NEVER }
    }

    pub(super) fn note_packet(&mut self, now: Time, secret: Option<Tag>) {
        (self.line.used_at, self.unanswered, self.plain_from) = (now, 0, Time::NEVER);
        self.line.secret = secret.unwrap_or(self.line.secret);
    }

    /// Returns whether the reply gets a shim.
    pub(super) fn note_reply(&mut self, now: Time) -> bool {
        self.unanswered = self.unanswered.saturating_add(1);
        if self.unanswered == UNANSWERED {
            self.plain_from = self.plain_from.min(now + PATIENCE);
        }
        now < self.plain_from
    }

    pub(super) fn give_up(&mut self) {
        self.plain_from = Time(0);
    }
}

impl Peer for Client {
    fn line(&self) -> &Line {
        &self.line
    }
}
