//! Intrusion detection and prevention from Snort 2.9 rule files.
//!
//! [`Rules`] is compiled once and shared. An [`Inspector`] takes IP packets and the time, and returns verdicts
//! and alerts. Nothing here does I/O or reads a clock.
#![forbid(unsafe_code)]

mod base64;
mod connection;
mod defrag;
mod half;
mod http;
mod inspector;
mod layers;
mod mail;
mod matcher;
mod outcome;
mod packet;
mod pieces;
mod prefilter;
mod rates;
mod reassembly;
mod rules;
mod search;
mod settings;
mod stream;
mod table;
mod window;

pub use inspector::{Inspector, Usage};
pub use outcome::{Action, Alert, Reason, Resets, Verdict};
pub use rules::{Rules, Skipped};
pub use settings::{Limits, Mode, Settings, TlsPolicy, WithoutKeys};
pub use weir_decrypt::KeyStore;
