//! Puts fragmented datagrams together. Fragments pass as they come, and the one that completes is judged.

use std::collections::HashMap;
use std::time::Duration;

use weir_wire::{Family, Flow, Headers, Time, checksum, fragment, ip};

use crate::Reason;
use crate::packet::{Packet, read, stated_len};
use crate::pieces::{Overlap, Pieces, overlay};

const MAX_DATAGRAMS: usize = 1024;
const MAX_BYTES: usize = 8 << 20;
/// No shorter than the time for which receivers keep fragments.
const LIFETIME: Duration = Duration::from_secs(60);
const MAX_LEN: usize = u16::MAX as usize;
const MAX_OTHER_VERSIONS: usize = 64;

/// `weir_wire` refuses fragments that split a TCP header, which must be read here too.
pub(crate) struct Fragment<'a> {
    pub packet: Packet<'a>,
    /// The part that every fragment repeats.
    header: &'a [u8],
    /// In IPv6, where that part names the fragment header.
    link: usize,
}

#[derive(Default)]
pub(crate) struct Defrag {
    datagrams: HashMap<(Flow, u32, u8), Datagram>,
    held: usize,
}

#[derive(Default)]
struct Datagram {
    header: Vec<u8>,
    pieces: Pieces,
    other_versions: Vec<(u64, Vec<u8>)>,
    len: Option<usize>,
    seen: Time,
    complete: bool,
    refused: bool,
}

impl<'a> Fragment<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let bytes = bytes.get(..stated_len(bytes)?)?;
        let mut headers = Headers { length: bytes.len() as u32, ..Headers::default() };
        let (header_len, link, data_at, offset, more);
        match *bytes {
            [first @ 0x45..=0x4f, tos, _, _, _, _, high, low, ttl, proto, ..]
                if (high & 0x3f, low) != (0, 0) =>
            {
                (header_len, link) = (usize::from(first & 15) * 4, 0);
                (data_at, offset, more) =
                    (header_len, u16::from_be_bytes([high, low]) << 3, high & 0x20 != 0);
                (headers.tos, headers.ttl, headers.proto) = (tos, ttl, proto);
                (headers.src, headers.dst) = (address(bytes, 12, 4)?, address(bytes, 16, 4)?);
                headers.fragment_id = read(bytes, 4, 2)?;
            }
            [0x60..=0x6f, _, _, _, _, _, _, ttl, ..] => {
                (link, header_len) = find_fragment_header(bytes)?;
                let field = read(bytes, header_len + 2, 2).filter(|field| field & !6 != 0)? as u16;
                (data_at, offset, more) = (header_len + 8, field & !7, field & 1 != 0);
                (headers.family, headers.ttl, headers.proto) = (Family::V6, ttl, bytes[header_len]);
                (headers.src, headers.dst) = (address(bytes, 8, 16)?, address(bytes, 24, 16)?);
                headers.fragment_id = read(bytes, header_len + 4, 4)?;
            }
            _ => return None,
        }
        headers.fragment_offset = offset;
        headers.fragment = match (offset, more) {
            (0, _) => fragment::FIRST,
            (_, true) => fragment::LATER,
            (_, false) => fragment::LATER | fragment::LAST,
        };
        let data = bytes.get(data_at..)?;
        let packet = Packet { headers, ip: bytes, segment: data, payload: data };
        Some(Self { packet, header: &bytes[..header_len], link })
    }

    fn key(&self) -> (Flow, u32, u8) {
        let headers = &self.packet.headers;
        (headers.flow(), headers.fragment_id, if headers.family == Family::V4 { headers.proto } else { 0 })
    }

    /// The header as the whole datagram has it, but for length and checksum.
    fn whole_header(&self) -> Vec<u8> {
        let mut header = self.header.to_vec();
        match self.packet.headers.family {
            Family::V4 => (header[6], header[7]) = (header[6] & 0xc0, 0),
            Family::V6 => header[self.link] = self.packet.headers.proto,
        }
        header
    }
}

impl Defrag {
    /// Returns the datagram if this fragment completes it. Unless `strict`, overlaps can give a second version.
    pub(crate) fn add(
        &mut self,
        fragment: &Fragment,
        now: Time,
        strict: bool,
    ) -> Result<Vec<Vec<u8>>, Reason> {
        let (key, Packet { headers, segment, .. }) = (fragment.key(), fragment.packet);
        // A receiver discards such a fragment, and would then take another in its place.
        let uneven = headers.fragment & fragment::LAST == 0 && segment.len() % 8 != 0;
        let corrupt =
            strict && headers.family == Family::V4 && checksum::finish(checksum::sum(fragment.header)) != 0;
        let len = fragment.header.len() + usize::from(headers.fragment_offset) + segment.len();
        if (strict && uneven) || corrupt || segment.is_empty() || len > MAX_LEN {
            return Err(Reason::Malformed);
        }
        let known = self.datagrams.remove(&key).inspect(|datagram| self.held -= datagram.held());
        let mut datagram = known.filter(|datagram| now - datagram.seen < LIFETIME).unwrap_or_default();
        let result = match self.make_room(datagram.held() + fragment.packet.ip.len(), now, strict) {
            true => datagram.add(fragment, now, strict),
            false => Err(Reason::NoRoom),
        };
        // The receiver may have missed a fragment, so a finished datagram stays to compare a second try with.
        if datagram.pieces.len() > 0 && (strict || !datagram.complete) {
            self.held += datagram.held();
            self.datagrams.insert(key, datagram);
        }
        result
    }

    /// Makes copies of the datagram's fragments fail too.
    pub(crate) fn refuse(&mut self, fragment: &Fragment) {
        if let Some(datagram) = self.datagrams.get_mut(&fragment.key()) {
            datagram.refused = true;
        }
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    fn make_room(&mut self, len: usize, now: Time, strict: bool) -> bool {
        while self.datagrams.len() >= MAX_DATAGRAMS || self.held + len + Pieces::OVERHEAD > MAX_BYTES {
            let needed = |datagram: &Datagram| {
                now - datagram.seen < LIFETIME && (datagram.refused || !datagram.complete)
            };
            let ranked = self.datagrams.iter().map(|(key, datagram)| (needed(datagram), datagram.seen, key));
            let victim = ranked.min_by_key(|&(needed, seen, key)| (needed, seen, key.1));
            let Some((_, _, &key)) = victim.filter(|&(needed, ..)| !(strict && needed)) else { return false };
            self.held -= self.datagrams.remove(&key).map_or(0, |datagram| datagram.held());
        }
        true
    }
}

impl Datagram {
    fn add(&mut self, fragment: &Fragment, now: Time, strict: bool) -> Result<Vec<Vec<u8>>, Reason> {
        let Packet { headers, segment, .. } = fragment.packet;
        let (at, last) = (u64::from(headers.fragment_offset), headers.fragment & fragment::LAST != 0);
        let end = at as usize + segment.len();
        let overlap = Overlap::of(at, segment, self.pieces.overlapping(at, end as u64));
        let reach = self.pieces.before(u64::MAX).next().map_or(0, |(at, piece)| at as usize + piece.len());
        let misfits = self.len.is_some_and(|len| end > len) || (last && end < reach);
        if self.refused {
            return Err(Reason::Blocked);
        } else if strict && (overlap.differs || misfits) {
            return Err(Reason::Overlap);
        } else if overlap.differs && self.other_versions.len() < MAX_OTHER_VERSIONS {
            self.other_versions.push((at, segment.into()));
        }
        self.seen = now;
        self.pieces.insert(at, segment);
        if at == 0 && self.header.is_empty() {
            self.header = fragment.whole_header();
        }
        if last || self.len.is_some() {
            self.len = Some(end.max(reach));
        }
        if self.complete || self.len != Some(self.pieces.len()) {
            return Ok(Vec::new());
        }
        self.complete = true;
        let (mut whole, header_len) = (self.header.clone(), self.header.len());
        self.pieces.from(0).for_each(|(_, piece)| whole.extend_from_slice(piece));
        let len = whole.len();
        if len > MAX_LEN {
            self.refused = true;
            return Err(Reason::Malformed);
        }
        ip::set_length(&mut whole, headers.family, len);
        let mut other = (!self.other_versions.is_empty()).then(|| whole.clone());
        if let Some(other) = &mut other {
            self.other_versions
                .iter()
                .for_each(|(at, piece)| overlay((0, &mut other[header_len..]), (*at, piece)));
        }
        Ok([whole].into_iter().chain(other).collect())
    }

    fn held(&self) -> usize {
        let others = self.other_versions.iter().map(|(_, piece)| piece.len());
        self.header.len() + self.pieces.held() + others.sum::<usize>()
    }
}

fn address(bytes: &[u8], at: usize, len: usize) -> Option<u128> {
    let mut bits = [0; 16];
    bits[..len].copy_from_slice(bytes.get(at..at + len)?);
    Some(u128::from_be_bytes(bits))
}

/// Where the fragment header is named, and where it starts.
fn find_fragment_header(bytes: &[u8]) -> Option<(usize, usize)> {
    let (mut link, mut at) = (6, 40);
    loop {
        let units = usize::from(*bytes.get(at + 1)?);
        let len = match bytes[link] {
            44 => return Some((link, at)),
            0 | 43 | 60 | 140 => (units + 1) * 8,
            51 => (units + 2) * 4,
            _ => return None,
        };
        (link, at) = (at, at + len);
    }
}
