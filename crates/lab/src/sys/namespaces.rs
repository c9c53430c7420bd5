//! A network namespace and a mount namespace that exist only while something holds them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{io, panic, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{chdir, getpid, getppid};

/// Each host has an empty memory file system here, which also hides the machine's own control sockets.
pub(crate) const PRIVATE_DIR: &str = "/run";

#[derive(Debug)]
pub(crate) struct Namespaces {
    network: File,
    mounts: File,
}

impl Namespaces {
    pub(crate) fn create() -> Result<Self> {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).context("cannot make a namespace")?;
            let none = None::<&str>;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)
                .context("cannot detach from the machine's mounts")?;
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some("lab"), PRIVATE_DIR, Some("tmpfs"), flags, Some("mode=700,size=1g"))
                .with_context(|| format!("cannot mount a private {PRIVATE_DIR}"))?;
            // A sysfs shows the interfaces of the namespace that mounted it.
            mount(Some("lab"), "/sys", Some("sysfs"), flags | MsFlags::MS_RDONLY, none)
                .context("cannot mount a private /sys")?;
            Ok(Self {
                network: File::open("/proc/thread-self/ns/net")?,
                mounts: File::open("/proc/thread-self/ns/mnt")?,
            })
        })
    }

    /// Runs `work` on a thread that lives inside. The caller's thread never changes namespace.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_FS)?;
            self.join().context("cannot enter a namespace")?;
            work()
        })
    }

    /// Makes `command` run inside, and die with the thread that starts it.
    pub(crate) fn confine(self: &Arc<Self>, command: &mut Command) {
        let (namespaces, parent) = (Arc::clone(self), getpid());
        let prepare = move || {
            namespaces.join()?;
            chdir(PRIVATE_DIR)?;
            set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before the signal was armed.
            if getppid() == parent { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
        };
        // SAFETY: between fork and exec the closure only makes system calls. It takes no lock and
        // allocates nothing.
        unsafe { command.pre_exec(prepare) };
    }

    /// A path by which `ip` can name the network namespace.
    pub(crate) fn network_path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", getpid(), self.network.as_raw_fd()).into()
    }

    fn join(&self) -> nix::Result<()> {
        setns(&self.network, CloneFlags::CLONE_NEWNET)?;
        setns(&self.mounts, CloneFlags::CLONE_NEWNS)
    }
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|payload| panic::resume_unwind(payload))
}
