//! Wraps packets for a grantor's tunnel. It goes in several short loops, each of which keeps its values in registers.

use weir_table::touch;
use weir_wire::tunnel::{self, Header, Kind, Sealer};
use weir_wire::{Family, Frame, Headers, ip, proto};

use super::letter::Envelope;
use super::uplink::{Stream, Uplink};
use super::ways::{FRONT, Wrapped, check, marked, outer_label, relay, stream_for};
use crate::batch::Slots;
use crate::network::Path;
use crate::{Batch, Plan};

/// Each packet's stream.
type Choices = [u8; Batch::CAPACITY];

/// The Ethernet, IP and UDP headers of one stream, as far as they are the same in all its packets.
pub(super) struct Template([u8; Path::ROOM + Family::V6.header_len() + 8]);

impl Template {
    /// In `ipip`, the UDP header is not used.
    pub(super) fn new(path: &Path, envelope: &Envelope) -> Self {
        let mut bytes = [0; size_of::<Self>()];
        let (before, packet) = bytes.split_at_mut(Path::ROOM);
        path.write_header(before, envelope.flow.family);
        envelope.write(&mut packet[..envelope.flow.family.header_len() + 8]);
        Self(bytes)
    }
}

impl Uplink {
    pub(super) fn encapsulate(
        &mut self,
        plan: &Plan,
        sealer: &mut Sealer,
        batch: &mut Batch,
        run: Slots,
        wrapped: &mut Wrapped,
    ) {
        let mut choices = [0; Batch::CAPACITY];
        batch.each(run, |index, frame, inner, _| {
            let before = frame.headroom().saturating_sub(1);
            frame.buffer_mut().get(before).into_iter().for_each(touch);
            choices[index] = stream_for(plan, inner, self.streams.len()) as u8;
        });
        // Each kind of tunnel gets its own copy of the loop, in which all offsets are constants.
        let write = match (self.flow.family, self.settings.ipip) {
            (Family::V4, false) => Self::write_headers::<false, false>,
            (Family::V4, true) => Self::write_headers::<false, true>,
            (Family::V6, false) => Self::write_headers::<true, false>,
            (Family::V6, true) => Self::write_headers::<true, true>,
        };
        write(self, plan, (batch, run), &choices, wrapped);
        if !self.settings.ipip {
            self.seal(sealer, (batch, run.without(wrapped.blocked)), &choices);
        }
    }

    fn write_headers<const V6: bool, const IPIP: bool>(
        &self,
        plan: &Plan,
        (batch, run): (&mut Batch, Slots),
        choices: &Choices,
        wrapped: &mut Wrapped,
    ) {
        let family = if V6 { Family::V6 } else { Family::V4 };
        let overhead = family.header_len() + if IPIP { 0 } else { tunnel::OVERHEAD };
        wrapped.each(batch, run, |index, frame, inner, note| {
            let stream = &self.streams[usize::from(choices[index])];
            let Some(outlet) = &stream.outlet else { return Err(stream.obstacle()) };
            check(inner, outlet.inner_mtu)?;
            let (length, tos) = (overhead + inner.length as usize, marked(plan, inner, note, IPIP));
            let front = &mut relay(frame, inner, outlet.path.header_len() + overhead)?[..FRONT];
            let (outer, copied) =
                (FRONT - overhead, Path::ROOM + family.header_len() + if IPIP { 0 } else { 8 });
            front[outer - Path::ROOM..][..copied].copy_from_slice(&outlet.template.0[..copied]);
            let proto = match inner.family {
                _ if !IPIP => proto::UDP,
                Family::V4 => proto::IPV4,
                Family::V6 => proto::IPV6,
            };
            ip::fit_header(&mut front[outer..], family, (proto, tos), length);
            if !IPIP {
                let datagram = (length - family.header_len()) as u16;
                front[outer + family.header_len() + 4..][..2].copy_from_slice(&datagram.to_be_bytes());
            }
            Ok(outlet.path.port)
        });
    }

    /// Fills in the tunnel headers of packets that are otherwise wrapped.
    #[inline(never)]
    fn seal(&mut self, sealer: &mut Sealer, (batch, run): (&mut Batch, Slots), choices: &Choices) {
        let (key, streams, mut waiting) = (&self.settings.key, &mut self.streams[..], run);
        batch.each(run, |index, frame, inner, note| {
            let Stream { outlet: Some(outlet), sequences, .. } = &mut streams[usize::from(choices[index])]
            else {
                return;
            };
            let kind = Kind::Packet(outer_label(note));
            let sequence = sequences.next(kind.lane());
            let header =
                Header { round: note.mark, tag: note.tag, ..Header::new(kind, outlet.session, sequence) };
            if !sealer.push(key, &outlet.context, header, payload(frame, inner), inner.tunnel_cover()) {
                waiting.remove(index);
            }
        });
        for (index, mac) in waiting.zip(sealer.finish(key)) {
            if let Some((frame, inner, _)) = batch.get(index) {
                payload(frame, inner)[tunnel::PREFIX_LEN - mac.len()..tunnel::PREFIX_LEN]
                    .copy_from_slice(&mac);
            }
        }
    }
}

#[inline(always)]
fn payload<'a>(frame: &'a mut Frame, inner: &Headers) -> &'a mut [u8] {
    let (end, length) = (frame.headroom() + frame.packet_len(), tunnel::PREFIX_LEN + inner.length as usize);
    &mut frame.buffer_mut()[end - length..end]
}
