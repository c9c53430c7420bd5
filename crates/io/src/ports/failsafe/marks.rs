//! Notes that outlast the daemon, kept as alternative names of an interface, such as `weir-7-bypass`.
//!
//! They need no file system, last exactly as long as what they describe, and anyone can read them. To ask the
//! kernel about an attached program instead would take `CAP_SYS_ADMIN`.

use std::io;

use netlink_packet_route::RouteNetlinkMessage::{DelLinkProp, NewLinkProp};
use netlink_packet_route::link::{LinkAttribute, LinkMessage, Prop};

use crate::netlink::connection::Connection;
use crate::netlink::links::{self, Device};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ports) enum Mark {
    /// This XDP program is Weir's.
    Program(ProgramIds),
    /// The gate with this hash of its identity drops on failure.
    Drops(u32),
    Bypass,
    /// The port is a bridge's, and has its `tc` filter.
    Bridge(BridgeIds),
    /// The bridge drops all frames on failure.
    Cuts,
    /// It is Weir that has switched the port off.
    Held,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ports) struct BridgeIds {
    pub(in crate::ports) gate: u32,
    pub(in crate::ports) board: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ports) struct ProgramIds {
    pub(in crate::ports) program: u32,
    pub(in crate::ports) board: u32,
}

/// What an interface's marks amount to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::ports) struct Marks {
    /// Only if that program is the attached one.
    pub(in crate::ports) program: Option<ProgramIds>,
    pub(in crate::ports) dropping_gate: Option<u32>,
    pub(in crate::ports) bypass: bool,
    pub(in crate::ports) bridge: Option<BridgeIds>,
    pub(in crate::ports) cuts: bool,
    pub(in crate::ports) is_held: bool,
}

impl Marks {
    pub(in crate::ports) fn of(device: &Device) -> Self {
        let mut marks = Self::default();
        for (_, mark) in Mark::all(device) {
            match mark {
                Mark::Program(ids) if device.xdp_program == Some(ids.program) => marks.program = Some(ids),
                Mark::Program(_) => {}
                Mark::Drops(gate) => marks.dropping_gate = Some(gate),
                Mark::Bypass => marks.bypass = true,
                Mark::Bridge(ids) => marks.bridge = Some(ids),
                Mark::Cuts => marks.cuts = true,
                Mark::Held => marks.is_held = true,
            }
        }
        marks
    }

    /// The gate that relies on what it has left here.
    pub(super) fn lasting_gate(self) -> Option<u32> {
        self.dropping_gate.or(self.bridge.map(|ids| ids.gate))
    }
}

impl Mark {
    pub(in crate::ports) fn put(self, device: &Device) -> io::Result<()> {
        if Self::all(device).any(|(_, mark)| mark == self) {
            return Ok(());
        }
        let index = device.info.index;
        Connection::open()?.change(NewLinkProp(naming(index, self.name(index))), 0)
    }

    /// Takes off those of the device's marks that are `unwanted`.
    pub(in crate::ports) fn remove(device: &Device, unwanted: impl Fn(Self) -> bool) -> io::Result<()> {
        for (name, _) in Self::all(device).filter(|&(_, mark)| unwanted(mark)) {
            match Connection::open()?.change(DelLinkProp(naming(device.info.index, name.into())), 0) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn all(device: &Device) -> impl Iterator<Item = (&str, Self)> {
        device.alternative_names.iter().filter_map(|name| Some((name.as_str(), Self::parse(name)?)))
    }

    /// The index is there because no two interfaces can share a name.
    fn name(self, index: u32) -> String {
        match self {
            Self::Program(ProgramIds { program, board }) => format!("weir-{index}-xdp-{program}-{board}"),
            Self::Drops(gate) => format!("weir-{index}-drop-{gate}"),
            Self::Bypass => format!("weir-{index}-bypass"),
            Self::Bridge(BridgeIds { gate, board }) => format!("weir-{index}-bridge-{gate}-{board}"),
            Self::Cuts => format!("weir-{index}-cut"),
            Self::Held => format!("weir-{index}-held"),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        let (index, rest) = name.strip_prefix("weir-")?.split_once('-')?;
        index.parse::<u32>().ok()?;
        match rest.split('-').collect::<Vec<_>>()[..] {
            ["xdp", program, board] => {
                Some(Self::Program(ProgramIds { program: program.parse().ok()?, board: board.parse().ok()? }))
            }
            ["drop", gate] => gate.parse().ok().map(Self::Drops),
            ["bypass"] => Some(Self::Bypass),
            ["bridge", gate, board] => {
                Some(Self::Bridge(BridgeIds { gate: gate.parse().ok()?, board: board.parse().ok()? }))
            }
            ["cut"] => Some(Self::Cuts),
            ["held"] => Some(Self::Held),
            _ => None,
        }
    }
}

fn naming(index: u32, name: String) -> LinkMessage {
    links::request(index, LinkAttribute::PropList(vec![Prop::AltIfName(name)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_read_back_and_an_operators_own_names_are_none() {
        for mark in [Mark::Program(ProgramIds { program: 9, board: u32::MAX }), Mark::Drops(0), Mark::Bypass]
        {
            assert_eq!(Mark::parse(&mark.name(7)), Some(mark));
        }
        for name in
            ["enp1s0", "weir-front", "weir-front-bypass", "weir-7-xdp-9", "weir-7-drop-all", "weir-7-"]
        {
            assert_eq!(Mark::parse(name), None, "{name}");
        }
    }
}
