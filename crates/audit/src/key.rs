//! A packet's fingerprint: the AES-CMAC (RFC 4493) of a summary of fixed length. A short packet fits in that
//! whole, and the rest of a longer one is hashed with POLYVAL (RFC 8452).

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Block};
use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use weir_wire::{Family, Headers, proto};

/// It holds a bare TCP segment with timestamps in either IP version.
pub(crate) type Summary = [u8; 5 * BLOCK];

const BLOCK: usize = 16;
const HOP_BY_HOP: u8 = 0;

/// A party's secret, which is all that keeps a host from forging or aiming at its log.
#[derive(Clone)]
pub struct Key {
    hash: Polyval,
    cipher: Aes128Enc,
    /// CMAC's subkey for a message that ends in a whole block.
    last_block_mask: [u8; BLOCK],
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
        let (cipher, mut zero) = (Aes128Enc::new(&half(BLOCK)), Block::default());
        cipher.encrypt_block(&mut zero);
        Self { hash: Polyval::new(&half(0)), cipher, last_block_mask: dbl::Dbl::dbl(zero).into(), cover }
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
        *summary = [0; _];
        let (filled, body) = match (headers.family, ip.first_chunk::<20>(), ip.first_chunk::<40>()) {
            (Family::V4, Some(fixed), _) => {
                summary[..2].copy_from_slice(&[fixed[0], fixed[9]]);
                summary[2..8].copy_from_slice(&fixed[2..8]);
                summary[8..16].copy_from_slice(&fixed[12..]);
                (16, usize::from(fixed[0] & 15) * 4)
            }
            (Family::V6, _, Some(fixed)) => {
                let options = ip[40..].first_chunk::<2>().filter(|_| fixed[6] == HOP_BY_HOP);
                summary[..4].copy_from_slice(&[0x60, fixed[6], fixed[4], fixed[5]]);
                summary[4..6].copy_from_slice(options.unwrap_or(&[0; 2]));
                summary[16..48].copy_from_slice(&fixed[8..]);
                (48, 40 + options.map_or(0, |[_, length]| (usize::from(*length) + 1) * 8))
            }
            _ => (0, 0),
        };
        let (body, room) = (ip.get(body..).unwrap_or_default(), &mut summary[filled..]);
        match room.get_mut(..body.len()) {
            Some(room) => room.copy_from_slice(body),
            None => self.condense(body, room),
        }
    }

    /// One CMAC is a chain of dependent blocks, so a batch's chains run side by side.
    #[inline]
    pub(crate) fn fingerprint(&self, summaries: &[Summary], prints: &mut [Block]) {
        prints.fill(Block::default());
        for at in (0..size_of::<Summary>()).step_by(BLOCK) {
            let mask = if at + BLOCK == size_of::<Summary>() { self.last_block_mask } else { [0; BLOCK] };
            for (state, summary) in prints.iter_mut().zip(summaries) {
                *state = Block::from(std::array::from_fn(|i| state[i] ^ summary[at + i] ^ mask[i]));
            }
            self.cipher.encrypt_blocks(prints);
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
    use cmac::{Cmac, Mac};

    use super::*;

    #[test]
    fn a_batchs_fingerprints_are_the_cmacs_of_its_summaries() {
        let summaries: [Summary; 9] = std::array::from_fn(|n| std::array::from_fn(|at| (n * at) as u8));
        let mut prints = [Block::default(); 9];
        Key::new(&[7; Key::LEN], Cover::Payload).fingerprint(&summaries, &mut prints);
        let cmac =
            |summary| Cmac::<Aes128Enc>::new(&[7; 16].into()).chain_update(summary).finalize().into_bytes();
        assert_eq!(prints, summaries.map(cmac));
    }
}
