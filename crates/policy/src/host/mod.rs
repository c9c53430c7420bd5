//! Keeps a policy running: asks it, feeds it, and starts it again when it has been killed.

mod files;
mod process;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use weir_text::Diagnostic;

use crate::{
    Answer, Failure, FailureKind, FeedUpdate, Launcher, MAX_BATCH, MAX_POLICY_BYTES, Question, SharedLedger,
    Spec,
};
use files::Files;
pub use files::{Library, read_file};
use process::Process;

/// The wait before a restart doubles from the first to the last, and starts over after a process has lasted.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LAST_BACKOFF: Duration = Duration::from_secs(5);
const LASTED: Duration = Duration::from_secs(30);

/// A loaded policy. Dropping it ends its process.
pub struct Host {
    recipe: Recipe,
    state: State,
    backoff: Duration,
    feeds_read: Vec<String>,
}

/// A policy's text, limits and lists.
pub struct Identity {
    spec: Spec,
    files: Files,
}

#[derive(Clone)]
struct Recipe {
    launcher: Launcher,
    spec: Spec,
    files: Files,
    ledger: SharedLedger,
}

enum State {
    Running {
        process: Process,
        since: Instant,
    },
    /// The next process may have read the ledger before or after any of the `missed` updates.
    Restarting {
        failure: Failure,
        next: Receiver<Result<Process, Diagnostic>>,
        missed: Vec<FeedUpdate>,
    },
}

impl Host {
    /// Blocks until the policy has loaded. The calling thread need not outlive the host.
    pub fn start(launcher: &Launcher, spec: Spec) -> Result<Self, Diagnostic> {
        let folder = spec.folder().to_owned();
        Self::start_from(
            launcher,
            spec,
            Arc::new(move |name, room| read_file(&folder.join(name), room).map(Arc::new)),
        )
    }

    /// For a policy whose lists do not come straight from its folder.
    pub fn start_from(launcher: &Launcher, spec: Spec, library: Library) -> Result<Self, Diagnostic> {
        if spec.text.len() > MAX_POLICY_BYTES {
            let cause =
                format!("a policy holds at most {} MiB: move prefixes to lists", MAX_POLICY_BYTES >> 20);
            return Err(Diagnostic::of_file(spec.file.display(), cause));
        }
        let mut recipe = Recipe {
            launcher: launcher.clone(),
            spec,
            files: Files::new(library),
            ledger: SharedLedger::default(),
        };
        let process = recipe.start()?;
        recipe.files.library = None;
        Ok(Self {
            recipe,
            feeds_read: process.loaded.feeds.clone(),
            state: State::Running { process, since: Instant::now() },
            backoff: FIRST_BACKOFF,
        })
    }

    /// Replaces the contents of `answers` with one for each question, in order.
    ///
    /// A throw fails only its own question. One that times out, runs out of memory or crashes ends the process,
    /// and later questions fail at once until another has loaded.
    pub fn decide(&mut self, questions: &[Question], answers: &mut Vec<Answer>) {
        answers.clear();
        self.wait_until_running(Duration::ZERO);
        for batch in questions.chunks(MAX_BATCH) {
            if let State::Running { process, .. } = &mut self.state
                && let Err(failure) = process.ask(&self.recipe.spec, batch, answers)
            {
                self.restart(&failure.diagnostic);
            }
        }
        if let State::Restarting { failure, .. } = &self.state {
            answers.resize(questions.len(), Answer::Failed(failure.clone()));
        }
    }

    /// Gives the policy what the ledger holds, now and after each restart. Call this once, and then pass on
    /// each of the ledger's updates, in order.
    pub fn follow(&mut self, ledger: &SharedLedger) {
        self.recipe.ledger = ledger.clone();
        let everything = ledger.read().everything(&self.feeds_read);
        self.update_feeds(&everything);
    }

    /// The next question sees the updates.
    pub fn update_feeds(&mut self, updates: &[FeedUpdate]) {
        self.wait_until_running(Duration::ZERO);
        match &mut self.state {
            State::Running { process, .. } => {
                if let Err(failure) = process.update(&self.recipe.spec, updates) {
                    self.restart(&failure.diagnostic);
                }
            }
            State::Restarting { missed, .. } => missed.extend_from_slice(updates),
        }
    }

    /// Tells later, and without the host, whether it runs a policy already.
    pub fn identity(&self) -> Identity {
        Identity { spec: self.recipe.spec.clone(), files: self.recipe.files.clone() }
    }

    /// The feeds that the policy names, in lower case.
    pub fn feeds_read(&self) -> &[String] {
        &self.feeds_read
    }

    /// Waits for a restart, for callers that would rather be late than have questions fail. True if the policy runs.
    pub fn wait_until_running(&mut self, at_most: Duration) -> bool {
        let start = Instant::now();
        while let State::Restarting { next, missed, .. } = &mut self.state {
            match next.recv_timeout(at_most.saturating_sub(start.elapsed())) {
                Ok(Ok(process)) => {
                    let missed = std::mem::take(missed);
                    self.state = State::Running { process, since: Instant::now() };
                    self.update_feeds(&missed);
                }
                Ok(Err(diagnostic)) => self.restart(&diagnostic),
                Err(RecvTimeoutError::Timeout) => return false,
                Err(RecvTimeoutError::Disconnected) => {
                    self.restart(&Diagnostic::of_file(
                        self.recipe.spec.file.display(),
                        "cannot start a thread",
                    ));
                    return false;
                }
            }
        }
        true
    }

    fn restart(&mut self, reason: &Diagnostic) {
        if matches!(self.state, State::Running { since, .. } if since.elapsed() >= LASTED) {
            self.backoff = FIRST_BACKOFF;
        }
        let (mut recipe, backoff) = (self.recipe.clone(), self.backoff);
        self.backoff = (backoff * 2).min(LAST_BACKOFF);
        let (sender, next) = mpsc::channel();
        let cause = format!("restarting, because {}", reason.cause);
        let failure = Failure::new(FailureKind::Restarting, Diagnostic { cause, ..reason.clone() });
        self.state = State::Restarting { failure, next, missed: Vec::new() };
        let start = move || {
            thread::sleep(backoff);
            // If the host is gone by now, the process is dropped, which ends it.
            sender.send(recipe.start()).ok();
        };
        // Without a thread the channel closes, and the next question tries again.
        thread::Builder::new().name("policy-restart".into()).spawn(start).ok();
    }
}

impl Identity {
    pub fn file(&self) -> &std::path::Path {
        &self.spec.file
    }

    /// It can stay though more programs have been loaded since.
    pub fn serves(&self, spec: &Spec, library: &Library) -> bool {
        let has_programs = self.spec.programs.iter().all(|name| spec.programs.contains(name));
        has_programs
            && self.spec == Spec { programs: self.spec.programs.clone(), ..spec.clone() }
            && self.files.are_in(library)
    }
}

impl Recipe {
    /// The process has its feeds before it takes a question, so filling it holds up none.
    fn start(&mut self) -> Result<Process, Diagnostic> {
        let mut process = Process::start(&self.launcher, &self.spec, &mut self.files)?;
        let everything = self.ledger.read().everything(&process.loaded.feeds);
        process.update(&self.spec, &everything).map_err(|failure| Diagnostic::clone(&failure.diagnostic))?;
        Ok(process)
    }
}
