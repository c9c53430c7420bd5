//! Intel's collateral: revocation lists, the TCB info of a platform, and the identity of its quoting enclave.

use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::TcbStatus;
use crate::x509::{self, Certificate, Trust};
use crate::{Hex, Reason, Refusal, files};

/// The fields of Intel's `sgx_ql_qve_collateral_t`.
#[derive(Clone, Deserialize, PartialEq)]
pub(crate) struct Documents {
    root_ca_crl: String,
    pck_crl: String,
    tcb_info_issuer_chain: String,
    tcb_info: String,
    tcb_info_signature: Hex,
    qe_identity_issuer_chain: String,
    qe_identity: String,
    qe_identity_signature: Hex,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PlatformInfo {
    pub(super) id: String,
    pub(super) fmspc: Hex,
    pub(super) pce_id: Hex,
    pub(super) tcb_levels: Vec<Rated<PlatformVersions>>,
    pub(super) tdx_module: Option<Identity>,
    #[serde(default)]
    pub(super) tdx_module_identities: Vec<Identity>,
}

#[derive(Deserialize)]
pub(super) struct PlatformVersions {
    pub(super) sgxtcbcomponents: [Component; 16],
    pub(super) pcesvn: u16,
    pub(super) tdxtcbcomponents: Option<[Component; 16]>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Component {
    pub(super) svn: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QuoterInfo {
    #[serde(flatten)]
    pub(super) identity: Identity,
    pub(super) isvprodid: u16,
    pub(super) miscselect: Hex,
    pub(super) miscselect_mask: Hex,
}

/// Of a quoting enclave or a TDX module.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    #[serde(default)]
    pub(super) id: String,
    pub(super) mrsigner: Hex,
    pub(super) attributes: Hex,
    pub(super) attributes_mask: Hex,
    #[serde(default)]
    pub(super) tcb_levels: Vec<Rated<OneVersion>>,
}

#[derive(Deserialize)]
pub(super) struct OneVersion {
    pub(super) isvsvn: u16,
}

/// The status of whatever has at least these versions.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rated<T> {
    pub(super) tcb: T,
    pub(super) tcb_status: TcbStatus,
    #[serde(default, rename = "advisoryIDs")]
    pub(super) advisories: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    version: u32,
    issue_date: String,
    next_update: String,
    tcb_evaluation_data_number: u32,
}

impl Documents {
    /// Each is in PEM, or DER in hexadecimal.
    pub(super) fn revocation_lists(&self) -> Result<[Vec<u8>; 2], Refusal> {
        let read = |text: &str| match text.parse::<Hex>() {
            Ok(der) => Ok(der.0),
            Err(_) => x509::items(text.as_bytes()).map(|mut items| items.swap_remove(0)),
        };
        Ok([read(&self.root_ca_crl)?, read(&self.pck_crl)?])
    }

    pub(super) fn open(
        &self,
        trust: &Trust,
        lowest_evaluation: u32,
    ) -> Result<(PlatformInfo, QuoterInfo), Refusal> {
        let platform = Signed(&self.tcb_info, &self.tcb_info_signature, &self.tcb_info_issuer_chain);
        let quoter = Signed(&self.qe_identity, &self.qe_identity_signature, &self.qe_identity_issuer_chain);
        Ok((
            platform.open(trust, &[3], lowest_evaluation).map_err(|refusal| refusal.of("the TCB info"))?,
            quoter
                .open(trust, &[2, 3], lowest_evaluation)
                .map_err(|refusal| refusal.of("the QE identity"))?,
        ))
    }
}

/// A document, its signature and the signer's chain.
struct Signed<'a>(&'a str, &'a [u8], &'a str);

impl Signed<'_> {
    fn open<T: DeserializeOwned>(&self, trust: &Trust, versions: &[u32], lowest: u32) -> Result<T, Refusal> {
        let Self(text, signature, chain) = *self;
        let signer = Certificate::parse_all(chain.as_bytes())?.swap_remove(0);
        // With an intermediate, any platform's PCK could rate itself.
        signer.verify("its signer", &Trust { intermediates: &[], ..*trust })?;
        signer.public_key()?.verify("it", text.as_bytes(), signature)?;

        let head: Head = files::json(text)?;
        Reason::Unsupported
            .unless(versions.contains(&head.version), format_args!("version {}", head.version))?;
        let (from, until) = (&head.issue_date, &head.next_update);
        Reason::NotYetValid.unless(trust.now >= unix_time(from)?, format_args!("it is valid from {from}"))?;
        Reason::Expired.unless(trust.now <= unix_time(until)?, format_args!("it expired at {until}"))?;
        let number = head.tcb_evaluation_data_number;
        Reason::Expired.unless(
            number >= lowest,
            format_args!("it is of evaluation {number}, and the lowest is {lowest}"),
        )?;
        files::json(text)
    }
}

fn unix_time(date: &str) -> Result<u64, Refusal> {
    let time = humantime::parse_rfc3339(date).map_err(|error| Reason::Malformed.because(error))?;
    Ok(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}
