//! Links with something else than an address at their ends: a bridge's ports, or a bond's members.

use std::io::IoSlice;

use anyhow::{Result, ensure};

use crate::sys::PacketSocket;
use crate::{Host, Link, Network, Port};

impl Link {
    /// Joins two hosts, and gives neither its address.
    pub fn bare(network: Network, near: (&Host, &str), far: (&Host, &str)) -> Result<Self> {
        let link = Self { near: Port::plan(near, network, 1), far: Port::plan(far, network, 2) };
        link.near.plug_into(&link.far, 1).map(|()| link)
    }

    /// A link whose cable is cut in two, and plugged into these interfaces of a host in the middle, which has no
    /// address and says nothing. Also returns those two.
    pub fn through(
        network: Network,
        near: (&Host, &str),
        far: (&Host, &str),
        (middle, names): (&Host, [&str; 2]),
    ) -> Result<(Self, [Port; 2])> {
        let link = Self { near: Port::plan(near, network, 1), far: Port::plan(far, network, 2) };
        middle.set("net/ipv6/conf/default/disable_ipv6", "1")?;
        let sockets = names.map(|name| Port::plan((middle, name), network, 0));
        for (end, socket) in [&link.near, &link.far].into_iter().zip(&sockets) {
            end.plug_into(socket, 1)?;
            end.add_address(end.address)?;
        }
        Ok((link, sockets))
    }
}

impl Port {
    /// Puts a few whole frames on the link.
    pub fn send_frames(&self, frames: &[Vec<u8>]) -> Result<()> {
        let socket = self.host.enter(|| Ok(PacketSocket::bind(self.index())?))?;
        let sent = socket.send(&frames.iter().map(|frame| IoSlice::new(frame)).collect::<Vec<_>>())?;
        ensure!(sent == frames.len(), "{} took {sent} of {} frames", self.name, frames.len());
        Ok(())
    }
}
