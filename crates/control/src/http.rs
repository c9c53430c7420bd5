//! What the clients of the API, of etcd and of webhooks share.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::{StatusCode, Uri};
use weir_text::quote;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// As long as the server lets a call take.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: u64 = 16 << 10;
const MAX_LINE_BYTES: u64 = 4096;
pub(crate) const MAX_ANSWER_BYTES: u64 = 256 << 20;
/// How soon a wait notices that the daemon stops.
const SLICE: Duration = Duration::from_millis(50);

pub(crate) struct Origin {
    pub authority: String,
    pub host: String,
    pub port: u16,
}

/// A connection with one deadline, however slowly its peer sends.
pub(crate) struct Timed {
    tcp: TcpStream,
    pub deadline: Instant,
    has_left: Arc<AtomicBool>,
}

/// Tries each of the host's addresses for so long.
pub(crate) fn dial(host: &str, port: u16, patience: Duration) -> io::Result<TcpStream> {
    let mut tcp = Err(ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, patience));
    }
    tcp
}

/// The status, and the length of the body if that is stated.
pub(crate) fn read_head(stream: &mut impl BufRead) -> Result<(StatusCode, Option<u64>)> {
    let (mut stream, mut bytes) = (stream.take(MAX_HEAD_BYTES), Vec::new());
    loop {
        match stream.read_until(b'\n', &mut bytes) {
            Ok(0) => bail!("the connection was closed"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("nothing came in {TIMEOUT:?}"),
            read => read?,
        };
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        if head.parse(&bytes).context("it does not speak HTTP")?.is_complete() {
            let length =
                head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
            let length = length.map(|header| String::from_utf8_lossy(header.value).parse()).transpose()?;
            return Ok((StatusCode::from_u16(head.code.unwrap_or_default())?, length));
        }
    }
}

/// On a connection that stays open, where a body of no stated length comes in chunks.
pub(crate) fn read_body(stream: &mut impl BufRead, length: Option<u64>) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    match length {
        Some(length) => read_more(stream, length, &mut body)?,
        None => read_chunks(stream, &mut body)?,
    }
    Ok(body)
}

pub(crate) fn explain_tls(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!("no TLS handshake came in {CONNECT_TIMEOUT:?}"),
        _ if error.to_string().contains("CaUsedAsEndEntity") => {
            anyhow!("the server's own certificate is marked as an authority's: make it with CA:FALSE")
        }
        _ if error.to_string().contains("UnknownIssuer") => {
            anyhow!("none of the trusted certificates vouches for the server's ({error})")
        }
        _ => error.into(),
    }
}

impl Origin {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let is_plain =
            |uri: &Uri| uri.scheme_str() == Some("https") && uri.path() == "/" && uri.query().is_none();
        let uri = url.parse().ok().filter(is_plain).filter(|_| !url.contains('@'));
        let authority = uri.as_ref().and_then(Uri::authority);
        let authority = authority.filter(|found| found.port().is_some() || found.host() == found.as_str());
        let authority = authority.with_context(|| format!("{} is not https://HOST:PORT", quote(url)))?;
        Ok(Self {
            authority: authority.to_string(),
            host: authority.host().trim_matches(['[', ']']).into(),
            port: authority.port_u16().unwrap_or(443),
        })
    }
}

impl Timed {
    pub(crate) fn new(tcp: TcpStream, deadline: Instant, has_left: Arc<AtomicBool>) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(SLICE))?;
        tcp.set_write_timeout(Some(SLICE))?;
        Ok(Self { tcp, deadline, has_left })
    }

    fn patiently<T>(&mut self, mut work: impl FnMut(&mut TcpStream) -> io::Result<T>) -> io::Result<T> {
        while !self.has_left.load(Relaxed) && Instant::now() < self.deadline {
            match work(&mut self.tcp) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                done => return done,
            }
        }
        Err(io::Error::new(ErrorKind::TimedOut, "no answer came in time"))
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|tcp| tcp.read(buffer))
    }
}

impl Write for Timed {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.patiently(|tcp| tcp.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read_chunks(stream: &mut impl BufRead, body: &mut Vec<u8>) -> Result<()> {
    loop {
        let length = u64::from_str_radix(&line(stream)?, 16).context("it does not speak HTTP")?;
        read_more(stream, length, body)?;
        // After the last chunk, these are trailers.
        while !line(stream)?.is_empty() {}
        if length == 0 {
            return Ok(());
        }
    }
}

fn read_more(stream: &mut impl Read, length: u64, body: &mut Vec<u8>) -> Result<()> {
    let room = MAX_ANSWER_BYTES - body.len() as u64;
    ensure!(length <= room, "the answer is over {} MiB", MAX_ANSWER_BYTES >> 20);
    ensure!(stream.take(length).read_to_end(body)? as u64 == length, "the connection was closed");
    Ok(())
}

fn line(stream: &mut impl BufRead) -> Result<String> {
    let mut line = String::new();
    stream.take(MAX_LINE_BYTES).read_line(&mut line)?;
    ensure!(line.ends_with('\n'), "the connection was closed, or a line is too long");
    Ok(line.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_joined_and_a_cut_or_huge_one_is_refused() {
        let read = |mut wire: &[u8]| {
            let mut body = Vec::new();
            read_chunks(&mut wire, &mut body).map(|()| (body, wire.len())).map_err(|cause| cause.to_string())
        };
        let whole = b"2\r\nab\r\nA\r\n0123456789\r\n0\r\ntrailer: 1\r\n\r\n";
        assert_eq!(read(whole), Ok((b"ab0123456789".into(), 0)));
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
        assert_eq!(read(b"ffffffffffffffff\r\n"), Err("the answer is over 256 MiB".into()));
    }
}
