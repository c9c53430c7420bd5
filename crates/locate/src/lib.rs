//! Finds the AS that loses a tenant's packets, by avoiding one at a time. `docs/locate.md` is the reference.
//!
//! [`search`] decides what to try and what that proves, and reaches the outside only through a [`World`]. The real
//! one is [`Live`]: a [`Feed`] of an audit's findings, and a [`Poisoner`] at the tenant's BIRD.
#![forbid(unsafe_code)]

mod bird;
mod feed;
mod include;
mod live;
mod path;
mod poisoner;
mod search;
mod trial;

pub use feed::Feed;
pub use include::Include;
pub use live::Live;
pub use path::{Asn, Path};
pub use poisoner::Poisoner;
pub use search::{Conclusion, Event, Verdict, World, search};
pub use trial::{Pace, Reading, Step, Trial};
