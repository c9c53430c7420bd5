use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Drop(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// The packet completed a match of a blocking rule.
    Rule,
    /// An earlier packet had its connection or datagram blocked.
    Blocked,
    /// It overlaps bytes that were seen before, and differs or can no longer be compared.
    Overlap,
    /// A table or buffer is full.
    NoRoom,
    /// A blocking rule could not be decided within the bounds on work, HTTP heads and decompression.
    TooComplex,
    Checksum,
    Malformed,
    WithoutKeys,
}

/// Holds no payload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    pub sid: u32,
    pub gid: u32,
    pub rev: u32,
    pub msg: String,
    pub classtype: Option<String>,
    /// 1 is the most urgent, and 0 means that the rule names none.
    pub priority: u32,
    pub action: Action,
    /// The IP protocol number.
    pub protocol: u8,
    /// The sender of the bytes that matched.
    pub src: IpAddr,
    pub dst: IpAddr,
    /// Zero in a protocol without ports.
    pub sport: u16,
    pub dport: u16,
    /// Whether the match was in decrypted bytes.
    pub tls: bool,
}

/// What was done about a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Alert,
    Log,
    Drop,
    Reject,
}

/// IP packets that end a blocked TCP connection, named from the dropped packet's point of view.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resets {
    pub to_sender: Vec<u8>,
    pub to_receiver: Vec<u8>,
}

impl Alert {
    /// The `gid` of alerts that no rule raised.
    pub const POLICY_GID: u32 = 900;
    pub const TLS_WITHOUT_KEYS_SID: u32 = 1;
    pub const QUIC_SID: u32 = 2;
}

impl Reason {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Rule => "ids_rule",
            Self::Blocked => "ids_blocked",
            Self::Overlap => "ids_overlap",
            Self::NoRoom => "ids_no_room",
            Self::TooComplex => "ids_too_complex",
            Self::Checksum => "ids_checksum",
            Self::Malformed => "ids_malformed",
            Self::WithoutKeys => "tls_without_keys",
        }
    }
}
