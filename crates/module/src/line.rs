//! The agent's end of the line to a module.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use weir_assay::Badge;
use weir_attest::files::Version;
use weir_attest::tpm::{Credential, Identity};
use weir_attest::{Base64, Error, Hex, Reader};

use crate::frames::{self, Holding, Request};
use crate::{Origin, Platform, Proof, Saved, Start};

/// A TPM can take a minute to derive an RSA key.
const TPM_PATIENCE: Duration = Duration::from_secs(150);
const MARK_PATIENCE: Duration = Duration::from_secs(5);

/// After a failure of the stream itself, every call fails.
pub struct Line {
    stream: Option<BufReader<UnixStream>>,
    patience: Duration,
    buffer: Vec<u8>,
    /// The host's, which speaks for a module that has no TPM of its own.
    platform: Option<Platform>,
    badge: Option<Badge>,
    saved: Option<Saved>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal {
    pub number: u32,
    pub bytes: Vec<u8>,
}

/// The rest of a call. It may wait for the host's TPM, and leaves the line to packets meanwhile.
pub type Rest<T> = Box<dyn FnOnce() -> io::Result<T>>;

impl Line {
    /// Also returns why what was saved is of no use, if it is not.
    pub fn open(stream: UnixStream, start: Start, is_machine: bool) -> io::Result<(Self, Option<String>)> {
        stream.set_write_timeout(Some(MARK_PATIENCE))?;
        let mut line = Self {
            stream: Some(BufReader::new(stream)),
            patience: Duration::ZERO,
            buffer: Vec::new(),
            platform: (!is_machine).then(|| start.platform.clone()),
            badge: None,
            saved: None,
        };
        let lost = line.hold(&Request::Start { version: Version, start: start.into() })?;
        Ok((line, lost))
    }

    pub fn is_broken(&self) -> bool {
        self.stream.is_none()
    }

    pub fn badge(&self) -> Option<&Badge> {
        self.badge.as_ref().filter(|_| !self.is_broken())
    }

    /// What to give the next start.
    pub fn saved(&self) -> Option<&Saved> {
        self.saved.as_ref()
    }

    pub fn identity(&mut self) -> io::Result<Rest<Identity>> {
        match self.platform.clone() {
            Some(platform) => later(move || platform.identity()),
            None => self.ask_now(&Request::Identity),
        }
    }

    pub fn activate(&mut self, credential: Credential) -> io::Result<Rest<Hex>> {
        match self.platform.clone() {
            Some(platform) => later(move || platform.activate(&credential)),
            None => self.ask_now(&Request::Activate(credential)),
        }
    }

    pub fn prove(&mut self, cookie: &[u8]) -> io::Result<Rest<Proof>> {
        let cookie = Hex::from(cookie);
        match self.platform.clone() {
            Some(platform) => {
                self.ask(&Request::Key).and_then(|key| later(move || platform.prove(&cookie, key)))
            }
            None => self.ask_now(&Request::Prove(cookie)),
        }
    }

    /// Takes the verifier's answer to the last proof.
    pub fn install(&mut self, envelope: &[u8]) -> io::Result<()> {
        self.hold(&Request::Install(Base64(envelope.into()))).map(drop)
    }

    /// Gives each of at most 64 IP packets its seal, or none.
    pub fn mark<'a>(
        &mut self,
        second: u32,
        packets: impl Iterator<Item = (Option<&'a Origin>, &'a [u8])>,
    ) -> io::Result<Vec<Option<Seal>>> {
        let mut batch = second.to_be_bytes().to_vec();
        packets.for_each(|(origin, packet)| frames::put_packet(&mut batch, origin, packet));
        self.exchange(frames::PACKETS, &batch, MARK_PATIENCE)?;
        let (mut reader, mut seals) = (Reader::new("the module's answer", &self.buffer), Vec::new());
        while !reader.rest().is_empty() {
            let seal = reader.sized().map_err(io::Error::other)?.split_first_chunk();
            seals.push(
                seal.map(|(&number, bytes)| Seal { number: u32::from_be_bytes(number), bytes: bytes.into() }),
            );
        }
        Ok(seals)
    }

    fn hold(&mut self, request: &Request) -> io::Result<Option<String>> {
        let Holding { badge, saved, lost } = self.ask(request)?;
        (self.badge, self.saved) = (badge.and_then(|bytes| Badge::from_bytes(&bytes)), saved);
        Ok(lost)
    }

    fn ask_now<T: DeserializeOwned + 'static>(&mut self, request: &Request) -> io::Result<Rest<T>> {
        self.ask(request).and_then(|answer| later(|| Ok(answer)))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        self.exchange(frames::JSON, &serde_json::to_vec(request)?, TPM_PATIENCE)?;
        let answer = serde_json::from_slice(&self.buffer).unwrap_or_else(|error| Err(error.to_string()));
        answer.map_err(|cause: String| io::Error::other(weir_text::printable(cause)))
    }

    fn exchange(&mut self, kind: u8, body: &[u8], patience: Duration) -> io::Result<()> {
        let mut stream = self.stream.take().ok_or_else(|| io::Error::other("the module has gone"))?;
        if std::mem::replace(&mut self.patience, patience) != patience {
            stream.get_ref().set_read_timeout(Some(patience))?;
        }
        frames::write(stream.get_mut(), kind, body)?;
        frames::read(&mut stream, &mut self.buffer)?;
        self.stream = Some(stream);
        Ok(())
    }
}

fn later<T>(work: impl FnOnce() -> Result<T, Error> + 'static) -> io::Result<Rest<T>> {
    Ok(Box::new(|| work().map_err(io::Error::other)))
}
