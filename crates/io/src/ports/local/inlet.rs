//! Puts a frame back on the port that it came from, behind the XDP program.
//!
//! The redirect is tc's `mirred` and no BPF program, because generic XDP skips only what that has redirected.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{NewQueueDiscipline, NewTrafficFilter, SetLink};
use netlink_packet_route::link::{LinkAttribute, LinkFlags};
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirror, TcActionMirrorOption, TcActionOption, TcActionType,
    TcAttribute, TcFilterU32, TcFilterU32Option, TcHandle, TcMessage, TcMirror, TcMirrorActionType, TcOption,
    TcU32Key, TcU32Selector, TcU32SelectorFlags,
};
use weir_wire::{Frame, Link, checksum, proto};

use crate::netlink::connection::Connection;
use crate::netlink::links::{self, Device};
use crate::ports::Error;
use crate::ports::claim::retry_while_busy;
use crate::ports::interface::Interface;
use crate::sys;

const INGRESS: TcHandle = TcHandle { major: 0xffff, minor: 0 };
const PATIENCE: Duration = Duration::from_secs(2);

/// The kernel removes each device and its redirect when the process ends.
#[derive(Default)]
pub(in crate::ports) struct Inlets {
    /// By port, for the front ones, each with its port's interface index.
    taps: Vec<Option<(u32, File)>>,
    pub(super) received: AtomicU64,
}

impl Inlets {
    pub(in crate::ports) fn open(ports: &[Interface]) -> Result<Self, Error> {
        let open = |port: &Interface| {
            let tap = make(port).map_err(|error| {
                let failed_to = format!("make device {}, which hands packets back", name(port.index()));
                match error.kind() {
                    io::ErrorKind::NotFound => Error(format!(
                        "cannot {failed_to}: {error}; it needs the modules tun, sch_ingress, cls_u32 and \
                         act_mirred, and a service needs PrivateDevices=no"
                    )),
                    _ => Error::system(failed_to, &error),
                }
            })?;
            Ok((port.index(), tap))
        };
        ports
            .iter()
            .map(|port| port.front.then(|| open(port)).transpose())
            .collect::<Result<_, _>>()
            .map(|taps| Self { taps, ..Self::default() })
    }

    pub(in crate::ports) fn are_open(&self) -> bool {
        !self.taps.is_empty()
    }

    #[inline]
    pub(in crate::ports) fn count_received(&self, frames: usize) {
        if self.are_open() && frames > 0 {
            self.received.fetch_add(frames as u64, Relaxed);
        }
    }

    /// Keeps each device up, with its port's MAC address. Otherwise the kernel takes frames as another host's.
    pub(in crate::ports) fn follow(&self) -> io::Result<()> {
        if !self.are_open() {
            return Ok(());
        }
        let mut connection = Connection::open()?;
        let devices = links::dump(&mut connection)?;
        for port in self.taps.iter().flatten().filter_map(|(port, _)| devices.get(port)) {
            let tap = find(devices.values(), port.info.index)?;
            if !tap.info.up || tap.info.mac != port.info.mac {
                raise(&mut connection, tap, port)?;
            }
        }
        Ok(())
    }

    /// The kernel handles the packet within this call, as far as its socket's queue.
    pub(in crate::ports) fn deliver(&self, frame: &mut Frame) -> bool {
        let Some(Some((_, tap))) = self.taps.get(frame.origin as usize) else { return false };
        finish_checksum(frame.bytes_mut());
        (&*tap).write(frame.bytes()).is_ok()
    }
}

fn name(port: u32) -> String {
    format!("weir-in{port}")
}

fn find<'a>(mut devices: impl Iterator<Item = &'a Device>, port: u32) -> io::Result<&'a Device> {
    let name = name(port);
    let gone = || io::Error::other(format!("{name} is gone or renamed; restart the daemon"));
    devices.find(|device| device.info.name == name).ok_or_else(gone)
}

fn make(port: &Interface) -> io::Result<File> {
    let (file, name) = (OpenOptions::new().read(true).write(true).open("/dev/net/tun")?, name(port.index()));
    retry_while_busy(PATIENCE, || sys::make_tap(file.as_fd(), &name))?;
    // Where this is forbidden, the device only gets a link-local address that nothing uses.
    fs::write(format!("/proc/sys/net/ipv6/conf/{name}/disable_ipv6"), "1").ok();
    let mut connection = Connection::open()?;
    let devices = links::dump(&mut connection)?;
    let tap = find(devices.values(), port.index())?;
    redirect(&mut connection, tap.info.index, port.index())?;
    raise(&mut connection, tap, &port.device)?;
    Ok(file)
}

fn raise(connection: &mut Connection, tap: &Device, port: &Device) -> io::Result<()> {
    let mut request = links::request(tap.info.index, LinkAttribute::Address(port.info.mac.into()));
    (request.header.flags, request.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    connection.change(SetLink(request), 0)
}

/// `tc filter add dev FROM ingress u32 match u32 0 0 action mirred ingress redirect dev TO`, and its qdisc.
fn redirect(connection: &mut Connection, from: u32, to: u32) -> io::Result<()> {
    let message = |parent, kind: &str| {
        let mut message = TcMessage::default();
        (message.header.index, message.header.parent) = (from as i32, parent);
        message.attributes.push(TcAttribute::Kind(kind.into()));
        message
    };
    let mut qdisc = message(TcHandle::INGRESS, "ingress");
    qdisc.header.handle = INGRESS;
    connection.change(NewQueueDiscipline(qdisc), NLM_F_CREATE | NLM_F_EXCL)?;

    let mut mirror = TcMirror::default();
    (mirror.generic.action, mirror.eaction, mirror.ifindex) =
        (TcActionType::Stolen, TcMirrorActionType::IngressRedir, to);
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind(TcActionMirror::KIND.into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror))]),
    ];
    let mut everything = TcU32Selector::default();
    (everything.flags, everything.nkeys, everything.keys) =
        (TcU32SelectorFlags::Terminal, 1, vec![TcU32Key::default()]);
    let options = [TcFilterU32Option::Selector(everything), TcFilterU32Option::Action(vec![action])];
    let mut filter = message(INGRESS, TcFilterU32::KIND);
    filter.header.info = (libc::ETH_P_ALL as u16).to_be().into();
    filter.attributes.push(TcAttribute::Options(options.map(TcOption::U32).into()));
    connection.change(NewTrafficFilter(filter), NLM_F_CREATE | NLM_F_EXCL)
}

/// A virtual link leaves only the pseudo-header's sum in the field, with a note for the kernel that `AF_XDP` loses.
/// Where a finished checksum happens to have that value, this computes the same again.
fn finish_checksum(frame: &mut [u8]) -> Option<()> {
    let headers = weir_wire::parse(Link::Ethernet, frame).ok()?.filter(|headers| !headers.is_fragment())?;
    let at = match headers.proto {
        proto::TCP => 16,
        proto::UDP => 6,
        _ => return None,
    };
    let segment = frame.get_mut(headers.l4.into()..usize::from(headers.l3) + headers.length as usize)?;
    let unfinished =
        !checksum::finish(checksum::pseudo_header(&headers.flow(), headers.proto, segment.len()));
    if segment.get(at..at + 2)? == unfinished.to_be_bytes() {
        // To UDP, zero would mean no checksum.
        let sum = Some(checksum::finish(checksum::sum(segment))).filter(|&sum| sum != 0).unwrap_or(u16::MAX);
        segment[at..at + 2].copy_from_slice(&sum.to_be_bytes());
    }
    Some(())
}
