//! Readiness and the watchdog, by systemd's notification protocol.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};
use std::{env, io, process};

/// So a few signs of life can be lost or late before the manager acts.
const SIGNS_A_TIMEOUT: u32 = 4;

/// Does nothing if no manager has started this process. It never waits, since the governors share its thread.
pub(crate) struct Manager {
    socket: Option<(UnixDatagram, SocketAddr)>,
    watchdog: Option<Duration>,
    ready: bool,
    told_at: Instant,
}

impl Manager {
    pub(crate) fn from_environment() -> Self {
        let warn = |error: &io::Error| tracing::warn!("cannot use NOTIFY_SOCKET: {error}");
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_watched = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(process::id()));
        Self {
            socket: env::var_os("NOTIFY_SOCKET").and_then(|name| open(&name).inspect_err(warn).ok()),
            watchdog: number("WATCHDOG_USEC").filter(|&us| us > 0 && is_watched).map(Duration::from_micros),
            ready: false,
            told_at: Instant::now(),
        }
    }

    /// Call this often, and only while the daemon does its work. The first call reports it ready.
    pub(crate) fn alive(&mut self) {
        if !self.ready {
            self.ready = self.send("READY=1");
        } else if self.watchdog.is_some_and(|timeout| self.told_at.elapsed() >= timeout / SIGNS_A_TIMEOUT) {
            self.send("WATCHDOG=1");
        }
    }

    pub(crate) fn stopping(&mut self) {
        self.send("STOPPING=1");
    }

    fn send(&mut self, message: &str) -> bool {
        let Some((socket, address)) = &self.socket else { return false };
        socket.send_to_addr(message.as_bytes(), address).inspect(|_| self.told_at = Instant::now()).is_ok()
    }
}

fn open(name: &OsStr) -> io::Result<(UnixDatagram, SocketAddr)> {
    let address = match name.as_bytes() {
        [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest)?,
        [b'/', ..] => SocketAddr::from_pathname(name)?,
        _ => return Err(io::Error::other("it starts with neither / nor @")),
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    Ok((socket, address))
}
