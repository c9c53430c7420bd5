//! Which chains a hub still accepts. This is all that it stores.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_attest::files::Version;
use weir_chain::Edition;

use crate::protocol::Standing;

/// Beyond this, the oldest one's grace ends early.
const MAX_OLD: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Editions {
    version: Version,
    pub newest: Edition,
    /// Each with the second since 1970 from which it is blocked.
    old: Vec<(Edition, u64)>,
}

impl Editions {
    pub fn new(newest: Edition) -> Self {
        Self { version: Version, newest, old: Vec::new() }
    }

    /// A short grace also cuts that of all earlier editions, and a long one never extends it.
    pub fn succeeded_by(&self, edition: &Edition, grace: Duration, second: u64) -> Result<Self, String> {
        edition.follows(&self.newest)?;
        if *edition == self.newest {
            return Ok(self.clone());
        }
        // The current second has partly gone.
        let end = second + grace.as_secs() + u64::from(!grace.is_zero());
        let all = self.old.iter().cloned().chain([(self.newest.clone(), end)]);
        let mut old: Vec<_> =
            all.map(|(it, until)| (it, until.min(end))).filter(|it| it.1 > second).collect();
        old.drain(..old.len().saturating_sub(MAX_OLD));
        Ok(Self { old, ..Self::new(edition.clone()) })
    }

    pub fn standing(&self, edition: &Edition, second: u64) -> Standing {
        match self.old.iter().find(|(old, _)| old == edition) {
            _ if *edition == self.newest => Standing::Current,
            Some(&(_, until)) if until > second => Standing::Grace((until - second) as u32),
            _ => Standing::Blocked,
        }
    }

    /// The least that any edition has left.
    pub(crate) fn shortest_grace(&self, second: u64) -> Duration {
        let ends = self.old.iter().map(|&(_, until)| until).filter(|&until| until > second);
        Duration::from_secs(ends.min().map_or(0, |until| until - second))
    }
}
