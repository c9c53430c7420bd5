//! An audit's findings as they come, from a watch's file or a grantor's API.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use weir_contract::Finding;
use weir_control::Client;
use weir_control::api::{self, Nothing, Owner};
use weir_text::{printable, quote};

/// Of a file's end at the start, and of one line.
const MAX_READ_BYTES: u64 = 1 << 20;
const MAX_WAITING: usize = 1024;
const MAX_PAUSE: Duration = Duration::from_secs(1);
const ROUND_MS: std::ops::RangeInclusive<u64> = 500..=600_000;

/// A thread of its own does the reading, so that a grantor that has been cut off cannot hold up the way back.
pub struct Feed {
    pub round: Duration,
    findings: Receiver<Result<Finding>>,
}

/// Picks one audit's new findings.
struct Sieve {
    asked: Option<String>,
    last: Option<Finding>,
}

struct Tail {
    path: PathBuf,
    inode: u64,
    offset: u64,
    /// Whether the offset may be within a line.
    is_adrift: bool,
}

impl Feed {
    pub fn file(path: &Path, tenant: Option<String>) -> Result<Self> {
        let name = path.display().to_string();
        let metadata = path.metadata().context(name.clone())?;
        ensure!(metadata.is_file(), "{name}: not a regular file");
        let offset = metadata.len().saturating_sub(MAX_READ_BYTES);
        let mut tail = Tail { path: path.into(), inode: metadata.ino(), offset, is_adrift: offset > 0 };
        Self::start(name, tenant, tail.read(), move || tail.read())
    }

    pub fn grantor(client: Client, tenant: Option<String>) -> Result<Self> {
        let owner = Owner { tenant: tenant.clone() };
        let ask = move || -> Result<Vec<Finding>> {
            let list = client.call(&api::LIST_FINDINGS, "", &owner, &Nothing {})?;
            Ok(list.findings.into_iter().map(serde_json::from_value).collect::<Result<_, _>>()?)
        };
        let (first, mut has_failed) = (ask(), false);
        // The way to the grantor may be what a trial has cut, so from here on a failure is only silence.
        Self::start("the grantor".into(), tenant, first, move || {
            let answer = ask();
            if let (Err(error), false) = (&answer, has_failed) {
                tracing::warn!("the grantor gives no findings: {error:#}");
            }
            has_failed = answer.is_err();
            Ok(answer.unwrap_or_default())
        })
    }

    pub(crate) fn next(&self, patience: Duration) -> Result<Option<Finding>> {
        match self.findings.recv_timeout(patience) {
            Ok(finding) => finding.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("the findings have ended"),
        }
    }

    fn start(
        name: String,
        asked: Option<String>,
        earlier: Result<Vec<Finding>>,
        mut read: impl FnMut() -> Result<Vec<Finding>> + Send + 'static,
    ) -> Result<Self> {
        let mut sieve = Sieve { asked, last: None };
        let earlier = earlier.and_then(|all| sieve.sift(all)).context(name.clone())?;
        let last = earlier
            .last()
            .with_context(|| format!("{name}: no finding yet. Is the tenant's audit running?"))?;
        let round = round_length(last).context(name.clone())?;
        let (sender, findings) = mpsc::sync_channel(MAX_WAITING);
        std::thread::Builder::new().spawn(move || {
            let mut pass_on = || -> Result<()> {
                loop {
                    std::thread::sleep(MAX_PAUSE.min(round / 8));
                    for finding in sieve.sift(read()?)? {
                        ensure!(round_length(&finding)? == round, "the length of a round has changed");
                        sender.send(Ok(finding))?;
                    }
                }
            };
            let ended = pass_on().context(name);
            ended.unwrap_or_else(|error| drop(sender.send(Err(error))));
        })?;
        Ok(Self { round, findings })
    }
}

impl Sieve {
    fn sift(&mut self, all: Vec<Finding>) -> Result<Vec<Finding>> {
        let is_of = |finding: &Finding, tenant: &String| finding.tenant.eq_ignore_ascii_case(tenant);
        let mut new = Vec::new();
        for finding in all.into_iter().filter(|it| self.asked.as_ref().is_none_or(|asked| is_of(it, asked))) {
            ensure!(finding.segment == "gate-tenant", "these are a neighbour's findings, not the tenant's");
            if let Some(last) = &self.last {
                let names = || [&last.tenant, &finding.tenant].map(|name| quote(name)).join(" and ");
                ensure!(is_of(&finding, &last.tenant), "there are findings for {}: give --tenant", names());
                if start_ms(&finding)? <= start_ms(last)? {
                    continue;
                }
            }
            self.last = Some(finding.clone());
            new.push(finding);
        }
        Ok(new)
    }
}

impl Tail {
    /// Takes the whole lines that are new. A file that was replaced or emptied is read from its start.
    fn read(&mut self) -> Result<Vec<Finding>> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?,
        };
        let metadata = file.metadata()?;
        if metadata.ino() != self.inode || metadata.len() < self.offset {
            (self.inode, self.offset, self.is_adrift) = (metadata.ino(), 0, false);
        }
        let (mut bytes, mut findings) = (Vec::new(), Vec::new());
        file.seek(SeekFrom::Start(self.offset))?;
        file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
        let has_room = bytes.len() < MAX_READ_BYTES as usize || bytes.contains(&b'\n');
        ensure!(has_room, "the line at byte {} is longer than {MAX_READ_BYTES} bytes", self.offset);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let text = weir_text::decode(line.into());
            if !std::mem::take(&mut self.is_adrift) && !text.trim().is_empty() {
                match serde_json::from_str(&text) {
                    Ok(finding) => findings.push(finding),
                    Err(error) => {
                        bail!("the line at byte {} is no finding: {}", self.offset, printable(error))
                    }
                }
            }
            self.offset += line.len() as u64;
        }
        Ok(findings)
    }
}

/// Round `n` begins `n` lengths after 1970, and its finding is made far less than `n` milliseconds later.
fn round_length(finding: &Finding) -> Result<Duration> {
    let length_ms = finding.at_ms.checked_div(finding.round).filter(|length| ROUND_MS.contains(length));
    length_ms.map(Duration::from_millis).context("a finding's time does not fit its round")
}

/// Unlike a round's number, this also grows when a new contract has longer rounds.
fn start_ms(finding: &Finding) -> Result<u128> {
    Ok(round_length(finding)?.as_millis() * u128::from(finding.round))
}
