//! Cipher suites, their key schedules, and the opening of records.

use ring::aead::{self, AES_128_GCM, AES_256_GCM, Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{self, HKDF_SHA256, HKDF_SHA384};
use ring::hmac;
use zeroize::Zeroizing;

use crate::keylog::{Random, Secret};
use crate::record::Record;
use crate::status::Both;
use crate::{Side, Why};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Tls12,
    Tls13,
}

/// What a suite means for records. Its key exchange and signature do not matter here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suite {
    Aes128,
    Aes256,
    ChaCha,
}

impl Suite {
    pub(crate) const ALL: [Self; 3] = [Self::Aes128, Self::Aes256, Self::ChaCha];

    pub(crate) fn find(version: Version, id: u16) -> Option<Self> {
        match (version, id) {
            (Version::Tls13, 0x1301) => Some(Self::Aes128),
            (Version::Tls13, 0x1302) => Some(Self::Aes256),
            (Version::Tls13, 0x1303) | (Version::Tls12, 0xcca8..=0xccae) => Some(Self::ChaCha),
            // RFC 5288, 5487 and 5289 number their suites in pairs, the shorter key first.
            (Version::Tls12, 0x009c..=0x00ad) => Some([Self::Aes128, Self::Aes256][usize::from(id % 2)]),
            (Version::Tls12, 0xc02b..=0xc032) => Some([Self::Aes256, Self::Aes128][usize::from(id % 2)]),
            _ => None,
        }
    }

    fn aead(self) -> &'static aead::Algorithm {
        match self {
            Self::Aes128 => &AES_128_GCM,
            Self::Aes256 => &AES_256_GCM,
            Self::ChaCha => &CHACHA20_POLY1305,
        }
    }

    fn hash(self) -> hkdf::Algorithm {
        if self == Self::Aes256 { HKDF_SHA384 } else { HKDF_SHA256 }
    }

    /// The bytes of its nonce that a TLS 1.2 record carries.
    fn explicit_len(self) -> usize {
        if self == Self::ChaCha { 0 } else { 8 }
    }
}

/// Opens the records that one side sends under one key.
pub(crate) struct Opener {
    suite: Suite,
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
    sequence: u64,
    /// TLS 1.3's traffic secret, from which the next one follows. TLS 1.2 has none.
    secret: Option<Secret>,
}

impl Opener {
    pub(crate) fn tls13(suite: Suite, secret: &Secret) -> Option<Box<Self>> {
        let key = expand(suite, secret, b"key", suite.aead().key_len())?;
        let iv = expand(suite, secret, b"iv", NONCE_LEN)?;
        Self::new(suite, key.bytes(), iv.bytes(), Some(secret.clone()))
    }

    /// Cuts a side's key and IV from the key block of RFC 5246, 6.3.
    pub(crate) fn tls12(
        suite: Suite,
        master: &Secret,
        randoms: &Both<Random>,
        side: Side,
    ) -> Option<Box<Self>> {
        let mac = hmac::Key::new(suite.hash().hmac_algorithm(), master.bytes());
        let seed = [b"key expansion", &randoms.server[..], &randoms.client].concat();
        let mut block = Zeroizing::new([0; 96]);
        let mut chain = hmac::sign(&mac, &seed);
        for part in block.chunks_exact_mut(chain.as_ref().len()) {
            let mut context = hmac::Context::with_key(&mac);
            context.update(chain.as_ref());
            context.update(&seed);
            part.copy_from_slice(context.sign().as_ref());
            chain = hmac::sign(&mac, chain.as_ref());
        }
        let key_len = suite.aead().key_len();
        let (keys, ivs) = block.split_at(2 * key_len);
        let key = keys.chunks(key_len).nth(side as usize)?;
        let iv = ivs.chunks(NONCE_LEN - suite.explicit_len()).nth(side as usize)?;
        Self::new(suite, key, iv, None)
    }

    /// The opener for what follows a KeyUpdate.
    pub(crate) fn updated(&self) -> Option<Box<Self>> {
        let secret = self.secret.as_ref()?;
        Self::tls13(self.suite, &expand(self.suite, secret, b"traffic upd", secret.bytes().len())?)
    }

    /// Puts a record's content in `out`, and returns its type. After a failure another record can be tried.
    pub(crate) fn open(&mut self, record: Record, out: &mut Vec<u8>) -> Result<u8, Why> {
        let kind = if self.secret.is_some() { self.open13(record, out) } else { self.open12(record, out) };
        // Once a key has opened a record, a failure is the record's fault.
        let kind = kind.ok_or(if self.sequence == 0 { Why::WrongKeys } else { Why::Malformed })?;
        self.sequence = self.sequence.wrapping_add(1);
        Ok(kind)
    }

    fn new(suite: Suite, key: &[u8], fixed: &[u8], secret: Option<Secret>) -> Option<Box<Self>> {
        let key = LessSafeKey::new(aead::UnboundKey::new(suite.aead(), key).ok()?);
        let mut iv = [0; NONCE_LEN];
        iv.get_mut(..fixed.len())?.copy_from_slice(fixed);
        Some(Box::new(Self { suite, key, iv, sequence: 0, secret }))
    }

    fn open13(&self, record: Record, out: &mut Vec<u8>) -> Option<u8> {
        self.decrypt(&self.sequence.to_be_bytes(), record.header, record.body, out)?;
        out.truncate(out.iter().rposition(|&byte| byte != 0)? + 1);
        out.pop()
    }

    fn open12(&self, record: Record, out: &mut Vec<u8>) -> Option<u8> {
        let sequence = self.sequence.to_be_bytes();
        let (explicit, sealed) = record.body.split_at_checked(self.suite.explicit_len())?;
        let len = u16::try_from(sealed.len().checked_sub(self.suite.aead().tag_len())?).ok()?;
        let mut aad = [0; 13];
        aad[..8].copy_from_slice(&sequence);
        aad[8..11].copy_from_slice(&record.header[..3]);
        aad[11..].copy_from_slice(&len.to_be_bytes());
        self.decrypt(explicit.first_chunk().unwrap_or(&sequence), &aad, sealed, out)?;
        Some(record.kind())
    }

    fn decrypt(&self, counter: &[u8; 8], aad: &[u8], sealed: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut nonce = self.iv;
        for (byte, mask) in nonce[4..].iter_mut().zip(counter) {
            *byte ^= mask;
        }
        sealed.clone_into(out);
        let len =
            self.key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(aad), out).ok()?.len();
        out.truncate(len);
        Some(())
    }
}

/// HKDF-Expand-Label of RFC 8446, 7.1, with no context.
fn expand(suite: Suite, secret: &Secret, label: &[u8], len: usize) -> Option<Secret> {
    struct Len(usize);
    impl hkdf::KeyType for Len {
        fn len(&self) -> usize {
            self.0
        }
    }
    let info = [&[0, len as u8, 6 + label.len() as u8][..], b"tls13 ", label, &[0]];
    let mut out = Secret::zeroed(len);
    let key = hkdf::Prk::new_less_safe(suite.hash(), secret.bytes());
    key.expand(&info, Len(len)).ok()?.fill(out.bytes_mut()).ok()?;
    Some(out)
}
