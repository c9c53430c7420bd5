//! The ways in which checks take an input apart, and what they ask of every refusal.

use std::cell::Cell;
use std::fmt::{Debug, Display};
use std::fs;
use std::path::PathBuf;
use std::str::FromStr;

use tempfile::TempDir;
use weir_text::Diagnostic;

/// Unlike lengths, a separator survives insertions.
const SEPARATOR: &[u8] = b"\n~~~\n";
const MAX_PARTS: usize = 48;

thread_local! {
    /// The last that a check was given, for a test whose seed is refused.
    pub static REFUSAL: Cell<String> = Cell::default();
}

pub(crate) fn join<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Vec<u8> {
    Vec::from_iter(parts.into_iter().map(|part| part.as_ref().to_vec())).join(SEPARATOR)
}

pub(crate) fn parts(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while parts.len() < MAX_PARTS
        && let Some(at) = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR)
    {
        parts.push(&rest[..at]);
        rest = &rest[at + SEPARATOR.len()..];
    }
    parts.push(rest);
    parts
}

/// Those that are missing are empty.
pub(crate) fn fields<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let parts = parts(input);
    std::array::from_fn(|index| parts.get(index).copied().unwrap_or_default())
}

/// The first bytes, filled up with zeros, and the rest.
pub(crate) fn head<const N: usize>(bytes: &[u8]) -> ([u8; N], &[u8]) {
    let head = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    (head, bytes.get(N..).unwrap_or_default())
}

/// Bytes after their count, in 16 bits.
pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

pub(crate) fn text(bytes: &[u8]) -> String {
    weir_text::decode(bytes.into())
}

pub(crate) fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().into()).collect()
}

/// A temporary folder for one input.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }
}

/// A refusal has words, and none that a terminal would act on.
#[track_caller]
pub(crate) fn explained<T>(outcome: Result<T, impl Display>) -> Option<T> {
    let words = match outcome {
        Ok(value) => return Some(value),
        Err(refusal) => format!("{refusal:#}"),
    };
    assert!(!words.is_empty() && !words.chars().any(|c| c.is_control() && !"\n\t".contains(c)), "{words:?}");
    REFUSAL.set(words);
    None
}

/// The line that a refusal names is also within the longest of the input's files.
#[track_caller]
pub(crate) fn placed<T>(input: &[u8], outcome: Result<T, Diagnostic>) -> Option<T> {
    if let Err(fault @ Diagnostic { line: Some(line), .. }) = &outcome {
        let ends = input.iter().filter(|byte| b"\r\n".contains(byte)).count();
        assert!((1..=ends + 1).contains(&(*line as usize)), "{fault}");
    }
    explained(outcome)
}

/// A value reads back from the way it is shown.
#[track_caller]
pub(crate) fn reads_back<T: FromStr<Err: Display> + Display + PartialEq + Debug>(text: &str) -> bool {
    let Some(value) = explained(text.parse::<T>()) else { return false };
    assert_eq!(value.to_string().parse().ok(), Some(value));
    true
}
