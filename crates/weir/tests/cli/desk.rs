//! A temporary folder to run the program in.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Desk(TempDir);

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A row of `--verdicts`. A forwarded packet has no reason.
#[derive(Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) reason: String,
    pub(crate) rule: Option<usize>,
}

impl Desk {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Splits `line` at spaces.
    pub(crate) fn weir(&self, line: &str) -> Run {
        self.run(line.split_whitespace(), Stdio::null())
    }

    pub(crate) fn weir_with_words(&self, line: &str, last_argument: &str) -> Run {
        self.run(line.split_whitespace().chain([last_argument]), Stdio::null())
    }

    pub(crate) fn weir_with_stdin(&self, line: &str, name: &str) -> Run {
        self.run(line.split_whitespace(), File::open(self.path(name)).unwrap().into())
    }

    /// Leaves it running, with its output in a pipe.
    pub(crate) fn spawn(&self, line: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command.args(line.split_whitespace()).current_dir(&self.0).stdout(Stdio::piped()).spawn().unwrap()
    }

    /// Replays, and checks that the verdicts are numbered in order and add up to the totals.
    pub(crate) fn verdicts(&self, arguments: &str) -> Vec<Verdict> {
        let totals = self.weir(&format!("replay {arguments} --verdicts verdicts.csv --json")).json();
        let text = self.read("verdicts.csv");
        let mut lines = text.lines();
        assert_eq!(lines.next(), Some("packet,verdict,reason,rule"));
        let verdicts: Vec<_> = lines.zip(1..).map(|(line, number)| Verdict::parse(line, number)).collect();

        let count = |reason: &str| verdicts.iter().filter(|verdict| verdict.reason == reason).count();
        assert_eq!(totals["packets"], verdicts.len());
        assert_eq!(totals["forwarded"], count(""));
        let dropped = totals["dropped"].as_object().unwrap();
        dropped.iter().for_each(|(reason, total)| assert_eq!(*total, count(reason), "{reason}"));
        assert_eq!(count("") + dropped.keys().map(|reason| count(reason)).sum::<usize>(), verdicts.len());
        verdicts
    }

    fn run<'a>(&self, arguments: impl Iterator<Item = &'a str>, stdin: Stdio) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        let output = command.args(arguments).current_dir(&self.0).stdin(stdin).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { status: output.status.code(), stdout, stderr }
    }
}

impl Run {
    #[track_caller]
    pub(crate) fn succeeded(&self) -> &Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.succeeded().stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn said(&self, parts: &[&str]) -> &Self {
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "{parts:?} in {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn refused(&self, parts: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(2), ""), "{self:?}");
        self.said(parts);
    }
}

impl Verdict {
    pub(crate) fn new(reason: &str, rule: Option<usize>) -> Self {
        Self { reason: reason.into(), rule }
    }

    pub(crate) fn forwarded(&self) -> bool {
        self.reason.is_empty()
    }

    fn parse(line: &str, number: usize) -> Self {
        let [packet, verdict, reason, rule] = line.split(',').collect::<Vec<_>>().try_into().unwrap();
        assert_eq!(
            (packet.parse(), verdict),
            (Ok(number), if reason.is_empty() { "forward" } else { "drop" })
        );
        Self::new(reason, (!rule.is_empty()).then(|| rule.parse().unwrap()))
    }
}
