//! Finds the way that each packet takes, and puts on the headers for it, in place.

use std::sync::Arc;

use weir_wire::tunnel::{self, Header, Kind, Sealer};
use weir_wire::{Family, Frame, Headers, Label, Rank, ecn, ip, proto};

use super::letter::Envelope;
use super::uplink::{Stream, Uplink};
use crate::batch::Slots;
use crate::network::{NoPath, Path};
use crate::packet::set_tos;
use crate::{Batch, Delivery, HOST_PORT, LOCAL_PORT, Network, Note, Packet, Plan, Role, Target};

/// The most that delivery writes before an IP packet.
pub(super) const FRONT: usize = Path::ROOM + Family::V6.header_len() + tunnel::OVERHEAD;

pub(super) struct Ways {
    pub(super) plan: Arc<Plan>,
    pub(super) network: Arc<Network>,
    /// By tunnel. Empty in a grantor.
    pub(super) uplinks: Vec<Uplink>,
    pub(super) dead: Vec<bool>,
}

/// A packet that meets an obstacle is left as it was.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Ttl,
    Mtu(u16),
    Path(NoPath),
    Session,
    Headroom,
}

pub(super) type Wrapped = [Result<u16, Obstacle>; Batch::CAPACITY];

/// How one packet is delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Direct {
        mark: bool,
    },
    Tunnel(usize),
    /// That of this target's tenant.
    Gre(Target),
    Host,
    Local,
}

impl Ways {
    /// Neighbours in the batch that go the same way are wrapped together, whichever tenant they are for.
    pub(super) fn wrap_all(&mut self, batch: &mut Batch, wrapped: &mut Wrapped) {
        let mut runs = batch.runs().peekable();
        while let Some((first, mut run)) = runs.next() {
            let target = batch.notes[first].target;
            let way = self.only_way(target);
            while let Some((_, more)) =
                runs.next_if(|&(next, _)| way.is_some() && self.only_way(batch.notes[next].target) == way)
            {
                run = run.with(more);
            }
            self.wrap(batch, run, target, wrapped);
        }
    }

    /// All of the packets must be delivered as those for `target` are.
    pub(super) fn wrap(&mut self, batch: &mut Batch, mut run: Slots, target: Target, wrapped: &mut Wrapped) {
        if let Some(way) = self.only_way(target) {
            return self.wrap_for(way, batch, run, wrapped);
        }
        let mut ways = [Way::Tunnel(0); Batch::CAPACITY];
        batch.span(run).for_each(|(index, frame, headers, _)| ways[index] = self.way(target, frame, headers));
        while let Some(first) = run.clone().next() {
            let mut alike = Slots::default();
            run.filter(|&index| ways[index] == ways[first]).for_each(|index| alike.insert(index));
            for index in alike {
                run.remove(index);
                batch.notes[index].tunnel =
                    if let Way::Tunnel(tunnel) = ways[first] { tunnel as u16 } else { Note::NO_TUNNEL };
            }
            self.wrap_for(ways[first], batch, alike, wrapped);
        }
    }

    fn wrap_for(&mut self, way: Way, batch: &mut Batch, run: Slots, wrapped: &mut Wrapped) {
        let tunnel = match way {
            Way::Tunnel(tunnel) => tunnel,
            Way::Direct { mark } if !self.network.peers().is_empty() => {
                for (index, frame, headers, note) in batch.span(run) {
                    wrapped[index] = self.cross(frame, headers, note, mark);
                }
                return;
            }
            Way::Direct { mark } => {
                for (index, frame, headers, note) in batch.span(run) {
                    wrapped[index] = self.route(frame, headers, note, mark);
                }
                return;
            }
            Way::Gre(target) => return self.wrap_in_gre(target, batch, run, wrapped),
            Way::Local => {
                for (index, frame, headers, note) in batch.span(run) {
                    let unpadded =
                        frame.reframe(headers.l3.into(), headers.length as usize, note.link_len.into());
                    wrapped[index] = unpadded.map(|()| LOCAL_PORT as u16).ok_or(Obstacle::Headroom);
                }
                return;
            }
            Way::Host => {
                for (index, frame, headers, _) in batch.span(run) {
                    let bare = frame.reframe(headers.l3.into(), headers.length as usize, 0);
                    wrapped[index] = bare.map(|()| HOST_PORT as u16).ok_or(Obstacle::Headroom);
                }
                return;
            }
        };
        // Each kind of tunnel gets its own copy of the loop, in which all offsets are constants.
        let (plan, uplink) = (&*self.plan, &mut self.uplinks[tunnel]);
        match (uplink.flow.family, uplink.settings.ipip) {
            (Family::V4, false) => encapsulate::<false, false>(plan, uplink, batch, run, wrapped),
            (Family::V4, true) => encapsulate::<false, true>(plan, uplink, batch, run, wrapped),
            (Family::V6, false) => encapsulate::<true, false>(plan, uplink, batch, run, wrapped),
            (Family::V6, true) => encapsulate::<true, true>(plan, uplink, batch, run, wrapped),
        }
    }

    /// `None` if the way depends on the packet.
    #[inline]
    fn only_way(&self, target: Target) -> Option<Way> {
        let tenant = self.plan.tenant(target);
        match (self.plan.role, tenant.delivery, tenant.grantors.tunnels()) {
            (Role::Grantor, ..) | (_, Delivery::Direct { .. }, _) if tenant.is_on_host => Some(Way::Host),
            (Role::Grantor, ..) => Some(Way::Direct { mark: false }),
            (_, Delivery::Direct { mark }, _) => Some(Way::Direct { mark }),
            (_, Delivery::Gre { .. }, _) => Some(Way::Gre(target)),
            (_, Delivery::Local, _) => Some(Way::Local),
            (_, Delivery::Tunnel, &[tunnel]) if !self.dead[tunnel] => Some(Way::Tunnel(tunnel)),
            _ => None,
        }
    }

    /// With no grantor left, a packet is routed on, unless that would send it back the way it came, or nowhere.
    /// No route leads to addresses that are at home on the grantor's host.
    #[inline]
    fn way(&self, target: Target, frame: &Frame, headers: &Headers) -> Way {
        let (grantors, hash) =
            (&self.plan.tenant(target).grantors, self.plan.spread.pair(headers.src, headers.dst));
        let is_routed = || match self.path(headers) {
            _ if self.plan.tenant(target).is_on_host => false,
            Ok((path, _)) => !self.network.leaves_by(path, frame.origin),
            Err(why) => why != NoPath::Route,
        };
        let living = grantors.for_flow(hash).find(|&tunnel| !self.dead[tunnel]);
        living
            .or_else(|| grantors.for_flow(hash).next().filter(|_| !is_routed()))
            .map_or(Way::Direct { mark: self.plan.tenant(target).policing().is_some() }, Way::Tunnel)
    }

    /// Whether the packet still lacks a neighbour or a session.
    pub(super) fn must_wait(&self, Packet { frame, headers, note }: &Packet) -> bool {
        let obstacle =
            match self.only_way(note.target).unwrap_or_else(|| self.way(note.target, frame, headers)) {
                Way::Direct { .. } => self.path(headers).err().map(Obstacle::Path),
                Way::Gre(target) => self.gre_obstacle(target, headers),
                Way::Host | Way::Local => None,
                Way::Tunnel(tunnel) => {
                    let streams = &self.uplinks[tunnel].streams;
                    let stream = &streams[stream_for(&self.plan, headers, streams.len())];
                    stream.outlet.is_none().then(|| stream.obstacle())
                }
            };
        matches!(obstacle, Some(Obstacle::Session | Obstacle::Path(NoPath::Neighbour { .. })))
    }

    #[inline(always)]
    pub(super) fn path(&self, headers: &Headers) -> Result<(&Path, u16), NoPath> {
        self.network.path(headers.destination(), || self.plan.spread.pair(headers.src, headers.dst))
    }

    #[inline(always)]
    pub(super) fn route(
        &self,
        frame: &mut Frame,
        headers: &mut Headers,
        note: &Note,
        mark: bool,
    ) -> Result<u16, Obstacle> {
        let (path, mtu) = self.path(headers).map_err(Obstacle::Path)?;
        check(headers, mtu)?;
        if mark {
            set_tos(frame, headers, marked(&self.plan, headers, note, false));
        }
        path.write_header(&mut relay(frame, headers, path.header_len())?[..FRONT], headers.family);
        Ok(path.port)
    }

    /// Across a bridge a frame loses only what follows its IP packet, which no budget has counted.
    #[inline(always)]
    fn cross(
        &self,
        frame: &mut Frame,
        headers: &mut Headers,
        note: &Note,
        mark: bool,
    ) -> Result<u16, Obstacle> {
        let peer = self.network.peers().get(frame.origin as usize).ok_or(Obstacle::Path(NoPath::Route))?;
        frame.reframe(0, usize::from(headers.l3) + headers.length as usize, 0).ok_or(Obstacle::Headroom)?;
        if mark {
            set_tos(frame, headers, marked(&self.plan, headers, note, false));
        }
        Ok(*peer as u16)
    }
}

#[inline(never)]
fn encapsulate<const V6: bool, const IPIP: bool>(
    plan: &Plan,
    uplink: &mut Uplink,
    batch: &mut Batch,
    run: Slots,
    wrapped: &mut Wrapped,
) {
    let Uplink { settings, streams, flow, .. } = uplink;
    let flow = weir_wire::Flow { family: if V6 { Family::V6 } else { Family::V4 }, ..*flow };
    let overhead = flow.family.header_len() + if IPIP { 0 } else { tunnel::OVERHEAD };
    let mut sealer = Sealer::default();
    for (index, frame, inner, note) in batch.span(run) {
        let stream = stream_for(plan, inner, streams.len());
        let stream = &mut streams[stream];
        let Stream { outlet: Some(outlet), sequences, sport, .. } = stream else {
            wrapped[index] = Err(stream.obstacle());
            continue;
        };
        let relayed = check(inner, outlet.inner_mtu)
            .and_then(|()| relay(frame, inner, outlet.path.header_len() + overhead));
        let buffer = match relayed {
            Ok(buffer) => buffer,
            Err(obstacle) => {
                wrapped[index] = Err(obstacle);
                continue;
            }
        };
        wrapped[index] = Ok(outlet.path.port);
        let (length, tos) = (inner.length as usize, marked(plan, inner, note, IPIP));
        let (before, outer) = buffer[..FRONT + length].split_at_mut(FRONT - overhead);
        outlet.path.write_header(before, flow.family);
        if IPIP {
            ip::write_header(
                outer,
                &flow,
                if inner.family == Family::V4 { proto::IPV4 } else { proto::IPV6 },
                tos,
            );
        } else {
            Envelope { flow, sport: *sport, dport: settings.port, tos }.write(outer);
            let kind = Kind::Packet(outer_label(note));
            let header = Header {
                round: note.mark,
                tag: note.tag,
                ..Header::new(kind, outlet.session, sequences.next(kind.lane()))
            };
            let payload = &mut buffer[FRONT - tunnel::PREFIX_LEN..];
            sealer.push(&settings.key, &outlet.context, header, payload, (length, inner.tunnel_cover()));
        }
    }
    if !IPIP {
        sealer.finish(&settings.key);
    }
}

#[inline(always)]
fn stream_for(plan: &Plan, headers: &Headers, streams: usize) -> usize {
    (((plan.spread.pair(headers.src, headers.dst) >> 32) * streams as u64) >> 32) as usize
}

#[inline(always)]
pub(super) fn check(headers: &Headers, mtu: u16) -> Result<(), Obstacle> {
    match headers {
        Headers { ttl: ..=1, .. } => Err(Obstacle::Ttl),
        _ if headers.length > mtu.into() => Err(Obstacle::Mtu(mtu)),
        _ => Ok(()),
    }
}

/// The rank's DSCP with the packet's own ECN field, which is what a tunnel's outer header needs too (RFC 6040).
/// Only `ipip` needs the mark to say that a demoted packet asks.
#[inline(always)]
pub(super) fn marked(plan: &Plan, headers: &Headers, note: &Note, is_ipip: bool) -> u8 {
    let label = Label { asks: note.label.asks && (is_ipip || !note.demoted), ..outer_label(note) };
    plan.dscp.dscp(label) << 2 | headers.tos & ecn::MASK
}

#[inline(always)]
fn outer_label(note: &Note) -> Label {
    Label { rank: if note.demoted { Rank::BestEffort } else { note.label.rank }, ..note.label }
}

/// Lowers the TTL, and leaves the frame with only the IP packet and `room` before it.
/// Returns the frame's buffer from [`FRONT`] bytes before the IP packet.
#[inline(always)]
pub(super) fn relay<'a>(
    frame: &'a mut Frame,
    headers: &Headers,
    room: usize,
) -> Result<&'a mut [u8], Obstacle> {
    let start = (frame.headroom() + usize::from(headers.l3)).checked_sub(FRONT).ok_or(Obstacle::Headroom)?;
    frame.reframe(headers.l3.into(), headers.length as usize, room).ok_or(Obstacle::Headroom)?;
    let buffer = &mut frame.buffer_mut()[start..];
    ip::lower_ttl(&mut buffer[FRONT..FRONT + Family::V4.header_len()], headers.family);
    Ok(buffer)
}
