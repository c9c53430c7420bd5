//! Keeps the segments that reach a server out of order, and acknowledges each selectively.
//!
//! smoltcp's receiver silently drops a segment that would make more than 32 holes, and the end of slow start makes
//! hundreds.

use std::collections::HashMap;

use smoltcp::wire::{Ipv4Packet, TcpPacket, TcpSeqNumber};
use weir_wire::Frame;

use crate::ETHERNET_BYTES;
use crate::addresses::Owner;
use crate::tcp::{self, OFFSET};

const HEADER_BYTES: usize = 20;
/// Two paddings, and the kind and length of an option with one block.
const SACK: [u8; 4] = [1, 1, 5, 10];

#[derive(Default)]
pub(crate) struct Reassembly {
    /// By sequence number. The receive window bounds them.
    early: HashMap<i32, Frame>,
    expected: Option<TcpSeqNumber>,
    last_acknowledgement: Vec<u8>,
}

impl Reassembly {
    /// Notes what the server sends.
    pub(crate) fn note(&mut self, frame: &Frame) {
        if !tcp::view(frame).syn() {
            self.expected = Some(tcp::view(frame).ack_number());
            frame.bytes()[..OFFSET + HEADER_BYTES].clone_into(&mut self.last_acknowledgement);
        }
    }

    /// Gives the server what is now in order, or adds a duplicate acknowledgement to `sent`.
    pub(crate) fn take(
        &mut self,
        frame: Frame,
        sent: &mut Vec<Frame>,
        mut deliver: impl FnMut(Frame, &mut Vec<Frame>),
    ) {
        let start = tcp::view(&frame).seq_number();
        if self.expected.is_some_and(|expected| start > expected) && end(&frame) > start {
            sent.push(self.duplicate(Owner::of(&frame), [start, end(&frame)]));
            self.early.insert(start.0, frame);
            return;
        }
        let mut next = Some(frame);
        while let Some(frame) = next {
            next = self.early.remove(&end(&frame).0);
            deliver(frame, sent);
        }
    }

    fn duplicate(&self, owner: Owner, block: [TcpSeqNumber; 2]) -> Frame {
        let [start, end] = block.map(|edge| edge.0.to_be_bytes());
        let bytes = [&self.last_acknowledgement[..], &SACK, &start, &end].concat();
        let mut frame = owner.frame(bytes.len() - ETHERNET_BYTES);
        frame.bytes_mut().copy_from_slice(&bytes);
        let mut packet = Ipv4Packet::new_unchecked(&mut frame.bytes_mut()[ETHERNET_BYTES..]);
        packet.set_total_len((bytes.len() - ETHERNET_BYTES) as u16);
        packet.fill_checksum();
        TcpPacket::new_unchecked(packet.payload_mut()).set_header_len((bytes.len() - OFFSET) as u8);
        frame
    }
}

fn end(frame: &Frame) -> TcpSeqNumber {
    tcp::view(frame).seq_number() + tcp::view(frame).payload().len()
}
