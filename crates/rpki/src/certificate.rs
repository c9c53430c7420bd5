//! Resource certificates (RFC 6487).

use std::fmt;

use crate::Reason::{Expired, Malformed, NotYetValid};
use crate::asn1::{BITS, BOOLEAN, Fields, OCTETS, OID, SEQUENCE, SET, URI, tagged};
use crate::refusal::date;
use crate::resources::Claim;
use crate::signed::{Extensions, Key, Signed};
use crate::{Refusal, oid};

pub(crate) const IS_AUTHORITY: &[u8] = &[SEQUENCE, 3, BOOLEAN, 1, 0xff];
pub(crate) const SIGNS_CERTIFICATES_AND_CRLS: &[u8] = &[BITS, 2, 1, 0x06];
pub(crate) const SIGNS_OBJECTS: &[u8] = &[BITS, 2, 7, 0x80];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Authority,
    /// The end entity that signs one checklist.
    Signer,
}

/// It prints as its place in a message.
pub(crate) struct Certificate<'a> {
    pub(crate) signed: Signed<'a>,
    pub(crate) serial: &'a [u8],
    pub(crate) subject: &'a [u8],
    pub(crate) key: Key<'a>,
    pub(crate) key_id: &'a [u8],
    pub(crate) not_after: u64,
    pub(crate) claim: Claim,
    /// `None` if it is its own issuer.
    pub(crate) issuer: Option<Issuer<'a>>,
    not_before: u64,
    role: Role,
}

#[derive(Clone, Copy)]
pub(crate) struct Issuer<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) key_id: &'a [u8],
    pub(crate) certificate_uri: &'a str,
    pub(crate) crl_uri: &'a str,
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8], role: Role) -> Result<Self, Refusal> {
        let (signed, mut fields) = Signed::open(der)?;
        fields.enter(tagged(0))?.version(2)?;
        let serial = fields.unsigned()?;
        fields.algorithm(&[oid::SHA256_WITH_RSA])?;
        let (issuer_name, mut validity) = (fields.value(SEQUENCE)?, fields.enter(SEQUENCE)?);
        let (not_before, not_after) = (validity.unix_time()?, validity.unix_time()?);
        let (subject, key) = (fields.value(SEQUENCE)?, Key::read(fields.enter(SEQUENCE)?)?);

        let mut extensions = Extensions::read(fields.last(tagged(3))?)?;
        check_role(&mut extensions, role)?;
        let key_id = extensions.need(oid::SUBJECT_KEY_ID, "key identifier")?.last(OCTETS)?.0;
        Malformed.unless(key_id == key.id().as_ref(), "its key identifier is not its key's")?;
        let claim = Claim::read(extensions.take(oid::ADDRESSES), extensions.take(oid::AS_NUMBERS))?;
        let issuer = match extensions.issuer_id()?.filter(|&id| id != key_id) {
            Some(key_id) => Some(Issuer {
                name: issuer_name,
                key_id,
                certificate_uri: issuer_uri(extensions.need(oid::AUTHORITY_ACCESS, "URI of its issuer")?)?,
                crl_uri: crl_uri(extensions.need(oid::CRL_POINTS, "URI of a revocation list")?)?,
            }),
            None if role == Role::Authority && issuer_name == subject => None,
            None => return Err(Malformed.because("it names no issuer's key")),
        };
        extensions.end()?;
        Ok(Self { signed, serial, subject, key, key_id, not_after, claim, issuer, not_before, role })
    }

    pub(crate) fn check_time(&self, now: u64) -> Result<(), Refusal> {
        let (from, until) = (date(self.not_before), date(self.not_after));
        Expired.unless(now <= self.not_after, format_args!("{self}: it expired at {until}"))?;
        NotYetValid.unless(now >= self.not_before, format_args!("{self}: it is valid from {from}"))
    }

    fn common_name(&self) -> Option<&[u8]> {
        let mut parts = Fields(self.subject);
        loop {
            let mut attribute = parts.enter(SET).ok()?.enter(SEQUENCE).ok()?;
            if attribute.value(OID).ok()? == oid::COMMON_NAME {
                let kind_of_string = *attribute.0.first()?;
                return attribute.value(kind_of_string).ok();
            }
        }
    }
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.role == Role::Signer {
            return f.write_str("the checklist's certificate");
        }
        let name = String::from_utf8_lossy(self.common_name().unwrap_or_default());
        write!(f, "the certificate {}", weir_text::quote(&name))
    }
}

fn check_role(extensions: &mut Extensions, role: Role) -> Result<(), Refusal> {
    let constraints = extensions.take(oid::BASIC_CONSTRAINTS).map(|value| value.0);
    let usage = extensions.need(oid::KEY_USAGE, "key usage")?.0;
    let is_published = extensions.take(oid::SUBJECT_ACCESS).is_some();
    if role == Role::Authority {
        let fits = constraints == Some(IS_AUTHORITY) && usage == SIGNS_CERTIFICATES_AND_CRLS && is_published;
        Malformed.unless(fits, "it is not the certificate of an RPKI authority")?;
    } else {
        Malformed.unless(constraints.is_none() && usage == SIGNS_OBJECTS, "it is not an end entity's")?;
        // RFC 9323, section 2. This keeps the key of a ROA or a manifest from signing a checklist.
        Malformed.unless(!is_published, "it has a Subject Information Access")?;
    }
    Malformed.unless(extensions.take(oid::EXTENDED_KEY_USAGE).is_none(), "it has an extended key usage")?;
    let mut policy = extensions.need(oid::POLICIES, "policy")?.last(SEQUENCE)?.last(SEQUENCE)?;
    Malformed.unless(policy.value(OID)? == oid::RPKI_POLICY, "its policy is not that of RFC 6484")
}

fn issuer_uri(extension: Fields<'_>) -> Result<&str, Refusal> {
    let mut list = extension.last(SEQUENCE)?;
    while !list.is_empty() {
        let mut access = list.enter(SEQUENCE)?;
        if access.value(OID)? == oid::CA_ISSUERS
            && let Some(uri) = rsync_uri(access)
        {
            return Ok(uri);
        }
    }
    Err(Malformed.because("it has no rsync URI of its issuer"))
}

fn crl_uri(extension: Fields<'_>) -> Result<&str, Refusal> {
    let names = extension.last(SEQUENCE)?.last(SEQUENCE)?.last(tagged(0))?.last(tagged(0))?;
    rsync_uri(names).ok_or_else(|| Malformed.because("it has no rsync URI of a revocation list"))
}

fn rsync_uri(mut names: Fields<'_>) -> Option<&str> {
    std::iter::from_fn(|| names.value(URI).ok())
        .filter_map(|uri| str::from_utf8(uri).ok())
        .find(|uri| uri.split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("rsync")))
}
