//! A policy's `print`. A tenant may have written the policy, so it can neither flood the log nor pose as the daemon.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant};

const GAP: Duration = Duration::from_millis(100);
const BURST: u32 = 100;
const MAX_BYTES: usize = 500;

#[derive(Default)]
pub(super) struct Printer {
    /// Until when the lines so far have used the allowance.
    spent: Cell<Option<Instant>>,
}

impl Printer {
    /// Returns whether the line was written.
    pub(super) fn print(&self, text: &[u8]) -> bool {
        self.line(Instant::now(), text)
            .is_some_and(|line| std::io::stderr().write_all(line.as_bytes()).is_ok())
    }

    fn line(&self, now: Instant, text: &[u8]) -> Option<String> {
        let spent = self.spent.get().map_or(now, |spent| spent.max(now)) + GAP;
        (spent <= now + GAP * BURST).then(|| {
            self.spent.set(Some(spent));
            let text = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
            format!("policy: {}\n", text.trim_end().replace(char::is_control, " "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_marked_single_and_few() {
        let (printer, now) = (Printer::default(), Instant::now());
        assert_eq!(printer.line(now, b"a\tb\nERROR c\n").unwrap(), "policy: a b ERROR c\n");
        let printed = |at| {
            (0..1000).filter_map(|_| printer.line(at, &[b'x'; 9000])).map(|line| line.len()).sum::<usize>()
        };
        assert_eq!([now, now + Duration::from_secs(1)].map(printed), [99 * 509, 10 * 509]);
    }
}
