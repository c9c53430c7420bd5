//! The daemon, as a child of the first process.
//!
//! Its log goes to the owner, and never to the console, which is the host's.

use std::fs;
use std::io::{self, Read};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::submission::{CONFIG, Submission};
use crate::{OWNER_LOG, Settings};

const NOTIFY_SOCKET: &str = "/run/notify";
const OWNER_KEY: &str = "/run/owner";
/// Outside the submissions' folders, so that tokens and uploads outlast them.
const STATE: &str = "/run/state";
const READY_WITHIN: Duration = Duration::from_secs(300);
const STOPPED_WITHIN: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const MAX_LOG_BYTES: usize = 16 << 10;

pub(crate) struct Gate {
    /// The part of the configuration that is not the owner's.
    fixed: String,
    submissions: u64,
    /// Of the last submission that ran.
    folder: Option<PathBuf>,
    daemon: Option<Child>,
}

impl Gate {
    pub(crate) fn new(network: &str, settings: &Settings) -> Result<Self> {
        fs::write(OWNER_KEY, &*settings.owner).context(OWNER_KEY)?;
        let attested = format!(
            "[control.attested]\nlisten = \"{}\"\noperator_key_file = \"{OWNER_KEY}\"\nevent_logs = [\"{OWNER_LOG}\"]\n",
            settings.api()
        );
        let fixed = format!("{network}[control]\nstate = \"{STATE}\"\n{attested}");
        Ok(Self { fixed, submissions: 0, folder: None, daemon: None })
    }

    /// Returns the daemon's first words. After a failure the earlier submission holds.
    pub(crate) fn replace(&mut self, submission: &Submission) -> Result<String> {
        self.submissions += 1;
        let folder = PathBuf::from(format!("/run/submission-{}", self.submissions));
        let outcome = self.unpack(submission, &folder).and_then(|()| self.restart(&folder));
        let unused = if outcome.is_ok() { self.folder.replace(folder) } else { Some(folder) };
        let _ = unused.map(fs::remove_dir_all);
        self.keep_running();
        outcome
    }

    pub(crate) fn keep_running(&mut self) {
        if let Some(folder) = self.folder.clone()
            && !self.is_running()
            && self.restart(&folder).is_err()
        {
            tracing::warn!("the gate has stopped, and does not start again");
        }
        // Orphans come to the first process. The daemon is left for `is_running` to find.
        while let Some(orphan) = self.ended_orphan() {
            let _ = waitpid(orphan, None);
        }
    }

    fn unpack(&self, submission: &Submission, folder: &Path) -> Result<()> {
        let config = format!("{}\n{}", submission.checked_config(CONFIG)?, self.fixed);
        let files = submission.files.iter().map(|(name, content)| (name.as_path(), &content[..]));
        for (name, content) in files.chain([(Path::new(CONFIG), config.as_bytes())]) {
            let path = folder.join(name);
            let written =
                fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, content));
            written.with_context(|| name.display().to_string())?;
        }
        let checked = weir("check", folder).output()?;
        ensure!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr).trim());
        Ok(())
    }

    fn restart(&mut self, folder: &Path) -> Result<String> {
        self.stop();
        let _ = fs::remove_file(NOTIFY_SOCKET);
        let notices = UnixDatagram::bind(NOTIFY_SOCKET)?;
        notices.set_read_timeout(Some(LOOK_EVERY))?;
        let (output, input) = io::pipe()?;
        let log = keep_start(output);
        let said = || String::from_utf8_lossy(&log.lock()).trim().to_owned();
        self.daemon = Some(
            weir("run", folder)
                .env("NOTIFY_SOCKET", NOTIFY_SOCKET)
                .stdout(Stdio::null())
                .stderr(input)
                .spawn()?,
        );

        let (began, mut notice) = (Instant::now(), [0; 256]);
        while self.is_running() && began.elapsed() < READY_WITHIN {
            let length = notices.recv(&mut notice).unwrap_or_default();
            if notice[..length].split(|&byte| byte == b'\n').any(|line| line == b"READY=1") {
                return Ok(said());
            }
        }
        self.stop();
        bail!("the gate did not start: {}", said())
    }

    fn stop(&mut self) {
        let Some(mut daemon) = self.daemon.take() else { return };
        let (began, pid) = (Instant::now(), Pid::from_raw(daemon.id() as i32));
        let mut signal = Some(Signal::SIGTERM);
        while matches!(daemon.try_wait(), Ok(None)) {
            let _ =
                kill(pid, signal.take().or((began.elapsed() > STOPPED_WITHIN).then_some(Signal::SIGKILL)));
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn is_running(&mut self) -> bool {
        self.daemon.as_mut().is_some_and(|daemon| matches!(daemon.try_wait(), Ok(None)))
    }

    fn ended_orphan(&self) -> Option<Pid> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let ended = waitid(Id::All, flags).ok()?.pid()?;
        self.daemon.as_ref().is_none_or(|daemon| daemon.id() as i32 != ended.as_raw()).then_some(ended)
    }
}

fn weir(subcommand: &str, folder: &Path) -> Command {
    let mut command = Command::new("/usr/bin/weir");
    command.args([subcommand, CONFIG]).current_dir(folder).env_clear().stdin(Stdio::null());
    // A device or a file of the kernel's would be the host's to fill.
    command.env("WEIR_FILES_BELOW_ONLY", "1");
    command
}

/// Reads a pipe to its end, so that the writer never waits, and keeps the start.
fn keep_start(mut pipe: io::PipeReader) -> Arc<Mutex<Vec<u8>>> {
    let kept = Arc::new(Mutex::new(Vec::new()));
    let (log, mut buffer) = (kept.clone(), [0; 4096]);
    std::thread::spawn(move || {
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            let mut log = log.lock();
            let room = MAX_LOG_BYTES - log.len();
            log.extend(&buffer[..length.min(room)]);
        }
    });
    kept
}
