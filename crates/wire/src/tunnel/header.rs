use super::mac;
use crate::{Headers, Label, Rank, proto};

pub(super) const LEN: usize = 16;
const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    /// The receiver's name for the session. Zero in a hello.
    pub receiver: SessionId,
    /// 48 bits, counted apart for each [`Lane`].
    pub sequence: u64,
    /// The mark of the audit round, or zero.
    pub round: u8,
    /// The delivery tag (24 bits). Zero for none.
    pub tag: u32,
}

/// The kind fixes the direction, so no message can be reflected to its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// To a grantor: a wrapped IP packet.
    Packet(Label),
    /// To a grantor.
    Hello,
    /// To a gate.
    Welcome,
    /// To a gate.
    Decisions,
    /// To a gate.
    Receipts,
    /// To a gate: a wrapped IP packet that a tenant's server sends.
    Reply,
}

/// Routers may queue each channel apart, so each has its own sequence and replay window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Control,
    Operational,
    Granted,
    BestEffort,
    Renewal,
    Request,
}

/// One end's name for a session. It holds the worker that owns the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SessionId(pub(super) u32);

/// A received UDP payload in its parts. Nothing in it can be trusted until a [`mac::Key`] has checked it.
pub struct Sealed<'a> {
    pub header: Header,
    pub body: &'a [u8],
    pub(super) header_bytes: &'a [u8; LEN],
    pub(super) mac: &'a [u8; mac::LEN],
}

impl Header {
    #[inline]
    pub fn new(kind: Kind, receiver: SessionId, sequence: u64) -> Self {
        Self { kind, receiver, sequence, round: 0, tag: 0 }
    }

    /// A reply has no round and no tag, and names its sender's session there. A gate's name for a session outlasts
    /// the grantor's, so without this a reply could be sent again in the next one.
    pub fn reply(receiver: SessionId, sender: SessionId, sequence: u64) -> Self {
        Self { kind: Kind::Reply, receiver, sequence, round: sender.worker() as u8, tag: sender.serial() }
    }

    /// Only a reply has one.
    pub fn sender(&self) -> SessionId {
        SessionId::new(self.round, self.tag)
    }

    #[inline]
    pub(super) fn encode(&self) -> [u8; LEN] {
        let (kind, rank) = match self.kind {
            Kind::Packet(label) => (1 + u8::from(label.asks), label.rank.encode()),
            Kind::Hello => (3, 0),
            Kind::Welcome => (4, 0),
            Kind::Decisions => (5, 0),
            Kind::Receipts => (6, 0),
            Kind::Reply => (7, 0),
        };
        let high = u64::from(VERSION << 4 | kind) << 56
            | u64::from(rank) << 48
            | u64::from(self.receiver.0) << 16
            | self.sequence >> 32 & 0xffff;
        let low = self.sequence << 32 | u64::from(self.round) << 24 | u64::from(self.tag & 0xff_ffff);
        (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
    }

    fn decode(bytes: &[u8; LEN]) -> Option<Self> {
        let kind = match (bytes[0] >> 4, bytes[0] & 15) {
            (VERSION, kind @ (1 | 2)) => {
                Kind::Packet(Label { rank: Rank::decode(bytes[1]), asks: kind == 2 })
            }
            (VERSION, 3) => Kind::Hello,
            (VERSION, 4) => Kind::Welcome,
            (VERSION, 5) => Kind::Decisions,
            (VERSION, 6) => Kind::Receipts,
            (VERSION, 7) => Kind::Reply,
            _ => return None,
        };
        let bits = u128::from_be_bytes(*bytes);
        Some(Self {
            kind,
            receiver: SessionId((bits >> 80) as u32),
            sequence: (bits >> 32) as u64 & 0xffff_ffff_ffff,
            round: (bits >> 24) as u8,
            tag: bits as u32 & 0xff_ffff,
        })
    }
}

impl Kind {
    #[inline]
    pub fn lane(self) -> Lane {
        let Self::Packet(label) = self else { return Lane::Control };
        match label.rank {
            Rank::Request(_) => Lane::Request,
            _ if label.asks => Lane::Renewal,
            Rank::BestEffort => Lane::BestEffort,
            Rank::Newcomer | Rank::Budgeted | Rank::Attested(_) => Lane::Granted,
            Rank::Operational => Lane::Operational,
        }
    }
}

impl Lane {
    pub const COUNT: usize = Self::Request as usize + 1;
}

impl SessionId {
    pub const MAX_SERIAL: u32 = 0xff_ffff;

    pub fn new(worker: u8, serial: u32) -> Self {
        Self(u32::from(worker) << 24 | serial & Self::MAX_SERIAL)
    }

    pub fn worker(self) -> usize {
        (self.0 >> 24) as usize
    }

    pub fn serial(self) -> u32 {
        self.0 & Self::MAX_SERIAL
    }
}

impl<'a> Sealed<'a> {
    /// `None` unless the frame is a whole UDP datagram that holds a message of a known version and kind.
    pub fn in_udp(frame: &'a [u8], outer: &Headers) -> Option<Self> {
        let payload =
            outer.payload(frame).get(8..).filter(|_| outer.proto == proto::UDP && !outer.is_fragment())?;
        let (header_bytes, rest) = payload.split_first_chunk()?;
        let (mac, body) = rest.split_first_chunk()?;
        Some(Self { header: Header::decode(header_bytes)?, body, header_bytes, mac })
    }
}
