//! Grants the replies to what tenants send out. One thread runs this, off the packet path.

use std::ops::Range;
use std::sync::Arc;

use weir_table::KeyedHash;
use weir_wire::{Basis, Decision, Family, Flow, Grant, Headers, Time, Transport, proto, tcp};

use crate::{Delivery, Destination, Enforcement, Plan, Role};

const CELLS: usize = 1 << 18;
/// A flow is granted again once in each period of 0.54 s, so a SYN that is repeated makes up for a lost grant.
const PERIOD_SHIFT: u32 = 29;
const FIRST_CLIENT_PORT: u16 = 1024;

pub struct Outbound {
    plan: Arc<Plan>,
    /// Hashes of the flows that were granted lately, with their period.
    granted: Box<[u64]>,
    hash: KeyedHash,
}

/// A grant for the flow that an outbound packet's replies will belong to.
pub struct Invitation {
    /// Each of these must get it, as a [`crate::Handoff::Decision`].
    pub workers: Range<usize>,
    pub flow: Flow,
    pub decision: Decision,
}

impl Outbound {
    /// `random` yields secret random numbers.
    pub fn new(plan: Arc<Plan>, random: &mut impl FnMut() -> u64) -> Self {
        Self { plan, granted: vec![0; CELLS].into(), hash: KeyedHash::new(random) }
    }

    pub fn set_plan(&mut self, plan: Arc<Plan>) {
        self.plan = plan;
    }

    /// Takes a packet that came from the protected side.
    pub fn observe(&mut self, now: Time, packet: &Headers) -> Option<Invitation> {
        let (plan, basis) = (&*self.plan, basis(packet)?);
        let Destination::Tenant(target) = plan.destination(packet.source()) else { return None };
        let tenant = plan.tenant(target);
        let is_internal = matches!(plan.destination(packet.destination()), Destination::Tenant(other) if other.tenant == target.tenant);
        // A local tenant's prefixes can be the whole Internet, of which it has only the machine's addresses.
        if (is_internal && tenant.delivery != Delivery::Local) || tenant.enforcement == Enforcement::Never {
            return None;
        }
        let flow = tenant.flow(Flow { family: packet.family, src: packet.dst, dst: packet.src });
        let workers = match (plan.role, tenant.delivery) {
            (Role::Gate, _) => plan.keepers(tenant, &flow),
            (Role::Grantor, Delivery::Tunnel) => 0..plan.workers,
            (Role::Grantor, _) => return None,
        };
        let hash = self.hash.pair(flow.src, flow.dst);
        let note = hash ^ now.0 >> PERIOD_SHIFT << 1 ^ u64::from(basis == Basis::Opened);
        let is_news = std::mem::replace(&mut self.granted[(hash >> 32) as usize % CELLS], note) != note;
        is_news.then_some(Invitation {
            workers,
            flow,
            decision: Decision::Grant(Grant { basis, ..tenant.solicited }),
        })
    }
}

/// A host also sends because it was attacked: SYN-ACKs, resets, ICMP errors and a service's answers. Those must
/// grant nothing, so only a packet that looks like a client's counts.
fn basis(packet: &Headers) -> Option<Basis> {
    let from_client = packet.sport >= FIRST_CLIENT_PORT;
    let solicits = match (packet.transport, packet.proto) {
        _ if packet.is_syn() => return Some(Basis::Opened),
        (Transport::Tcp, _) => {
            from_client && packet.sport > packet.dport && packet.tcp_flags & (tcp::SYN | tcp::RST) == 0
        }
        (Transport::Ports, proto::UDP) => from_client || packet.sport == packet.dport,
        (Transport::Icmp, _) => {
            matches!((packet.family, packet.icmp_type), (Family::V4, 8) | (Family::V6, 128))
        }
        _ => false,
    };
    solicits.then_some(Basis::Solicited)
}
