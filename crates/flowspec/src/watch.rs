//! What the two commands share while they follow.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const NAP: Duration = Duration::from_millis(100);
const NAPS_IN_A_ROUND: usize = 10;
const MAX_TOLD_AT_ONCE: usize = 100;

/// Tells each warning once for as long as it holds.
pub struct Teller<'a> {
    say: &'a dyn Fn(&str),
    told: BTreeSet<String>,
}

impl<'a> Teller<'a> {
    pub fn new(say: &'a dyn Fn(&str)) -> Self {
        Self { say, told: BTreeSet::new() }
    }

    /// Takes all the warnings that hold now.
    pub fn warn(&mut self, warnings: impl IntoIterator<Item = impl ToString>) {
        let warnings = Vec::from_iter(warnings.into_iter().map(|warning| warning.to_string()));
        let mut new = warnings.iter().filter(|warning| !self.told.contains(*warning));
        new.by_ref().take(MAX_TOLD_AT_ONCE).for_each(|warning| self.say(&format!("warning: {warning}")));
        if let more @ 1.. = new.count() {
            self.say(&format!("warning: and {more} more, which --json lists"));
        }
        self.told = warnings.into_iter().collect();
    }

    pub(crate) fn say(&self, line: &str) {
        (self.say)(line);
    }
}

pub(crate) fn each_second(stop: &AtomicBool, mut round: impl FnMut()) {
    while !stop.load(Relaxed) {
        round();
        (0..NAPS_IN_A_ROUND).take_while(|_| !stop.load(Relaxed)).for_each(|_| std::thread::sleep(NAP));
    }
}
