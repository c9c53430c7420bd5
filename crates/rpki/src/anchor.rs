//! Trust anchors: a locator (RFC 8630) or a certificate.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Reason::Malformed;
use crate::Refusal;
use crate::asn1::{Fields, SEQUENCE};
use crate::certificate::{Certificate, Role};
use crate::signed::{Key, check_size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustAnchor {
    pub(crate) key: Vec<u8>,
    /// Where the operator gave one, it counts instead of any that a proof brings for the same key.
    pub(crate) certificate: Option<Vec<u8>>,
}

impl TrustAnchor {
    /// Reads a TAL, or one self-signed certificate in DER or PEM.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        check_size(bytes)?;
        // A long-form length is not ASCII, so this cannot be text.
        if matches!(bytes, [SEQUENCE, 0x81..=0x84, ..]) {
            return Self::of_certificate(bytes);
        }
        let text = weir_text::decode(bytes.into());
        if !text.lines().any(|line| line.trim_start().starts_with("-----BEGIN")) {
            return Self::of_locator(&text);
        }
        match &pem::parse_many(&text).map_err(|error| Malformed.because(error).of("PEM"))?[..] {
            [block] if block.tag() == "CERTIFICATE" => Self::of_certificate(block.contents()),
            _ => Err(Malformed.because("a trust anchor in PEM must be exactly one certificate")),
        }
    }

    fn of_certificate(der: &[u8]) -> Result<Self, Refusal> {
        let certificate = Certificate::parse(der, Role::Authority)?;
        check_root(&certificate)?;
        Ok(Self { key: certificate.key.0.into(), certificate: Some(der.into()) })
    }

    fn of_locator(text: &str) -> Result<Self, Refusal> {
        let (mut has_uri, mut encoded) = (false, String::new());
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let scheme = line.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
            let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
            if encoded.is_empty() && matches!(scheme.as_deref(), Some("rsync" | "https")) {
                has_uri = true;
            } else if line.is_empty() || has_uri && line.chars().all(is_base64) {
                encoded += line;
            } else {
                let wanted = if has_uri { "part of a key in base64" } else { "a TAL's rsync or https URI" };
                let line = weir_text::quote(line);
                return Err(Malformed.because(format_args!("line {number}: {line} is not {wanted}")));
            }
        }
        Malformed.unless(!encoded.is_empty(), "the TAL has no key")?;
        let info = BASE64_STANDARD.decode(encoded);
        let info = info.map_err(|_| Malformed.because("the TAL's key is cut short, or is not base64"))?;
        let key =
            Fields(&info).last(SEQUENCE).and_then(Key::read).map_err(|error| error.of("the TAL's key"))?;
        Ok(Self { key: key.0.into(), certificate: None })
    }
}

/// Anyone can put an anchor's key into a certificate, so its resources count only under its own signature.
pub(crate) fn check_root(root: &Certificate) -> Result<(), Refusal> {
    Malformed
        .unless(root.issuer.is_none(), "a trust anchor must be its own issuer")
        .and_then(|()| root.signed.verify(root.key))
        .and_then(|()| root.claim.explicit().map(drop))
        .map_err(|refusal| refusal.of(root))
}
