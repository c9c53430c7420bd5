//! What a party asks of a gate over the attested channel, which tells the gate the party's key.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use weir_attest::files::Version;
use weir_attest::{Base64, Hex, Level};
use weir_wire::Address;

use crate::{Ending, InForce, Offer, Refusal, Signed, Written};

/// The most reports in one answer.
pub const PAGE: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub version: Version,
    pub tenant: String,
    pub asks: Ask,
}

/// It holds secrets, and so has no `Debug`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Ask {
    Submit {
        offer: Offer,
        rules_key: [u8; 16],
        log: Opening,
    },
    Abort,
    /// Opens a neighbour's log.
    Join(Opening),
    Status,
    /// Without an index, the newest: those whose logs the gate still has.
    Reports {
        grantor: Option<Written<Address>>,
        from_index: Option<u64>,
        with_logs: bool,
    },
    Contract(Hex),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opening {
    pub key: [u8; weir_audit::Key::LEN],
    pub level: Level,
}

pub type Reply = Result<Answer, Refusal>;

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub standing: Standing,
    pub reports: Vec<Reported>,
    pub contract: Option<Offer>,
    /// Where the gates of this one's cluster take calls. It is the host's word.
    pub siblings: Vec<SocketAddr>,
    /// In the answer to [`Ask::Status`], from a gate with a placement.
    pub placed: Option<Placed>,
}

/// The gate holds each of the tenant's rules that overlaps one of its cells.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    pub site: String,
    pub cells: Vec<weir_place::Cell>,
}

/// The tenant's latest contract.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    #[serde(flatten)]
    pub contract: InForce,
    pub ended: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reported {
    pub report: Signed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<Base64>,
}

impl From<Standing> for Answer {
    fn from(standing: Standing) -> Self {
        Self { standing, reports: Vec::new(), contract: None, siblings: Vec::new(), placed: None }
    }
}
