//! What all of Weir's text formats share: decoding, units and diagnostics.
#![forbid(unsafe_code)]

mod decode;
mod diagnostic;
pub mod document;
pub mod sheet;
pub mod units;

pub use decode::decode;
pub use diagnostic::{Diagnostic, printable, quote};
