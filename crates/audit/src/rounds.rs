use std::time::Duration;

/// Round `n` begins `n` lengths after 1970, so that gates and parties agree on the numbers without a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounds {
    length_ms: u64,
}

impl Rounds {
    pub fn new(length: Duration) -> Self {
        Self { length_ms: (length.as_millis() as u64).max(1) }
    }

    pub fn length(self) -> Duration {
        Duration::from_millis(self.length_ms)
    }

    pub fn at(self, since_1970: Duration) -> u64 {
        since_1970.as_millis() as u64 / self.length_ms
    }

    pub fn start(self, round: u64) -> Duration {
        Duration::from_millis(round.saturating_mul(self.length_ms))
    }

    /// What a tunnel header carries for the round. Zero is for packets that are in no log.
    #[inline]
    pub fn mark(round: u64) -> u8 {
        (round % 255) as u8 + 1
    }
}
