//! ICMP echo, through the kernel's ping sockets.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

use super::Outcome;
use crate::{Address, Family, Host, Phase};

const DEADLINE: Duration = Duration::from_secs(1);
const GAP: Duration = Duration::from_millis(5);

pub(crate) fn ping(from: &Host, (to, family): (Address, Family), count: usize) -> Result<Phase> {
    let (domain, protocol, kind) = match family {
        Family::V4 => (AddressFamily::Inet, SockProtocol::Icmp, 8),
        Family::V6 => (AddressFamily::Inet6, SockProtocol::IcmpV6, 128),
    };
    from.set("net/ipv4/ping_group_range", "0 0")?;
    let socket = from.enter(|| {
        Ok(UdpSocket::from(socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol)?))
    })?;
    socket.connect(to.socket(family, 0))?;
    socket.set_read_timeout(Some(DEADLINE))?;
    let mut request = [0; 64];
    request[0] = kind;
    let once = |_| {
        std::thread::sleep(GAP);
        let start = Instant::now();
        socket.send(&request)?;
        Ok(socket
            .recv(&mut [0; 64])
            .map_or(Outcome::failure(DEADLINE), |_| Outcome::success(start.elapsed())))
    };
    (0..count).map(once).collect()
}
