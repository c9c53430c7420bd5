//! An Ethernet switch, across which hosts see each other's MAC addresses.

use anyhow::Result;

use crate::{Host, Network, Port};

/// A bridge on a host of its own, which has no address.
#[derive(Debug)]
pub(crate) struct Switch {
    pub host: Host,
    network: Network,
    plugged: u32,
}

impl Switch {
    pub(crate) fn new(name: &str, network: Network) -> Result<Self> {
        let host = Host::new(name)?;
        host.set("net/ipv6/conf/default/disable_ipv6", "1")?;
        host.run("ip link add name switch up type bridge mcast_snooping 0")?;
        Ok(Self { host, network, plugged: 0 })
    }

    /// Gives a host a new interface, with the network's next address.
    pub(crate) fn plug(&mut self, end: (&Host, &str)) -> Result<Port> {
        self.plugged += 1;
        let port = Port::plan(end, self.network, self.plugged);
        let socket = Port::plan((&self.host, &format!("port{}", self.plugged)), self.network, 0);
        port.plug_into(&socket, 1)?;
        self.host.run(&format!("ip link set dev {} master switch", socket.name))?;
        port.add_address(port.address)?;
        Ok(port)
    }
}
