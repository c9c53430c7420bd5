//! Changes the tenant's announcement, and changes it back.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use weir_wire::Prefix;

use crate::bird::{Bird, Refused};
use crate::include::{Content, FUNCTION};
use crate::{Asn, Include};

/// BIRD may have queued a configuration behind another.
const TO_TAKE_EFFECT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);
/// BIRD's own undo comes this long after a trial should have ended.
const UNDO_MARGIN: Duration = Duration::from_secs(5);

/// Dropping it restores the announcement, unless that is to be kept.
pub struct Poisoner {
    include: Include,
    bird: Bird,
    prefixes: Vec<Prefix>,
    origin: Asn,
    must_restore: bool,
    _lock: File,
}

impl Poisoner {
    /// Checks what can be checked without a change.
    pub fn new(include: Include, socket: &Path, prefixes: &[Prefix], origin: Asn) -> Result<Self> {
        let (lock, shown) = (include.lock()?, include.path().display());
        match include.content()? {
            Content::Missing => {
                bail!("{shown} does not exist: run without --apply to see how to set BIRD up")
            }
            Content::Poisoned => bail!("{shown} still avoids an AS: end that with --restore first"),
            Content::Neutral => {}
        }
        let (bird, prefixes) = (Bird { socket: socket.into() }, prefixes.into());
        let poisoner = Self { include, bird, prefixes, origin, must_restore: false, _lock: lock };
        poisoner.exports().map(|_| poisoner)
    }

    /// Ends whatever an earlier search has left, or makes the file for the first time.
    pub fn reset(include: &Include, socket: &Path) -> Result<()> {
        let _lock = include.lock()?;
        include.content()?;
        include.write_neutral()?;
        let configured = Bird { socket: socket.into() }.configure(None);
        configured.with_context(|| {
            format!("{} now avoids nothing, but BIRD has not read it", include.path().display())
        })
    }

    /// Leaves the AS avoided, also across BIRD's restarts.
    pub fn keep(mut self, asn: Asn) -> Result<()> {
        self.must_restore = true;
        self.include.write_poisoned(&self.prefixes, self.origin, asn)?;
        self.bird.configure(None)?;
        self.must_restore = false;
        Ok(())
    }

    pub fn restore(&mut self) -> Result<()> {
        if self.must_restore {
            let restored = self.include.write_neutral().and_then(|()| self.bird.configure(None));
            restored.context("the announcement may still be poisoned: run again with --restore")?;
            self.must_restore = false;
        }
        Ok(())
    }

    /// The poison is only in BIRD's memory, and BIRD undoes it soon after `limit`. So it outlasts no crash for long.
    pub(crate) fn avoid(&mut self, asn: Asn, limit: Duration) -> Result<()> {
        // BIRD's undo returns to the configuration before, which must not be another AS's poison.
        self.restore()?;
        self.must_restore = true;
        self.include.write_poisoned(&self.prefixes, self.origin, asn)?;
        let configured = self.bird.configure(Some(limit + TO_TAKE_EFFECT + UNDO_MARGIN));
        self.include.write_neutral()?;
        // A BIRD that refuses its configuration keeps the one that it has.
        self.must_restore = !configured.as_ref().is_err_and(|error| error.is::<Refused>());
        configured?;
        let deadline = Instant::now() + TO_TAKE_EFFECT;
        while let Some(session) = self.unpoisoned(asn)? {
            ensure!(
                Instant::now() < deadline,
                "BIRD's session {session} does not carry the poison: bird.conf must include {}, and the \
                 session's export filter must call {FUNCTION}()",
                self.include.path().display()
            );
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    pub(crate) fn ensure_avoided(&self, asn: Asn) -> Result<()> {
        ensure!(
            self.unpoisoned(asn)?.is_none(),
            "BIRD was reconfigured or restarted while {asn} was avoided"
        );
        Ok(())
    }

    /// Traffic could come by such a session, and the loss would then be laid on the host.
    fn unpoisoned(&self, asn: Asn) -> Result<Option<String>> {
        Ok(self.exports()?.into_iter().find(|(_, path)| !path.contains(&asn)).map(|(session, _)| session))
    }

    /// The session and the AS path of each announcement of a prefix to another AS.
    fn exports(&self) -> Result<Vec<(String, Vec<Asn>)>> {
        let (sessions, mut exports) = (self.bird.external_sessions()?, Vec::new());
        for &prefix in &self.prefixes {
            let before = exports.len();
            for session in &sessions {
                let Some(path) = self.bird.exported(prefix, session)? else { continue };
                let (name, local) = (&session.name, session.local);
                ensure!(local == self.origin, "BIRD's session {name} is of {local}, not of {}", self.origin);
                exports.push((name.clone(), path));
            }
            ensure!(
                exports.len() > before,
                "BIRD announces {prefix} in no established session with another AS"
            );
        }
        Ok(exports)
    }
}

impl Drop for Poisoner {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            tracing::error!("{error:#}");
        }
    }
}
