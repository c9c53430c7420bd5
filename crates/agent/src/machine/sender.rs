//! What a sender knows of one destination.
//!
//! Applications never wait for the shim. Their packets go plain, with requests beside them, until a tag comes back.

use std::time::Duration;

use weir_wire::Time;
use weir_wire::shim::Tag;

use super::peers::{Line, Peer, draw_secret};

/// A gate tags a packet of each share every second, so this long without a tag calls for a request.
const SILENCE: Duration = Duration::from_millis(1500);
/// A little less than a gate takes a tag for.
const TAG_LIFETIME: Duration = Duration::from_secs(50);
const RETRY: Duration = Duration::from_millis(250);
/// When these are unanswered, packets go plain again, and the time between requests doubles.
const QUICK_TRIES: u8 = 10;
const MOST_DOUBLINGS: u8 = 5;
/// Requests go on for this long after an application's last packet.
const INTEREST: Duration = Duration::from_secs(10);

pub(super) struct Destination {
    pub(super) line: Line,
    /// Whether packets go with a shim.
    pub(super) is_answered: bool,
    last_tag: Option<Tag>,
    /// When the first packet went that no tag has followed.
    silent_since: Option<Time>,
    request: Request,
    tries: u8,
}

pub(super) enum Step {
    Wait,
    Solve { retries: u8 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    None,
    Due(Time),
    Solving,
}

impl Destination {
    pub(super) fn new(now: Time, random: impl FnMut() -> u64) -> Self {
        let line = Line::new(now, draw_secret(random));
        Self {
            line,
            is_answered: false,
            last_tag: None,
            silent_since: None,
            request: Request::None,
            tries: 0,
        }
    }

    pub(super) fn note_use(&mut self, now: Time) {
        let is_stale = now - std::mem::replace(&mut self.line.used_at, now) >= TAG_LIFETIME;
        let is_silent = now - *self.silent_since.get_or_insert(now) >= SILENCE || is_stale;
        if self.request == Request::None && (is_silent || !self.is_answered) {
            self.request = Request::Due(now);
        }
    }

    pub(super) fn note_answer(&mut self, now: Time, tag: Tag) {
        (self.is_answered, self.silent_since, self.request, self.tries) = (true, None, Request::None, 0);
        self.line.keep(now, tag);
    }

    /// Returns whether this ends the use of the shim.
    pub(super) fn note_request(&mut self, now: Time) -> bool {
        self.tries = self.tries.saturating_add(1);
        let doublings = self.tries.saturating_sub(QUICK_TRIES).min(MOST_DOUBLINGS);
        self.request = Request::Due(now + RETRY * (1 << doublings));
        self.tries > QUICK_TRIES && self.give_up()
    }

    /// Returns whether the shim was in use.
    pub(super) fn give_up(&mut self) -> bool {
        std::mem::replace(&mut self.is_answered, false)
    }

    /// The next tag that has returned, or else the last again.
    pub(super) fn take_tag(&mut self) -> Option<Tag> {
        self.last_tag = self.line.take().or(self.last_tag);
        self.last_tag
    }

    pub(super) fn step(&mut self, now: Time) -> Step {
        if self.due() > now {
            Step::Wait
        } else if now - self.line.used_at > INTEREST {
            self.request = Request::None;
            Step::Wait
        } else {
            self.request = Request::Solving;
            Step::Solve { retries: self.tries }
        }
    }

    pub(super) fn is_solving(&self) -> bool {
        self.request == Request::Solving
    }
}

impl Peer for Destination {
    fn line(&self) -> &Line {
        &self.line
    }

    fn due(&self) -> Time {
        if let Request::Due(time) = self.request { time } else { Time::NEVER }
    }
}
