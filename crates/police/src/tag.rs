//! What names one packet of one share, and the two forms in which it travels.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Block};
use weir_wire::{Family, Flow, Time, shim};

use crate::tick;

/// A shim's tag opens the way for about a minute.
const LIFETIME_TICKS: u32 = 57_000;
const SHORT_CLOCK_BITS: u32 = 17;
const MAC_AT: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag {
    /// The end of the share's step in which it was issued.
    pub(crate) ends: u32,
    pub(crate) number: u8,
}

/// Seals tags that pass through senders' hands, with AES-CBC-MAC as in the thesis. Each IP version's messages have
/// one length, and their first block says which.
#[derive(Clone)]
pub struct TagKey(Aes128Enc);

impl Tag {
    /// The answer to a request. It is the receipt for no packet.
    pub fn opening(now: Time) -> Self {
        Self { ends: tick(now), number: shim::Tag::OPENING }
    }

    /// The 24 bits for a tunnel's header, which has its own MAC. Never zero.
    #[inline]
    pub fn shortened(self) -> u32 {
        1 << 23 | (self.ends % (1 << SHORT_CLOCK_BITS)) << 6 | u32::from(self.number)
    }

    /// Takes the clock to be within a minute of now. A tunnel refuses any message that is 3 s old.
    #[inline]
    pub fn lengthened(now: Time, short: u32) -> Self {
        let (now, spare) = (tick(now), u32::BITS - SHORT_CLOCK_BITS);
        let ahead = ((short >> 6).wrapping_sub(now) << spare).cast_signed() >> spare;
        Self { ends: now.wrapping_add_signed(ahead), number: short as u8 & 63 }
    }
}

impl TagKey {
    /// Draws a key from a source of secret random numbers.
    pub fn new(mut random: impl FnMut() -> u64) -> Self {
        let secret = u128::from(random()) << 64 | u128::from(random());
        Self(Aes128Enc::new(&secret.to_le_bytes().into()))
    }

    #[inline]
    pub fn seal(&self, pair: &Flow, tag: Tag) -> shim::Tag {
        let named = u128::from(tag.ends) << 32 | u128::from(tag.number) << 24;
        let encrypt = |input: u128| {
            let mut block = Block::from(input.to_le_bytes());
            self.0.encrypt_block(&mut block);
            u128::from_le_bytes(block.into())
        };
        let mac = match pair.family {
            Family::V4 => encrypt(pair.src | pair.dst >> 32 | named | 4),
            Family::V6 => encrypt(encrypt(encrypt(named | 6) ^ pair.src) ^ pair.dst),
        };
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&tag.ends.to_be_bytes());
        bytes[4] = tag.number;
        bytes[MAC_AT..].copy_from_slice(&mac.to_le_bytes()[..12 - MAC_AT]);
        shim::Tag(bytes)
    }

    /// `None` unless this key sealed the tag for this address pair, within its lifetime.
    #[inline]
    pub fn open(&self, now: Time, pair: &Flow, sealed: &shim::Tag) -> Option<Tag> {
        let [a, b, c, d, number, ..] = sealed.0;
        let tag = Tag { ends: u32::from_be_bytes([a, b, c, d]), number };
        let is_fresh = tick(now).wrapping_sub(tag.ends).cast_signed().unsigned_abs() <= LIFETIME_TICKS;
        // One comparison of whole words takes the same time wherever they differ.
        let mac = |tag: &shim::Tag| tag.0.last_chunk().copied().map(u64::from_le_bytes);
        (is_fresh && mac(&self.seal(pair, tag)) == mac(sealed)).then_some(tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_tag_is_restored_across_every_turn_of_its_clock() {
        for now in [0, (1 << 17) - 1, 1 << 17, u32::MAX - 5, u32::MAX] {
            for ahead in [-33_000, -1, 0, 1, 15_000] {
                let tag = Tag { ends: now.wrapping_add_signed(ahead), number: 63 };
                assert_eq!(Tag::lengthened(Time(u64::from(now) << 20), tag.shortened()), tag);
                assert_eq!(tag.shortened() >> 23, 1);
            }
        }
    }
}
