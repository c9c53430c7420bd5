//! The `tc` filter that sends a port's frames to its peer. Like the XDP program, it stays when the process has ended.
//!
//! A Linux bridge would keep LACP and learn addresses, and an XDP redirect needs more of both drivers.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{DelTrafficFilter, NewQueueDiscipline, NewTrafficFilter};
use netlink_packet_route::link::LinkFlags;
use netlink_packet_route::tc::{TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcOption};

use crate::netlink::connection::{Connection, tolerate};
use crate::netlink::links::{self, Device};
use crate::ports::failsafe::{BridgeIds, Mark, Marks};
use crate::ports::xdp::Program;
use crate::ports::{Error, OnFailure, Plan};

/// An operator's own filters come first with a lower number.
const PRIORITY: u32 = 87;

/// Replaces an earlier gate's filters, each in one step. Does nothing for a gate that routes.
pub(in crate::ports) fn attach(
    program: &mut Program,
    plan: &Plan<'_>,
    is_by_packet: bool,
) -> Result<(), Error> {
    if !plan.is_bridge() {
        return Ok(());
    }
    let failsafe = &plan.options.failsafe;
    let cuts = failsafe.on_failure == OnFailure::Cut;
    let ids = BridgeIds { gate: failsafe.gate(), board: program.board_id()? };
    let filter = program.crossing(plan.interfaces, is_by_packet, cuts)?;
    plan.interfaces.iter().try_for_each(|port| {
        attach_to(&port.device, filter, ids).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error(format!(
                "cannot bridge {}: this kernel lacks CONFIG_NET_SCH_INGRESS or CONFIG_NET_CLS_BPF",
                port.name()
            )),
            _ => Error::system(format_args!("bridge {}", port.name()), &error),
        })
    })
}

/// Makes an ordinary interface of a bridge's port, and leaves any other alone.
pub(in crate::ports) fn detach(device: &Device) -> io::Result<()> {
    if Marks::of(device).bridge.is_none() {
        return Ok(());
    }
    let mut connection = Connection::open()?;
    // The kernel says one or the other if the filter or its queueing discipline is gone already.
    let removed = connection.change(DelTrafficFilter(filter(device)), 0);
    tolerate(tolerate(removed, ErrorKind::NotFound), ErrorKind::InvalidInput)?;
    links::set_flag(&mut connection, device.info.index, LinkFlags::Promisc, false)?;
    super::let_up(device)?;
    Mark::remove(device, |mark| matches!(mark, Mark::Bridge(_)))
}

fn attach_to(device: &Device, program: BorrowedFd<'_>, ids: BridgeIds) -> io::Result<()> {
    let mut connection = Connection::open()?;
    // The mark goes first, so that no kill can leave the filter without it.
    let ours = Mark::Bridge(ids);
    ours.put(device)?;
    let mut hook = TcMessage::with_index(device.info.index as i32);
    (hook.header.parent, hook.header.handle) = (TcHandle::CLSACT, TcHandle { minor: 0, ..TcHandle::CLSACT });
    hook.attributes.push(TcAttribute::Kind("clsact".into()));
    tolerate(
        connection.change(NewQueueDiscipline(hook), NLM_F_CREATE | NLM_F_EXCL),
        ErrorKind::AlreadyExists,
    )?;

    let options = [
        TcFilterBpfOption::ProgFd(program.as_raw_fd() as u32),
        TcFilterBpfOption::ProgName("weir".into()),
        TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
    ];
    let mut filter = filter(device);
    filter.attributes.push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
    connection.change(NewTrafficFilter(filter), NLM_F_CREATE)?;
    links::set_flag(&mut connection, device.info.index, LinkFlags::Promisc, true)?;
    Mark::remove(device, |mark| matches!(mark, Mark::Bridge(_)) && mark != ours)
}

fn filter(device: &Device) -> TcMessage {
    let mut message = TcMessage::with_index(device.info.index as i32);
    message.header.parent = TcHandle { minor: TcHandle::MIN_INGRESS, ..TcHandle::CLSACT };
    message.header.handle = TcHandle { major: 0, minor: 1 };
    message.header.info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    message.attributes.push(TcAttribute::Kind("bpf".into()));
    message
}
