//! Wraps what the grantor's own host sends from a tenant's address, and sends it back to a gate.

use weir_wire::tunnel::{self, Header};
use weir_wire::{Frame, Link, Time, ecn};

use super::Grantor;
use super::sessions::Session;
use crate::courier::{Courier, Envelope};
use crate::network::{NoPath, Path};
use crate::outside::Turn;
use crate::{Destination, Handoff, Outside, Reason};

impl Grantor {
    /// Takes a bare IP packet. The NIC decides which workers have sessions, so one without any tries the next.
    pub(crate) fn reply(&mut self, turn: &mut Turn<impl Outside>, courier: &Courier, mut frame: Frame) {
        match self.wrap(turn.now, courier, &mut frame) {
            Err(Reason::NoSession) if self.worker + 1 < self.plan.workers => {
                turn.hand_over(self.worker + 1, Handoff::Reply(frame))
            }
            port => turn.pass_on(frame, port),
        }
    }

    /// The longest reply that fits in each of this worker's sessions. `None` if no gate takes any.
    pub(crate) fn reply_mtu(&self, now: Time, courier: &Courier) -> Option<u16> {
        self.sessions.ways_back(now).filter_map(|session| Some(way(courier, session).ok()?.1)).min()
    }

    /// Returns the port. A frame that gets none is left as it was.
    fn wrap(&mut self, now: Time, courier: &Courier, frame: &mut Frame) -> Result<u16, Reason> {
        let inner = weir_wire::parse(Link::Raw, frame.bytes()).ok().flatten().ok_or(Reason::Malformed)?;
        let tenant = match self.plan.destination(inner.source()) {
            Destination::Tenant(target) if self.plan.tenant(target).replies.is_some() => {
                self.plan.tenant(target)
            }
            _ => return Err(Reason::ForeignSource),
        };
        let hash = self.plan.spread.pair(inner.src, inner.dst);
        let id =
            tenant.grantors.tunnels().iter().find_map(|&tunnel| self.sessions.way_back(now, tunnel, hash));
        let session = id.and_then(|id| self.sessions.get(id)).ok_or(Reason::NoSession)?;
        let (path, mtu) = way(courier, session)?;
        if inner.length > mtu.into() {
            return Err(Reason::TooBig);
        }

        let (family, length) = (session.envelope.flow.family, inner.length as usize);
        let overhead = family.header_len() + tunnel::OVERHEAD;
        let start = frame.headroom().checked_sub(overhead).filter(|&start| start >= Path::ROOM);
        let start = start.ok_or(Reason::Overload)?;
        frame.reframe(0, length, path.header_len() + overhead).ok_or(Reason::Overload)?;
        let (before, packet) = frame.buffer_mut()[..start + overhead + length].split_at_mut(start);
        path.write_header(before, family);
        let payload = Envelope { tos: inner.tos & ecn::MASK, ..session.envelope }.write(packet);
        session.replies += 1;
        let header = Header::reply(session.gate_session, session.id, session.replies);
        self.plan.tunnels[session.tunnel].key.seal(&session.context, &header, payload, inner.tunnel_cover());
        Ok(path.port)
    }
}

/// The path to a session's gate, and the longest packet that fits inside the tunnel on it.
fn way<'a>(courier: &'a Courier, session: &Session) -> Result<(&'a Path, u16), Reason> {
    let (path, mtu) = courier.path_for(&session.envelope).map_err(|why| match why {
        NoPath::Route => Reason::NoRoute,
        NoPath::Neighbour { .. } => Reason::NoNeighbour,
    })?;
    let overhead = session.envelope.flow.family.header_len() + tunnel::OVERHEAD;
    Ok((path, mtu.min(session.reply_mtu).saturating_sub(overhead as u16)))
}
