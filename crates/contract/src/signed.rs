use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_attest::{Base64, Hex, Key, files, sha256};

use crate::{Reason, Refusal};

/// A document of JSON, kept as the text that was signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    pub text: String,
    pub signature: Base64,
}

pub trait Document: Serialize + DeserializeOwned {
    /// Comes before the text in what is signed, so that no document passes for one of another kind.
    const LABEL: &[u8];
}

impl Signed {
    pub fn new<D: Document>(document: &D, key: &Key) -> Result<Self, Refusal> {
        let text = serde_json::to_string(document).map_err(|error| Reason::Malformed.because(error))?;
        let signature = key.sign(&[D::LABEL, text.as_bytes()].concat());
        Ok(Self { signature: signature.map_err(|refusal| Reason::WrongKey.because(refusal.detail))?, text })
    }

    /// The document's name in others.
    pub fn digest(&self) -> Hex {
        Hex(sha256(&[self.text.as_bytes()]).into())
    }

    pub fn is_by<D: Document>(&self, key: &Base64) -> bool {
        weir_attest::is_signed_by(key, &[D::LABEL, self.text.as_bytes()].concat(), &self.signature)
    }

    /// Whoever signed it.
    pub fn read<D: Document>(&self) -> Result<D, Refusal> {
        files::document(self.text.as_bytes()).map_err(|refusal| Reason::Malformed.because(refusal.detail))
    }
}
