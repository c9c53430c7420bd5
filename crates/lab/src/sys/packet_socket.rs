//! An `AF_PACKET` socket that sends whole frames in batches, and may receive them.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, setsockopt, socket, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};

#[derive(Debug)]
pub(crate) struct PacketSocket(OwnedFd);

impl PacketSocket {
    pub(crate) const MAX_BATCH: usize = 32;

    /// Binds to an interface of the calling thread's network namespace, to send only.
    pub(crate) fn bind(interface_index: u16) -> io::Result<Self> {
        Self::open(interface_index, 0)
    }

    /// The same, but also receives every frame that arrives, and waits up to `patience` for one.
    pub(crate) fn tap(interface_index: u16, patience: Duration) -> io::Result<Self> {
        let socket = Self::open(interface_index, libc::ETH_P_ALL as u16)?;
        setsockopt(&socket.0, sockopt::ReceiveTimeout, &TimeVal::microseconds(patience.as_micros() as i64))?;
        super::grow_receive_buffer(&socket.0)?;
        Ok(socket)
    }

    /// Returns the frame's length, or nothing if none came in time.
    pub(crate) fn receive(&self, frame: &mut [u8]) -> io::Result<Option<usize>> {
        match recv(self.0.as_raw_fd(), frame, MsgFlags::empty()) {
            Ok(len) => Ok(Some(len)),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn open(interface_index: u16, protocol: u16) -> io::Result<Self> {
        let fd = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: interface_index.into(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let len = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and length describe `address`, which outlives the call.
        Errno::result(unsafe { libc::bind(fd.as_raw_fd(), ptr::from_ref(&address).cast(), len) })?;
        Ok(Self(fd))
    }

    /// Sends up to [`Self::MAX_BATCH`] frames, and returns how many of the first the link took.
    pub(crate) fn send(&self, frames: &[IoSlice<'_>]) -> io::Result<usize> {
        // SAFETY: an `mmsghdr` holds only integers and raw pointers, for which zero is valid.
        let mut messages: [libc::mmsghdr; Self::MAX_BATCH] = unsafe { mem::zeroed() };
        for (message, frame) in messages.iter_mut().zip(frames) {
            message.msg_hdr.msg_iov = ptr::from_ref(frame).cast_mut().cast();
            message.msg_hdr.msg_iovlen = 1;
        }
        let count = frames.len().min(Self::MAX_BATCH) as u32;
        // SAFETY: the first `count` messages each point to one `IoSlice`, which has the layout of an
        // `iovec` and outlives the call. The kernel only reads through these pointers.
        match Errno::result(unsafe { libc::sendmmsg(self.0.as_raw_fd(), messages.as_mut_ptr(), count, 0) }) {
            Ok(sent) => Ok(sent as usize),
            Err(Errno::ENOBUFS | Errno::EINTR) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }
}
