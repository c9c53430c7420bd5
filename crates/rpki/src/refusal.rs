use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

/// Why a proof or a trust anchor was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Not DER, or outside the RPKI's profiles.
    Malformed,
    Oversized,
    BadSignature,
    UnknownAnchor,
    /// An issuer or its revocation list is missing.
    Incomplete,
    Expired,
    NotYetValid,
    Revoked,
    StaleCrl,
    /// Something names resources that its issuer does not hold.
    Overclaim,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {detail}", reason.name())]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Oversized => "oversized",
            Self::BadSignature => "bad_signature",
            Self::UnknownAnchor => "unknown_anchor",
            Self::Incomplete => "incomplete",
            Self::Expired => "expired",
            Self::NotYetValid => "not_yet_valid",
            Self::Revoked => "revoked",
            Self::StaleCrl => "stale_crl",
            Self::Overclaim => "overclaim",
        }
    }

    pub(crate) fn because(self, detail: impl Display) -> Refusal {
        Refusal { reason: self, detail: detail.to_string() }
    }

    pub(crate) fn unless(self, holds: bool, detail: impl Display) -> Result<(), Refusal> {
        if holds { Ok(()) } else { Err(self.because(detail)) }
    }
}

impl Refusal {
    /// Names the file or part that is at fault.
    pub fn of(self, part: impl Display) -> Self {
        self.reason.because(format_args!("{part}: {}", self.detail))
    }
}

/// For times read from DER, which end with the year 9999 as the formatter's do.
pub(crate) fn date(unix_time: u64) -> impl Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_time))
}
