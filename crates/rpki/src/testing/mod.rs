//! A private RPKI for tests: a trust anchor, an authority below it, and the signer of a checklist.
//!
//! Change its fields, then ask for its files. Resources are words in rising order, such as
//! `192.0.2.0/24 198.18.0.0-198.18.2.255 2001:db8::/32 AS64496`. The word `inherit` stands for each kind not named.

mod encode;

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};

use self::encode::{access, algorithm, bit_string, extension, field, integer, name, sequence, time};
use crate::asn1::{IA5_STRING, KEY_ID, OCTETS, OID, SET, URI, tagged};
use crate::certificate::{IS_AUTHORITY, SIGNS_CERTIFICATES_AND_CRLS, SIGNS_OBJECTS};
use crate::signed::Key;
use crate::{Proof, TrustAnchor, oid};

const DAY: u64 = 86_400;
const ANCHOR: usize = 0;
const AUTHORITY: usize = 1;
const SIGNER: usize = 2;
const NAMES: [&str; 3] = ["anchor", "authority", "signer"];
const CA_REPOSITORY: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x30\x05";
const MANIFEST: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x30\x0a";

#[derive(Clone, Debug)]
pub struct Rpki {
    pub anchor: Terms,
    pub authority: Terms,
    pub signer: Terms,
    /// What the checklist itself names.
    pub resources: String,
    /// The names and contents of the listed files. An empty name is left out.
    pub files: Vec<(String, Vec<u8>)>,
    /// The issue and the next update of both revocation lists.
    pub crls_valid: RangeInclusive<u64>,
    pub crl_number: u64,
    /// What every URI starts with.
    pub repository: String,
    /// Gives every party another key, so that the same names make an unrelated RPKI.
    pub other_keys: bool,
}

/// Of one certificate.
#[derive(Clone, Debug)]
pub struct Terms {
    pub resources: String,
    pub valid: RangeInclusive<u64>,
    pub revoked: bool,
    /// Critical extensions by the bytes of their identifiers, in place of any usual one. `None` only removes.
    pub extensions: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Rpki {
    /// A holder of `resources` lists one file. Certificates last a year from `now_unix`, and lists a day.
    pub fn new(resources: &str, file: &[u8], now_unix: u64) -> Self {
        let terms = |resources: &str| Terms {
            resources: resources.into(),
            valid: now_unix - DAY..=now_unix + 365 * DAY,
            revoked: false,
            extensions: Vec::new(),
        };
        Self {
            anchor: terms("0.0.0.0/0 ::/0 AS1-AS4294967295"),
            authority: terms(resources),
            signer: terms(resources),
            resources: resources.into(),
            files: vec![("tenant.pub".into(), file.into())],
            crls_valid: now_unix - DAY..=now_unix + DAY,
            crl_number: 1,
            repository: "rsync://rpki.invalid/repository".into(),
            other_keys: false,
        }
    }

    /// Writes `ta.tal`, `checklist.sig`, and `cache/` as rpki-client lays it out. It replaces earlier ones.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let cached = |uri: String| uri.replacen("rsync://", "cache/", 1);
        let files = [
            ("ta.tal".into(), self.tal().into_bytes()),
            ("checklist.sig".into(), self.checklist()),
            ("cache/ta/ta/anchor.cer".into(), self.certificate(ANCHOR)),
            (cached(self.certificate_uri(AUTHORITY)), self.certificate(AUTHORITY)),
            (cached(self.uri(ANCHOR, "list.crl")), self.crl(ANCHOR)),
            (cached(self.uri(AUTHORITY, "list.crl")), self.crl(AUTHORITY)),
        ];
        files.into_iter().try_for_each(|(path, bytes)| {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            // A daemon under test may be reading.
            let draft = path.with_extension("draft");
            fs::write(&draft, bytes).and_then(|()| fs::rename(draft, path))
        })
    }

    /// The authority's certificate and list come before the anchor's.
    pub fn proof(&self) -> Proof {
        Proof {
            checklist: self.checklist(),
            certificates: vec![self.certificate(AUTHORITY), self.certificate(ANCHOR)],
            crls: vec![self.crl(AUTHORITY), self.crl(ANCHOR)],
        }
    }

    pub fn trust_anchor(&self) -> TrustAnchor {
        TrustAnchor::parse(self.tal().as_bytes()).expect("a sound TAL")
    }

    pub fn tal(&self) -> String {
        let lines: Vec<_> =
            self.key_info(ANCHOR).chunks(48).map(|part| BASE64_STANDARD.encode(part)).collect();
        format!("{}\n\n{}\n", self.certificate_uri(ANCHOR), lines.join("\n"))
    }

    pub fn checklist(&self) -> Vec<u8> {
        let content = self.content();
        let attribute = |id, value: Vec<u8>| sequence(&[field(OID, id), field(SET, &value)]);
        let attributes = [
            attribute(oid::CONTENT_TYPE, field(OID, oid::CHECKLIST)),
            attribute(oid::SIGNING_TIME, time(*self.signer.valid.start())),
            attribute(oid::MESSAGE_DIGEST, field(OCTETS, digest(&SHA256, &content).as_ref())),
        ];
        let signer = sequence(&[
            integer(3),
            self.key_id(SIGNER, KEY_ID),
            algorithm(oid::SHA256),
            field(tagged(0), &attributes.concat()),
            algorithm(oid::RSA),
            field(OCTETS, &self.signature(SIGNER, &field(SET, &attributes.concat()))),
        ]);
        let data = sequence(&[
            integer(3),
            field(SET, &algorithm(oid::SHA256)),
            sequence(&[field(OID, oid::CHECKLIST), field(tagged(0), &field(OCTETS, &content))]),
            field(tagged(0), &self.certificate(SIGNER)),
            field(SET, &signer),
        ]);
        sequence(&[field(OID, oid::SIGNED_DATA), field(tagged(0), &data)])
    }

    fn content(&self) -> Vec<u8> {
        let wrap = |number, part: Option<Vec<u8>>| part.map_or(vec![], |part| field(tagged(number), &part));
        let block =
            [wrap(0, encode::as_numbers(&self.resources)), wrap(1, encode::addresses(&self.resources))];
        let files = self.files.iter().map(|(name, bytes)| {
            let name = if name.is_empty() { vec![] } else { field(IA5_STRING, name.as_bytes()) };
            sequence(&[name, field(OCTETS, digest(&SHA256, bytes).as_ref())])
        });
        sequence(&[sequence(&block), algorithm(oid::SHA256), sequence(&files.collect::<Vec<_>>())])
    }

    fn certificate(&self, party: usize) -> Vec<u8> {
        let (issuer, valid) = (party.saturating_sub(1), &self.terms(party).valid);
        let fields = [
            field(tagged(0), &integer(2)),
            serial(party),
            algorithm(oid::SHA256_WITH_RSA),
            name(NAMES[issuer]),
            sequence(&[time(*valid.start()), time(*valid.end())]),
            name(NAMES[party]),
            self.key_info(party),
            field(tagged(3), &self.extensions(party)),
        ];
        self.signed(issuer, &fields)
    }

    fn extensions(&self, party: usize) -> Vec<u8> {
        let terms = self.terms(party);
        let usage = if party == SIGNER { SIGNS_OBJECTS } else { SIGNS_CERTIFICATES_AND_CRLS };
        let mut all = vec![
            (oid::SUBJECT_KEY_ID, false, Some(self.key_id(party, OCTETS))),
            (oid::KEY_USAGE, true, Some(usage.into())),
            (oid::POLICIES, true, Some(sequence(&[sequence(&[field(OID, oid::RPKI_POLICY)])]))),
            (oid::ADDRESSES, true, encode::addresses(&terms.resources)),
            (oid::AS_NUMBERS, true, encode::as_numbers(&terms.resources)),
        ];
        if party != SIGNER {
            let places = [(CA_REPOSITORY, ""), (MANIFEST, "list.mft")];
            let places = places.map(|(method, file)| access(method, &self.uri(party, file)));
            all.push((oid::BASIC_CONSTRAINTS, true, Some(IS_AUTHORITY.into())));
            all.push((oid::SUBJECT_ACCESS, false, Some(sequence(&places))));
        }
        if let Some(issuer) = party.checked_sub(1) {
            let certificate = access(oid::CA_ISSUERS, &self.certificate_uri(issuer));
            let crl =
                field(tagged(0), &field(tagged(0), &field(URI, self.uri(issuer, "list.crl").as_bytes())));
            all.push((oid::AUTHORITY_KEY_ID, false, Some(sequence(&[self.key_id(issuer, KEY_ID)]))));
            all.push((oid::AUTHORITY_ACCESS, false, Some(sequence(&[certificate]))));
            all.push((oid::CRL_POINTS, false, Some(sequence(&[sequence(&[crl])]))));
        }
        all.retain(|usual| terms.extensions.iter().all(|(id, _)| id != usual.0));
        all.extend(terms.extensions.iter().map(|(id, value)| (&id[..], true, value.clone())));
        let all = all.into_iter().filter_map(|(id, critical, value)| Some(extension(id, critical, &value?)));
        sequence(&all.collect::<Vec<_>>())
    }

    fn crl(&self, issuer: usize) -> Vec<u8> {
        let issued = time(*self.crls_valid.start());
        let entries = sequence(&[sequence(&[serial(issuer + 1), issued.clone()])]);
        let extensions = [
            extension(oid::AUTHORITY_KEY_ID, false, &sequence(&[self.key_id(issuer, KEY_ID)])),
            extension(oid::CRL_NUMBER, false, &integer(self.crl_number)),
        ];
        let fields = [
            integer(1),
            algorithm(oid::SHA256_WITH_RSA),
            name(NAMES[issuer]),
            issued,
            time(*self.crls_valid.end()),
            if self.terms(issuer + 1).revoked { entries } else { vec![] },
            field(tagged(0), &sequence(&extensions)),
        ];
        self.signed(issuer, &fields)
    }

    fn terms(&self, party: usize) -> &Terms {
        [&self.anchor, &self.authority, &self.signer][party]
    }

    fn uri(&self, party: usize, file: &str) -> String {
        format!("{}/{}/{file}", self.repository, NAMES[party])
    }

    fn certificate_uri(&self, party: usize) -> String {
        match party {
            ANCHOR => format!("{}/anchor.cer", self.repository),
            _ => self.uri(ANCHOR, "authority.cer"),
        }
    }

    fn key(&self, party: usize) -> &'static RsaKeyPair {
        static KEYS: LazyLock<[RsaKeyPair; 3]> = LazyLock::new(generate_keys);
        &KEYS[(party + usize::from(self.other_keys) * 2) % 3]
    }

    fn key_info(&self, party: usize) -> Vec<u8> {
        sequence(&[algorithm(oid::RSA), bit_string(self.key(party).public().as_ref())])
    }

    fn key_id(&self, party: usize, tag: u8) -> Vec<u8> {
        field(tag, Key(self.key(party).public().as_ref()).id().as_ref())
    }

    fn signature(&self, party: usize, message: &[u8]) -> Vec<u8> {
        let mut signature = vec![0; 256];
        let signed = self.key(party).sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature);
        signed.map(|()| signature).expect("a key of 2048 bits")
    }

    fn signed(&self, issuer: usize, fields: &[Vec<u8>]) -> Vec<u8> {
        let message = sequence(fields);
        let signature = bit_string(&self.signature(issuer, &message));
        sequence(&[message, algorithm(oid::SHA256_WITH_RSA), signature])
    }
}

/// Its top bit is set, so that DER pads it.
fn serial(party: usize) -> Vec<u8> {
    integer(0x8000 + party as u64)
}

/// `ring` makes no RSA keys.
fn generate_keys() -> [RsaKeyPair; 3] {
    let start = |_| {
        let mut openssl = Command::new("openssl");
        openssl.args(["genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048"]);
        openssl.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    };
    std::array::from_fn(start).map(|child| {
        let output = child.and_then(|child| child.wait_with_output());
        let output = output.expect("openssl, which `scripts/install-deps.sh test` installs");
        RsaKeyPair::from_pkcs8(pem::parse(output.stdout).expect("a key in PEM").contents())
            .expect("an RSA key")
    })
}
