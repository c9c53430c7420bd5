use rcgen::{CustomExtension, KeyPair, PKCS_ECDSA_P384_SHA384};
use weir_attest::Policy;

use super::{Party, authority, fields, put};
use crate::rig::lenient;

const CHIP: [u8; 8] = [7; 8];

/// A chip with bootloader 3, TEE 1, firmware 8 and microcode 115, and on Turin FMC 2.
pub(crate) struct Amd {
    pub(crate) root: Party,
    pub(crate) signer: Party,
    pub(crate) vcek: Party,
    versions: [u8; 8],
}

impl Amd {
    pub(crate) fn milan() -> Self {
        Self::new(&[], [3, 1, 0, 0, 0, 0, 8, 115])
    }

    pub(crate) fn turin() -> Self {
        Self::new(&[(9, 2)], [2, 3, 1, 8, 0, 0, 0, 115])
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy { amd: self.root.roots(), ..lenient() }
    }

    pub(crate) fn chain(&self) -> Vec<u8> {
        [&*self.vcek.pem, &self.signer.pem].concat().into()
    }

    pub(crate) fn report(&self, data: &[u8], change: impl FnOnce(&mut [u8])) -> Vec<u8> {
        let mut report = vec![0; 0x4a0];
        (report[0], report[0x0a], report[0x34]) = (3, 3, 1);
        let parts: [(_, &[u8]); _] = [
            (0x50, data),
            (0x90, &[0xaa; 48]),
            (0x180, &self.versions),
            (0x1a0, &CHIP),
            (0x1f0, &self.versions),
        ];
        parts.into_iter().for_each(|(at, value)| put(&mut report, at, value));
        report[0x188] = if self.versions[6] == 0 { 0x1a } else { 0x19 };
        change(&mut report);
        let mut signature = self.vcek.sign(&report[..0x2a0]);
        signature.reverse();
        put(&mut report, 0x2a0, &signature[48..]);
        put(&mut report, 0x2e8, &signature[..48]);
        report
    }

    fn new(more_parts: &[(u64, u8)], versions: [u8; 8]) -> Self {
        let root = Party::root("ARK");
        let (signer, mut vcek) = (root.issue(authority("ASK")), fields("VCEK"));
        for &(id, version) in [(1, 3), (2, 1), (3, 8), (8, 115)].iter().chain(more_parts) {
            let id = [1, 3, 6, 1, 4, 1, 3704, 1, 3, id];
            vcek.custom_extensions.push(CustomExtension::from_oid_content(&id, vec![2, 1, version]));
        }
        vcek.custom_extensions
            .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 3704, 1, 4], CHIP.into()));
        let vcek = signer.issue_to(KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap(), vcek);
        Self { root, signer, vcek, versions }
    }
}
