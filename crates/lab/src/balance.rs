//! Holds a daemon's counters against the kernel's.
//!
//! The interfaces count every packet that comes in, and nftables those that are for neither a tenant nor a tunnel. The
//! daemon must have each of the rest in one of its counters. Only with `AF_PACKET` does nftables see those too.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::patience::{PATIENCE, holds_soon};
use crate::{Daemon, Family, Network, Port};

const TUNNEL_PORT: u16 = 7474;
/// Where a packet can end, once the daemon's queues are empty.
const ENDS: [&str; 5] = [
    "forwarded_packets_total",
    "consumed_packets_total",
    "dropped_packets_total",
    "kernel_dropped_packets_total",
    "failsafe_packets_total",
];

pub(crate) struct Balance {
    ports: [Port; 2],
    /// What the interfaces had counted before nftables began to.
    before: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Statement {
    /// The packets that came for the daemon, as the kernel has it.
    pub taken: u64,
    /// Those that its counters lack, or have beyond that.
    pub unaccounted: u64,
}

impl Balance {
    /// Begins to count at the two ports of a daemon that is yet to start. Nothing must be sent to it before it has.
    /// Only a gate takes packets for `tenants`.
    pub(crate) fn open(front: &Port, back: &Port, tenants: &[Network]) -> Result<Self> {
        let exceptions = [("ip", Family::V4), ("ip6", Family::V6)].map(|(ip, family)| {
            let own = [front, back].map(|port| port.address.ip(family).to_string()).join(", ");
            let for_tenants = tenants.iter().map(|tenant| {
                let prefix = tenant.prefix(family);
                format!("iifname {} {ip} daddr {prefix} accept\n", front.name)
            });
            String::from_iter(for_tenants) + &format!("{ip} daddr {{ {own} }} udp dport {TUNNEL_PORT} accept")
        });
        front.host.filter(&format!(
            "table netdev balance {{
                counter stack {{}}
                chain ingress {{
                    type filter hook ingress devices = {{ {}, {} }} priority filter
                    {}
                    counter name stack
                }}
            }}\n",
            front.name,
            back.name,
            exceptions.join("\n")
        ))?;
        let mut balance = Self { ports: [front.clone(), back.clone()], before: 0 };
        balance.before = balance.at_rest(|| Ok(()))?.0;
        Ok(balance)
    }

    /// Call it when the traffic has ended. It allows for packets that are still on their way through the daemon.
    pub(crate) fn close(&self, daemon: &Daemon) -> Result<Statement> {
        let mut statement = Statement::default();
        holds_soon(|| {
            let (taken, metrics) = self.at_rest(|| daemon.metrics())?;
            let ended = ENDS.iter().map(|name| metrics.sum(name, &[])).sum::<Result<u64>>()?;
            statement = Statement { taken, unaccounted: taken.abs_diff(ended) };
            Ok(statement.unaccounted == 0)
        })?;
        Ok(statement)
    }

    /// The packets that were not the stack's, and the result of `read`, from a time in which none came in.
    fn at_rest<T>(&self, read: impl Fn() -> Result<T>) -> Result<(u64, T)> {
        let arrived = || self.ports.iter().map(|port| port.counter("rx_packets")).sum::<Result<u64>>();
        let deadline = Instant::now() + PATIENCE;
        loop {
            let first = arrived()?;
            let (stack, result) = (self.ports[0].host.counted("netdev balance stack")?, read()?);
            if arrived()? == first {
                return Ok((first.saturating_sub(stack + self.before), result));
            }
            ensure!(Instant::now() < deadline, "packets never cease at {}", self.ports[0].host.name());
        }
    }
}
