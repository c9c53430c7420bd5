//! Feeds: named tables of prefixes and signatures, each the whole node's or one tenant's.

mod ledger;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use weir_filter::Match;
use weir_text::quote;
use weir_wire::Prefix;

pub use ledger::{Ledger, SharedLedger};

/// Feeds that hold anything, for the node and for each tenant. Also the most that a policy reads.
pub const MAX_FEEDS: usize = 64;
/// In all feeds together.
pub const MAX_FEED_PREFIXES: usize = 250_000;
/// In all feeds together.
pub const MAX_FEED_SIGNATURES: usize = 1024;
pub const MAX_SIGNATURE_BYTES: usize = 512;
pub const MAX_FEED_TTL: Duration = Duration::from_secs(30 * 86_400);
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedId {
    /// As [`crate::Question::tenant`] spells it. `None` for items that count for every tenant.
    pub tenant: Option<Arc<str>>,
    /// In lower case.
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FeedItem {
    Prefix(Prefix),
    /// The match part of a rule.
    Signature(String),
}

/// An item has come or gone. A [`Ledger`] makes these, and a [`crate::Host`] passes them to its process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedUpdate {
    pub feed: FeedId,
    pub item: FeedItem,
    pub present: bool,
}

impl FeedId {
    pub fn new(tenant: Option<&str>, name: &str) -> Result<Self, String> {
        Ok(Self { tenant: tenant.map(Arc::from), name: feed_name(name)?.into() })
    }
}

impl FeedItem {
    pub fn is_signature(&self) -> bool {
        matches!(self, Self::Signature(_))
    }

    /// Why no packet can meet this signature, if none can.
    pub fn never_matches(&self) -> Option<String> {
        let Self::Signature(text) = self else { return None };
        Some(signature(text).ok()?.never_matches()?.to_string())
    }
}

/// A single word is an address or a prefix, and anything else a signature.
impl FromStr for FeedItem {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(char::is_whitespace) {
            return checked_signature(text).map(Self::Signature);
        }
        text.parse().map(Self::Prefix).map_err(|error| {
            format!("{}: {error} (a signature reads like `proto udp sport 123`)", quote(text))
        })
    }
}

impl fmt::Display for FeedItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefix(prefix) => prefix.fmt(f),
            Self::Signature(text) => f.write_str(text),
        }
    }
}

/// In one spelling, so that letter case and spacing do not make another item.
fn checked_signature(text: &str) -> Result<String, String> {
    if text.len() > MAX_SIGNATURE_BYTES {
        return Err(format!("a signature holds at most {MAX_SIGNATURE_BYTES} bytes"));
    }
    let words: Vec<&str> = text.split('#').next().unwrap_or_default().split_whitespace().collect();
    if words.is_empty() {
        return Err("an empty signature would match every packet".into());
    }
    let text = words.join(" ").to_ascii_lowercase();
    signature(&text).map(|_| text)
}

pub(crate) fn signature(text: &str) -> Result<Match, String> {
    Match::parse(text, &mut |_| Err("a signature cannot name a list".into()))
        .map_err(|error| error.to_string())
}

/// A feed's name in lower case.
pub(crate) fn feed_name(name: &str) -> Result<String, String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if !plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let rule = format!("use 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`");
        return Err(format!("{} is not a feed's name: {rule}", quote(name)));
    }
    Ok(name.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_and_spacing_make_no_other_item_or_feed() {
        assert_eq!(" PROTO udp  sport 123".parse(), Ok(FeedItem::Signature("proto udp sport 123".into())));
        assert_eq!(FeedId::new(None, "IDS"), FeedId::new(None, "ids"));
    }

    #[test]
    fn a_wrong_item_or_name_is_refused_with_its_cause() {
        for (item, cause) in [
            ("# nothing", "every packet"),
            ("src @list.txt", "cannot name a list"),
            ("drop proto udp", "`drop` is not a match"),
            (&"sport 1".repeat(100), "512 bytes"),
            ("192.0.2.0/33", "0 to 32"),
        ] {
            assert!(item.parse::<FeedItem>().unwrap_err().contains(cause), "{cause}");
        }
        for name in ["", "a b", "a/b"] {
            assert!(FeedId::new(None, name).unwrap_err().contains("not a feed's name"));
        }
    }
}
