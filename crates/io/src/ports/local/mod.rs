//! Delivery to this machine's own stack.
//!
//! ```text
//! port ── XDP ── worker ── inlet (a TAP device) ── tc redirect ── the port's ingress ── nftables, sockets
//!          └── management ──────────────────────────────────────────┘
//! ```

mod inlet;
mod intake;
mod management;

pub(super) use inlet::Inlets;
pub use intake::Intake;
pub use management::{MAX_MANAGEMENT, Management};
use weir_wire::Prefix;

/// Without prefixes, nothing is delivered locally.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Local {
    /// Within these tenants' prefixes, only the machine's own addresses are steered.
    pub prefixes: Vec<Prefix>,
    /// At most [`MAX_MANAGEMENT`].
    pub management: Vec<Management>,
}

impl Local {
    pub fn is_on(&self) -> bool {
        !self.prefixes.is_empty()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = management::Entry> {
        let wanted = self.management.iter().chain(&management::TOO_BIG).filter(|_| self.is_on());
        wanted.flat_map(Management::entries)
    }
}
