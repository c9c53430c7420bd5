//! Validates a checklist up to a trust anchor. It does no I/O, and is given the time.

use weir_wire::Prefix;

use crate::Reason::{Incomplete, Malformed, Oversized, Revoked, UnknownAnchor};
use crate::anchor::check_root;
use crate::certificate::{Certificate, Issuer, Role};
use crate::checklist::Envelope;
use crate::crl::Crl;
use crate::{Checklist, Refusal, Resources, TrustAnchor};

/// For a checklist, a certificate, a revocation list or a trust anchor.
pub const MAX_FILE_BYTES: usize = 4 << 20;
pub const MAX_PROOF_BYTES: usize = 16 << 20;
/// Above the checklist's own, and with the trust anchor's.
pub const MAX_CERTIFICATES: usize = 12;
/// Room for two of each issuer.
pub const MAX_CRLS: usize = 2 * MAX_CERTIFICATES;

/// A checklist and what is needed to validate it, all in DER and in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proof {
    pub checklist: Vec<u8>,
    pub certificates: Vec<Vec<u8>>,
    pub crls: Vec<Vec<u8>>,
}

/// What a valid proof shows: the holder of these resources vouches for these files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The earliest expiry of a certificate on the path, in Unix time.
    pub valid_until: u64,
    checklist: Checklist,
}

impl Holding {
    pub fn covers(&self, prefix: &Prefix) -> bool {
        self.checklist.resources.covers(prefix)
    }

    pub fn lists(&self, sha256: &[u8; 32]) -> bool {
        self.checklist.lists(sha256)
    }

    /// Those that the checklist names, which may be fewer than its signer holds.
    pub fn resources(&self) -> &Resources {
        &self.checklist.resources
    }
}

impl Proof {
    pub fn verify(&self, anchors: &[TrustAnchor], now_unix: u64) -> Result<Holding, Refusal> {
        self.verify_with(anchors, now_unix, |_| None)
    }

    /// `cached` gives the verifier's own copy of an issuer's list. No fault of a list hides an expiry or a revocation,
    /// since only those two end a contract.
    pub(crate) fn verify_with(
        &self,
        anchors: &[TrustAnchor],
        now_unix: u64,
        cached: impl Fn(Issuer) -> Option<Result<Vec<u8>, Refusal>>,
    ) -> Result<Holding, Refusal> {
        self.check_size()?;
        let envelope = Envelope::parse(&self.checklist)?;
        envelope.check_signature()?;
        envelope.signer.check_time(now_unix)?;

        let pinned = anchors.iter().filter_map(|anchor| anchor.certificate.as_ref());
        let authority = |der| Certificate::parse(der, Role::Authority);
        let mut authorities = parse_each("trust anchor", pinned, authority)?;
        authorities.extend(parse_each("certificate", &self.certificates, authority)?);

        let path = path_from_anchor(&envelope.signer, &authorities, anchors)?;
        let copies = Vec::from_iter(path[1..].iter().filter_map(|subject| cached(subject.issuer?)));
        let (mut crls, mut faults) = (parse_each("revocation list", &self.crls, Crl::parse)?, Vec::new());
        for copy in &copies {
            match copy.as_deref().map_err(Refusal::clone).and_then(Crl::parse) {
                Ok(crl) => crls.push(crl),
                Err(refusal) => faults.push(refusal.of("a revocation list in the cache")),
            }
        }

        path[0].check_time(now_unix)?;
        let mut held = path[0].claim.explicit()?;
        let mut valid_until = path[0].not_after;
        for &[issuer, subject] in path.array_windows() {
            subject.signed.verify(issuer.key).map_err(|refusal| refusal.of(subject))?;
            subject.check_time(now_unix)?;
            match Crl::newest(&crls, issuer).and_then(|crl| crl.check(issuer, subject, now_unix)) {
                Err(refusal) if refusal.reason == Revoked => return Err(refusal),
                checked => faults.extend(checked.err()),
            }
            held = subject.claim.below(&held).map_err(|refusal| refusal.of(subject))?;
            valid_until = valid_until.min(subject.not_after);
        }
        envelope.checklist.resources.check_within(&held).map_err(|refusal| refusal.of("the checklist"))?;
        faults.into_iter().next().map_or(Ok(Holding { valid_until, checklist: envelope.checklist }), Err)
    }

    pub(crate) fn check_size(&self) -> Result<(), Refusal> {
        let bytes = self.certificates.iter().chain(&self.crls).chain([&self.checklist]).map(Vec::len).sum();
        let limits = [
            (self.certificates.len(), MAX_CERTIFICATES, "certificates"),
            (self.crls.len(), MAX_CRLS, "revocation lists"),
            (bytes, MAX_PROOF_BYTES, "bytes"),
        ];
        limits.into_iter().try_for_each(|(count, limit, unit)| {
            Oversized.unless(count <= limit, format_args!("the proof has over {limit} {unit}"))
        })
    }
}

fn parse_each<'a, T>(
    kind: &str,
    files: impl IntoIterator<Item = &'a Vec<u8>>,
    parse: impl Fn(&'a [u8]) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let numbered = (1..).zip(files);
    numbered.map(|(n, der)| parse(der).map_err(|refusal| refusal.of(format_args!("{kind} {n}")))).collect()
}

/// Links certificates by their names and keys, and checks only the first, which is the anchor's.
fn path_from_anchor<'c, 'a>(
    signer: &'c Certificate<'a>,
    authorities: &'c [Certificate<'a>],
    anchors: &[TrustAnchor],
) -> Result<Vec<&'c Certificate<'a>>, Refusal> {
    let (mut path, mut top) = (vec![signer], signer);
    for _ in 0..MAX_CERTIFICATES {
        let Some(wanted) = top.issuer else {
            return Err(UnknownAnchor.because(format_args!("the path ends at {top}, which is not trusted")));
        };
        let issuer = authorities.iter().find(|authority| authority.key_id == wanted.key_id);
        let issuer = issuer.ok_or_else(|| Incomplete.because("its issuer is missing").of(top))?;
        Malformed
            .unless(issuer.subject == wanted.name, format_args!("{top}: its issuer has another name"))?;
        path.insert(0, issuer);
        if anchors.iter().any(|anchor| anchor.key == issuer.key.0) {
            return check_root(issuer).map(|()| path);
        }
        top = issuer;
    }
    Err(UnknownAnchor.because(format_args!("no trust anchor is within {MAX_CERTIFICATES} issuers")))
}
