//! Imitations of hardware and its vendors. Their keys are ordinary ones, so they can sign whatever a test needs.

pub(crate) mod amd;
pub(crate) mod chip;
pub(crate) mod intel;
pub(crate) mod plain;

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DnType, IsCa, Issuer, KeyIdMethod,
    KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, RevokedCertParams,
};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use weir_attest::Roots;

use crate::rig::{DAY, sha256};

/// 2030-01-01. Revocation lists hold for 30 days from then.
pub(crate) const NOW: u64 = 1_893_456_000;

/// A key and its certificate.
pub(crate) struct Party {
    pub(crate) key: KeyPair,
    pub(crate) pem: String,
    fields: CertificateParams,
}

pub(crate) fn fields(name: &str) -> CertificateParams {
    let mut fields = CertificateParams::default();
    fields.distinguished_name.push(DnType::CommonName, name);
    fields.serial_number = Some(sha256(name.as_bytes())[..8].to_vec().into());

    fields
}

pub(crate) fn authority(name: &str) -> CertificateParams {
    let mut fields = fields(name);
    fields.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fields
}

impl Party {
    pub(crate) fn root(name: &str) -> Self {
        let (key, fields) = (KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap(), authority(name));
        Self { pem: fields.self_signed(&key).unwrap().pem(), key, fields }
    }

    pub(crate) fn roots(&self) -> Roots {
        Roots::parse(self.pem.as_bytes()).unwrap()
    }

    pub(crate) fn issue(&self, fields: CertificateParams) -> Self {
        self.issue_to(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap(), fields)
    }

    pub(crate) fn issue_to(&self, key: KeyPair, fields: CertificateParams) -> Self {
        Self { pem: self.certify(&key, &fields).pem(), key, fields }
    }

    pub(crate) fn certify(&self, key: &impl PublicKeyData, fields: &CertificateParams) -> rcgen::Certificate {
        fields.signed_by(key, &Issuer::from_params(&self.fields, &self.key)).unwrap()
    }

    pub(crate) fn revocation_list(&self, revoked: &[&Self]) -> Vec<u8> {
        let today = rcgen::date_time_ymd(2030, 1, 1);
        let entry = |party: &&Self| RevokedCertParams {
            serial_number: party.fields.serial_number.clone().unwrap(),
            revocation_time: today,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: today,
            next_update: today + Duration::from_secs(30 * DAY),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&Issuer::from_params(&self.fields, &self.key)).unwrap().der().to_vec()
    }

    /// `r` and `s` at full width.
    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        let is_p256 = self.key.der_bytes().len() == 65;
        let algorithm =
            if is_p256 { &ECDSA_P256_SHA256_FIXED_SIGNING } else { &ECDSA_P384_SHA384_FIXED_SIGNING };
        let key =
            EcdsaKeyPair::from_pkcs8(algorithm, self.key.serialized_der(), &SystemRandom::new()).unwrap();
        key.sign(&SystemRandom::new(), message).unwrap().as_ref().into()
    }
}

pub(crate) fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}
