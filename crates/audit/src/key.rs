//! A packet's fingerprint: the AES-CMAC (RFC 4493) of a summary of fixed length. A short packet fits in that
//! whole, and the rest of a longer one is hashed with POLYVAL (RFC 8452).

use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use weir_wire::cmac_batch::{self, BLOCK, Message};
use weir_wire::{Family, Headers, proto};

/// It holds a bare TCP segment with timestamps in either IP version.
pub(crate) type Summary = Message;
pub(crate) type Fingerprint = [u8; BLOCK];

const HOP_BY_HOP: u8 = 0;

/// A party's secret, which is all that keeps a host from forging or aiming at its log.
#[derive(Clone)]
pub struct Key {
    hash: Polyval,
    cmac: cmac_batch::Key,
    cover: Cover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    Payload,
    /// The IP headers, and 20 bytes of TCP or 8 of anything else.
    Headers,
}

impl Key {
    pub const LEN: usize = 32;

    pub fn new(secret: &[u8; Self::LEN], cover: Cover) -> Self {
        let half = |at: usize| std::array::from_fn::<_, BLOCK, _>(|index| secret[at + index]);
        Self { hash: Polyval::new(&half(0).into()), cmac: cmac_batch::Key::new(&half(BLOCK)), cover }
    }

    /// How much of the IP packet a log needs.
    #[inline]
    pub fn covered(&self, headers: &Headers) -> usize {
        let transport = if headers.proto == proto::TCP { 20 } else { 8 };
        match self.cover {
            Cover::Payload => headers.length as usize,
            Cover::Headers => (usize::from(headers.l4 - headers.l3) + transport).min(headers.length as usize),
        }
    }

    /// Leaves out what routers rewrite: the TTL, DSCP, ECN, the flow label, IPv4's checksum and options, and
    /// IPv6's hop-by-hop options.
    #[inline(always)]
    pub(crate) fn summarise(&self, headers: &Headers, ip: &[u8], summary: &mut Summary) {
        let ip = &ip[..self.covered(headers).min(ip.len())];
        match (headers.family, ip.first_chunk::<20>(), ip.first_chunk::<40>()) {
            (Family::V4, Some(fixed), _) => {
                summary[..2].copy_from_slice(&[fixed[0], fixed[9]]);
                summary[2..8].copy_from_slice(&fixed[2..8]);
                summary[8..16].copy_from_slice(&fixed[12..]);
                self.end_with::<64>(ip.get(usize::from(fixed[0] & 15) * 4..), summary);
            }
            (Family::V6, _, Some(fixed)) => {
                let options = ip[40..].first_chunk::<2>().filter(|_| fixed[6] == HOP_BY_HOP);
                summary[..4].copy_from_slice(&[0x60, fixed[6], fixed[4], fixed[5]]);
                summary[4..6].copy_from_slice(options.unwrap_or(&[0; 2]));
                summary[6..16].fill(0);
                summary[16..48].copy_from_slice(&fixed[8..]);
                let body = 40 + options.map_or(0, |[_, length]| (usize::from(*length) + 1) * 8);
                self.end_with::<32>(ip.get(body..), summary);
            }
            // Only a capture can end within the fixed header.
            _ => {
                *summary = [0; _];
                summary.iter_mut().zip(ip).for_each(|(own, byte)| *own = *byte);
            }
        }
    }

    #[inline]
    pub(crate) fn fingerprint(&self, summaries: &[Summary], prints: &mut [Fingerprint]) {
        self.cmac.sign(summaries, prints);
    }

    /// Fills the summary's last `N` bytes.
    #[inline(always)]
    fn end_with<const N: usize>(&self, body: Option<&[u8]>, summary: &mut Summary) {
        let Some(room) = summary.last_chunk_mut::<N>() else { return };
        match body.unwrap_or_default() {
            body if body.len() <= N => cmac_batch::pad(room, body),
            body => self.condense(body, room),
        }
    }

    /// The summary states the packet's length, so no short packet's is the same as a long one's.
    #[inline(never)]
    fn condense(&self, body: &[u8], room: &mut [u8]) {
        let (plain, hashed) = room.split_at_mut(room.len() - BLOCK);
        let ((start, rest), mut hash) = (body.split_at(plain.len()), self.hash.clone());
        plain.copy_from_slice(start);
        hash.update_padded(rest);
        hashed.copy_from_slice(&hash.finalize());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value is OpenSSL's CMAC of the summary, which is `4511 0020 0102 4000`, the packet from its addresses on, and zeros.
    #[test]
    fn a_fingerprint_is_the_same_in_every_release() {
        let ip = [&[0x45, 9, 0, 32, 1, 2, 0x40, 0, 64, 17, 9, 9][..], &Vec::from_iter(1..=20)].concat();
        let headers = weir_wire::parse(weir_wire::Link::Raw, &ip).unwrap().unwrap();
        let (key, mut summary, mut print) = (Key::new(&[7; Key::LEN], Cover::Payload), [0xff; _], [[0; _]]);
        key.summarise(&headers, &ip, &mut summary);
        key.fingerprint(&[summary], &mut print);
        assert_eq!(u128::from_be_bytes(print[0]), 0x6f26_fd5f_7257_bd0f_039c_b28d_c522_9a07);
    }
}
