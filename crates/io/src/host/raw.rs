//! Raw sockets: whole packets out, and packets of one protocol in, with the ICMP errors.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn6, SockaddrStorage, recv, recvmsg, sendmsg,
};
use weir_wire::{Address, Family, Flow, ip, proto};

use super::unless_empty;
use crate::sys::{self, Buffer};

const BUFFER_BYTES: i32 = 2 << 20;
/// `ICMP_FILTER` and `ICMP6_FILTER`. A set bit keeps that type out.
const FILTER: i32 = 1;
const V4_ERRORS: u32 = 1 << 3 | 1 << 11 | 1 << 12;
const V6_ERRORS: u32 = 0b1_1110;

/// What it receives has passed the host's firewall, and has been put together if it came in fragments.
pub struct Raw {
    /// By family. A kernel may lack IPv6.
    outlets: [Option<OwnedFd>; 2],
    inlets: Vec<Inlet>,
    turn: usize,
}

struct Inlet {
    socket: OwnedFd,
    family: Family,
    proto: u8,
}

impl Raw {
    pub fn open(protocol: u8, mark: u32) -> io::Result<Self> {
        let mut raw = Self::for_sending(mark)?;
        for (family, icmp) in [(Family::V4, proto::ICMP), (Family::V6, proto::ICMPV6)] {
            if raw.has(family) {
                raw.inlets.extend([Inlet::open(family, protocol, mark)?, Inlet::open(family, icmp, mark)?]);
            }
        }
        Ok(raw)
    }

    pub fn for_sending(mark: u32) -> io::Result<Self> {
        let mut raw = Self { outlets: [None, None], inlets: Vec::new(), turn: 0 };
        for family in [Family::V4, Family::V6] {
            let outlet = match socket(family, libc::IPPROTO_RAW as u8) {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => continue,
                other => other?,
            };
            sys::set_option(outlet.as_fd(), libc::SOL_SOCKET, libc::SO_MARK, &mark)?;
            sys::grow_buffer(outlet.as_fd(), Buffer::Send, BUFFER_BYTES)?;
            sys::refuse_packets(outlet.as_fd())?;
            if family == Family::V6 {
                sys::set_option(outlet.as_fd(), libc::SOL_IPV6, libc::IPV6_FREEBIND, &1)?;
            }
            raw.outlets[family as usize] = Some(outlet);
        }
        Ok(raw)
    }

    pub fn has(&self, family: Family) -> bool {
        self.outlets[family as usize].is_some()
    }

    /// `pair` holds the packet's own addresses. It is routed by both.
    pub fn send(&self, pair: &Flow, packet: &[u8]) -> io::Result<()> {
        let outlet = self.outlets[pair.family as usize].as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let to = SockaddrStorage::from(SocketAddr::new(pair.destination().into(), 0));
        let (v4, v6);
        let from = match IpAddr::from(pair.source()) {
            IpAddr::V4(source) => {
                let ipi_spec_dst = libc::in_addr { s_addr: source.to_bits().to_be() };
                v4 = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: libc::in_addr { s_addr: 0 } };
                ControlMessage::Ipv4PacketInfo(&v4)
            }
            IpAddr::V6(source) => {
                v6 = libc::in6_pktinfo {
                    ipi6_ifindex: 0,
                    ipi6_addr: libc::in6_addr { s6_addr: source.octets() },
                };
                ControlMessage::Ipv6PacketInfo(&v6)
            }
        };
        sendmsg(outlet.as_raw_fd(), &[IoSlice::new(packet)], &[from], MsgFlags::empty(), Some(&to))?;
        Ok(())
    }

    /// Whether [`Self::send`] refused a packet as larger than its interface's MTU.
    pub fn is_too_big(error: &io::Error) -> bool {
        error.raw_os_error() == Some(libc::EMSGSIZE)
    }

    /// The next IP packet, if one is waiting. The sockets take turns, so a flood on one starves no other.
    pub fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        for _ in 0..self.inlets.len() {
            self.turn = (self.turn + 1) % self.inlets.len();
            if let Some(len) = unless_empty(self.inlets[self.turn].receive(buffer))? {
                return Ok(Some(&buffer[..len]));
            }
        }
        Ok(None)
    }

    pub(super) fn inlets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.inlets.iter().map(|inlet| inlet.socket.as_fd())
    }
}

impl Inlet {
    fn open(family: Family, proto: u8, mark: u32) -> io::Result<Self> {
        let socket = socket(family, proto)?;
        let fd = socket.as_fd();
        sys::grow_buffer(fd, Buffer::Receive, BUFFER_BYTES)?;
        // The kernel notes a path's MTU on the route that this socket would take.
        sys::set_option(fd, libc::SOL_SOCKET, libc::SO_MARK, &mark)?;
        match proto {
            proto::ICMP => sys::set_option(fd, libc::SOL_RAW, FILTER, &!V4_ERRORS)?,
            proto::ICMPV6 => {
                let types: [u32; 8] = std::array::from_fn(|word| if word == 0 { !V6_ERRORS } else { !0 });
                sys::set_option(fd, libc::IPPROTO_ICMPV6, FILTER, &types)?;
            }
            _ => {}
        }
        if family == Family::V6 {
            for option in [libc::IPV6_RECVPKTINFO, libc::IPV6_RECVHOPLIMIT, libc::IPV6_RECVTCLASS] {
                sys::set_option(fd, libc::SOL_IPV6, option, &1)?;
            }
        }
        Ok(Self { socket, family, proto })
    }

    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let fd = self.socket.as_raw_fd();
        if self.family == Family::V4 {
            return Ok(recv(fd, buffer, MsgFlags::empty())?);
        }
        // IPv6 hands over no header, so one is made from what it tells.
        let header_len = Family::V6.header_len();
        let mut control = nix::cmsg_space!(libc::in6_pktinfo, i32, i32);
        let mut parts = [IoSliceMut::new(&mut buffer[header_len..])];
        let message = recvmsg::<SockaddrIn6>(fd, &mut parts, Some(&mut control), MsgFlags::empty())?;
        let src = message.address.map_or(0, |address| address.ip().to_bits());
        let (mut pair, mut hops, mut class) = (Flow { family: Family::V6, src, dst: 0 }, 0, 0);
        for fact in message.cmsgs()? {
            match fact {
                ControlMessageOwned::Ipv6PacketInfo(to) => {
                    pair.dst = Ipv6Addr::from(to.ipi6_addr.s6_addr).to_bits()
                }
                ControlMessageOwned::Ipv6HopLimit(limit) => hops = limit as u8,
                ControlMessageOwned::Ipv6TClass(bits) => class = bits as u8,
                _ => {}
            }
        }
        let len = header_len + message.bytes;
        ip::write_header(&mut buffer[..len], &pair, self.proto, class);
        buffer[7] = hops;
        Ok(len)
    }
}

/// A socket on any port, whose datagrams pass a [`super::Diversion`] with this mark by.
pub fn undiverted_udp(family: Family, mark: u32) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((IpAddr::from(Address { family, bits: 0 }), 0))?;
    sys::set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_MARK, &mark)?;
    Ok(socket)
}

/// What the kernel knows of the undiverted way to an address. Nothing is sent.
pub fn path_mtu(to: Address, mark: u32) -> io::Result<u32> {
    let socket = undiverted_udp(to.family, mark)?;
    socket.connect((IpAddr::from(to), 9))?;
    Ok(match to.family {
        Family::V4 => rustix::net::sockopt::ip_mtu(&socket)?,
        Family::V6 => rustix::net::sockopt::ipv6_mtu(&socket)?,
    })
}

fn socket(family: Family, proto: u8) -> io::Result<OwnedFd> {
    let domain = if family == Family::V4 { libc::AF_INET } else { libc::AF_INET6 };
    sys::socket(domain, libc::SOCK_RAW, proto.into())
}
