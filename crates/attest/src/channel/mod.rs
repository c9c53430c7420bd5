//! The attested channel: TLS 1.3 between raw public keys, which either end may have to back with fresh evidence.
//!
//! No byte of the application's passes until all evidence that was asked for has been accepted.

mod exchange;
mod seats;
mod tls;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::files::Version;
use crate::{Appraisal, Attester, Base64, Collateral, Context, Error, Evidence, Key, Policy, Reason, Role};
use seats::Seats;
use tls::Tls;

/// For a caller's TLS handshake, so that a silent one soon loses its seat.
const HANDSHAKE: Duration = Duration::from_secs(5);

/// One end's part in any number of channels.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub key: &'a Key,
    /// What this end shows if it is asked.
    pub shows: Option<(&'a Attester, Role)>,
    /// What it asks of the other.
    pub demands: Option<(&'a Policy, Role, &'a Collateral)>,
    /// Judges expiry at this Unix time, in place of the clock's at each attestation.
    pub at: Option<u64>,
    /// For the handshake and the attestation together, however slowly the peer sends.
    pub patience: Duration,
    /// A peer with this key waits for the TPM behind at most one other caller.
    pub favours: Option<&'a Base64>,
    /// The only key that the peer may have. No other is shown any evidence.
    pub expects: Option<&'a Base64>,
}

/// Reads and writes block, for as long as [`Channel::finish_within`] allows.
pub struct Channel {
    tls: Tls,
    peer: Peer,
}

#[derive(Clone, Debug)]
pub struct Peer {
    /// The DER SubjectPublicKeyInfo whose private key the peer has.
    pub key: Base64,
    /// Present whenever this end made demands.
    pub attested: Option<(Appraisal, Evidence)>,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    version: Version,
    demands: bool,
    shows: bool,
}

impl<'a> Endpoint<'a> {
    /// It neither shows nor demands anything yet.
    pub fn new(key: &'a Key) -> Self {
        Self {
            key,
            shows: None,
            demands: None,
            at: None,
            patience: Duration::from_secs(30),
            favours: None,
            expects: None,
        }
    }

    pub fn connect(&self, socket: TcpStream) -> Result<Channel, Error> {
        self.open(socket, false)
    }

    pub fn accept(&self, socket: TcpStream) -> Result<Channel, Error> {
        self.open(socket, true)
    }

    /// Accepts for ever. A caller for whom there is no seat is closed at once.
    pub fn serve(
        &self,
        listener: &TcpListener,
        handle: impl Fn(SocketAddr, Result<Channel, Error>) + Sync,
    ) -> ! {
        let (seats, handle) = (Seats::default(), &handle);
        std::thread::scope(|scope| {
            loop {
                let Ok((socket, peer)) = listener.accept() else {
                    // Without free descriptors the error would repeat at once.
                    std::thread::sleep(Duration::from_millis(100));
                    continue;
                };
                let Some(seat) = seats.take(peer.ip()) else { continue };
                let answer = move || {
                    let _seated = seat;
                    handle(peer, self.accept(socket));
                };
                std::thread::Builder::new().spawn_scoped(scope, answer).ok();
            }
        })
    }

    /// The server proves itself first, so a client shows its TPM only to a server that it has accepted.
    fn open(&self, socket: TcpStream, is_server: bool) -> Result<Channel, Error> {
        let (began, handshake) =
            (Instant::now(), if is_server { HANDSHAKE.min(self.patience) } else { self.patience });
        let mut tls = Tls::open(socket, self.key, is_server, began + handshake)?;
        tls.set_deadline(began + self.patience);
        let mut peer = Peer { key: tls.peer_key()?, attested: None };
        Reason::WrongKey.unless(
            self.expects.is_none_or(|key| *key == peer.key),
            "the peer has another key than expected",
        )?;
        let hello = Hello { version: Version, demands: self.demands.is_some(), shows: self.shows.is_some() };
        exchange::send(&mut tls, &hello)?;
        let theirs: Hello =
            crate::files::document(&exchange::receive_bytes(&mut tls, exchange::MAX_SHORT_BYTES)?)?;
        Reason::NoEvidence.unless(theirs.shows || !hello.demands, "the peer has no evidence to show")?;
        Reason::NoEvidence.unless(hello.shows || !theirs.demands, "the peer demands evidence of this end")?;

        for is_own_turn in [is_server, !is_server] {
            match (is_own_turn, self.shows, self.demands) {
                (true, Some((attester, role)), _) if theirs.demands => {
                    let is_favoured = self.favours.is_none_or(|key| *key == peer.key);
                    exchange::prove(&mut tls, (attester, is_favoured), role, self.key.public())?;
                }
                (false, _, Some((policy, role, collateral))) => {
                    let now = self.at.unwrap_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
                    let context = Context { collateral: collateral.clone(), ..Context::at(now) };
                    peer.attested = Some(exchange::appraise(&mut tls, policy, role, context)?);
                }
                _ => {}
            }
        }
        tls.end_deadline().map_err(Error::Channel)?;
        Ok(Channel { tls, peer })
    }
}

impl Channel {
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Sets one deadline for all reads and writes from now on. A new channel has none.
    pub fn finish_within(&mut self, patience: Duration) {
        self.tls.set_deadline(Instant::now() + patience);
    }

    /// Sends a message of JSON, of at most [`crate::files::MAX_BYTES`].
    pub fn send(&mut self, message: &impl Serialize) -> Result<(), Error> {
        exchange::send(&mut self.tls, message)
    }

    pub fn receive<T: serde::de::DeserializeOwned>(&mut self, max_bytes: usize) -> Result<T, Error> {
        exchange::receive(&mut self.tls, max_bytes)
    }

    /// For a message with a `version`, which is judged first.
    pub fn receive_document<T: serde::de::DeserializeOwned>(&mut self, max_bytes: usize) -> Result<T, Error> {
        Ok(crate::files::document(&exchange::receive_bytes(&mut self.tls, max_bytes)?)?)
    }

    /// Without this, the peer's read ends in an error, as it would if the channel had been cut.
    pub fn close(mut self) -> io::Result<()> {
        self.tls.close()
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.tls.read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tls.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.flush()
    }
}
