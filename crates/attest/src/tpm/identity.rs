//! Which TPM an attestation key claims to be in, and whether that TPM is genuine.

use serde::{Deserialize, Serialize};
use webpki::KeyUsage;

use super::Credential;
use super::public::Public;
use crate::bytes::sha256;
use crate::files::Version;
use crate::key::PublicKey;
use crate::x509::{ALTERNATIVE_NAME, Certificate, Trust};
use crate::{Base64, Context, Hex, Policy, Reason, Refusal};

const MAX_CERTIFICATES: usize = 8;
/// 2.23.133.8.1
const ENDORSEMENT_USAGE: KeyUsage = KeyUsage::required_if_present(&[0x67, 0x81, 0x05, 0x08, 0x01]);

/// It identifies the machine for good, so show it only to whoever must judge the TPM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub version: Version,
    /// In DER: the endorsement certificate, and then any intermediates.
    pub certificates: Vec<Base64>,
    /// A TPMT_PUBLIC.
    pub attestation_key: Base64,
}

/// A genuine TPM and a fit attestation key. That the key is in that TPM is known only once a credential was opened.
#[derive(Clone, Debug)]
pub struct Endorsed {
    pub(super) is_hardware: bool,
    /// Whether the policy's entries name this TPM, if they name any.
    pub(super) is_listed: Option<bool>,
    pub(super) key: PublicKey,
    name: Vec<u8>,
    endorsement: PublicKey,
}

impl Identity {
    /// Intermediates may come with the identity, or from the context's collateral.
    pub fn check(&self, policy: &Policy, context: &Context) -> Result<Endorsed, Refusal> {
        let count = self.certificates.len();
        Reason::Oversized
            .unless(count <= MAX_CERTIFICATES, format_args!("over {MAX_CERTIFICATES} certificates"))?;
        let chain: Vec<_> =
            self.certificates.iter().map(|der| Certificate::parse(der)).collect::<Result<_, _>>()?;
        let [certificate, intermediates @ ..] = &chain[..] else {
            return Err(Reason::Malformed.because("there is no endorsement certificate"));
        };
        let (intermediates, now) =
            (&[intermediates, &context.collateral.certificates].concat()[..], context.now);
        let under = |roots| {
            let usage = ENDORSEMENT_USAGE;
            let trust = Trust { roots, intermediates, revocation_lists: &[], needs_lists: false, usage, now };
            certificate.verify("the endorsement certificate", &trust)
        };
        let is_hardware = match under(&policy.tpm_simulators.0) {
            Ok(()) => false,
            Err(first) => {
                under(&policy.tpm_vendors.0)
                    .map_err(|second| if second.reason == Reason::UnknownRoot { first } else { second })?;
                !is_of_swtpm(certificate)
            }
        };
        let public = Public::parse(&self.attestation_key)?;
        public.check_attests()?;
        let endorsement = certificate.public_key()?;
        let mut listed = policy.allowed.iter().flat_map(|entry| &entry.tpm_ids).peekable();
        let own = id_of(&endorsement);
        let is_listed = listed.peek().is_some().then(|| listed.any(|id| *id == own));
        Ok(Endorsed { is_hardware, is_listed, key: public.key, name: public.name, endorsement })
    }
}

impl Endorsed {
    pub fn is_hardware(&self) -> bool {
        self.is_hardware
    }

    /// The SHA-256 of the endorsement key, which is the same for all of a TPM's attestation keys.
    pub fn tpm_id(&self) -> Hex {
        id_of(&self.endorsement)
    }

    /// A DER SubjectPublicKeyInfo.
    pub fn attestation_key(&self) -> Base64 {
        Base64(self.key.info())
    }

    /// Refuses a TPM that the policy leaves out, if that names any.
    pub fn check_listed(&self) -> Result<(), Refusal> {
        Reason::UnknownTpm
            .unless(self.is_listed != Some(false), format_args!("the TPM {} is not listed", self.tpm_id()))
    }

    pub fn wrap(&self, secret: &[u8; 32]) -> Result<Credential, Refusal> {
        Credential::make(&self.endorsement, &self.name, secret)
    }
}

fn id_of(endorsement: &PublicKey) -> Hex {
    Hex(sha256(&[&endorsement.info()]).into())
}

/// So that swtpm's root among the vendors' does no harm.
fn is_of_swtpm(certificate: &Certificate) -> bool {
    let model = certificate.extension(ALTERNATIVE_NAME).unwrap_or_default();
    model.windows(5).any(|word| word == b"swtpm") || certificate.issuer.contains("swtpm")
}
