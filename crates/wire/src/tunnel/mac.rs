//! AES-CMAC (RFC 4493), cut to 64 bits, over both ends' boot epochs, the header and the start of the body.

use aes::cipher::BlockCipherEncrypt;
use aes::{Aes128Enc, Block};
use arrayvec::ArrayVec;
use cmac::{Cmac, KeyInit, Mac};

use super::{Header, PREFIX_LEN, Sealed, header};
use crate::Headers;

pub(super) const LEN: usize = 8;

/// The MAC covers at least this much of a body, padded with zeros: enough for IPv6 and TCP.
const USUAL_COVER: usize = 64;
const BATCH: usize = 64;

static ONES_THEN_ZEROS: [[u8; USUAL_COVER]; 2] = [[0xff; USUAL_COVER], [0; USUAL_COVER]];

/// The secret that a gate shares with a grantor.
#[derive(Clone)]
pub struct Key {
    cmac: Cmac<Aes128Enc>,
    cipher: Aes128Enc,
    /// CMAC's subkey for a message that ends in a whole block.
    last_block_mask: [u8; 16],
}

/// Random numbers that each end draws when it starts. Zero stands for one that is not known yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epochs {
    pub gate: u64,
    pub grantor: u64,
}

/// A pair of epochs, and the MAC's state after them.
#[derive(Clone, Copy)]
pub struct Context {
    epochs: [u8; 16],
    state: u128,
}

/// Computes the MACs of many packets side by side.
///
/// One CMAC is a chain of dependent AES blocks, which leaves the processor's AES units mostly idle. This runs
/// the same chain for a batch in step. Receivers, and the tests, use the `cmac` crate for the same values.
#[derive(Default)]
pub struct Sealer<'a> {
    states: ArrayVec<Block, BATCH>,
    /// Each payload, and a mask for the bytes that its body really has.
    payloads: ArrayVec<(&'a mut [u8; PREFIX_LEN + USUAL_COVER], &'static [u8; USUAL_COVER]), BATCH>,
}

impl Key {
    pub const LEN: usize = 16;

    pub fn new(secret: &[u8; Self::LEN]) -> Self {
        let cipher = Aes128Enc::new(secret.into());
        let mut zero = Block::default();
        cipher.encrypt_block(&mut zero);
        let last_block_mask = dbl::Dbl::dbl(zero).into();
        Self { cmac: Cmac::new(secret.into()), cipher, last_block_mask }
    }

    pub fn context(&self, epochs: Epochs) -> Context {
        let epochs = (u128::from(epochs.gate) << 64 | u128::from(epochs.grantor)).to_be_bytes();
        let mut state = Block::from(epochs);
        self.cipher.encrypt_block(&mut state);
        Context { epochs, state: u128::from_le_bytes(state.into()) }
    }

    /// Writes the header and MAC at the start of a UDP payload. The MAC covers `cover` bytes of the body.
    pub fn seal(&self, context: &Context, header: &Header, payload: &mut [u8], cover: usize) {
        let (prefix, body) = payload.split_at_mut(PREFIX_LEN);
        let header = header.encode();
        let mac = self.absorb(context, &header, body, cover).finalize().into_bytes();
        prefix[..header::LEN].copy_from_slice(&header);
        prefix[header::LEN..].copy_from_slice(&mac[..LEN]);
    }

    pub fn verify(&self, context: &Context, sealed: &Sealed, cover: usize) -> bool {
        self.absorb(context, sealed.header_bytes, sealed.body, cover)
            .verify_truncated_left(sealed.mac)
            .is_ok()
    }

    fn absorb(&self, context: &Context, header: &[u8; 16], body: &[u8], cover: usize) -> Cmac<Aes128Enc> {
        let covered = &body[..cover.max(USUAL_COVER).min(body.len())];
        let mut cmac = self.cmac.clone();
        cmac.update(&context.epochs);
        cmac.update(header);
        cmac.update(covered);
        cmac.update(&[0; USUAL_COVER][covered.len().min(USUAL_COVER)..]);
        cmac
    }
}

/// The subkey is a function of the secret alone. This is for comparing configurations, and is not constant-time.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.last_block_mask == other.last_block_mask
    }
}

impl Headers {
    /// How much of this packet the tunnel's MAC must cover: every IP header and the transport's fixed one.
    #[inline]
    pub fn tunnel_cover(&self) -> usize {
        usize::from(self.l4 - self.l3) + 20
    }
}

impl<'a> Sealer<'a> {
    pub const CAPACITY: usize = BATCH;

    /// As [`Key::seal`], but the MAC may not be there before [`Self::finish`]. `buffer` starts with a UDP payload
    /// whose body has `body_len` bytes. Whatever follows that is left as it is.
    #[inline(always)]
    pub fn push(
        &mut self,
        key: &Key,
        context: &Context,
        header: Header,
        buffer: &'a mut [u8],
        (body_len, cover): (usize, usize),
    ) {
        if cover > USUAL_COVER || buffer.len() < PREFIX_LEN + USUAL_COVER || self.states.is_full() {
            return key.seal(context, &header, &mut buffer[..PREFIX_LEN + body_len], cover);
        }
        let mask = ONES_THEN_ZEROS.as_flattened()[USUAL_COVER.saturating_sub(body_len)..].first_chunk();
        if let (Some(payload), Some(mask)) = (buffer.first_chunk_mut(), mask) {
            let header = header.encode();
            payload[..header::LEN].copy_from_slice(&header);
            self.states.push((context.state ^ u128::from_le_bytes(header)).to_le_bytes().into());
            self.payloads.push((payload, mask));
        }
    }

    pub fn finish(&mut self, key: &Key) {
        key.cipher.encrypt_blocks(&mut self.states);
        for at in [0, 16, 32, 48] {
            let last = if at + 16 == USUAL_COVER { key.last_block_mask } else { [0; 16] };
            for (state, (payload, mask)) in self.states.iter_mut().zip(&self.payloads) {
                *state = Block::from(std::array::from_fn(|i| {
                    state[i] ^ payload[PREFIX_LEN + at + i] & mask[at + i] ^ last[i]
                }));
            }
            key.cipher.encrypt_blocks(&mut self.states);
        }
        for (state, (payload, _)) in self.states.iter().zip(self.payloads.iter_mut()) {
            payload[header::LEN..PREFIX_LEN].copy_from_slice(&state[..LEN]);
        }
        self.states.clear();
        self.payloads.clear();
    }
}
