//! The signals that stop the daemon or make it reload.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::pipe;

pub(super) struct Signals {
    pub(super) stop: Arc<AtomicBool>,
    /// A thread that ends also sets `stop`, but not this.
    pub(super) asked_to_stop: Arc<AtomicBool>,
    pub(super) reload: Arc<AtomicBool>,
    /// Gets a byte once `stop` is set.
    bell: UnixStream,
}

impl Signals {
    pub(super) fn register() -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        let signals =
            Self { stop: Arc::default(), asked_to_stop: Arc::default(), reload: Arc::default(), bell };
        flag::register(SIGHUP, signals.reload.clone())?;
        for signal in [SIGTERM, SIGINT] {
            flag::register(signal, signals.asked_to_stop.clone())?;
            flag::register(signal, signals.stop.clone())?;
            pipe::register(signal, ringer.try_clone()?)?;
        }
        Ok(signals)
    }

    /// A signal to stop ends the sleep: the workers stop at once, and tenants are unprotected until the next start.
    pub(super) fn sleep(&self, time: Duration) {
        // The usual outcome is the timeout's error.
        self.bell.set_read_timeout(Some(time)).and_then(|()| (&self.bell).read_exact(&mut [0])).ok();
    }
}
