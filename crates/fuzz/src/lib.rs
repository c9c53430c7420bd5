//! What the fuzzer and the property tests give to each parser, and what they hold it to. See `docs/testing.md`.
//!
//! An input is a parser's name, a line feed, and that parser's bytes. It holds no MAC, signature or checksum that
//! matters: a check adds those itself, so that damage reaches the code behind them.
#![forbid(unsafe_code)]
// The borrowed files bring their own unit tests, which their own crates run.
#![cfg(not(test))]

mod borrowed;
mod input;
mod samples;

pub mod answers;
pub mod boundaries;
pub mod captures;
pub mod daemon;
pub mod evidence;
pub mod files;
pub mod frames;
pub mod gate;
pub mod messages;
pub mod programs;
pub mod rules;
pub mod signed;
pub mod snort;
pub mod state;
pub mod streams;
pub mod tls;
pub mod tunnel;

pub use input::REFUSAL;

use std::path::Path;
use std::{env, fs, panic};

// What the borrowed files expect at a crate's root.
use borrowed::policy_answer::{Answer, Failure, FailureKind};
use borrowed::{keys, packets, rig};
use weir_attest::{Base64, Error, Key, Nonce};
use weir_locate::Asn;
use weir_policy::{Dialect, FeedId, FeedItem, FeedUpdate, MAX_BATCH, MAX_PACKET_BYTES, Question, Spec};
use weir_verifier::TenantId;

/// The parsers that one run of the fuzzer shares its time among.
pub struct Target {
    pub name: &'static str,
    pub parsers: &'static [Parser],
}

pub struct Parser {
    pub name: &'static str,
    /// Panics if the parser breaks a promise. Returns whether it accepted the bytes.
    pub check: fn(&[u8]) -> bool,
    /// It accepts each of these.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// `None` if the input names none of the parsers.
    pub fn run(&self, input: &[u8]) -> Option<bool> {
        self.parsers.iter().find_map(|parser| {
            input.strip_prefix(parser.name.as_bytes())?.strip_prefix(b"\n").map(parser.check)
        })
    }

    /// Call this before the fuzzer reads its corpus. It adds the seeds to the folder that `WEIR_FUZZ_CORPUS` names.
    pub fn prepare(&self) {
        // libFuzzer's hook aborts even at a library's panic that Weir catches. Any other still ends the run.
        drop(panic::take_hook());
        // To clear huge pages for each input's tables would take most of the time.
        rustix::thread::disable_transparent_huge_pages(true).ok();
        let Some(corpus) = env::var_os("WEIR_FUZZ_CORPUS") else { return };
        for parser in self.parsers {
            for (number, seed) in (parser.seeds)().iter().enumerate() {
                let file = Path::new(&corpus).join(format!("seed-{}-{number}", parser.name));
                fs::write(file, parser.input(seed)).expect("WEIR_FUZZ_CORPUS");
            }
        }
    }
}

impl Parser {
    pub fn input(&self, bytes: &[u8]) -> Vec<u8> {
        [self.name.as_bytes(), b"\n", bytes].concat()
    }
}
