use std::fmt;
use std::str::FromStr;

use weir_assay::ClientId;
use weir_attest::{Base64, Hex, sha256};
use weir_text::quote;

/// The SHA-256 of a tenant's public key. Whoever has the key is the tenant, so nobody has to register a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub [u8; 32]);

impl TenantId {
    pub fn of(key: &Base64) -> Self {
        Self(sha256(&[key]))
    }

    pub fn hex(&self) -> Hex {
        Hex(self.0.into())
    }
}

pub(crate) fn client_of(attestation_key: &Base64) -> ClientId {
    ClientId(u64::from_be_bytes(sha256(&[attestation_key]).as_chunks().0[0]))
}

impl FromStr for TenantId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.parse::<Hex>().ok().and_then(|hex| hex.0.try_into().ok());
        let cause =
            || format!("{} is not 64 hexadecimal digits, as `weir sponsor id` prints them", quote(text));
        bytes.map(Self).ok_or_else(cause)
    }
}

impl fmt::Display for TenantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hex().fmt(f)
    }
}
