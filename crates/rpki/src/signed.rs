//! What certificates and revocation lists share: keys (RFC 7935), the signed envelope, and extensions.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};

use crate::Reason::{BadSignature, Malformed, Oversized};
use crate::asn1::{BOOLEAN, Fields, KEY_ID, OCTETS, OID, SEQUENCE};
use crate::{MAX_FILE_BYTES, Refusal, oid};

const MAX_EXTENSIONS: usize = 32;

/// An RSAPublicKey.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key<'a>(pub(crate) &'a [u8]);

#[derive(Clone, Copy)]
pub(crate) struct Signed<'a> {
    message: &'a [u8],
    signature: &'a [u8],
}

/// Each with its identifier, whether it is critical, and its value.
pub(crate) struct Extensions<'a>(Vec<(&'a [u8], bool, Fields<'a>)>);

impl<'a> Key<'a> {
    /// Reads the fields of a SubjectPublicKeyInfo.
    pub(crate) fn read(mut info: Fields<'a>) -> Result<Self, Refusal> {
        info.algorithm(&[oid::RSA])?;
        let (key, _) = info.bits()?;
        info.end()?;
        let mut numbers = Fields(key).last(SEQUENCE)?;
        let (modulus, exponent) = (numbers.unsigned()?, numbers.unsigned()?);
        numbers.end()?;
        let fits = modulus.len() == 256 && modulus[0] >= 0x80 && exponent == [1, 0, 1];
        Malformed.unless(fits, "its key is not RSA with 2048 bits and the exponent 65537").map(|()| Self(key))
    }

    /// It only finds an issuer. Trust rests on whole keys and on signatures.
    pub(crate) fn id(self) -> impl AsRef<[u8]> {
        digest(&SHA1_FOR_LEGACY_USE_ONLY, self.0)
    }

    pub(crate) fn verify(self, message: &[u8], signature: &[u8]) -> Result<(), Refusal> {
        let checked = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, self.0).verify(message, signature);
        BadSignature.unless(checked.is_ok(), "its signature is wrong")
    }
}

impl<'a> Signed<'a> {
    /// Also gives the fields under the signature.
    pub(crate) fn open(der: &'a [u8]) -> Result<(Self, Fields<'a>), Refusal> {
        check_size(der)?;
        let mut envelope = Fields(der).last(SEQUENCE)?;
        let message = envelope.whole(SEQUENCE)?;
        envelope.algorithm(&[oid::SHA256_WITH_RSA])?;
        let (signature, bits) = envelope.bits()?;
        Malformed.unless(bits % 8 == 0, "its signature is not whole bytes")?;
        envelope.end()?;
        Ok((Self { message, signature }, Fields(message).last(SEQUENCE)?))
    }

    pub(crate) fn verify(self, key: Key) -> Result<(), Refusal> {
        key.verify(self.message, self.signature)
    }
}

impl<'a> Extensions<'a> {
    pub(crate) fn read(wrapped: Fields<'a>) -> Result<Self, Refusal> {
        let (mut list, mut found) = (wrapped.last(SEQUENCE)?, Vec::new());
        while !list.is_empty() {
            Oversized
                .unless(found.len() < MAX_EXTENSIONS, format_args!("over {MAX_EXTENSIONS} extensions"))?;
            let mut extension = list.enter(SEQUENCE)?;
            let id = extension.value(OID)?;
            Malformed.unless(found.iter().all(|&(other, _, _)| other != id), "it has an extension twice")?;
            let critical = extension.has(BOOLEAN) && extension.decode(BOOLEAN)?;
            found.push((id, critical, extension.last(OCTETS)?));
        }
        Ok(Self(found))
    }

    pub(crate) fn take(&mut self, id: &[u8]) -> Option<Fields<'a>> {
        let index = self.0.iter().position(|extension| extension.0 == id)?;
        Some(self.0.swap_remove(index).2)
    }

    pub(crate) fn need(&mut self, id: &[u8], name: &str) -> Result<Fields<'a>, Refusal> {
        self.take(id).ok_or_else(|| Malformed.because(format_args!("it has no {name}")))
    }

    pub(crate) fn issuer_id(&mut self) -> Result<Option<&'a [u8]>, Refusal> {
        self.take(oid::AUTHORITY_KEY_ID).map(|id| Ok(id.last(SEQUENCE)?.last(KEY_ID)?.0)).transpose()
    }

    /// Refuses a critical extension that nothing has taken.
    pub(crate) fn end(self) -> Result<(), Refusal> {
        Malformed.unless(self.0.iter().all(|extension| !extension.1), "it has an unknown critical extension")
    }
}

pub(crate) fn check_size(file: &[u8]) -> Result<(), Refusal> {
    Oversized.unless(file.len() <= MAX_FILE_BYTES, format_args!("it is over {} MiB", MAX_FILE_BYTES >> 20))
}
