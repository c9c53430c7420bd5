//! Does for `AF_PACKET` what the XDP program does by itself: it lowers the shield while the workers are dead,
//! hung or bypassed. It is a process of its own, so that it outlives the daemon's fate.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::rules::{self, Rules};
use crate::netlink::connection::Connection;
use crate::netlink::links;
use crate::ports::failsafe::{Board, Marks};
use crate::ports::interface::Interface;
use crate::ports::{Error, Launcher, OnFailure};
use crate::sys;

const TICK: Duration = Duration::from_millis(25);
/// The rules are set this often even without cause, which takes up new VLAN devices and repairs any damage.
const REPAIR_PERIOD: Duration = Duration::from_millis(500);

/// The daemon's hold on its guardian.
pub(in crate::ports) struct Guardian {
    board: Arc<Board>,
    post: Option<Post>,
}

/// The pipe carries nothing. The guardian learns from its closing that the daemon has ended.
enum Post {
    Process { child: Child, _lifeline: PipeReader },
    Thread { thread: JoinHandle<()>, lifeline: PipeReader },
}

struct Duty {
    board: Arc<Board>,
    rules: Rules,
    link_events: Connection,
    /// By interface index. Nothing if it has to be read again.
    bypassed: Option<BTreeSet<u32>>,
    /// The workers' state when the rules were last set, and the time.
    last_set: Option<(bool, Instant)>,
}

/// The whole work of a guardian process. Its standard input is the board, and its standard output the pipe.
pub fn guard() -> Result<(), Error> {
    // A service manager sends these to all that a dead daemon leaves behind, just when there is work to do.
    // Its watchdog sends the last.
    [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGABRT].into_iter().for_each(sys::ignore_signal);
    let stand = || {
        let board = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if board.metadata()?.len() != Board::BYTES as u64 {
            return Err(io::Error::other("only `weir run` can start a guardian"));
        }
        Duty::new(Board::map(board.as_fd())?)?.stand(io::stdout().as_fd());
        Ok(())
    };
    stand().map_err(|error| Error::system("stand guard", &error))
}

impl Guardian {
    /// When this returns, the shield is raised, except where the bypass is on.
    pub(super) fn start(board: &Arc<Board>, file: File, launcher: Option<&Launcher>) -> Result<Self, Error> {
        Duty::new(board.clone()).and_then(|mut duty| duty.step(true)).map_err(rules::failed)?;
        let post = launcher.map_or_else(|| Post::thread(board), |launcher| Post::process(launcher, file));
        let post = post.map_err(|error| Error::system("start the guardian", &error))?;
        Ok(Self { board: board.clone(), post: Some(post) })
    }

    /// Extends a raised shield to new entrances now, since the next repair would leave packets forwarded twice.
    pub(super) fn raise_new_entrances(&self, interfaces: &[Interface]) -> io::Result<()> {
        let mut rules = Rules::open()?;
        for (place, port) in self.board.interfaces().enumerate() {
            let is_guarded = |known: &Interface| known.index() == port && !known.marks().bypass;
            if interfaces.iter().any(is_guarded) && !self.board.is_left_to_kernel(place) {
                rules.set_raised(port, true)?;
                // The guardian may have lowered it meanwhile.
                if self.board.is_left_to_kernel(place) {
                    rules.set_raised(port, false)?;
                }
            }
        }
        Ok(())
    }

    /// By now the daemon may have given up the capabilities that a new process would have to inherit.
    pub(in crate::ports) fn replace_if_dead(&mut self) {
        let Some(Post::Process { child, .. }) = &mut self.post else { return };
        let Ok(Some(status)) = child.try_wait() else { return };
        tracing::warn!(
            "the guardian has ended ({status}); restart Weir, or tenants' traffic is lost if it is killed"
        );
        let warn = |error: &_| tracing::warn!("cannot start a thread in the guardian's place: {error}");
        self.post = Post::thread(&self.board).inspect_err(warn).ok();
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // These fail only if the guardian has already ended.
        match self.post.take() {
            Some(Post::Process { mut child, _lifeline }) => drop(child.kill().and_then(|()| child.wait())),
            Some(Post::Thread { thread, lifeline }) => {
                drop(lifeline);
                drop(thread.join());
            }
            None => {}
        }
    }
}

impl Post {
    fn process(launcher: &Launcher, board: File) -> io::Result<Self> {
        let (lifeline, far_end) = io::pipe()?;
        let mut command = Command::new(&launcher.program);
        // In a group of its own, it is not stopped with the daemon by a terminal.
        let child = command.args(&launcher.args).stdin(board).stdout(far_end).process_group(0).spawn()?;
        Ok(Self::Process { child, _lifeline: lifeline })
    }

    fn thread(board: &Arc<Board>) -> io::Result<Self> {
        let ((lifeline, far_end), duty) = (io::pipe()?, Duty::new(board.clone())?);
        let thread =
            thread::Builder::new().name("guardian".into()).spawn(move || duty.stand(far_end.as_fd()))?;
        Ok(Self::Thread { thread, lifeline })
    }
}

impl Duty {
    fn new(board: Arc<Board>) -> io::Result<Self> {
        let link_events = Connection::subscribe(&[libc::RTNLGRP_LINK])?;
        Ok(Self { board, rules: Rules::open()?, link_events, bypassed: None, last_set: None })
    }

    fn stand(mut self, lifeline: BorrowedFd<'_>) {
        let (mut was_alive, mut has_failed) = (true, false);
        loop {
            let mut closed = [libc::pollfd { fd: lifeline.as_raw_fd(), events: 0, revents: 0 }];
            sys::poll(&mut closed, Some(TICK));
            let has_ended = closed[0].revents != 0;
            let is_alive = !has_ended && self.board.workers_alive();
            let outcome = self.step(is_alive).map_err(rules::failed);
            match &outcome {
                Err(error) if !has_failed => tracing::warn!("{error}"),
                Ok(()) if is_alive != was_alive => self.log(is_alive),
                _ => {}
            }
            if has_ended {
                return;
            }
            (was_alive, has_failed) = (is_alive, outcome.is_err());
        }
    }

    fn step(&mut self, is_alive: bool) -> io::Result<()> {
        let is_quiet = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        if !self.link_events.receive_now(|_| {}).is_err_and(is_quiet) {
            self.link_events.discard_queued();
            (self.bypassed, self.last_set) = (None, None);
        }
        if self.last_set.is_some_and(|(was_alive, at)| was_alive == is_alive && at.elapsed() < REPAIR_PERIOD)
        {
            return Ok(());
        }
        let bypassed = self.bypassed.take().map_or_else(bypassed_interfaces, Ok)?;
        let passes = !is_alive && self.board.on_failure() == OnFailure::Pass;
        // The workers let go before the kernel takes over, and the other way round.
        for port in self.board.interfaces() {
            if passes || bypassed.contains(&port) {
                self.board.leave_to_kernel(port, true);
                self.rules.set_raised(port, false)?;
            } else {
                self.rules.set_raised(port, true)?;
                self.board.leave_to_kernel(port, false);
            }
        }
        (self.bypassed, self.last_set) = (Some(bypassed), Some((is_alive, Instant::now())));
        Ok(())
    }

    fn log(&self, is_alive: bool) {
        match (is_alive, self.board.on_failure()) {
            (true, _) => tracing::info!("the workers have recovered"),
            (false, OnFailure::Pass) => {
                tracing::warn!("a worker has stopped: tenants' packets pass unfiltered")
            }
            (false, _) => tracing::warn!("a worker has stopped: its packets are dropped"),
        }
    }
}

fn bypassed_interfaces() -> io::Result<BTreeSet<u32>> {
    let devices = links::dump(&mut Connection::open()?)?;
    Ok(devices.iter().filter(|(_, device)| Marks::of(device).bypass).map(|(&index, _)| index).collect())
}
