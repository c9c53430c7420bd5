//! A party's latest reports, and the logs of the very last.

use std::collections::VecDeque;

use weir_attest::Base64;
use weir_contract::Signed;
use weir_contract::messages::Reported;

const KEPT_REPORTS: usize = 1024;
pub(super) const KEPT_LOGS: usize = 8;

#[derive(Default)]
pub(super) struct Archive {
    entries: VecDeque<Entry>,
    /// Each report's text and signature. On its own among the logs that come and go, each would hold a page of the heap.
    bytes: VecDeque<u8>,
    logs: VecDeque<Base64>,
}

struct Entry {
    /// Of the oldest contract that the report names.
    serial: u64,
    text_bytes: usize,
    bytes: usize,
}

impl Archive {
    pub(super) fn push(&mut self, serial: u64, Signed { text, signature }: &Signed, log: Base64) {
        if self.entries.len() == KEPT_REPORTS {
            self.forget_first();
        }
        if self.logs.len() == KEPT_LOGS {
            self.logs.pop_front();
        }
        self.entries.push_back(Entry {
            serial,
            text_bytes: text.len(),
            bytes: text.len() + signature.0.len(),
        });
        self.bytes.extend(text.as_bytes().iter().chain(&signature.0));
        self.logs.push_back(log);
    }

    /// Gives up the reports that name a contract before this one.
    pub(super) fn forget_before(&mut self, serial: u64) {
        while self.entries.front().is_some_and(|first| first.serial < serial) {
            self.forget_first();
        }
        if self.entries.is_empty() {
            *self = Self::default();
        }
    }

    /// The last `count`, or as many as there are, from the oldest on.
    pub(super) fn last(&self, count: usize, with_logs: bool) -> impl Iterator<Item = Reported> {
        let first = self.entries.len().saturating_sub(count);
        let skipped: usize = self.entries.range(..first).map(|entry| entry.bytes).sum();
        let mut bytes = self.bytes.range(skipped..).copied();
        self.entries.range(first..).zip(first..).map(move |(entry, place)| {
            let mut text = Vec::from_iter(bytes.by_ref().take(entry.bytes));
            let signature = Base64(text.split_off(entry.text_bytes));
            let log = self.logs.iter().nth_back(self.entries.len() - 1 - place).filter(|_| with_logs);
            Reported {
                report: Signed { text: String::from_utf8_lossy(&text).into(), signature },
                log: log.cloned(),
            }
        })
    }

    fn forget_first(&mut self) {
        let Some(first) = self.entries.pop_front() else { return };
        self.bytes.drain(..first.bytes);
        self.logs.drain(..self.logs.len().saturating_sub(self.entries.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(number: usize) -> Signed {
        Signed {
            text: format!("{number}{}", "é".repeat(number % 7)),
            signature: Base64(vec![0xff; number % 5]),
        }
    }

    fn log(number: usize) -> Base64 {
        Base64(number.to_le_bytes().into())
    }

    #[test]
    fn the_latest_reports_come_back_whole_and_the_very_last_with_their_logs() {
        let (mut archive, end) = (Archive::default(), 3 * KEPT_REPORTS);
        (0..end).for_each(|number| archive.push(number as u64, &report(number), log(number)));
        let holds = |archive: &Archive, count, with_logs, first| {
            let due =
                (first..end).map(|it| (report(it), (with_logs && it >= end - KEPT_LOGS).then(|| log(it))));
            archive.last(count, with_logs).map(|it| (it.report, it.log)).eq(due)
        };
        assert!(holds(&archive, usize::MAX, true, end - KEPT_REPORTS));
        assert!(holds(&archive, 3, false, end - 3) && holds(&archive, 0, true, end));
        archive.forget_before(end as u64 - 2);
        assert!(holds(&archive, 20, true, end - 2));
        archive.forget_before(u64::MAX);
        assert_eq!((archive.bytes.len(), archive.logs.len()), (0, 0));
    }
}
