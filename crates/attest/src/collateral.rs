//! What a verifier needs beside a report: certificates, revocation lists and Intel's status documents.

use crate::x509::{self, Certificate};
use crate::{Reason, Refusal, files, intel};

const MAX_ITEMS: usize = 64;

#[derive(Clone, Default, PartialEq)]
pub struct Collateral {
    pub(crate) certificates: Vec<Certificate>,
    pub(crate) revocation_lists: Vec<Vec<u8>>,
    pub(crate) intel: Option<intel::Documents>,
}

impl Collateral {
    /// Takes in a file: Intel's collateral in JSON, or certificates and revocation lists in DER or PEM.
    /// Of two sets of Intel's documents the first stays, so a verifier's own go before the holder's.
    pub fn add(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        files::within_limit(bytes.len())?;
        let text = weir_text::decode(bytes.into());
        if text.trim_start().starts_with('{') {
            let documents = files::json(&text)?;
            self.intel.get_or_insert(documents);
            return Ok(());
        }
        let items = x509::items(bytes)?;
        let count = self.certificates.len() + self.revocation_lists.len() + items.len();
        Reason::Oversized
            .unless(count <= MAX_ITEMS, format_args!("over {MAX_ITEMS} certificates and revocation lists"))?;
        for item in items {
            match Certificate::parse(&item) {
                Ok(certificate) => self.certificates.push(certificate),
                Err(_) if x509::revocation_list(&item).is_ok() => self.revocation_lists.push(item),
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(())
    }
}
