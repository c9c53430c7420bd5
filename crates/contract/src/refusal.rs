use std::fmt::Display;

use serde::{Deserialize, Serialize};

weir_attest::named! {
    /// Why a contract, a request or a report was refused.
    Reason {
        Malformed = "malformed",
        Oversized = "oversized",
        BadSignature = "bad_signature",
        NotOffered = "not_offered",
        WrongKey = "wrong_key",
        NoChecklist = "no_checklist",
        BadChecklist = "bad_checklist",
        ExpiredChecklist = "expired_checklist",
        RevokedChecklist = "revoked_checklist",
        StaleCrl = "stale_crl",
        BeyondPrefixes = "beyond_prefixes",
        OtherPrefixes = "other_prefixes",
        OtherPath = "other_path",
        OtherScope = "other_scope",
        BadRules = "bad_rules",
        NotStateless = "not_stateless",
        HostPolicy = "host_policy",
        OldVersion = "old_version",
        Ended = "ended",
        NoContract = "no_contract",
        NoLog = "no_log",
        Busy = "busy",
        Unattested = "unattested",
        UnknownContract = "unknown_contract",
        MissingReport = "missing_report",
        ReorderedReport = "reordered_report",
        AlteredReport = "altered_report",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}: {detail}")]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
}

impl Reason {
    pub fn because(self, detail: impl Display) -> Refusal {
        Refusal { reason: self, detail: weir_text::printable(detail) }
    }

    pub fn unless(self, holds: bool, detail: impl Display) -> Result<(), Refusal> {
        if holds { Ok(()) } else { Err(self.because(detail)) }
    }
}

impl Refusal {
    /// Names the place that is at fault.
    pub fn of(self, place: impl Display) -> Self {
        self.reason.because(format_args!("{place}: {}", self.detail))
    }
}
