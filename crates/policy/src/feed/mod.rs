//! Feeds as the host keeps them. It alone knows their limits and expiry, and tells the policy process of changes.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_filter::Match;
use weir_text::quote;
use weir_wire::Prefix;

/// Feeds that hold anything.
pub const MAX_FEEDS: usize = 64;
/// In all feeds together.
pub const MAX_FEED_PREFIXES: usize = 250_000;
/// In all feeds together.
pub const MAX_FEED_SIGNATURES: usize = 1024;
pub const MAX_SIGNATURE_BYTES: usize = 512;
pub const MAX_FEED_TTL: Duration = Duration::from_secs(30 * 86_400);
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FeedChange {
    /// Adding an item again sets its expiry anew.
    Add { feed: String, item: FeedItem, ttl: Duration },
    /// Removing what is not there is no error.
    Remove { feed: String, item: FeedItem },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FeedItem {
    Prefix(Prefix),
    /// The match part of a rule.
    Signature(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Entry {
    pub feed: Arc<str>,
    pub item: FeedItem,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    pub entry: Entry,
    pub present: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    expiry: HashMap<Entry, Instant>,
    by_expiry: BTreeSet<(Instant, Entry)>,
    sizes: HashMap<Arc<str>, usize>,
    signatures: usize,
}

/// A single word is an address or a prefix, and anything else a signature.
impl FromStr for FeedItem {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(char::is_whitespace) {
            return Self::Signature(text.into()).checked();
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

impl FeedItem {
    /// In one spelling, so that letter case and spacing do not make another item.
    fn checked(&self) -> Result<Self, String> {
        let Self::Signature(text) = self else { return Ok(self.clone()) };
        if text.len() > MAX_SIGNATURE_BYTES {
            return Err(format!("a signature holds at most {MAX_SIGNATURE_BYTES} bytes"));
        }
        let words: Vec<&str> = text.split('#').next().unwrap_or_default().split_whitespace().collect();
        if words.is_empty() {
            return Err("an empty signature would match every packet".into());
        }
        let text = words.join(" ").to_ascii_lowercase();
        signature(&text).map(|_| Self::Signature(text))
    }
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

impl Ledger {
    pub(crate) fn apply(&mut self, change: &FeedChange, now: Instant) -> Result<Update, String> {
        let (FeedChange::Add { feed, item, .. } | FeedChange::Remove { feed, item }) = change;
        let name = feed_name(feed)?;
        let feed =
            self.sizes.get_key_value(name.as_str()).map_or_else(|| name.into(), |(own, _)| own.clone());
        let entry = Entry { feed, item: item.checked()? };
        let FeedChange::Add { ttl, .. } = *change else {
            self.remove(&entry);
            return Ok(Update { entry, present: false });
        };
        if ttl.is_zero() || ttl > MAX_FEED_TTL {
            let days = MAX_FEED_TTL.as_secs() / 86_400;
            return Err(format!("an item's time to live is more than zero and at most {days} days"));
        }
        if !self.remove(&entry) {
            self.room_for(&entry)?;
        }
        *self.sizes.entry(entry.feed.clone()).or_default() += 1;
        self.signatures += usize::from(matches!(entry.item, FeedItem::Signature(_)));
        self.expiry.insert(entry.clone(), now + ttl);
        self.by_expiry.insert((now + ttl, entry.clone()));
        Ok(Update { entry, present: true })
    }

    pub(crate) fn expire(&mut self, now: Instant) -> Vec<Update> {
        let mut updates = Vec::new();
        while let Some((_, entry)) = self.by_expiry.first().filter(|(expiry, _)| *expiry <= now).cloned() {
            self.remove(&entry);
            updates.push(Update { entry, present: false });
        }
        updates
    }

    /// What brings a new process up to date.
    pub(crate) fn everything(&self) -> Vec<Update> {
        self.expiry.keys().map(|entry| Update { entry: entry.clone(), present: true }).collect()
    }

    fn room_for(&self, entry: &Entry) -> Result<(), String> {
        let (held, limit, what) = match entry.item {
            FeedItem::Prefix(_) => (self.expiry.len() - self.signatures, MAX_FEED_PREFIXES, "prefixes"),
            FeedItem::Signature(_) => (self.signatures, MAX_FEED_SIGNATURES, "signatures"),
        };
        if held == limit {
            return Err(format!("the feeds are full: they hold at most {limit} {what} in all"));
        }
        if self.sizes.len() == MAX_FEEDS && !self.sizes.contains_key(&entry.feed) {
            return Err(format!("there are at most {MAX_FEEDS} feeds"));
        }
        Ok(())
    }

    fn remove(&mut self, entry: &Entry) -> bool {
        let Some(expiry) = self.expiry.remove(entry) else { return false };
        self.by_expiry.remove(&(expiry, entry.clone()));
        self.signatures -= usize::from(matches!(entry.item, FeedItem::Signature(_)));
        match self.sizes.get_mut(&entry.feed) {
            Some(size) if *size > 1 => *size -= 1,
            _ => drop(self.sizes.remove(&entry.feed)),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use weir_wire::Address;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn add(feed: &str, item: FeedItem, ttl: Duration) -> FeedChange {
        FeedChange::Add { feed: feed.into(), item, ttl }
    }

    fn host(number: usize) -> FeedItem {
        FeedItem::Prefix(Prefix::host(Address::v4(number as u32)))
    }

    #[test]
    fn adding_again_sets_the_expiry_anew() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.apply(&add("ids", "proto udp sport 123".parse().unwrap(), SECOND), now).unwrap();
        ledger
            .apply(&add("IDS", FeedItem::Signature(" PROTO udp  sport 123".into()), 5 * SECOND), now)
            .unwrap();
        assert_eq!(ledger.expire(now + 4 * SECOND), []);
        assert_eq!(ledger.expire(now + 5 * SECOND).len(), 1);
        assert!(ledger.everything().is_empty() && ledger.sizes.is_empty());
    }

    #[test]
    fn full_feeds_refuse_new_items_but_renew_old_ones() {
        let signature: fn(usize) -> FeedItem = |port| FeedItem::Signature(format!("sport {port}"));
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        for (item, limit) in [(signature, MAX_FEED_SIGNATURES), (host, MAX_FEED_PREFIXES)] {
            (0..limit).for_each(|n| drop(ledger.apply(&add("ids", item(n), SECOND), now).unwrap()));
            assert!(ledger.apply(&add("ids", item(limit), SECOND), now).unwrap_err().contains("full"));
            assert!(ledger.apply(&add("ids", item(0), SECOND), now).is_ok());
        }
        ledger.expire(now + SECOND);
        (0..MAX_FEEDS).for_each(|n| drop(ledger.apply(&add(&n.to_string(), host(0), SECOND), now).unwrap()));
        assert!(ledger.apply(&add("more", host(0), SECOND), now).unwrap_err().contains("64 feeds"));
    }

    #[test]
    fn a_wrong_change_changes_nothing() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        let signature = |text: &str| add("ids", FeedItem::Signature(text.into()), SECOND);
        for (change, cause) in [
            (add("", host(1), SECOND), "not a feed's name"),
            (add("a b", host(1), SECOND), "not a feed's name"),
            (add("ids", host(1), Duration::ZERO), "time to live"),
            (add("ids", host(1), Duration::MAX), "time to live"),
            (signature(" # nothing"), "every packet"),
            (signature("src @list.txt"), "cannot name a list"),
            (signature("drop proto udp"), "`drop` is not a match"),
            (signature(&"sport 1".repeat(100)), "512 bytes"),
        ] {
            assert!(ledger.apply(&change, now).unwrap_err().contains(cause), "{cause}");
        }
        assert_eq!(ledger.everything(), []);
        assert!("192.0.2.0/33".parse::<FeedItem>().unwrap_err().contains("0 to 32"));
    }
}
