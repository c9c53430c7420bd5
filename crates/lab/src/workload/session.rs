//! Long-lived TCP connections on which a server echoes each message, as in a shell or a database session.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrStorage, bind, connect, socket};

use super::{Caller, body};
use crate::{Family, Host};

const MESSAGE_BYTES: usize = 1_000;
const PAUSE: Duration = Duration::from_millis(50);
/// A connection that has no echo for this long counts as broken.
const PATIENCE: Duration = Duration::from_secs(20);

/// Dropping it closes the connection.
pub(crate) struct Session {
    ends: [TcpStream; 2],
    record: Arc<Record>,
    /// It ends at a reset, a wrong byte or too long a wait. Nothing connects again.
    client: JoinHandle<io::Result<()>>,
}

#[derive(Default)]
struct Record {
    echoes: AtomicU64,
    longest_us: AtomicU64,
}

impl Session {
    pub(crate) const PORT: u16 = 22;

    pub(crate) fn open(caller: &Caller, server: &Host) -> Result<Self> {
        let (from, to) = (caller.from.socket(caller.family, 0), caller.to.socket(caller.family, Self::PORT));
        let listener = server.enter(|| Ok(TcpListener::bind(to)?))?;
        let family = if caller.family == Family::V4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let fd = caller.host.enter(|| Ok(socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?))?;
        bind(fd.as_raw_fd(), &SockaddrStorage::from(from))?;
        connect(fd.as_raw_fd(), &SockaddrStorage::from(to))?;
        let (client, (served, _)) = (TcpStream::from(fd), listener.accept()?);
        client.set_read_timeout(Some(PATIENCE))?;

        let (ends, record) = ([client.try_clone()?, served.try_clone()?], Arc::<Record>::default());
        thread::spawn(move || io::copy(&mut &served, &mut &served));
        let kept = Arc::clone(&record);
        Ok(Self { ends, record, client: thread::spawn(move || converse(&client, &kept)) })
    }

    /// Waits until a message that is sent from now on has come back, or the connection has broken.
    pub(crate) fn is_alive(&self) -> bool {
        let goal = self.record.echoes.load(Relaxed) + 2;
        while self.record.echoes.load(Relaxed) < goal && !self.client.is_finished() {
            thread::sleep(PAUSE / 10);
        }
        !self.client.is_finished()
    }

    /// Asks all together, and so returns soon after the slowest has answered.
    pub(crate) fn count_broken(sessions: &[Self]) -> usize {
        thread::scope(|scope| {
            let checks: Vec<_> = sessions.iter().map(|session| scope.spawn(|| session.is_alive())).collect();
            checks.into_iter().map(|check| check.join()).filter(|alive| !matches!(alive, Ok(true))).count()
        })
    }

    /// The longest wait for an echo since this was last called.
    pub(crate) fn take_longest_wait(&self) -> Duration {
        Duration::from_micros(self.record.longest_us.swap(0, Relaxed))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        for end in &self.ends {
            // This ends both threads, and fails only if the connection is already gone.
            end.shutdown(Shutdown::Both).ok();
        }
    }
}

fn converse(mut stream: &TcpStream, record: &Record) -> io::Result<()> {
    let (mut bytes, mut echo) = (body(), [0; MESSAGE_BYTES]);
    loop {
        let (message, sent) = (bytes.by_ref().take(MESSAGE_BYTES).collect::<Vec<_>>(), Instant::now());
        let exchanged = stream.write_all(&message).and_then(|()| stream.read_exact(&mut echo));
        record.longest_us.fetch_max(sent.elapsed().as_micros() as u64, Relaxed);
        exchanged?;
        if message != echo {
            return Err(io::ErrorKind::InvalidData.into());
        }
        record.echoes.fetch_add(1, Relaxed);
        thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod as_root {
    use super::*;
    use crate::{Link, Network};

    #[test]
    #[ignore = "needs root"]
    fn a_session_that_is_reset_counts_as_broken() {
        let [host, server] = ["client", "server"].map(|name| Host::new(name).unwrap());
        let link = Link::new(Network::numbered(1), (&host, "eth0"), (&server, "eth0")).unwrap();
        let caller = Caller { host, family: Family::V6, from: link.near.address, to: link.far.address };
        let session = Session::open(&caller, &server).unwrap();
        assert!(session.is_alive());
        let reject = "type filter hook input priority filter; tcp dport 22 reject with tcp reset;";
        server.filter(&format!("table inet test {{\n chain input {{ {reject} }}\n}}\n")).unwrap();
        assert!(!session.is_alive());
    }
}
