//! Telling real sources from forged ones, with no memory that a flood could fill.

mod cookies;
mod quotas;
mod repeats;

pub use cookies::Cookies;
pub use quotas::Quotas;
pub use repeats::{Repeats, Trace};

/// What the gate knows of a flow's source, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    #[default]
    Unproven,
    /// A host at the address answered a challenge, as any live host does.
    Reachable,
    /// A packet came again, as a sender repeats what was lost.
    Repeated,
    /// A SYN came again after a plausible timeout.
    Retried,
    /// A host answered a challenge, and then the very SYN that was challenged came again.
    Confirmed,
    /// The flow used a grant while all seemed calm. Pressure takes a moment to show, so it may be part of a flood.
    Recent,
    /// The flow used a grant before the pressure began, or a feed vouches for it.
    Established,
}

impl Trust {
    pub(crate) const ALL: [Self; 7] = [
        Self::Unproven,
        Self::Reachable,
        Self::Repeated,
        Self::Retried,
        Self::Confirmed,
        Self::Recent,
        Self::Established,
    ];
}
