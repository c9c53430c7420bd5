//! The steering program, `bpf/steer.c`, and its maps.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::{io, iter};

use aya::maps::lpm_trie::Key;
use aya::maps::{HashMap, LpmTrie, Map, MapData, MapError, XskMap};
use aya::programs::{ProgramError, SchedClassifier, SocketFilter, Xdp};
use aya::{Ebpf, EbpfLoader};
use weir_wire::{Address, Family, Prefix};

use super::hook::{self, Hook};
use crate::ports::failsafe::{Board, ProgramIds};
use crate::ports::interface::Interface;
use crate::ports::pool::MAX_LINK_HEADER_BYTES;
use crate::ports::{Error, MAX_ENDPOINTS, MAX_OWN_ADDRESSES, MAX_PREFIXES, Steering};
use crate::sys;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steer.o"));

/// `struct target`.
type Target = [u8; 20];
const BITS_BEFORE_ADDRESS: u32 = 32;
/// `struct port`.
type Port = [u8; 16];
/// `struct crossing`.
type Crossing = [u8; 8];

/// Once attached, the program and its maps outlive this and the process.
pub(in crate::ports) struct Program {
    ebpf: Ebpf,
    /// The name of the one for XDP.
    name: &'static str,
    /// By interface index.
    slots: BTreeMap<u32, Slots>,
    prefixes: BTreeSet<Prefix>,
    local: BTreeSet<Prefix>,
}

/// A port's place on the board, and its part of the map of sockets.
#[derive(Clone, Copy)]
struct Slots {
    number: u8,
    first: u32,
    count: u32,
}

impl Program {
    pub(in crate::ports) fn load(
        interfaces: &[Interface],
        steering: &Steering,
        takes_pieces: bool,
    ) -> Result<Self, Error> {
        sys::raise_memory_lock_limit();
        let (mut slots, mut sockets) = (BTreeMap::new(), 0);
        for (number, interface) in (0..).zip(interfaces) {
            slots
                .insert(interface.index(), Slots { number, first: sockets, count: interface.receive_queues });
            sockets += interface.receive_queues;
        }
        let longest_frame =
            interfaces.iter().map(Interface::mtu).fold(0, u32::max) + MAX_LINK_HEADER_BYTES as u32;
        let ebpf = EbpfLoader::new()
            .override_global("longest_frame", &longest_frame, true)
            .map_max_entries("ports", interfaces.len() as u32)
            .map_max_entries("sockets", sockets)
            .map_max_entries("prefixes", 2 * MAX_PREFIXES as u32)
            .map_max_entries("endpoints", 2 * MAX_ENDPOINTS as u32)
            .map_max_entries("own", MAX_OWN_ADDRESSES as u32)
            .load(OBJECT)
            .map_err(|error| failed("load the XDP program", &error))?;
        let name = match (interfaces.iter().any(|port| port.peer.is_some()), takes_pieces) {
            (false, false) => "weir_steer",
            (false, true) => "weir_steer_long",
            (true, false) => "weir_bridge",
            (true, true) => "weir_bridge_long",
        };
        let local = steering.local.prefixes.iter().copied().collect();
        let mut program = Self { ebpf, name, slots, prefixes: BTreeSet::new(), local };

        program.xdp().and_then(Xdp::load).map_err(|error| failed("load the XDP program", &error))?;
        program.set_prefixes(&steering.prefixes)?;
        program.add_tunnels(steering).map_err(map_failed)?;
        program.add_management(steering).map_err(map_failed)?;
        program.update(&steering.own, interfaces)?;
        Ok(program)
    }

    pub(super) fn has_local_tenants(&self) -> bool {
        !self.local.is_empty()
    }

    pub(in crate::ports) fn board(&self) -> Result<Arc<Board>, Error> {
        let mapped = self.board_map().and_then(|map| Board::map(map.fd().as_fd()));
        mapped.map_err(|error| Error::system("map the XDP program's state", &error))
    }

    pub(super) fn attach(&mut self, interface: &Interface, hook: Hook) -> io::Result<()> {
        let board = self.board_map()?.info().map_err(|error| root_cause(&error))?.id();
        let xdp = self.xdp().map_err(|error| root_cause(&error))?;
        let id = xdp.info().map_err(|error| root_cause(&error))?.id();
        let fd = xdp.fd().map_err(|error| root_cause(&error))?.as_fd();
        hook::attach(interface.index(), hook, fd, ProgramIds { program: id, board })
    }

    pub(in crate::ports) fn board_id(&self) -> Result<u32, Error> {
        let info = self.board_map().and_then(|map| map.info().map_err(|error| root_cause(&error)));
        info.map(|info| info.id()).map_err(|error| Error::system("find the XDP program's state", &error))
    }

    /// Loads the `tc` filter of a bridge.
    pub(in crate::ports) fn crossing(
        &mut self,
        interfaces: &[Interface],
        is_by_packet: bool,
        cuts: bool,
    ) -> Result<BorrowedFd<'_>, Error> {
        let mut map =
            self.map("crossings").and_then(HashMap::<_, u32, Crossing>::try_from).map_err(map_failed)?;
        for (index, peer) in interfaces.iter().filter_map(|port| Some((port.index(), port.peer?))) {
            let mut crossing = Crossing::default();
            crossing[..4].copy_from_slice(&peer.index.to_ne_bytes());
            crossing[4..].copy_from_slice(
                [is_by_packet, cuts].map(|flag| u16::from(flag).to_ne_bytes()).as_flattened(),
            );
            map.insert(index, crossing, 0).map_err(map_failed)?;
        }
        let loaded = self.named("weir_cross").and_then(|filter: &mut SchedClassifier| {
            filter.load()?;
            Ok(filter.fd()?.as_fd())
        });
        loaded.map_err(|error| failed("load the bridge's tc filter", &error))
    }

    /// From now on these `AF_PACKET` sockets of a bridge get tenants' packets, while the workers live.
    pub(in crate::ports) fn filter_copies<'a>(
        &mut self,
        mut sockets: impl Iterator<Item = BorrowedFd<'a>>,
    ) -> Result<(), Error> {
        let attached = self.named("weir_copy").and_then(|filter: &mut SocketFilter| {
            filter.load()?;
            sockets.try_for_each(|socket| filter.attach(socket))
        });
        attached.map_err(|error| failed("load the bridge's socket filter", &error))
    }

    pub(super) fn add_socket(
        &mut self,
        interface: &Interface,
        queue: u32,
        socket: &OwnedFd,
    ) -> Result<(), Error> {
        let slot = self.slots[&interface.index()].first + queue;
        let sockets = self.map("sockets").and_then(XskMap::try_from);
        sockets.and_then(|mut sockets| sockets.set(slot, socket.as_raw_fd(), 0)).map_err(map_failed)
    }

    pub(super) fn update(&mut self, own: &[Address], interfaces: &[Interface]) -> Result<(), Error> {
        self.set_ports(interfaces).and_then(|()| self.set_own(own)).map_err(map_failed)
    }

    /// The new ones go in first, so that an address that stays is always steered.
    pub(in crate::ports) fn set_prefixes(&mut self, wanted: &[Prefix]) -> Result<(), Error> {
        let key = |prefix: &Prefix| {
            Key::new(BITS_BEFORE_ADDRESS + u32::from(prefix.length()), target(prefix.address(), 0))
        };
        let (wanted, mut present) =
            (BTreeSet::from_iter(wanted.iter().copied()), std::mem::take(&mut self.prefixes));
        let local = self.local.clone();
        let changed =
            self.map("prefixes").and_then(LpmTrie::<_, Target, u8>::try_from).and_then(|mut map| {
                for prefix in &(&wanted - &present) {
                    map.insert(&key(prefix), u8::from(local.contains(prefix)), 0)?;
                    present.insert(*prefix);
                }
                for prefix in &(&present - &wanted) {
                    map.remove(&key(prefix))?;
                    present.remove(prefix);
                }
                Ok(())
            });
        self.prefixes = present;
        changed.map_err(map_failed)
    }

    fn add_tunnels(&mut self, steering: &Steering) -> Result<(), MapError> {
        let mut endpoints = HashMap::<_, Target, u8>::try_from(self.map("endpoints")?)?;
        steering
            .tunnels()
            .into_iter()
            .try_for_each(|(address, port)| endpoints.insert(target(address, port), 1, 0))
    }

    fn add_management(&mut self, steering: &Steering) -> Result<(), MapError> {
        let mut management = LpmTrie::<_, _, [u32; 3]>::try_from(self.map("management")?)?;
        steering.local.entries().try_for_each(|(caller, ration)| management.insert(&caller, ration, 0))
    }

    fn set_ports(&mut self, interfaces: &[Interface]) -> Result<(), MapError> {
        for interface in interfaces {
            let Some(&slots) = self.slots.get(&interface.index()) else { continue };
            let mut ports = HashMap::<_, u32, Port>::try_from(self.map("ports")?)?;
            ports.insert(interface.index(), port(interface, slots), 0)?;
        }
        Ok(())
    }

    fn set_own(&mut self, own: &[Address]) -> Result<(), MapError> {
        let mut map = HashMap::<_, Target, u8>::try_from(self.map("own")?)?;
        let old: BTreeSet<_> = map.keys().collect::<Result<_, _>>()?;
        let new: BTreeSet<_> = own.iter().map(|&address| target(address, 0)).collect();
        old.difference(&new).try_for_each(|gone| map.remove(gone))?;
        new.difference(&old).try_for_each(|added| map.insert(added, 1, 0))
    }

    fn board_map(&self) -> io::Result<&MapData> {
        match self.ebpf.map("board") {
            Some(Map::Array(map)) => Ok(map),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn xdp(&mut self) -> Result<&mut Xdp, ProgramError> {
        self.named(self.name)
    }

    fn named<'a, T>(&'a mut self, name: &str) -> Result<&'a mut T, ProgramError>
    where
        &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        self.ebpf.program_mut(name).ok_or_else(|| ProgramError::InvalidName { name: name.into() })?.try_into()
    }

    fn map(&mut self, name: &str) -> Result<&mut Map, MapError> {
        self.ebpf.map_mut(name).ok_or_else(|| MapError::InvalidName { name: name.into() })
    }
}

fn target(address: Address, udp_port: u16) -> Target {
    let mut target = Target::default();
    target[..2].copy_from_slice(&u16::from(address.family == Family::V6).to_ne_bytes());
    target[2..4].copy_from_slice(&udp_port.to_be_bytes());
    target[4..].copy_from_slice(&address.bits.to_be_bytes());
    target
}

fn port(interface: &Interface, slots: Slots) -> Port {
    let mut port = Port::default();
    port[..4].copy_from_slice(&slots.first.to_ne_bytes());
    port[4..8].copy_from_slice(&slots.count.to_ne_bytes());
    port[8..14].copy_from_slice(&interface.device.info.mac);
    port[14..].copy_from_slice(&[interface.front.into(), slots.number]);
    port
}

fn map_failed(error: MapError) -> Error {
    failed("fill the XDP program's maps", &error)
}

fn failed(what: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::system(what, &root_cause(error))
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> io::Error {
    let mut chain = iter::successors(Some(error), |error| error.source());
    let code = chain.find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}
