//! Asks BIRD for a protocol's routes, over its control socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use weir_text::{printable, quote};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 16 << 20;
const MAX_NAME_BYTES: usize = 64;

/// A route in BIRD's words.
#[derive(Clone, Debug, Default)]
pub struct Shown {
    /// Such as `flow4 { dst 192.0.2.0/24; }`.
    pub flow: String,
    /// One a line.
    pub attributes: String,
}

pub fn read_routes(socket: &Path, protocol: &str) -> Result<Vec<Shown>> {
    check_name(protocol)?;
    let ask = || {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut answers = BufReader::new(stream.try_clone()?.take(MAX_ANSWER_BYTES));
        answer(&mut answers)?;
        writeln!(
            stream,
            "show route protocol '{protocol}' all where net.type = NET_FLOW4 || net.type = NET_FLOW6"
        )?;
        answer(&mut answers)
    };
    let lines = ask().with_context(|| format!("BIRD at {}, protocol {protocol}", socket.display()))?;
    Ok(routes(&lines))
}

/// The name goes into a command.
pub(super) fn check_name(protocol: &str) -> Result<()> {
    let is_plain = protocol.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
    ensure!(
        is_plain && (1..=MAX_NAME_BYTES).contains(&protocol.len()),
        "{} is no protocol's name: use up to {MAX_NAME_BYTES} letters, digits and `_-.:`",
        quote(protocol)
    );
    Ok(())
}

/// The lines of one answer, without their codes. Half an answer is an error, or routes would seem withdrawn.
fn answer(stream: &mut impl BufRead) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    loop {
        let mut bytes = Vec::new();
        stream.read_until(b'\n', &mut bytes).context("no answer")?;
        ensure!(
            bytes.pop() == Some(b'\n'),
            "the answer breaks off, or is over {} MiB",
            MAX_ANSWER_BYTES >> 20
        );
        let line = String::from_utf8_lossy(&bytes);
        if let Some(text) = line.strip_prefix(' ') {
            lines.push(text.into());
            continue;
        }
        let split =
            line.split_at_checked(5).filter(|(code, _)| code.bytes().take(4).all(|it| it.is_ascii_digit()));
        let (code, text) = split.with_context(|| format!("{} is no answer of BIRD's", quote(&line)))?;
        match code.as_bytes() {
            [b'9', ..] if text.contains("CF_SYM_UNDEFINED") => bail!("there is no such protocol"),
            [b'8' | b'9', ..] => bail!("{}", printable(text)),
            [.., b' '] => return Ok(lines),
            _ => lines.push(text.into()),
        }
    }
}

fn routes(lines: &[String]) -> Vec<Shown> {
    let (mut routes, mut is_open) = (Vec::<Shown>::new(), false);
    for line in lines {
        if !line.starts_with('\t') {
            // Any other line begins a table, or a worse path of the same flow.
            is_open = line.starts_with("flow");
            let flow = line.split_inclusive('}').next().filter(|_| is_open);
            routes.extend(flow.map(|flow| Shown { flow: flow.into(), attributes: String::new() }));
        } else if let Some(route) = routes.last_mut().filter(|_| is_open) {
            // A long attribute goes on after two tabs.
            route.attributes.push(if line.starts_with("\t\t") { ' ' } else { '\n' });
            route.attributes.push_str(line.trim());
        }
    }
    routes
}
