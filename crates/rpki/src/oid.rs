//! Object identifiers, as the contents of their DER encoding.

pub(crate) const SHA256: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02\x01";
pub(crate) const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
pub(crate) const SHA256_WITH_RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b";

pub(crate) const SIGNED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
pub(crate) const CONTENT_TYPE: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x03";
pub(crate) const MESSAGE_DIGEST: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x04";
pub(crate) const SIGNING_TIME: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x05";
pub(crate) const BINARY_SIGNING_TIME: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x02\x2e";
pub(crate) const CHECKLIST: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01\x30";

pub(crate) const COMMON_NAME: &[u8] = b"\x55\x04\x03";
pub(crate) const SUBJECT_KEY_ID: &[u8] = b"\x55\x1d\x0e";
pub(crate) const KEY_USAGE: &[u8] = b"\x55\x1d\x0f";
pub(crate) const BASIC_CONSTRAINTS: &[u8] = b"\x55\x1d\x13";
pub(crate) const CRL_NUMBER: &[u8] = b"\x55\x1d\x14";
pub(crate) const CRL_POINTS: &[u8] = b"\x55\x1d\x1f";
pub(crate) const POLICIES: &[u8] = b"\x55\x1d\x20";
pub(crate) const AUTHORITY_KEY_ID: &[u8] = b"\x55\x1d\x23";
pub(crate) const EXTENDED_KEY_USAGE: &[u8] = b"\x55\x1d\x25";

pub(crate) const AUTHORITY_ACCESS: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x01";
pub(crate) const ADDRESSES: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x07";
pub(crate) const AS_NUMBERS: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x08";
pub(crate) const SUBJECT_ACCESS: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x0b";
pub(crate) const RPKI_POLICY: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x0e\x02";
pub(crate) const CA_ISSUERS: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x30\x02";
