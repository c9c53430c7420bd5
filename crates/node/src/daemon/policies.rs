//! A thread for each Lua policy, so that no worker ever waits for one, and the reload of policies and programs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::{FairMutex, Mutex, RwLock};
use weir_engine::{Answer, Batch, Counters, Plan, Programs, Question, Reason};
use weir_policy::{FeedUpdate, Host, MAX_BATCH, SharedLedger, Spec};

use super::Shared;

use crate::scripts::{self, Script};

/// The most questions that one worker has with one policy. Each holds a frame.
pub(super) const OPEN_QUESTIONS: usize = 1024;

const IDLE_PERIOD: Duration = Duration::from_millis(100);
/// Questions that wait are decided between two such slices of a change to the feeds.
const PREFIXES_AT_ONCE: usize = 1024;
const SIGNATURES_AT_ONCE: usize = 32;

pub(crate) struct Policies {
    running: Vec<Running>,
    /// By worker. Each has room for all the questions that its worker can have open.
    answers: Vec<SyncSender<Answer>>,
}

/// Policies and programs that have loaded beside those that run.
pub(crate) struct Loaded {
    programs: Programs,
    hosts: Vec<Host>,
}

/// A worker's way to the policies.
pub(super) struct Asker {
    worker: usize,
    /// By policy, with the number of open questions.
    questions: Vec<(SyncSender<Question>, usize)>,
    answers: Receiver<Answer>,
}

struct Running {
    file: PathBuf,
    /// Fair, so that neither a flood of questions nor a large change keeps the other out.
    script: FairMutex<Script>,
    feeds_read: RwLock<Vec<String>>,
    questions: Mutex<Receiver<Question>>,
}

impl Policies {
    /// Also returns each worker's end.
    pub(super) fn start(
        specs: Vec<Spec>,
        plan: &Arc<Plan>,
        ledger: &SharedLedger,
    ) -> Result<(Self, Vec<Asker>)> {
        let (mut running, mut senders) = (Vec::new(), Vec::new());
        for spec in specs {
            let (sender, questions) = mpsc::sync_channel(OPEN_QUESTIONS * plan.workers());
            let (file, mut script) = (spec.file.clone(), Script::start(spec)?);
            script.host.follow(ledger);
            let feeds_read = script.host.feeds_read().to_vec().into();
            running.push(Running { file, script: script.into(), feeds_read, questions: questions.into() });
            senders.push((sender, 0));
        }
        let ends = (0..plan.workers()).map(|worker| {
            let (sender, answers) = mpsc::sync_channel(OPEN_QUESTIONS * running.len().max(1));
            (sender, Asker { worker, questions: senders.clone(), answers })
        });
        let (answers, askers) = ends.unzip();
        Ok((Self { running, answers }, askers))
    }

    pub(crate) fn len(&self) -> usize {
        self.running.len()
    }

    pub(super) fn serve(&self, shared: &Shared, script: usize) -> Result<()> {
        let Running { script, questions, .. } = &self.running[script];
        let questions = questions.lock();
        while !shared.stopping() {
            let first = questions.recv_timeout(IDLE_PERIOD).ok();
            let batch: Vec<_> = first.into_iter().chain(questions.try_iter()).take(MAX_BATCH).collect();
            // Loaded afterwards, so that it knows every tenant that the questions are for.
            let plan = shared.plan.load_full();
            for answer in script.lock().answer(&plan, shared.now(), batch.into_iter()) {
                let worker = answer.question.asker;
                if self.answers[worker].send(answer).is_ok() {
                    shared.wakers[worker].wake();
                }
            }
        }
        Ok(())
    }

    /// Counts the requests that were never answered. Call this when all threads have stopped.
    pub(super) fn abandon(&self) -> Counters {
        let left = self.running.iter().flat_map(|running| {
            let queued: Vec<_> = running.questions.lock().try_iter().collect();
            running.script.lock().abandon().chain(queued)
        });
        abandoned(left)
    }

    pub(crate) fn reads(&self, script: usize, feed: &str) -> bool {
        self.running[script].feeds_read.read().iter().any(|name| name == feed)
    }

    pub(crate) fn update_feeds(&self, updates: &[FeedUpdate]) {
        let slices = updates.chunks(PREFIXES_AT_ONCE).flat_map(|slice| {
            let has_signatures = slice.iter().any(|update| update.item.is_signature());
            slice.chunks(if has_signatures { SIGNATURES_AT_ONCE } else { PREFIXES_AT_ONCE })
        });
        for slice in slices {
            for (index, running) in self.running.iter().enumerate() {
                if slice.iter().any(|update| self.reads(index, &update.feed.name)) {
                    running.script.lock().host.update_feeds(slice);
                }
            }
        }
    }

    /// The part of a reload that can fail. It changes nothing.
    pub(crate) fn load(&self, shared: &Shared, scripts: Vec<Spec>, programs: &Programs) -> Result<Loaded> {
        let same_files =
            scripts.iter().map(|spec| &spec.file).eq(self.running.iter().map(|running| &running.file));
        ensure!(same_files, "the configuration names other policy files, which needs a restart");
        let programs = shared.programs.load().extended(programs);
        let programs = programs.with_context(|| {
            format!("over {} programs would have been loaded since the start", Programs::MAX)
        })?;
        let hosts = scripts.into_iter().map(scripts::start).collect::<Result<Vec<_>, _>>()?;
        Ok(Loaded { programs, hosts })
    }

    /// The ledger must not change meanwhile.
    pub(crate) fn install(
        &self,
        shared: &Shared,
        Loaded { programs, mut hosts }: Loaded,
        ledger: &SharedLedger,
    ) {
        hosts.iter_mut().for_each(|host| host.follow(ledger));
        shared.programs.store(Arc::new(programs));
        // The old processes end when `hosts` is dropped, so no decision waits for that.
        for (running, host) in self.running.iter().zip(&mut hosts) {
            *running.feeds_read.write() = host.feeds_read().to_vec();
            std::mem::swap(&mut running.script.lock().host, host);
        }
    }
}

impl Asker {
    pub(super) fn ask(&mut self, mut question: Question) -> Option<Question> {
        question.asker = self.worker;
        let (sender, open) = &mut self.questions[question.script];
        if *open == OPEN_QUESTIONS {
            return Some(question);
        }
        match sender.try_send(question) {
            Ok(()) => *open += 1,
            Err(TrySendError::Full(question) | TrySendError::Disconnected(question)) => {
                return Some(question);
            }
        }
        None
    }

    #[inline]
    pub(super) fn collect(&mut self, answers: &mut Vec<Answer>) {
        if !self.questions.is_empty() {
            let arrived = self.answers.try_iter().take(Batch::CAPACITY);
            answers.extend(arrived.inspect(|answer| self.questions[answer.question.script].1 -= 1));
        }
    }

    /// Once all workers have, the policies' threads wait for no more questions.
    pub(super) fn hang_up(&mut self) {
        self.questions.clear();
    }

    /// Counts the requests whose answers came too late. Call this when all threads have stopped.
    pub(super) fn abandon(self) -> Counters {
        abandoned(self.answers.try_iter().map(|answer| answer.question))
    }
}

fn abandoned(questions: impl Iterator<Item = Question>) -> Counters {
    let mut counters = Counters::default();
    questions.filter(|question| question.is_request).for_each(|_| counters.count_drop(Reason::Shutdown));
    counters
}
