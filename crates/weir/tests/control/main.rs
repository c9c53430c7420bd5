//! `weir ctl` against a real `weir run` in the lab.

mod as_root;
mod members;
mod usage;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

const WEIR: &str = env!("CARGO_BIN_EXE_weir");

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    /// Splits `line` at spaces. A `+` stands for a space within a word.
    fn of(mut command: Command, line: &str, input: &[u8]) -> Self {
        command.args(line.split_whitespace().map(|word| word.replace('+', " ")));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!(self.status, Some(0), "{self:?}");
        &self.stdout
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    #[track_caller]
    fn refused(&self, cause: &str) {
        assert!(
            self.status == Some(2) && self.stdout.is_empty() && self.stderr.contains(cause),
            "{cause}: {self:?}"
        );
    }
}
