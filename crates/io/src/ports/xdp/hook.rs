//! Attaches the program by netlink, where it stays when the process has ended. A BPF link would not.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use aya::maps::MapData;
use netlink_packet_route::RouteNetlinkMessage::SetLink;
use netlink_packet_route::link::{LinkAttribute, LinkXdp};

use super::program::root_cause;
use crate::netlink::connection::Connection;
use crate::netlink::links::{self, Device};
use crate::ports::failsafe::{Board, Mark, Marks, ProgramIds};

const ONLY_IF_VACANT: u32 = 1;
const NO_PROGRAM: RawFd = -1;

/// With the kernel's flag for each.
#[derive(Clone, Copy)]
pub(super) enum Hook {
    Generic = 2,
    Driver = 4,
}

/// Replaces a program of Weir's in one step, and no other.
pub(super) fn attach(index: u32, hook: Hook, program: BorrowedFd<'_>, ids: ProgramIds) -> io::Result<()> {
    let mut connection = Connection::open()?;
    let device = links::dump(&mut connection)?.remove(&index);
    let device = device.ok_or_else(|| io::Error::from_raw_os_error(libc::ENODEV))?;
    // The mark goes first, so that no kill can leave the program without it.
    let ours = Mark::Program(ids);
    ours.put(&device)?;
    let condition = if Marks::of(&device).program.is_some() { 0 } else { ONLY_IF_VACANT };
    set(&mut connection, index, program.as_raw_fd(), hook as u32 | condition)?;
    Mark::remove(&device, |mark| matches!(mark, Mark::Program(_)) && mark != ours)
}

/// Leaves another owner's program alone.
pub(in crate::ports) fn detach(device: &Device) -> io::Result<()> {
    if Marks::of(device).program.is_some() {
        let hook = if device.xdp_is_generic { Hook::Generic } else { Hook::Driver };
        set(&mut Connection::open()?, device.info.index, NO_PROGRAM, hook as u32)?;
    }
    Mark::remove(device, |mark| matches!(mark, Mark::Program(_)))
}

/// The board of a program that another process has loaded. This takes `CAP_SYS_ADMIN`.
pub(in crate::ports) fn board(id: u32) -> io::Result<Arc<Board>> {
    let map = MapData::from_id(id).map_err(|error| root_cause(&error))?;
    let info = map.info().map_err(|error| root_cause(&error))?;
    if info.name() != b"board" || info.value_size() as usize != Board::BYTES {
        return Err(io::Error::other("the XDP program is of another version of Weir"));
    }
    Board::map(map.fd().as_fd())
}

fn set(connection: &mut Connection, index: u32, program: RawFd, flags: u32) -> io::Result<()> {
    let xdp = LinkAttribute::Xdp(vec![LinkXdp::Fd(program), LinkXdp::Flags(flags)]);
    connection.change(SetLink(links::request(index, xdp)), 0)
}
