//! What passes between the agent and the capsule's process: descriptors once, and then lines of JSON.

use std::io::{BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_attest::Base64;
use weir_chain::{Edition, MAX_BUNDLE_BYTES};
use weir_hub::protocol::Admission;

/// The device, the UDP socket, the socket for news, and the key log if there is one.
const DESCRIPTORS: usize = 4;

pub(super) struct Line(BufReader<UnixStream>);

#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) hub: SocketAddr,
    pub(super) signer: Base64,
    /// What this host has run before.
    pub(super) floor: Option<Edition>,
}

/// The answer to each is a `Result` with text for its error.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    View,
    Admit(Box<Admission>),
    Offer(Base64),
}

/// The answer to an offer: how long each step took.
#[derive(Serialize, Deserialize)]
pub(super) struct Swapped {
    /// Checking the signature, and decrypting.
    pub(super) opened: Duration,
    pub(super) built: Duration,
    /// Only for this long did packets wait.
    pub(super) paused: Duration,
}

impl Line {
    pub(super) fn offer(stream: UnixStream, descriptors: &[BorrowedFd]) -> Result<Self> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        net::sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn accept(stream: UnixStream) -> Result<(Self, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let Some(RecvAncillaryMessage::ScmRights(descriptors)) = control.drain().next() else {
            return Err(anyhow!("only an agent can start this"));
        };
        Ok((Self(BufReader::new(stream)), descriptors.collect()))
    }

    pub(super) fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.send(request)?;
        self.receive::<Result<T, String>>()?
            .context("the capsule has gone")?
            .map_err(|it| anyhow!(weir_text::printable(it)))
    }

    pub(super) fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        Ok(self.0.get_mut().write_all(&line)?)
    }

    /// `None` once the other end has gone.
    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut line = Vec::new();
        match (&mut self.0).take(2 * MAX_BUNDLE_BYTES as u64).read_until(b'\n', &mut line)? {
            0 => Ok(None),
            _ => Ok(Some(serde_json::from_slice(&line)?)),
        }
    }
}
