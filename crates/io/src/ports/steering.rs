//! Which packets are the gate's. `bpf/steer.c` takes the same decision for `AF_XDP`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use weir_wire::{Address, Prefix, proto};

use super::{Error, Local, MAX_MANAGEMENT};

pub const MAX_PREFIXES: usize = 1 << 20;
pub const MAX_ENDPOINTS: usize = 4096;
pub const MAX_OWN_ADDRESSES: usize = 65_536;

const MAX_TAGS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    /// Tenants' prefixes, steered on front ports only.
    pub prefixes: Vec<Prefix>,
    /// Steered on every port.
    pub endpoints: Vec<Endpoint>,
    /// The machine's addresses. They stay with the kernel even inside a prefix, except for endpoints.
    pub own: Vec<Address>,
    /// The other exception, which only `AF_XDP` can make.
    pub local: Local,
}

/// One of this process's own tunnel ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: Address,
    /// Zero for none.
    pub udp_port: u16,
    /// Also takes protocols 4 and 41.
    pub ipip: bool,
}

/// The tables that all `AF_PACKET` receivers share. Each is sorted.
pub(super) struct Tables {
    prefixes: Mutex<Arc<[Prefix]>>,
    tunnels: Vec<(Address, u16)>,
    own: Mutex<Arc<[Address]>>,
    version: AtomicU64,
}

/// One receiver's view of the tables.
pub(super) struct Selector {
    tables: Arc<Tables>,
    takes_tenants: bool,
    takes_everything: bool,
    prefixes: Arc<[Prefix]>,
    own: Arc<[Address]>,
    version: u64,
}

impl Steering {
    /// Checks the limits, and sorts.
    pub(super) fn normalised(&self) -> Result<Self, Error> {
        let prefixes = normalised_prefixes(&self.prefixes)?;
        within_limit(self.endpoints.len(), MAX_ENDPOINTS, "tunnel ends")?;
        within_limit(self.local.management.len(), MAX_MANAGEMENT, "entries for management")?;

        let (endpoints, local) = (self.endpoints.clone(), self.local.clone());
        Ok(Self { prefixes, endpoints, own: normalised_own(&self.own)?, local })
    }

    /// Each tunnel's address and UDP port, sorted. Port zero stands for IP in IP.
    pub(super) fn tunnels(&self) -> Vec<(Address, u16)> {
        let udp =
            self.endpoints.iter().filter(|end| end.udp_port != 0).map(|end| (end.address, end.udp_port));
        let ipip = self.endpoints.iter().filter(|end| end.ipip).map(|end| (end.address, 0));
        sorted(udp.chain(ipip).collect())
    }
}

/// Leaves out those that others cover.
pub(super) fn normalised_prefixes(prefixes: &[Prefix]) -> Result<Vec<Prefix>, Error> {
    within_limit(prefixes.len(), MAX_PREFIXES, "tenant prefixes")?;
    let mut prefixes = sorted(prefixes.to_vec());
    prefixes.dedup_by(|later, kept| kept.covers(later));
    Ok(prefixes)
}

pub(super) fn normalised_own(own: &[Address]) -> Result<Vec<Address>, Error> {
    within_limit(own.len(), MAX_OWN_ADDRESSES, "addresses of this machine")?;
    Ok(sorted(own.to_vec()))
}

impl Tables {
    pub(super) fn new(normalised: &Steering) -> Arc<Self> {
        Arc::new(Self {
            prefixes: Mutex::new(normalised.prefixes.as_slice().into()),
            tunnels: normalised.tunnels(),
            own: Mutex::new(normalised.own.as_slice().into()),
            version: AtomicU64::new(1),
        })
    }

    pub(super) fn set_prefixes(&self, normalised: Vec<Prefix>) {
        *self.prefixes.lock().unwrap_or_else(PoisonError::into_inner) = normalised.into();
        self.version.fetch_add(1, Ordering::Release);
    }

    pub(super) fn set_own(&self, normalised: Vec<Address>) {
        *self.own.lock().unwrap_or_else(PoisonError::into_inner) = normalised.into();
        self.version.fetch_add(1, Ordering::Release);
    }
}

impl Selector {
    pub(super) fn new(tables: &Arc<Tables>) -> Self {
        Self {
            tables: tables.clone(),
            takes_tenants: false,
            takes_everything: false,
            prefixes: Arc::default(),
            own: Arc::default(),
            version: 0,
        }
    }

    /// For a socket whose filter has chosen already.
    pub(super) fn of_everything() -> Self {
        Self { takes_everything: true, ..Self::new(&Tables::new(&Steering::default())) }
    }

    /// Call before each batch.
    pub(super) fn refresh(&mut self, takes_tenants: bool) {
        self.takes_tenants = takes_tenants;
        let version = self.tables.version.load(Ordering::Acquire);
        if version != self.version {
            self.prefixes = self.tables.prefixes.lock().unwrap_or_else(PoisonError::into_inner).clone();
            self.own = self.tables.own.lock().unwrap_or_else(PoisonError::into_inner).clone();
            self.version = version;
        }
    }

    /// `stripped_tags` were taken off the frame by the kernel, and count toward the limit.
    pub(super) fn is_steered(&self, frame: &[u8], stripped_tags: usize) -> bool {
        if self.takes_everything {
            return true;
        }
        let Some((address, tunnel_port)) = destination(frame, MAX_TAGS - stripped_tags) else { return false };
        (self.takes_tenants && self.is_tenants(address) && self.own.binary_search(&address).is_err())
            || tunnel_port.is_some_and(|port| self.tables.tunnels.binary_search(&(address, port)).is_ok())
    }

    fn is_tenants(&self, address: Address) -> bool {
        let prefixes = &self.prefixes;
        let candidates = prefixes.partition_point(|prefix| prefix.address() <= address);
        prefixes[..candidates].last().is_some_and(|prefix| prefix.contains(address))
    }
}

/// The destination address, and the port as in [`Steering::tunnels`] if the packet could be a tunnel's.
/// Unlike the engine's parser this accepts malformed packets, which the engine has to count.
fn destination(frame: &[u8], max_tags: usize) -> Option<(Address, Option<u16>)> {
    let is_tag = |at: &usize| matches!(be16(frame, *at), Some(0x8100 | 0x88a8 | 0x9100));
    let type_at = 12 + 4 * (12..).step_by(4).take(max_tags).take_while(is_tag).count();
    let packet = frame.get(type_at + 2..)?;
    let (address, protocol, udp_at) = match be16(frame, type_at)? {
        0x0800 => {
            let header = packet.first_chunk::<20>()?;
            let udp_at = (be16(header, 6)? & 0x1fff == 0).then_some(4 * usize::from(header[0] & 15));
            (Address::v4(u32::from_be_bytes(*header.last_chunk()?)), header[9], udp_at)
        }
        0x86dd => {
            let header = packet.first_chunk::<40>()?;
            (Address::v6(u128::from_be_bytes(*header.last_chunk()?)), header[6], Some(header.len()))
        }
        _ => return None,
    };
    let tunnel_port = match protocol {
        proto::IPV4 | proto::IPV6 => Some(0),
        proto::UDP => udp_at.and_then(|at| be16(packet.get(at..at + 8)?, 2)).filter(|&port| port != 0),
        _ => None,
    };
    Some((address, tunnel_port))
}

fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

fn within_limit(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count <= limit {
        Ok(())
    } else {
        Err(Error(format!("there are {count} {what}, and the limit is {limit}")))
    }
}
