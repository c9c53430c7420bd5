//! The agent's header, between the IP headers and the transport's. `docs/agent.md` has the protocol.

use crate::Headers;

/// The first of the two protocol numbers for experiments (RFC 3692).
pub const PROTO: u8 = 253;
pub const LEN: usize = 28;
/// The next protocol of a shim that nothing follows.
pub const BARE: u8 = 59;

const MAX_BARE_PACKET_LEN: u32 = 128;
const MAGIC: u8 = b'W';
const VERSION: u8 = 1;
const STAMPED: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shim {
    pub next: u8,
    pub kind: Kind,
    /// Whether a gate has seen the packet, and so written `tag`.
    pub stamped: bool,
    /// Up to the gate a returned tag, or in a request a puzzle's solution. After it, the packet's own tag.
    pub tag: Tag,
    /// A tag that came the other way.
    pub echo: Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request = 0,
    BestEffort = 2,
    Privileged = 3,
}

/// Four bytes of the gate's clock, the packet's number and a MAC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag(pub [u8; 12]);

impl Shim {
    /// Whether what follows IP headers with [`PROTO`] is meant as a shim, and not for another experiment.
    #[inline]
    pub fn begins(bytes: &[u8]) -> bool {
        matches!(bytes, &[_, MAGIC, kind, ..] if kind >> 4 == VERSION)
    }

    /// A kind that this version does not know reads as best effort.
    #[inline]
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (&[next, _, kind, flags], tags) = bytes.split_first_chunk().filter(|_| Self::begins(bytes))?;
        let &[tag, echo, ..] = tags.as_chunks().0 else { return None };
        let kind = match kind & 15 {
            0 => Kind::Request,
            3 => Kind::Privileged,
            _ => Kind::BestEffort,
        };
        Some(Self { next, kind, stamped: flags & STAMPED != 0, tag: Tag(tag), echo: Tag(echo) })
    }

    #[inline]
    pub fn encode(&self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        bytes[..4].copy_from_slice(&[self.next, MAGIC, VERSION << 4 | self.kind as u8, self.stamped.into()]);
        bytes[4..16].copy_from_slice(&self.tag.0);
        bytes[16..].copy_from_slice(&self.echo.0);
        bytes
    }
}

impl Tag {
    pub const NONE: Self = Self([0; 12]);
    /// In place of a packet's number, in the answer to a request.
    pub const OPENING: u8 = 255;

    pub fn is_opening(&self) -> bool {
        self.0[4] == Self::OPENING
    }
}

impl Headers {
    /// Whether the packet is no more than one agent's word to another, or to a gate.
    #[inline]
    pub fn is_bare_shim(&self) -> bool {
        self.shimmed && self.proto == BARE && self.length <= MAX_BARE_PACKET_LEN
    }

    /// Where the shim starts in the frame that these were parsed from.
    #[inline]
    pub fn shim_at(&self) -> Option<usize> {
        self.shimmed.then(|| usize::from(self.l4) - LEN)
    }
}
