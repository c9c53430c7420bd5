//! RPKI signed checklists (RFC 9323), with which a tenant proves that it holds its prefixes.
//!
//! A [`Proof`] carries its own certificates and revocation lists, so its verifier needs only trust anchors.
#![forbid(unsafe_code)]

mod anchor;
mod asn1;
mod cache;
mod certificate;
mod checklist;
mod crl;
mod oid;
mod proof;
mod refusal;
mod resources;
mod signed;
#[cfg(feature = "testing")]
pub mod testing;

pub use anchor::TrustAnchor;
pub use checklist::{Checklist, ListedFile};
pub use proof::{Holding, MAX_CERTIFICATES, MAX_CRLS, MAX_FILE_BYTES, MAX_PROOF_BYTES, Proof};
pub use refusal::{Reason, Refusal};
pub use resources::Resources;
