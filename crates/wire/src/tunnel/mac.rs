//! AES-CMAC (RFC 4493), cut to 64 bits, over both ends' boot epochs, the header and the start of the body.

use aes::Aes128Enc;
use cmac::{Cmac, KeyInit, Mac};

use super::{Header, PREFIX_LEN, Sealed, header};
use crate::Headers;
use crate::cmac_batch::{self, BLOCK, Message};

pub(super) const LEN: usize = 8;

/// The MAC covers at least this much of a body, padded with zeros: enough for IPv6 and TCP.
const USUAL_COVER: usize = 64;
const BATCH: usize = 64;

/// The secret that a gate shares with a grantor.
#[derive(Clone)]
pub struct Key {
    cmac: Cmac<Aes128Enc>,
    batched: cmac_batch::Key,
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

/// Computes the MACs of a batch of packets together.
pub struct Sealer {
    count: usize,
    messages: [Message; BATCH],
    macs: [[u8; BLOCK]; BATCH],
}

impl Key {
    pub const LEN: usize = 16;

    pub fn new(secret: &[u8; Self::LEN]) -> Self {
        Self { cmac: Cmac::new(secret.into()), batched: cmac_batch::Key::new(secret) }
    }

    pub fn context(&self, epochs: Epochs) -> Context {
        let epochs = (u128::from(epochs.gate) << 64 | u128::from(epochs.grantor)).to_be_bytes();
        Context { epochs, state: u128::from_le_bytes(self.batched.after(epochs)) }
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

    #[cold]
    fn seal_alone(&self, context: &Context, header: Header, payload: &mut [u8], cover: usize) {
        self.seal(context, &header, payload, cover);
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

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.batched == other.batched
    }
}

impl Headers {
    /// How much of this packet the tunnel's MAC must cover: every IP header and the transport's fixed one.
    #[inline]
    pub fn tunnel_cover(&self) -> usize {
        usize::from(self.l4 - self.l3) + 20
    }
}

impl Sealer {
    pub const CAPACITY: usize = BATCH;

    /// As [`Key::seal`]. Returns true if the MAC is still missing, and will come from [`Self::finish`].
    #[inline(always)]
    pub fn push(
        &mut self,
        key: &Key,
        context: &Context,
        header: Header,
        payload: &mut [u8],
        cover: usize,
    ) -> bool {
        let message = self.messages.get_mut(self.count).and_then(|message| message.split_last_chunk_mut());
        let (Some((first, rest)), Some((prefix, body)), ..=USUAL_COVER) =
            (message, payload.split_first_chunk_mut::<PREFIX_LEN>(), cover)
        else {
            key.seal_alone(context, header, payload, cover);
            return false;
        };
        let header = u128::from_le_bytes(header.encode());
        prefix[..header::LEN].copy_from_slice(&header.to_le_bytes());
        first.copy_from_slice(&(context.state ^ header).to_le_bytes());
        cmac_batch::pad::<USUAL_COVER>(rest, body);
        self.count += 1;
        true
    }

    /// The MACs of the packets, in their order. Each belongs just before its body.
    #[inline]
    pub fn finish(&mut self, key: &Key) -> impl Iterator<Item = [u8; LEN]> {
        let macs = &mut self.macs[..std::mem::take(&mut self.count)];
        key.batched.sign(&self.messages, macs);
        macs.iter().map(|mac| std::array::from_fn(|at| mac[at]))
    }
}

impl Default for Sealer {
    fn default() -> Self {
        Self { count: 0, messages: [[0; _]; BATCH], macs: [[0; _]; BATCH] }
    }
}
