//! One host that poses as thousands.

use anyhow::{Result, ensure};

use crate::{Address, Host, Link, Network};

/// Hands out the addresses of [`Network::CROWD`], each only once.
#[derive(Debug)]
pub struct Crowd {
    pub host: Host,
    used: u32,
}

impl Crowd {
    /// Gives the addresses to the near end of `link`, and routes them there from its far end.
    pub(crate) fn gather(link: &Link) -> Result<Self> {
        link.near.host.claim(Network::CROWD)?;
        link.far.host.route(Network::CROWD, link.near.address)?;
        Ok(Self { host: link.near.host.clone(), used: 0 })
    }

    /// An address, and so an IPv6 /64, that has never sent or received.
    pub fn stranger(&mut self) -> Result<Address> {
        self.used += 1;
        ensure!(self.used < Network::CROWD.size(), "the crowd has no unused address left");
        Ok(Network::CROWD.address(self.used))
    }

    pub fn strangers(&mut self, count: u32) -> Result<Vec<Address>> {
        (0..count).map(|_| self.stranger()).collect()
    }
}
