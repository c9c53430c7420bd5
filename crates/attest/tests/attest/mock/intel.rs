use rcgen::{CustomExtension, PublicKeyData};
use serde_json::{Value, json};
use weir_attest::{Hex, Kind, Policy};
use yasna::DERWriter;

use super::{Party, authority, fields, put};
use crate::rig::{lenient, sha256};

const EXTENSION: [u64; 7] = [1, 2, 840, 113741, 1, 13, 1];

/// A platform whose every version is 5, with documents that call 5 up to date and 4 out of date.
pub(crate) struct Intel {
    pub(crate) kind: Kind,
    pub(crate) root: Party,
    pub(crate) issuer: Party,
    pub(crate) pck: Party,
    pub(crate) rater: Party,
    pub(crate) platform_info: Value,
    pub(crate) quoter_info: Value,
    pub(crate) quoter: Vec<u8>,
    /// An enclave's report, or that of TDX 1.5.
    pub(crate) body: Vec<u8>,
}

impl Intel {
    pub(crate) fn new(kind: Kind) -> Self {
        let root = Party::root("Root");
        let (issuer, mut pck) = (root.issue(authority("Issuer")), fields("PCK"));
        pck.custom_extensions.push(CustomExtension::from_oid_content(&EXTENSION, platform_extension()));
        let (mut quoter, mut body) = (vec![0; 384], vec![0; if kind == Kind::Sgx { 384 } else { 648 }]);
        put(&mut quoter, 256, &[1, 0, 5, 0]);
        if kind == Kind::Tdx {
            body[123] = 0x10;
            for at in [0, 584] {
                put(&mut body, at, &[5; 16]);
                body[at + 1] = 1;
            }
        }
        let (platform_info, quoter_info) = documents(kind);
        let (pck, rater) = (issuer.issue(pck), root.issue(fields("Rater")));
        Self { kind, root, issuer, pck, rater, platform_info, quoter_info, quoter, body }
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy { intel: self.root.roots(), ..lenient() }
    }

    pub(crate) fn quote(&self, data: &[u8]) -> Vec<u8> {
        let is_sgx = self.kind == Kind::Sgx;
        let mut signed = vec![0; 48];
        put(&mut signed, 0, if is_sgx { &[3, 0, 2, 0, 0] } else { &[5, 0, 2, 0, 0x81] });
        put(&mut signed, 12, &"939a7233f79c4ca9940a0db3957f0607".parse::<Hex>().unwrap());
        let mut body = self.body.clone();
        put(&mut body, if is_sgx { 320 } else { 520 }, data);
        signed.extend(if is_sgx { body } else { typed(3, &body) });

        let (key, mut quoter) = (Party::root("Attestation key"), self.quoter.clone());
        let point = &key.key.der_bytes()[1..];
        put(&mut quoter, 320, &sha256(&[point, b"ab"].concat()));
        let chain = [&*self.pck.pem, &self.issuer.pem, &self.root.pem, "\0"].concat();
        let proof = [&quoter[..], &self.pck.sign(&quoter), b"\x02\0ab", &typed(5, chain.as_bytes())].concat();
        let proof = [key.sign(&signed), point.into(), if is_sgx { proof } else { typed(6, &proof) }].concat();
        [&signed[..], &(proof.len() as u32).to_le_bytes(), &proof].concat()
    }

    pub(crate) fn collateral(&self, revoked: &[&Party]) -> Value {
        let (platform, quoter) = (self.platform_info.to_string(), self.quoter_info.to_string());
        let chain = [&*self.rater.pem, &self.issuer.pem, &self.root.pem].concat();
        json!({
            "root_ca_crl": Hex(self.root.revocation_list(revoked)),
            "pck_crl": Hex(self.issuer.revocation_list(revoked)),
            "tcb_info": platform,
            "tcb_info_signature": Hex(self.rater.sign(platform.as_bytes())),
            "tcb_info_issuer_chain": chain,
            "qe_identity": quoter,
            "qe_identity_signature": Hex(self.rater.sign(quoter.as_bytes())),
            "qe_identity_issuer_chain": chain,
        })
    }
}

fn documents(kind: Kind) -> (Value, Value) {
    let levels = |tcb: fn(u8) -> Value| {
        json!([
            { "tcb": tcb(5), "tcbStatus": "UpToDate" },
            { "tcb": tcb(4), "tcbStatus": "OutOfDate", "advisoryIDs": ["SA-4"] },
        ])
    };
    let identity = |id, signer_bytes, attribute_bytes| {
        json!({
            "id": id,
            "mrsigner": "00".repeat(signer_bytes),
            "attributes": "00".repeat(attribute_bytes),
            "attributesMask": "ff".repeat(attribute_bytes),
            "tcbLevels": levels(|version| json!({ "isvsvn": version })),
        })
    };
    let mut platform = json!({
        "id": kind.name().to_uppercase(),
        "fmspc": "010101010101",
        "pceId": "0000",
        "tdxModuleIdentities": [identity("TDX_01", 48, 8)],
        "tcbLevels": levels(|version| {
            let components = vec![json!({ "svn": version }); 16];
            json!({ "sgxtcbcomponents": components, "pcesvn": version, "tdxtcbcomponents": components })
        }),
    });
    let mut quoter = identity(if kind == Kind::Sgx { "QE" } else { "TD_QE" }, 32, 16);
    quoter["isvprodid"] = 1.into();
    (quoter["miscselect"], quoter["miscselectMask"]) = ("00000000".into(), "ffffffff".into());
    for document in [&mut platform, &mut quoter] {
        (document["version"], document["tcbEvaluationDataNumber"]) = (3.into(), 17.into());
        document["issueDate"] = "2030-01-01T00:00:00Z".into();
        document["nextUpdate"] = "2030-01-11T00:00:00Z".into();
    }
    (platform, quoter)
}

fn platform_extension() -> Vec<u8> {
    fn pair(writer: DERWriter, arcs: &[u64], value: impl FnOnce(DERWriter)) {
        writer.write_sequence(|pair| {
            pair.next().write_oid(&[&EXTENSION, arcs].concat().into());
            value(pair.next());
        });
    }
    let versions = |list: DERWriter| {
        list.write_sequence(|list| {
            (1..=17).for_each(|arc| pair(list.next(), &[2, arc], |value| value.write_u8(5)))
        });
    };
    yasna::construct_der(|list| {
        list.write_sequence(|list| {
            pair(list.next(), &[2], versions);
            pair(list.next(), &[3], |value| value.write_bytes(&[0; 2]));
            pair(list.next(), &[4], |value| value.write_bytes(&[1; 6]));
        });
    })
}

fn typed(kind: u16, data: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &(data.len() as u32).to_le_bytes(), data].concat()
}
