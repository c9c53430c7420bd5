//! Whether a contract's key speaks for its prefixes.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_attest::{Base64, public_pem, sha256};
use weir_rpki::TrustAnchor;

use crate::{Contract, Reason, Refusal};

/// Whom a gate, a neighbour or a third party takes for the tenant.
#[derive(Clone, PartialEq)]
pub enum Holders {
    Pinned(Base64),
    /// The cache may have newer revocation lists than a proof.
    Rpki {
        anchors: Arc<[TrustAnchor]>,
        cache: Option<PathBuf>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    checklist: Base64,
    certificates: Vec<Base64>,
    crls: Vec<Base64>,
}

impl Holders {
    /// Times are seconds since 1970. Revocation lists need only have been current when the gate `accepted` the
    /// contract, so that a stalled repository does not end a tenant's protection.
    pub fn check(&self, contract: &Contract, now: u64, accepted: u64) -> Result<(), Refusal> {
        let scope = &contract.terms.scope;
        let (anchors, cache) = match self {
            Self::Pinned(key) => {
                return Reason::WrongKey
                    .unless(*key == scope.key, "the contract's key is not the pinned one");
            }
            Self::Rpki { anchors, cache } => (anchors, cache),
        };
        let none =
            || Reason::NoChecklist.because("the contract needs a `checklist` that proves its prefixes");
        let proof = weir_rpki::Proof::from(contract.offer.proof.clone().ok_or_else(none)?);
        let verified = match cache {
            Some(cache) => proof.verify_beside(cache, anchors, now),
            None => proof.verify(anchors, now),
        };
        let holding = match verified.map_err(Refusal::from) {
            Err(Refusal { reason: Reason::StaleCrl, .. }) if accepted < now => {
                proof.verify(anchors, accepted)?
            }
            outcome => outcome?,
        };
        Reason::ExpiredChecklist.unless(now <= holding.valid_until, "a certificate has expired")?;
        let forms = [public_pem(&scope.key).into_bytes(), scope.key.to_vec()];
        let is_listed = forms.iter().any(|file| holding.lists(&sha256(&[file])));
        Reason::WrongKey.unless(is_listed, "the checklist does not list the file of the contract's key")?;
        scope.prefixes.iter().try_for_each(|prefix| {
            let detail = format_args!("the checklist does not prove {}", prefix.0);
            Reason::BeyondPrefixes.unless(holding.covers(&prefix.0), detail)
        })
    }
}

impl From<weir_rpki::Refusal> for Refusal {
    fn from(refusal: weir_rpki::Refusal) -> Self {
        match refusal.reason {
            weir_rpki::Reason::Expired => Reason::ExpiredChecklist.because(refusal.detail),
            weir_rpki::Reason::Revoked => Reason::RevokedChecklist.because(refusal.detail),
            weir_rpki::Reason::StaleCrl => Reason::StaleCrl.because(refusal.detail),
            _ => Reason::BadChecklist.because(refusal),
        }
    }
}

impl From<weir_rpki::Proof> for Proof {
    fn from(weir_rpki::Proof { checklist, certificates, crls }: weir_rpki::Proof) -> Self {
        let all = |files: Vec<_>| files.into_iter().map(Base64).collect();
        Self { checklist: Base64(checklist), certificates: all(certificates), crls: all(crls) }
    }
}

impl From<Proof> for weir_rpki::Proof {
    fn from(Proof { checklist, certificates, crls }: Proof) -> Self {
        let all = |files: Vec<Base64>| files.into_iter().map(|file| file.0).collect();
        Self { checklist: checklist.0, certificates: all(certificates), crls: all(crls) }
    }
}
