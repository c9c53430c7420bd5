//! The policy process.

mod errors;
mod feeds;
mod gatekeeper;
mod link;
mod native;
mod policy;
mod prefixes;
mod signatures;

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::mpsc;
use std::{io, thread};

use weir_text::Diagnostic;

use crate::message::{Wire, tag};
use crate::os::{self, Board};
use crate::{Answer, Dialect, FailureKind, FeedUpdate, Question, Spec};
use link::Link;
use policy::Policy;

/// The kernel's cap on the process is twice the policy's memory and this. It leaves room for the feeds, compiled
/// code, the allocator's waste and building a table, and stops what the policy's own accounts cannot see.
const HEADROOM_BYTES: u64 = 128 << 20;
/// Questions whose look-ups are brought into the cache together.
const GROUP: usize = 64;

const HOST_GONE: [io::ErrorKind; 3] =
    [io::ErrorKind::UnexpectedEof, io::ErrorKind::ConnectionReset, io::ErrorKind::BrokenPipe];

/// The whole life of the process that a [`crate::Host`] starts, on standard input and output.
///
/// Call it before the process opens a descriptor or starts a thread.
pub fn serve() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if HOST_GONE.contains(&error.kind()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("policy process: {error}");
            ExitCode::from(2)
        }
    }
}

fn run() -> io::Result<()> {
    let (socket, board) = os::take_descriptors()?;
    let mut board = Board::map(&{ board })?;
    let watched = socket.try_clone()?;
    let (link, mut body) = (Rc::new(Link::new(socket)), Vec::new());
    link.receive(&mut body)?;
    let spec = Spec::take(&mut body.as_slice()).ok_or(io::ErrorKind::InvalidData)?;
    let loaded = confine(&spec, watched)
        .map_err(|error| {
            Diagnostic::of_file(spec.file.display(), format!("cannot confine the policy: {error}"))
        })
        .and_then(|()| Policy::load(spec, link.clone()));
    let policy = match loaded {
        Ok(policy) => policy,
        Err(diagnostic) => return link.send(tag::REFUSED, &[diagnostic]),
    };
    link.send(tag::LOADED, &[policy.summary()])?;
    loop {
        let (tag, mut input) = (link.receive(&mut body)?, body.as_slice());
        match tag {
            tag::ASK => answer(&policy, input, &mut board),
            tag::FEED => policy.update_feeds(std::iter::from_fn(|| FeedUpdate::take(&mut input))),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        link.send::<u8>(tag::DONE, &[])?;
    }
}

fn confine(spec: &Spec, socket: UnixStream) -> Result<(), Box<dyn Error>> {
    os::limit_memory((spec.memory_bytes as u64).saturating_mul(2).saturating_add(HEADROOM_BYTES))?;
    match spec.dialect {
        Dialect::Weir => os::become_nobody(),
        Dialect::Gatekeeper => std::env::set_current_dir(spec.folder().join("."))?,
    }
    os::drop_capabilities()?;
    // The kernel's parent-death signal would come when the thread that started this process ends.
    let (started, wait) = mpsc::channel();
    thread::Builder::new().stack_size(64 << 10).spawn(move || {
        started.send(()).ok();
        os::exit_on_hangup(&socket)
    })?;
    // A thread needs more system calls to start than to run.
    wait.recv()?;
    if spec.dialect == Dialect::Weir {
        os::forbid_system_calls()?;
    }
    Ok(())
}

fn answer(policy: &Policy, mut input: &[u8], board: &mut Board) {
    let (mut questions, mut bytes) = (Vec::with_capacity(GROUP), Vec::new());
    board.rewind();
    loop {
        questions.clear();
        questions.extend(std::iter::from_fn(|| Question::take(&mut input)).take(GROUP));
        if questions.is_empty() {
            return;
        }
        policy.prepare(&questions);
        for question in &questions {
            let answer = policy.decide(question);
            bytes.clear();
            answer.put(&mut bytes);
            board.append(&bytes);
            // What filled the memory may still be held, so the host starts afresh.
            if matches!(answer, Answer::Failed(failure) if failure.kind == FailureKind::OutOfMemory) {
                return;
            }
        }
    }
}
