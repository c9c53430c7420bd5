//! A blocking rtnetlink socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NetlinkMessage, Parseable,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use weir_wire::Family;

use crate::sys;

const MAX_DATAGRAM_BYTES: usize = 256 << 10;
const EVENT_QUEUE_BYTES: i32 = 32 << 20;

pub(crate) struct Connection {
    socket: Socket,
    datagram: Vec<u8>,
    sequence: u32,
    /// Whether a change has disturbed the answer to the last request.
    disturbed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) kind: u16,
    pub(crate) flags: u16,
    pub(crate) payload: &'a [u8],
    sequence: u32,
}

impl Connection {
    pub(crate) fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        // A socket that is connected to the kernel takes messages from nobody else.
        socket.connect(&SocketAddr::new(0, 0))?;
        // Without this, the kernel ignores the table that a dump of routes asks for.
        socket.set_netlink_get_strict_chk(true)?;
        Ok(Self { socket, datagram: Vec::with_capacity(MAX_DATAGRAM_BYTES), sequence: 0, disturbed: false })
    }

    pub(crate) fn subscribe(groups: &[u32]) -> io::Result<Self> {
        let connection = Self::open()?;
        sys::grow_buffer(connection.socket.as_fd(), sys::Buffer::Receive, EVENT_QUEUE_BYTES)?;
        groups.iter().try_for_each(|&group| connection.socket.add_membership(group))?;
        Ok(connection)
    }

    pub(crate) fn change(&mut self, request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        self.exchange(request, NLM_F_ACK | flags, |_| {}).map(drop)
    }

    pub(crate) fn get(
        &mut self,
        request: RouteNetlinkMessage,
        each: impl FnMut(Message<'_>),
    ) -> io::Result<()> {
        self.exchange(request, NLM_F_ACK, each).map(drop)
    }

    /// False if a change disturbed the dump, which may then lack entries.
    pub(crate) fn dump(
        &mut self,
        request: RouteNetlinkMessage,
        each: impl FnMut(Message<'_>),
    ) -> io::Result<bool> {
        self.exchange(request, NLM_F_DUMP, each)
    }

    pub(crate) fn wait(&self, timeout: Duration) {
        sys::poll(&mut [sys::readable(self.socket.as_raw_fd())], Some(timeout));
    }

    /// Reads one datagram, or fails with `WouldBlock`.
    pub(crate) fn receive_now(&mut self, each: impl FnMut(Message<'_>)) -> io::Result<()> {
        self.receive(libc::MSG_DONTWAIT, each)
    }

    pub(crate) fn discard_queued(&mut self) {
        let overrun = |error: io::Error| error.raw_os_error() == Some(libc::ENOBUFS);
        while self.receive_now(|_| {}).err().is_none_or(overrun) {}
    }

    /// Asks for a dump that [`Self::read_on`] takes in parts. The connection can do nothing else until it ends.
    pub(crate) fn start_dump(&mut self, request: RouteNetlinkMessage) -> io::Result<()> {
        self.send(request, NLM_F_DUMP)
    }

    /// Reads one datagram of the answer to the last request. True if that was the last.
    pub(crate) fn read_on(&mut self, mut each: impl FnMut(Message<'_>)) -> io::Result<bool> {
        let (sequence, mut status, mut disturbed) = (self.sequence, None, false);
        self.receive(0, |message| {
            if message.sequence != sequence {
                return;
            }
            disturbed |= message.flags & NLM_F_DUMP_INTR != 0;
            match message.kind {
                NLMSG_DONE | NLMSG_ERROR => {
                    status = Some(message.payload.first_chunk().copied().map_or(0, i32::from_ne_bytes));
                }
                _ => each(message),
            }
        })?;
        self.disturbed |= disturbed;
        match status {
            Some(code @ ..0) => Err(io::Error::from_raw_os_error(code.saturating_neg())),
            _ => Ok(status.is_some()),
        }
    }

    fn exchange(
        &mut self,
        request: RouteNetlinkMessage,
        flags: u16,
        mut each: impl FnMut(Message<'_>),
    ) -> io::Result<bool> {
        self.send(request, flags)?;
        while !self.read_on(&mut each)? {}
        Ok(!self.disturbed)
    }

    fn send(&mut self, request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        (self.sequence, self.disturbed) = (self.sequence.wrapping_add(1), false);
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | flags;
        message.header.sequence_number = self.sequence;
        message.finalize();
        self.datagram.clear();
        self.datagram.resize(message.buffer_len(), 0);
        message.serialize(&mut self.datagram);
        self.socket.send(&self.datagram, 0).map(drop)
    }

    fn receive(&mut self, flags: i32, mut each: impl FnMut(Message<'_>)) -> io::Result<()> {
        self.datagram.clear();
        while let Err(error) = self.socket.recv(&mut self.datagram, flags) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let mut rest = &self.datagram[..];
        while !rest.is_empty() {
            let buffer = NetlinkBuffer::new_checked(&rest).map_err(io::Error::other)?;
            let (kind, flags, sequence) = (buffer.message_type(), buffer.flags(), buffer.sequence_number());
            each(Message { kind, flags, sequence, payload: buffer.payload() });
            rest = rest.get((buffer.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(())
    }
}

impl Message<'_> {
    pub(crate) fn parse<T: Parseable<[u8]>>(&self) -> Option<T> {
        let warn = |error: &_| tracing::warn!("ignoring a netlink message of type {}: {error}", self.kind);
        T::parse(self.payload).inspect_err(warn).ok()
    }
}

pub(crate) fn address_family(family: Family) -> AddressFamily {
    match family {
        Family::V4 => AddressFamily::Inet,
        Family::V6 => AddressFamily::Inet6,
    }
}

pub(crate) fn tolerate(outcome: io::Result<()>, harmless: io::ErrorKind) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}
