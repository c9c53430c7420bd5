//! AES-CMAC (RFC 4493) of many short messages side by side.
//!
//! One CMAC is a chain of dependent blocks, which leaves the processor's AES units mostly idle. This runs the chains of
//! a batch in step. The tests hold it against the `cmac` crate.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Block};

pub const BLOCK: usize = 16;
const BLOCKS: usize = 5;

pub type Message = [u8; BLOCKS * BLOCK];

#[derive(Clone)]
pub struct Key {
    cipher: Aes128Enc,
    /// The subkey for a message that ends in a whole block.
    last_block_mask: [u8; BLOCK],
}

impl Key {
    pub fn new(secret: &[u8; BLOCK]) -> Self {
        let (cipher, mut zero) = (Aes128Enc::new(secret.into()), Block::default());
        cipher.encrypt_block(&mut zero);
        Self { cipher, last_block_mask: dbl::Dbl::dbl(zero).into() }
    }

    /// What to XOR into a message's first block, so that its MAC is that of `prefix` and the message.
    pub fn after(&self, prefix: [u8; BLOCK]) -> [u8; BLOCK] {
        let mut state = Block::from(prefix);
        self.cipher.encrypt_block(&mut state);
        state.into()
    }

    /// There must be a message for each MAC.
    #[inline(never)]
    pub fn sign(&self, messages: &[Message], macs: &mut [[u8; BLOCK]]) {
        let messages = &messages[..macs.len()];
        let mut step = |input: &dyn Fn(&mut [[u8; BLOCK]])| {
            input(macs);
            self.cipher.encrypt_blocks(Block::cast_slice_from_core_mut(macs));
        };
        let blocks = |at: usize| messages.iter().map(move |message| message.as_chunks().0[at]);
        step(&|states| states.iter_mut().zip(blocks(0)).for_each(|(state, block)| *state = block));
        for at in 1..BLOCKS {
            let mask = if at + 1 == BLOCKS { self.last_block_mask } else { [0; BLOCK] };
            step(&|states| {
                states
                    .iter_mut()
                    .zip(blocks(at))
                    .for_each(|(state, block)| *state = xor(xor(*state, block), mask))
            });
        }
    }
}

/// The subkey is a function of the secret alone. This is for comparing configurations, and is not constant-time.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.last_block_mask == other.last_block_mask
    }
}

#[inline(always)]
fn xor(mut block: [u8; BLOCK], other: [u8; BLOCK]) -> [u8; BLOCK] {
    for at in 0..BLOCK {
        block[at] ^= other[at];
    }
    block
}

/// Fills `room` with as many of the bytes as fit, and then zeros. It has at most four blocks.
///
/// Two copies of a fixed length that overlap are several times quicker than a call for one of any length.
#[inline(always)]
pub fn pad<const N: usize>(room: &mut [u8; N], bytes: &[u8]) {
    #[inline(always)]
    fn ends<const HALF: usize>(room: &mut [u8], bytes: &[u8]) {
        let last = bytes.len() - HALF;
        room[..HALF].copy_from_slice(&bytes[..HALF]);
        room[last..last + HALF].copy_from_slice(&bytes[last..]);
    }
    const { assert!(N <= 4 * BLOCK) };
    *room = [0; N];
    match bytes.len() {
        len if len >= N => room.copy_from_slice(&bytes[..N]),
        32.. => ends::<32>(room, bytes),
        16.. => ends::<16>(room, bytes),
        len => room[..len].copy_from_slice(bytes),
    }
}

#[cfg(test)]
mod tests {
    use cmac::{Cmac, Mac};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_batch_gets_the_macs_of_the_library(secret: [u8; 16], bodies: Vec<([u8; 16], Vec<u8>)>) {
            let (mut messages, mut expected) = (Vec::new(), Vec::new());
            for (first, body) in bodies {
                let mut padded = [0xff; 64];
                pad(&mut padded, &body);
                messages.push([&first[..], &padded].concat().try_into().unwrap());
                let whole = [&first[..], &body, &[0; 64]].concat();
                let mac = Cmac::<Aes128Enc>::new(&secret.into()).chain_update(&whole[..80]).finalize();
                expected.push(<[u8; 16]>::from(mac.into_bytes()));
            }
            let mut macs = vec![[9; 16]; messages.len()];
            Key::new(&secret).sign(&messages, &mut macs);
            prop_assert_eq!(macs, expected);
        }
    }
}
