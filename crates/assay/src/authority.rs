//! A verifier's power to issue tokens, and what a gate needs to check them.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Block};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::token::field;
use crate::{BATCH, Badge, Token};

const TOKEN_LABEL: &[u8] = b"weir-token-1\0";
pub(crate) const CHECK_LEN: usize = 4;
pub(crate) const PUBLIC_KEY_LEN: usize = 32;
pub(crate) const SIGNATURE_LEN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Gates share the verifier's key, and derive each client's from its token.
    Symmetric,
    /// Gates have only public keys, so none can make a token or a mark.
    Asymmetric,
}

pub struct Authority {
    secret: [u8; 32],
    signer: Signer,
}

/// An authority as a gate is given it. In the symmetric scheme it is a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Public {
    Symmetric([u8; 16]),
    Asymmetric([u8; PUBLIC_KEY_LEN]),
}

enum Signer {
    Symmetric(Box<Deriver>),
    Asymmetric(Ed25519KeyPair),
}

/// The paper's PRF: AES-CBC-MAC over exactly two blocks, which hold the token and a purpose.
#[derive(Clone)]
pub(crate) struct Deriver(Aes128Enc);

#[derive(Clone, Copy, Default)]
pub(crate) struct Derived {
    /// Travels with the token, and tells a forged token from an altered packet at little cost.
    pub(crate) check: [u8; CHECK_LEN],
    pub(crate) key: [u8; 16],
}

impl Scheme {
    /// What a mark adds to a packet.
    pub const fn mark_len(self) -> usize {
        self.pass_len() + self.seal_len() + crate::mark::FIXED_LEN
    }

    /// The token with what vouches for it.
    pub(crate) const fn pass_len(self) -> usize {
        match self {
            Self::Symmetric => Token::LEN + CHECK_LEN,
            Self::Asymmetric => Token::LEN + PUBLIC_KEY_LEN + SIGNATURE_LEN,
        }
    }

    pub(crate) const fn seal_len(self) -> usize {
        match self {
            Self::Symmetric => 8,
            Self::Asymmetric => SIGNATURE_LEN,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Symmetric => "symmetric",
            Self::Asymmetric => "asymmetric",
        }
    }
}

impl Authority {
    pub fn new(scheme: Scheme, secret: [u8; 32]) -> Self {
        let signer = match scheme {
            Scheme::Symmetric => Signer::Symmetric(Deriver::new(&field(&secret, 0)).into()),
            Scheme::Asymmetric => Signer::Asymmetric(signing_key(&secret)),
        };
        Self { secret, signer }
    }

    pub fn public(&self) -> Public {
        match &self.signer {
            Signer::Symmetric(_) => Public::Symmetric(field(&self.secret, 0)),
            Signer::Asymmetric(pair) => Public::Asymmetric(field(pair.public_key().as_ref(), 0)),
        }
    }

    /// Returns the client's badge and its secret key, which if symmetric is there twice.
    /// `random` yields secret random bytes.
    pub fn issue(&self, token: &Token, random: impl FnOnce() -> [u8; 32]) -> (Badge, [u8; 32]) {
        let token = token.encode();
        match &self.signer {
            Signer::Symmetric(deriver) => {
                let blocks = &mut [Block::default(); 3 * BATCH];
                let Derived { check, key } =
                    deriver.derive([&token].into_iter(), blocks).next().unwrap_or_default();
                (
                    Badge::of(Scheme::Symmetric, &[&token, &check]),
                    std::array::from_fn(|at| key[at % key.len()]),
                )
            }
            Signer::Asymmetric(pair) => {
                let key = random();
                let client = signing_key(&key);
                let public = client.public_key().as_ref();
                let signature = pair.sign(&[TOKEN_LABEL, &token, public].concat());
                (Badge::of(Scheme::Asymmetric, &[&token, public, signature.as_ref()]), key)
            }
        }
    }
}

impl Public {
    /// The length tells the scheme.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().map(Self::Symmetric).or_else(|_| bytes.try_into().map(Self::Asymmetric)).ok()
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Symmetric(key) => key,
            Self::Asymmetric(key) => key,
        }
    }

    pub fn scheme(&self) -> Scheme {
        if let Self::Symmetric(_) = self { Scheme::Symmetric } else { Scheme::Asymmetric }
    }
}

impl Deriver {
    pub(crate) fn new(key: &[u8; 16]) -> Self {
        Self(Aes128Enc::new(key.into()))
    }

    /// Takes at most [`BATCH`] tokens. One call into the cipher costs as much as ten blocks.
    #[inline]
    pub(crate) fn derive<'a>(
        &self,
        tokens: impl Iterator<Item = &'a [u8; Token::LEN]> + Clone,
        blocks: &'a mut [Block; 3 * BATCH],
    ) -> impl Iterator<Item = Derived> {
        let (firsts, seconds) = blocks.split_at_mut(BATCH);
        let count = firsts
            .iter_mut()
            .zip(tokens.clone())
            .map(|(block, token)| *block = field::<16>(token, 0).into())
            .count();
        self.0.encrypt_blocks(&mut firsts[..count]);
        for ((pair, first), token) in seconds.as_chunks_mut().0.iter_mut().zip(&*firsts).zip(tokens) {
            let chained = u128::from_le_bytes((*first).into())
                ^ u128::from_le_bytes(field(token, Token::LEN - 16)) >> 80;
            *pair = [0, 1 << 120].map(|purpose| Block::from((chained ^ purpose).to_le_bytes()));
        }
        self.0.encrypt_blocks(&mut seconds[..2 * count]);
        seconds[..2 * count]
            .as_chunks()
            .0
            .iter()
            .map(|[check, key]| Derived { check: field(check, 0), key: (*key).into() })
    }
}

/// `pass` is an asymmetric token, the client's key and the verifier's signature.
pub(crate) fn is_vouched(verifier: &[u8; PUBLIC_KEY_LEN], pass: &[u8]) -> bool {
    let (signed, signature) = pass.split_at(Token::LEN + PUBLIC_KEY_LEN);
    let mut message = [0; TOKEN_LABEL.len() + Token::LEN + PUBLIC_KEY_LEN];
    message[..TOKEN_LABEL.len()].copy_from_slice(TOKEN_LABEL);
    message[TOKEN_LABEL.len()..].copy_from_slice(signed);
    UnparsedPublicKey::new(&ED25519, verifier).verify(&message, signature).is_ok()
}

pub(crate) fn signing_key(seed: &[u8; 32]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are an Ed25519 seed")
}
