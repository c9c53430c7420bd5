//! From a frame's bytes to [`Headers`].

mod ip;
mod link;
mod transport;
mod usual;

pub use usual::parse_usual;

use crate::{Family, Headers, shim};

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    /// Linux's cooked capture, version 1.
    Sll,
    Sll2,
    /// An IP header of either version.
    Raw,
    /// BSD loopback: an address family in either byte order.
    Null,
    /// A link type that carries no IP that Weir can find.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the frame ends inside its link header")]
    LinkCut,
    #[error("the frame has too many VLAN tags or MPLS labels")]
    TooManyTags,
    #[error("the frame ends inside its IP header")]
    IpCut,
    #[error("the IP version is not the one that the link header names")]
    Version,
    #[error("the IP header's lengths contradict each other or the frame")]
    Length,
    #[error("the IPv6 extension headers are too many, out of order or longer than the packet")]
    Extensions,
    #[error("the fragment would overwrite a TCP header or end beyond 65,535 bytes")]
    Fragment,
    #[error("the packet ends inside its transport header")]
    TransportCut,
}

/// Parses a whole frame from a wire. `None` if it holds no IP packet.
pub fn parse(link: Link, frame: &[u8]) -> Result<Option<Headers>, Malformed> {
    let mut headers = Headers::default();
    Ok(parse_into(link, frame, &mut headers)?.then_some(headers))
}

/// As [`parse`], but in place, which spares the packet path a copy. Unless it returns true, `headers` is junk.
pub fn parse_into(link: Link, frame: &[u8], headers: &mut Headers) -> Result<bool, Malformed> {
    parse_any::<false>(link, frame, frame.len(), headers)
}

/// Parses the captured start of a frame that was `wire_len` bytes long.
///
/// Beyond what [`parse`] accepts, it opens MPLS and PPPoE, takes a zero IP length (left by segmentation
/// offload) to mean the whole frame, and reads as much as a snap length has left. `None` also stands for a
/// frame that was cut before the end of its addresses.
pub fn parse_captured(link: Link, captured: &[u8], wire_len: usize) -> Result<Option<Headers>, Malformed> {
    let mut headers = Headers::default();
    match parse_any::<true>(link, captured, wire_len.max(captured.len()), &mut headers) {
        Err(Malformed::LinkCut | Malformed::IpCut) if captured.len() < wire_len => Ok(None),
        other => Ok(other?.then_some(headers)),
    }
}

#[inline(always)]
fn parse_any<const CAPTURED: bool>(
    link: Link,
    frame: &[u8],
    wire_len: usize,
    headers: &mut Headers,
) -> Result<bool, Malformed> {
    let Some((family, l3)) = link::find_ip::<CAPTURED>(link, frame)? else { return Ok(false) };
    let packet = frame.get(l3..).ok_or(Malformed::LinkCut)?;
    *headers = Headers { family, l3: l3 as u16, ..Headers::default() };
    let mut header_len = match family {
        Family::V4 => ip::v4::<CAPTURED>(packet, wire_len - l3, headers)?,
        Family::V6 => ip::v6::<CAPTURED>(packet, wire_len - l3, headers)?,
    };
    if headers.proto == shim::PROTO {
        header_len += ip::skip_shim(packet.get(header_len..).unwrap_or_default(), header_len, headers)?;
    }
    headers.l4 = (l3 + header_len) as u16;
    transport::read(packet.get(header_len..).unwrap_or_default(), header_len, headers)?;
    Ok(true)
}

#[inline(always)]
fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}
