//! Checklists (RFC 9323) in their envelope of CMS (RFC 6488).

use std::collections::HashSet;

use ring::digest::{SHA256, digest};

use crate::Reason::{BadSignature, Malformed};
use crate::asn1::{Fields, IA5_STRING, INTEGER, KEY_ID, OCTETS, OID, SEQUENCE, SET, tagged};
use crate::certificate::{Certificate, Role};
use crate::resources::Claim;
use crate::signed::check_size;
use crate::{Refusal, Resources, oid};

/// What a checklist says. Only [`Proof::verify`](crate::Proof::verify) tells whether it is true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checklist {
    pub resources: Resources,
    pub files: Vec<ListedFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedFile {
    /// Letters, digits, `.`, `_` and `-`.
    pub name: Option<String>,
    pub sha256: [u8; 32],
}

pub(crate) struct Envelope<'a> {
    pub(crate) checklist: Checklist,
    pub(crate) signer: Certificate<'a>,
    content: &'a [u8],
    content_digest: &'a [u8],
    attributes: &'a [u8],
    signature: &'a [u8],
}

impl Checklist {
    pub fn parse(der: &[u8]) -> Result<Self, Refusal> {
        Envelope::parse(der).map(|envelope| envelope.checklist)
    }

    pub fn lists(&self, sha256: &[u8; 32]) -> bool {
        self.files.iter().any(|file| file.sha256 == *sha256)
    }

    fn read(content: &[u8]) -> Result<Self, Refusal> {
        let mut fields = Fields(content).last(SEQUENCE)?;
        // DER leaves out the default, which is the only version.
        Malformed.unless(!fields.has(tagged(0)), "its version is unknown")?;
        let mut block = fields.enter(SEQUENCE)?;
        let (as_numbers, addresses) = (block.optional(tagged(0))?, block.optional(tagged(1))?);
        block.end()?;
        let resources = Claim::read(addresses, as_numbers)?.explicit()?;
        fields.algorithm(&[oid::SHA256])?;
        Ok(Self { resources, files: read_files(fields.last(SEQUENCE)?)? })
    }
}

impl<'a> Envelope<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Result<Self, Refusal> {
        Self::read(der).map_err(|refusal| refusal.of("the checklist"))
    }

    pub(crate) fn check_signature(&self) -> Result<(), Refusal> {
        let intact = digest(&SHA256, self.content).as_ref() == self.content_digest;
        BadSignature.unless(intact, "the checklist: its content is not what was signed")?;
        // The attributes are signed as a SET, and stored under another tag.
        let message = [&[SET], &self.attributes[1..]].concat();
        self.signer.key.verify(&message, self.signature).map_err(|refusal| refusal.of("the checklist"))
    }

    fn read(der: &'a [u8]) -> Result<Self, Refusal> {
        check_size(der)?;
        let mut outer = Fields(der).last(SEQUENCE)?;
        Malformed.unless(outer.value(OID)? == oid::SIGNED_DATA, "it is not CMS signed data")?;
        let mut data = outer.last(tagged(0))?.last(SEQUENCE)?;
        data.version(3)?;
        let mut digests = data.enter(SET)?;
        digests.algorithm(&[oid::SHA256])?;
        digests.end()?;

        let mut wrapped = data.enter(SEQUENCE)?;
        Malformed.unless(wrapped.value(OID)? == oid::CHECKLIST, "it is another kind of signed object")?;
        let content = wrapped.last(tagged(0))?.last(OCTETS)?.0;
        let signer = Certificate::parse(data.value(tagged(0))?, Role::Signer)
            .and_then(|signer| signer.claim.explicit().map(|_| signer))
            .map_err(|refusal| refusal.of("its certificate"))?;

        let mut info = data.last(SET)?.last(SEQUENCE)?;
        info.version(3)?;
        Malformed.unless(info.value(KEY_ID)? == signer.key_id, "its signer is not its certificate")?;
        info.algorithm(&[oid::SHA256])?;
        let attributes = info.whole(tagged(0))?;
        let content_digest = read_attributes(Fields(attributes).last(tagged(0))?)?;
        info.algorithm(&[oid::RSA, oid::SHA256_WITH_RSA])?;
        let signature = info.last(OCTETS)?.0;
        let checklist = Checklist::read(content)?;
        Ok(Self { checklist, signer, content, content_digest, attributes, signature })
    }
}

/// Gives the digest of the content.
fn read_attributes(mut list: Fields<'_>) -> Result<&[u8], Refusal> {
    let (mut seen, mut content_type, mut content_digest) = (HashSet::new(), None, None);
    while !list.is_empty() {
        let mut attribute = list.enter(SEQUENCE)?;
        let (id, mut values) = (attribute.value(OID)?, attribute.last(SET)?);
        Malformed.unless(seen.insert(id), "it has a signed attribute twice")?;
        match id {
            oid::CONTENT_TYPE => content_type = Some(values.value(OID)?),
            oid::MESSAGE_DIGEST => content_digest = Some(values.value(OCTETS)?),
            oid::SIGNING_TIME => values.unix_time().map(drop)?,
            oid::BINARY_SIGNING_TIME => values.value(INTEGER).map(drop)?,
            _ => return Err(Malformed.because("it has a signed attribute that RFC 6488 does not allow")),
        }
        values.end()?;
    }
    Malformed.unless(content_type == Some(oid::CHECKLIST), "it was not signed as a checklist")?;
    content_digest.ok_or_else(|| Malformed.because("its signature does not cover its content"))
}

fn read_files(mut list: Fields) -> Result<Vec<ListedFile>, Refusal> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    while !list.is_empty() {
        let mut entry = list.enter(SEQUENCE)?;
        let (name, hash) = (entry.optional(IA5_STRING)?.map(|name| name.0), entry.last(OCTETS)?.0);
        let is_portable = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let has_portable_name = name.unwrap_or_default().iter().all(is_portable);
        Malformed
            .unless(has_portable_name, "a file's name has more than letters, digits, `.`, `_` and `-`")?;
        Malformed.unless(seen.insert(name.ok_or(hash)), "it lists a file twice")?;
        files.push(ListedFile {
            name: name.map(|name| String::from_utf8_lossy(name).into()),
            sha256: hash.try_into().map_err(|_| Malformed.because("a file's hash is not 32 bytes"))?,
        });
    }
    Malformed.unless(!files.is_empty(), "it lists no file").map(|()| files)
}
