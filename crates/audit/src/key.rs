//! A packet's fingerprint: POLYVAL over its bytes, and then one block of AES, as in AES-GCM-SIV's tag (RFC 8452).

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Block};
use polyval::Polyval;
use polyval::universal_hash::{UhfBackend, UniversalHash};
use weir_wire::{Family, Headers, proto};

/// POLYVAL takes this many bytes at once, so a message is padded to a multiple.
const STRIDE: usize = 64;
const HOP_BY_HOP: u8 = 0;

/// A party's secret, which is all that keeps a host from forging or aiming at its log.
#[derive(Clone)]
pub struct Key {
    hash: Polyval,
    cipher: Aes128Enc,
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
        let half = |at: usize| Block::from_fn(|index| secret[at + index]);
        Self { hash: Polyval::new(&half(0)), cipher: Aes128Enc::new(&half(16)), cover }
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
    pub(crate) fn digest(&self, headers: &Headers, ip: &[u8]) -> Block {
        let (ip, mut first) = (&ip[..self.covered(headers).min(ip.len())], [0; STRIDE]);
        let (filled, body) = match (headers.family, ip.first_chunk::<20>(), ip.first_chunk::<40>()) {
            (Family::V4, Some(fixed), _) => {
                first[..2].copy_from_slice(&[fixed[0], fixed[9]]);
                first[2..8].copy_from_slice(&fixed[2..8]);
                first[8..16].copy_from_slice(&fixed[12..]);
                (16, usize::from(fixed[0] & 15) * 4)
            }
            (Family::V6, _, Some(fixed)) => {
                let options = ip[40..].first_chunk::<2>().filter(|_| fixed[6] == HOP_BY_HOP);
                first[..4].copy_from_slice(&[0x60, fixed[6], fixed[4], fixed[5]]);
                first[4..6].copy_from_slice(options.unwrap_or(&[0; 2]));
                first[16..48].copy_from_slice(&fixed[8..]);
                (48, 40 + options.map_or(0, |[_, length]| (usize::from(*length) + 1) * 8))
            }
            _ => (0, 0),
        };
        let body = ip.get(body..).unwrap_or_default();
        let (start, rest) = body.split_at(body.len().min(STRIDE - filled));
        first[filled..][..start.len()].copy_from_slice(start);

        let mut hash = self.hash.clone();
        absorb(&mut hash, &first);
        let (strides, tail) = rest.as_chunks();
        strides.iter().for_each(|stride| absorb(&mut hash, stride));
        if !tail.is_empty() {
            let mut last = [0; STRIDE];
            last[..tail.len()].copy_from_slice(tail);
            absorb(&mut hash, &last);
        }
        hash.finalize()
    }

    /// Turns digests into fingerprints, many side by side.
    #[inline]
    pub(crate) fn finish(&self, digests: &mut [Block]) {
        self.cipher.encrypt_blocks(digests);
    }
}

#[inline(always)]
fn absorb(hash: &mut Polyval, stride: &[u8; STRIDE]) {
    if let Ok(blocks) = Block::slice_as_chunks(stride).0.try_into() {
        hash.proc_par_blocks(blocks);
    }
}
