use rcgen::{ExtendedKeyUsagePurpose, PublicKeyData, SanType};
use weir_attest::files::Version;
use weir_attest::tpm::{EventLog, Pcrs, Quote};
use weir_attest::{Base64, Claim, Evidence, Hex, Policy, Report};

use super::{Party, fields};
use crate::rig::{lenient, sha256};

/// A hardware TPM whose attestation key an authority has certified.
pub(crate) struct Chip {
    pub(crate) authority: Party,
    pub(crate) key: Party,
}

impl Chip {
    pub(crate) const ID: [u8; 32] = [9; 32];

    pub(crate) fn new() -> Self {
        let (authority, mut key) =
            (Party::root("Authority"), fields("Weir attestation key in a hardware TPM"));
        key.extended_key_usages.push(ExtendedKeyUsagePurpose::Other(vec![2, 23, 133, 8, 3]));
        key.subject_alt_names
            .push(SanType::URI(format!("urn:weir:tpm:{}", Hex(Self::ID.into())).try_into().unwrap()));
        Self { key: authority.issue(key), authority }
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy { tpm_authorities: self.authority.roots(), ..lenient() }
    }

    /// Quotes the usual PCRs of a machine that did what the log says.
    pub(crate) fn evidence(&self, claim: &Claim, log: &[u8]) -> Evidence {
        self.evidence_of(Pcrs::USUAL, claim, log)
    }

    pub(crate) fn evidence_of(&self, quoted: Pcrs, claim: &Claim, log: &[u8]) -> Evidence {
        let mut pcrs = EventLog::parse(log).unwrap().replay();
        pcrs = quoted.iter().map(|pcr| (pcr, pcrs.remove(&pcr).unwrap_or(Hex(vec![0; 32])))).collect();
        let values: Vec<_> = pcrs.values().flat_map(|value| value.to_vec()).collect();
        let selected = quoted.iter().map(|pcr| 1 << pcr).sum::<u32>().to_le_bytes();
        let (clock, firmware) = ([0; 17], [0, 7, 0, 85, 0, 0, 0, 0]);
        let head = [&b"\xffTCG\x80\x18\0\0\0\x20"[..], &claim.digest(), &clock, &firmware].concat();
        let message =
            [&head[..], b"\0\0\0\x01\0\x0b\x03", &selected[..3], b"\0\x20", &sha256(&values)].concat();
        let signed = self.key.sign(&message);
        let quote = Quote {
            signature: Base64([b"\0\x18\0\x0b\0\x20", &signed[..32], b"\0\x20", &signed[32..]].concat()),
            message: Base64(message),
            attestation_key: Base64(self.key.key.subject_public_key_info()),
            pcrs,
            event_logs: vec![Base64(log.into())],
        };
        let collateral = vec![Base64(self.key.pem.clone().into())];
        Evidence { version: Version, claim: claim.clone(), report: Report::Tpm(quote), collateral }
    }
}

/// A log of the SHA-256 of each text.
pub(crate) fn log(events: &[(u32, &str)]) -> Vec<u8> {
    let header = b"\x21\0\0\0Spec ID Event03\0\0\0\0\0\0\x02\0\x02\x01\0\0\0\x0b\0\x20\0\0";
    let mut log = [&[0, 0, 0, 0, 3, 0, 0, 0][..], &[0; 20], header].concat();
    for (pcr, text) in events {
        log.extend(
            [&pcr.to_le_bytes()[..], b"\x0d\0\0\0\x01\0\0\0\x0b\0", &sha256(text.as_bytes()), &[0; 4]]
                .concat(),
        );
    }
    log
}

pub(crate) fn quote_of(evidence: &mut Evidence) -> &mut Quote {
    let Report::Tpm(quote) = &mut evidence.report else { panic!("not a TPM's evidence") };
    quote
}
