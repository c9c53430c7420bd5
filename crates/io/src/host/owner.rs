//! Which socket has sent a packet, by the kernel's `sock_diag`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};
use weir_wire::{Family, Headers, proto};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
/// Of `idiag_uid` and `idiag_inode` in an answer.
const USER_AT: usize = 80;
const INODE_AT: usize = 84;

pub struct Owners(OwnedFd);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub user: u32,
    /// Zero if no process has the socket any more.
    pub inode: u32,
}

impl Owners {
    pub fn open() -> io::Result<Self> {
        Ok(Self(socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )?))
    }

    /// For an outgoing packet of TCP or UDP.
    pub fn of(&self, packet: &Headers) -> Option<Owner> {
        let (own, other) = ((packet.sport, packet.src), (packet.dport, packet.dst));
        // For UDP the kernel takes the ends as those of a packet that arrives.
        let (first, second) = match packet.proto {
            proto::TCP => (own, other),
            proto::UDP => (other, own),
            _ => return None,
        };
        let family = if packet.family == Family::V4 { libc::AF_INET } else { libc::AF_INET6 };
        let request = [
            &REQUEST_BYTES.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
            // All states.
            &[family as u8, packet.proto, 0, 0, 0xff, 0xff, 0xff, 0xff],
            &first.0.to_be_bytes(),
            &second.0.to_be_bytes(),
            &first.1.to_be_bytes(),
            &second.1.to_be_bytes(),
            // Any interface, and no cookie.
            &[0; 4],
            &[0xff; 8],
        ];
        send(&self.0, &request.concat(), SendFlags::empty()).ok()?;
        // The kernel has answered when the request returns.
        let mut answer = [0; 1024];
        let (length, _) = recv(&self.0, &mut answer, RecvFlags::DONTWAIT).ok()?;
        let word = |at: usize| answer[..length].get(at..)?.first_chunk().copied().map(u32::from_ne_bytes);
        (answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes())
            .then_some(Owner { user: word(USER_AT)?, inode: word(INODE_AT)? })
    }
}
