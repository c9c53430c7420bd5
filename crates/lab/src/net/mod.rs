//! Addresses, hosts and links.

mod address;
mod cable;
mod crowd;
mod delay;
mod host;
mod link;
mod switch;

pub use address::{Address, Family, Network};
pub use crowd::Crowd;
pub use delay::Delay;
pub use host::Host;
pub use link::{Link, Port};
pub(crate) use switch::Switch;
