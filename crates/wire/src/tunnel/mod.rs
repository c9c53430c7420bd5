//! Version 1 of what a gate and a grantor send each other over UDP. `docs/tunnel.md` gives the layout.

mod header;
mod mac;
mod message;
mod window;

pub use header::{Header, Kind, Lane, Sealed, SessionId};
pub use mac::{Context, Epochs, Key, Sealer};
pub use message::{Decisions, Hello, Receipt, Receipts, Welcome};
pub use window::ReplayWindow;

pub const DEFAULT_PORT: u16 = 7474;

/// The header and its MAC.
pub const PREFIX_LEN: usize = header::LEN + mac::LEN;

/// What the `udp` tunnel adds between the outer and the inner IP header.
pub const OVERHEAD: usize = 8 + PREFIX_LEN;
