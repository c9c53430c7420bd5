//! BIRD 2's control socket, as `birdc` uses it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use weir_text::printable;
use weir_wire::Prefix;

use crate::Asn;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 16 << 20;
/// The second comes from a session that does not carry the prefix's IP version.
const NOT_EXPORTED: [&str; 2] = ["Network not found", "No valid tables"];
/// Done, in progress, and queued behind another.
const RECONFIGURED: [&str; 3] = ["0003", "0004", "0005"];

pub(crate) struct Bird {
    pub socket: PathBuf,
}

/// An established session with another AS.
pub(crate) struct Session {
    pub name: String,
    pub local: Asn,
}

#[derive(Debug, thiserror::Error)]
#[error("BIRD refuses its configuration: {0}")]
pub(crate) struct Refused(String);

struct Answer {
    /// That of the last line.
    code: String,
    /// Each with the code that it has or continues.
    lines: Vec<(String, String)>,
}

impl Bird {
    /// With a timeout, BIRD then returns to its present configuration, unless it is given another.
    pub(crate) fn configure(&self, timeout: Option<Duration>) -> Result<()> {
        let timeout = timeout.map(|time| format!(" timeout {}", time.as_secs())).unwrap_or_default();
        let answer = self.ask(&format!("configure{timeout}"))?;
        ensure!(RECONFIGURED.contains(&&*answer.code), Refused(answer.last()));
        Ok(())
    }

    pub(crate) fn external_sessions(&self) -> Result<Vec<Session>> {
        let answer = self.ask("show protocols all")?;
        ensure!(answer.code.starts_with('0'), "BIRD lists no protocols: {}", answer.last());
        let is_heading = |(code, _): &(String, String)| code == "1002";
        let protocols = answer.lines.chunk_by(|_, next| !is_heading(next)).filter(|all| is_heading(&all[0]));
        let session = |lines: &[(String, String)]| {
            let asn = |key| field(lines, key)?.parse().ok();
            let (name, local) = (lines[0].1.split_whitespace().next()?.into(), asn("Local AS:")?);
            let is_wanted = field(lines, "BGP state:")? == "Established" && asn("Neighbor AS:")? != local;
            is_wanted.then_some(Session { name, local })
        };
        Ok(protocols.filter_map(session).collect())
    }

    /// The prefix's AS path as the session's export filter leaves it, or none if it is not exported.
    pub(crate) fn exported(&self, prefix: Prefix, session: &Session) -> Result<Option<Vec<Asn>>> {
        let answer = self.ask(&format!("show route {prefix} export '{}' all", session.name))?;
        let is_answered = answer.code.starts_with('0') || NOT_EXPORTED.contains(&&*answer.last());
        ensure!(is_answered, "BIRD does not show what it exports to {}: {}", session.name, answer.last());
        let path = field(&answer.lines, "BGP.as_path:").unwrap_or_default();
        let is_exported = answer.lines.iter().any(|(code, _)| code == "1007");
        Ok(is_exported.then(|| path.split_whitespace().filter_map(|word| word.parse().ok()).collect()))
    }

    fn ask(&self, command: &str) -> Result<Answer> {
        let talk = || {
            let stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let mut reader = BufReader::new((&stream).take(MAX_ANSWER_BYTES));
            ensure!(Answer::read(&mut reader)?.code == "0001", "its greeting is not BIRD's");
            (&stream).write_all(format!("{command}\n").as_bytes())?;
            Answer::read(&mut reader)
        };
        talk().with_context(|| format!("cannot talk to BIRD at {}", self.socket.display()))
    }
}

impl Answer {
    /// A line begins with a code and `-`, or with a space to repeat the code. The last has a code and a space.
    fn read(reader: &mut impl BufRead) -> Result<Self> {
        let (mut code, mut lines) = (String::new(), Vec::new());
        for line in reader.split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if let Some(text) = line.strip_prefix(' ') {
                lines.push((code.clone(), text.into()));
                continue;
            }
            let (head, rest) = line.split_at_checked(4).context("its answer is not BIRD's")?;
            code = head.into();
            lines.push((code.clone(), rest.get(1..).unwrap_or_default().into()));
            if !rest.starts_with('-') {
                return Ok(Self { code, lines });
            }
        }
        bail!("its answer broke off, or is longer than {MAX_ANSWER_BYTES} bytes")
    }

    fn last(&self) -> String {
        self.lines.last().map(|(_, text)| printable(text)).unwrap_or_default()
    }
}

fn field<'a>(lines: &'a [(String, String)], key: &str) -> Option<&'a str> {
    lines.iter().find_map(|(_, text)| text.trim().strip_prefix(key)).map(str::trim)
}
