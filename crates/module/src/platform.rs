//! The TPM that speaks for a module.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weir_attest::tpm::{Credential, Identity, Pcrs, Quote, Tpm};
use weir_attest::{Base64, Claim, Error, Hex, Role, sha256};

use crate::Kind;

/// What comes before the key in an X25519 SubjectPublicKeyInfo (RFC 8410).
const X25519_INFO: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x6e\x03\x21\x00";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    pub tpm: PathBuf,
    pub pcrs: Pcrs,
    pub tenant: Hex,
    /// Another number gives another attestation key for the same tenant.
    pub identity: u32,
    pub kind: Kind,
}

/// A quote that binds a module's key to a verifier's cookie. It has no event log, which would tell more of the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub key: [u8; 32],
    pub quote: Quote,
}

/// What a module's quote says.
pub fn claim(tenant: &[u8], kind: Kind, cookie: &[u8], key: &[u8; 32]) -> Claim {
    let nonce = sha256(&[b"weir-module-1\0", &sha256(&[tenant]), kind.name().as_bytes(), &[0], cookie]);
    Claim { role: Role::Agent, nonce: nonce.into(), key: Base64([X25519_INFO, key].concat()) }
}

impl Platform {
    pub(crate) fn identity(&self) -> Result<Identity, Error> {
        self.open()?.identity(&self.label())
    }

    pub(crate) fn activate(&self, credential: &Credential) -> Result<Hex, Error> {
        self.open()?.activate(&self.label(), credential).map(Hex)
    }

    pub(crate) fn prove(&self, cookie: &[u8], key: [u8; 32]) -> Result<Proof, Error> {
        let digest = claim(&self.tenant, self.kind, cookie, &key).digest();
        Ok(Proof { key, quote: self.open()?.quote(&self.label(), self.pcrs, &digest)? })
    }

    pub(crate) fn open(&self) -> Result<Tpm, Error> {
        Tpm::open(&self.tpm)
    }

    fn label(&self) -> String {
        format!("tenant {} {}", self.tenant, self.identity)
    }
}
