//! Revocation lists (RFC 6487, section 5).

use crate::Reason::{BadSignature, Incomplete, Malformed, NotYetValid, Revoked, StaleCrl};
use crate::asn1::{SEQUENCE, tagged};
use crate::certificate::Certificate;
use crate::refusal::date;
use crate::signed::{Extensions, Signed};
use crate::{Refusal, oid};

pub(crate) struct Crl<'a> {
    pub(crate) next_update: u64,
    signed: Signed<'a>,
    issuer_name: &'a [u8],
    issuer_id: &'a [u8],
    this_update: u64,
    number: &'a [u8],
    serials: Vec<&'a [u8]>,
}

impl<'a> Crl<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Result<Self, Refusal> {
        let (signed, mut fields) = Signed::open(der)?;
        fields.version(1)?;
        fields.algorithm(&[oid::SHA256_WITH_RSA])?;
        let issuer_name = fields.value(SEQUENCE)?;
        let (this_update, next_update) = (fields.unix_time()?, fields.unix_time()?);
        let mut serials = Vec::new();
        if let Some(mut entries) = fields.optional(SEQUENCE)? {
            while !entries.is_empty() {
                serials.push(entries.enter(SEQUENCE)?.unsigned()?);
            }
        }
        let mut extensions = Extensions::read(fields.last(tagged(0))?)?;
        let issuer_id =
            extensions.issuer_id()?.ok_or_else(|| Malformed.because("it names no issuer's key"))?;
        let number = extensions.need(oid::CRL_NUMBER, "number")?.unsigned()?;
        extensions.end()?;
        Ok(Self { next_update, signed, issuer_name, issuer_id, this_update, number, serials })
    }

    /// The latest of those that the issuer really signed.
    pub(crate) fn newest<'c>(crls: &'c [Self], issuer: &Certificate) -> Result<&'c Self, Refusal> {
        let named =
            || crls.iter().filter(|crl| (crl.issuer_id, crl.issuer_name) == (issuer.key_id, issuer.subject));
        Incomplete
            .unless(named().next().is_some(), format_args!("{issuer}: its revocation list is missing"))?;
        named()
            .filter(|crl| crl.signed.verify(issuer.key).is_ok())
            .max_by_key(|crl| (crl.this_update, crl.number.len(), crl.number))
            .ok_or_else(|| BadSignature.because("its revocation list has a wrong signature").of(issuer))
    }

    pub(crate) fn check(&self, issuer: &Certificate, subject: &Certificate, now: u64) -> Result<(), Refusal> {
        Revoked.unless(
            !self.serials.contains(&subject.serial),
            format_args!("{subject}: its issuer revoked it"),
        )?;
        let (from, until) = (date(self.this_update), date(self.next_update));
        let list = format_args!("{issuer}: its revocation list");
        StaleCrl.unless(now <= self.next_update, format_args!("{list} was to be replaced by {until}"))?;
        NotYetValid.unless(now >= self.this_update, format_args!("{list} is valid from {from}"))
    }
}
