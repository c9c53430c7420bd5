//! The real world of a search.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{Event, Feed, Poisoner, Reading, Step, Trial, World};

const POLL: Duration = Duration::from_millis(50);

pub struct Live<'a> {
    feed: Feed,
    poisoner: &'a mut Poisoner,
    stop: &'a AtomicBool,
    say: fn(&str),
    /// A step of the clock must not delay the way back.
    start: (Duration, Instant),
}

impl<'a> Live<'a> {
    pub fn new(feed: Feed, poisoner: &'a mut Poisoner, stop: &'a AtomicBool, say: fn(&str)) -> Self {
        Self { feed, poisoner, stop, say, start: (weir_contract::now(), Instant::now()) }
    }
}

impl World for Live<'_> {
    fn now(&self) -> Duration {
        self.start.0 + self.start.1.elapsed()
    }

    fn begin(&mut self, step: Step, limit: Duration) -> Result<()> {
        match step {
            Step::Avoid(asn) => self.poisoner.avoid(asn, limit)?,
            Step::Confirm | Step::GoBack => self.poisoner.restore()?,
        }
        (self.say)(&step.to_string());
        Ok(())
    }

    fn wait(&mut self) -> Result<Event> {
        if self.stop.load(Relaxed) {
            return Ok(Event::Stop);
        }
        Ok(self.feed.next(POLL)?.map_or(Event::Nothing, |finding| Event::Finding(finding.into())))
    }

    fn end(&mut self, trial: &Trial) -> Result<()> {
        match (trial.step, trial.reading) {
            // Before anything is printed, since the terminal may lie beyond the cut.
            (_, Reading::CutOff) => self.poisoner.restore()?,
            (Step::Avoid(asn), Reading::Lossy | Reading::Clean) => self.poisoner.ensure_avoided(asn)?,
            _ => {}
        }
        (self.say)(&format!("  {trial}"));
        Ok(())
    }
}
