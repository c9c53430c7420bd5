//! Decision programs: Lua, in a process that can be killed.
//!
//! LuaJIT's compiled loops ignore hooks, so nothing inside a process can stop a runaway policy. A [`Host`] starts
//! a child that runs [`serve`], sends it questions over a socket, and reads the answers from shared memory, where
//! they outlive the child and show which question it never finished.

mod answer;
mod child;
mod feed;
mod host;
mod message;
#[allow(unsafe_code)]
mod os;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_wire::{Address, Headers};

pub use answer::{Answer, Failure, FailureKind};
pub use child::serve;
pub use feed::{
    FeedId, FeedItem, FeedUpdate, Ledger, MAX_FEED_PREFIXES, MAX_FEED_SIGNATURES, MAX_FEED_TTL, MAX_FEEDS,
    MAX_SIGNATURE_BYTES, SharedLedger,
};
pub use host::{Host, Identity, Library, read_file};

/// The default policy, for networks that have no list of their services. It needs the program `grantedv2`.
pub const HOSTING: &str = include_str!("../../../policies/hosting.lua");

/// Questions that go to the policy process together.
pub const MAX_BATCH: usize = 1024;
/// What a policy sees of a packet, from its IP header on.
pub const MAX_PACKET_BYTES: usize = 2048;
pub const MAX_POLICY_BYTES: usize = 16 << 20;
/// The processor time in which a policy must load.
pub const LOAD_LIMIT: Duration = Duration::from_secs(10);

/// A policy and its limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// Names the policy in errors. Its lists lie beside it.
    pub file: PathBuf,
    pub text: String,
    pub dialect: Dialect,
    /// The enforcement programs that a grant may name.
    pub programs: Vec<String>,
    /// For Lua's values, prefix tables and databases together.
    pub memory_bytes: usize,
    /// Processor time for one decision. Loading has [`LOAD_LIMIT`].
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Weir,
    /// Has FFI and files, so it is trusted code.
    Gatekeeper,
}

/// A command that calls [`serve`].
#[derive(Clone, Debug)]
pub struct Launcher {
    pub program: PathBuf,
    pub args: Vec<OsString>,
}

/// A request or a renewal.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// Parsed from `packet`, so `l3` is 0.
    pub headers: Headers,
    /// From the IP header on. The policy sees the first [`MAX_PACKET_BYTES`].
    pub packet: &'a [u8],
    pub gate: Option<Address>,
    pub tenant: &'a str,
    /// The packet is a piece of a datagram that never completed.
    pub incomplete_fragments: bool,
}

impl Spec {
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}
