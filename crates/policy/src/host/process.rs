//! One policy process, from the host's side.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use weir_text::Diagnostic;

use super::files::Files;
use crate::message::{self, BOARD_HEADER_LEN, BOARD_LEN, HEADER_LEN, Loaded, Wire, tag};
use crate::os::{self, Board};
use crate::{Answer, Dialect, Failure, FailureKind, FeedUpdate, LOAD_LIMIT, Launcher, Question, Spec};

/// A decision's limit is processor time, so that a busy machine kills no good policy. One that waits instead of
/// computing gets this much longer on the clock.
const WAITING_ALLOWANCE: Duration = Duration::from_secs(1);
/// The process enforces `LOAD_LIMIT` itself and names the line. This is for when it is stuck outside Lua.
const LOAD_DEADLINE: Duration = LOAD_LIMIT.saturating_mul(3);
/// For what runs none of the policy: taking a message, and updating the feeds.
const CHORE_DEADLINE: Duration = Duration::from_secs(10);
const UPDATES_A_FRAME: usize = 16_384;
const MAX_REPLY_BYTES: usize = 1 << 16;

pub(super) struct Process {
    pub loaded: Loaded,
    child: Child,
    status: Option<ExitStatus>,
    socket: UnixStream,
    board: File,
    buffer: Vec<u8>,
}

/// Tells a slow batch from a stuck decision.
struct Watch {
    answered_bytes: u64,
    since: Instant,
    cpu_then: Duration,
}

impl Process {
    pub(super) fn start(launcher: &Launcher, spec: &Spec, files: &mut Files) -> Result<Self, Diagnostic> {
        let mut process = Self::spawn(launcher, spec).map_err(|error| {
            let program = launcher.program.display();
            Diagnostic::of_file(spec.file.display(), format!("cannot start {program} to run it: {error}"))
        })?;
        process.loaded = process.load(spec, files).unwrap_or_else(|error| {
            let cause = if is_timeout(&error) {
                format!("the policy did not load in {LOAD_DEADLINE:?}")
            } else {
                format!("the policy's process ended while it loaded ({})", process.end())
            };
            Err(Diagnostic::of_file(spec.file.display(), cause))
        })?;
        Ok(process)
    }

    /// Appends at most one answer a question. After an error the process is gone, and the question that ended
    /// it has its answer.
    pub(super) fn ask(
        &mut self,
        spec: &Spec,
        questions: &[Question],
        answers: &mut Vec<Answer>,
    ) -> Result<(), Failure> {
        let outcome = self.exchange(questions, spec.timeout);
        if outcome.is_err() {
            self.end();
        }
        let before = answers.len();
        let read = self.read_answers(questions.len(), answers);
        if let Some(Answer::Failed(failure)) = answers[before..].last()
            && failure.kind == FailureKind::OutOfMemory
        {
            return Err(failure.clone());
        }
        let unanswered = questions.get(answers.len() - before);
        let error = match outcome.and(read) {
            Ok(()) if unanswered.is_none() => return Ok(()),
            Ok(()) => ErrorKind::InvalidData.into(),
            Err(error) => error,
        };
        let failure = self.blame(spec, &error, unanswered);
        answers.extend(unanswered.map(|_| Answer::Failed(failure.clone())));
        Err(failure)
    }

    pub(super) fn update(&mut self, spec: &Spec, updates: &[FeedUpdate]) -> Result<(), Failure> {
        let sent = updates.chunks(UPDATES_A_FRAME).try_for_each(|updates| {
            let start = Instant::now();
            self.send(tag::FEED, updates)?;
            self.expect_done(&mut |_| start.elapsed() < CHORE_DEADLINE)
        });
        sent.map_err(|_| self.crash(spec))
    }

    fn spawn(launcher: &Launcher, spec: &Spec) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let tick = (spec.timeout / 4).clamp(Duration::from_millis(1), Duration::from_millis(50));
        socket.set_read_timeout(Some(tick))?;
        socket.set_write_timeout(Some(CHORE_DEADLINE))?;
        let board = Board::create()?;
        let mut command = Command::new(&launcher.program);
        // A group of its own keeps a terminal's Ctrl-C away, and lets one signal end all that it started.
        command.args(&launcher.args).stdin(OwnedFd::from(theirs)).stdout(board.try_clone()?).process_group(0);
        if spec.dialect == Dialect::Weir {
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        }
        let child = command.spawn()?;
        Ok(Self { loaded: Loaded::default(), child, status: None, socket, board, buffer: Vec::new() })
    }

    fn load(&mut self, spec: &Spec, files: &mut Files) -> io::Result<Result<Loaded, Diagnostic>> {
        let start = Instant::now();
        self.send(tag::LOAD, std::slice::from_ref(spec))?;
        while start.elapsed() < LOAD_DEADLINE {
            match self.receive(&mut |_| start.elapsed() < LOAD_DEADLINE)? {
                tag::LOADED => return self.body().map(Ok),
                tag::REFUSED => return self.body().map(Err),
                tag::READ => match files.get(spec, self.body()?) {
                    Ok(bytes) => {
                        self.socket.write_all(&message::header(tag::FILE, bytes.len()))?;
                        self.socket.write_all(&bytes)?;
                    }
                    Err(cause) => self.send(tag::NO_FILE, &[cause])?,
                },
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
        Err(ErrorKind::TimedOut.into())
    }

    fn exchange(&mut self, questions: &[Question], timeout: Duration) -> io::Result<()> {
        self.board.write_all_at(&[0; BOARD_HEADER_LEN], 0)?;
        self.send(tag::ASK, questions)?;
        let mut watch: Option<Watch> = None;
        self.expect_done(&mut |process| {
            let Ok(answered_bytes) = process.answered_bytes() else { return false };
            let cpu = os::cpu_time(process.child.id());
            watch.take_if(|watch| watch.answered_bytes != answered_bytes);
            let watch = watch.get_or_insert(Watch { answered_bytes, since: Instant::now(), cpu_then: cpu });
            cpu.saturating_sub(watch.cpu_then) <= timeout
                && watch.since.elapsed() <= timeout.saturating_add(WAITING_ALLOWANCE)
        })
    }

    fn answered_bytes(&self) -> io::Result<u64> {
        let mut header = [0; BOARD_HEADER_LEN];
        self.board.read_exact_at(&mut header, 0).map(|()| u64::from_ne_bytes(header))
    }

    fn read_answers(&mut self, at_most: usize, answers: &mut Vec<Answer>) -> io::Result<()> {
        self.buffer.resize(self.answered_bytes()?.min(BOARD_LEN as u64) as usize, 0);
        self.board.read_exact_at(&mut self.buffer, BOARD_HEADER_LEN as u64)?;
        let mut input = self.buffer.as_slice();
        answers.extend(std::iter::from_fn(|| Answer::take(&mut input)).take(at_most));
        Ok(())
    }

    fn blame(&mut self, spec: &Spec, error: &io::Error, question: Option<&Question>) -> Failure {
        if !is_timeout(error) {
            return self.crash(spec);
        }
        let line =
            question.and_then(|question| self.loaded.lines[usize::from(question.incomplete_fragments)]);
        let cause = format!("the policy took more than {:?} over one decision", spec.timeout);
        Failure::new(FailureKind::TimedOut, Diagnostic { file: spec.file.display().to_string(), line, cause })
    }

    fn crash(&mut self, spec: &Spec) -> Failure {
        let cause = format!("the policy's process ended ({})", self.end());
        Failure::new(FailureKind::Crashed, Diagnostic::of_file(spec.file.display(), cause))
    }

    /// Says how the process ended.
    fn end(&mut self) -> String {
        if self.status.is_none() {
            os::kill_group(&self.child);
            // A trusted policy can leave its group.
            self.child.kill().ok();
            self.status = Some(self.child.wait().unwrap_or_default());
        }
        self.status.unwrap_or_default().to_string()
    }

    fn send<'a, T: Wire<'a>>(&mut self, tag: u8, items: &[T]) -> io::Result<()> {
        message::frame(&mut self.buffer, tag, items);
        self.socket.write_all(&self.buffer)
    }

    fn expect_done(&mut self, keep_waiting: &mut dyn FnMut(&Self) -> bool) -> io::Result<()> {
        if self.receive(keep_waiting)? == tag::DONE { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
    }

    /// Returns a frame's tag, and leaves its body in the buffer.
    fn receive(&mut self, keep_waiting: &mut dyn FnMut(&Self) -> bool) -> io::Result<u8> {
        let mut header = [0; HEADER_LEN];
        self.fill(&mut header, keep_waiting)?;
        let (tag, length) = message::split_header(header);
        if length > MAX_REPLY_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut body = std::mem::take(&mut self.buffer);
        body.resize(length, 0);
        self.fill(&mut body, keep_waiting)?;
        self.buffer = body;
        Ok(tag)
    }

    fn fill(&self, mut rest: &mut [u8], keep_waiting: &mut dyn FnMut(&Self) -> bool) -> io::Result<()> {
        while !rest.is_empty() {
            match (&self.socket).read(rest) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => rest = &mut rest[count..],
                Err(error) if !is_timeout(&error) && error.kind() != ErrorKind::Interrupted => {
                    return Err(error);
                }
                Err(_) if keep_waiting(self) => {}
                Err(_) => return Err(ErrorKind::TimedOut.into()),
            }
        }
        Ok(())
    }

    fn body<'a, T: Wire<'a>>(&'a self) -> io::Result<T> {
        T::take(&mut self.buffer.as_slice()).ok_or_else(|| ErrorKind::InvalidData.into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}
