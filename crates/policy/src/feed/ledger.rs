//! What all of a node's feeds hold, and until when. It outlives the policies that read it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::RwLock;

use super::{FeedId, FeedItem, FeedUpdate, MAX_FEED_PREFIXES, MAX_FEED_SIGNATURES, MAX_FEEDS};

/// Of the node and all tenants. Each costs a policy's process a few tables.
const MAX_FEEDS_IN_ALL: usize = 32_768;

/// No thread that decides ever locks it.
pub type SharedLedger = Arc<RwLock<Ledger>>;

#[derive(Default)]
pub struct Ledger {
    feeds: BTreeMap<FeedId, Feed>,
    by_expiry: BTreeSet<(Instant, FeedId, FeedItem)>,
    signatures: usize,
}

#[derive(Default)]
struct Feed {
    expiry: BTreeMap<FeedItem, Instant>,
    signatures: usize,
}

impl Ledger {
    /// Whether the items fit. The feeds of their owner may take one of `shares` equal parts of the room.
    pub fn room_for(&self, id: &FeedId, items: &BTreeSet<FeedItem>, shares: usize) -> Result<(), String> {
        let first = FeedId { tenant: id.tenant.clone(), name: "".into() };
        let owned = self.feeds.range(first..).take_while(|(other, _)| other.tenant == id.tenant);
        let owned: Vec<_> = owned.map(|(_, feed)| feed).collect();
        if !self.feeds.contains_key(id) && owned.len() >= MAX_FEEDS {
            return Err(format!("the node and each tenant have at most {MAX_FEEDS} feeds"));
        }
        if !self.feeds.contains_key(id) && self.feeds.len() >= MAX_FEEDS_IN_ALL {
            return Err(format!("there are at most {MAX_FEEDS_IN_ALL} feeds in all"));
        }
        let (signatures, prefixes): (Vec<_>, Vec<_>) =
            items.iter().filter(|item| !self.holds(id, item)).partition(|item| item.is_signature());
        let own_signatures: usize = owned.iter().map(|feed| feed.signatures).sum();
        let own_prefixes = owned.iter().map(|feed| feed.expiry.len()).sum::<usize>() - own_signatures;
        for (new, own, all, limit, what) in [
            (prefixes.len(), own_prefixes, self.items() - self.signatures, MAX_FEED_PREFIXES, "prefixes"),
            (signatures.len(), own_signatures, self.signatures, MAX_FEED_SIGNATURES, "signatures"),
        ] {
            if new > 0 && all + new > limit {
                return Err(format!("no room for {new} more: the feeds hold at most {limit} {what} in all"));
            }
            if new > 0 && own + new > limit / shares {
                let share = limit / shares;
                return Err(format!("no room for {new} more: this tenant has {own} of its {share} {what}"));
            }
        }
        Ok(())
    }

    /// An item that is there already gets the new expiry, and makes no update.
    pub fn add(&mut self, id: &FeedId, item: FeedItem, expiry: Instant) -> Option<FeedUpdate> {
        let feed = self.feeds.entry(id.clone()).or_default();
        let before = feed.expiry.insert(item.clone(), expiry);
        if let Some(before) = before {
            self.by_expiry.remove(&(before, id.clone(), item.clone()));
        } else if item.is_signature() {
            feed.signatures += 1;
            self.signatures += 1;
        }
        self.by_expiry.insert((expiry, id.clone(), item.clone()));
        before.is_none().then(|| FeedUpdate { feed: id.clone(), item, present: true })
    }

    pub fn remove(&mut self, id: &FeedId, item: FeedItem) -> Option<FeedUpdate> {
        let feed = self.feeds.get_mut(id)?;
        let expiry = feed.expiry.remove(&item)?;
        feed.signatures -= usize::from(item.is_signature());
        self.signatures -= usize::from(item.is_signature());
        if feed.expiry.is_empty() {
            self.feeds.remove(id);
        }
        self.by_expiry.remove(&(expiry, id.clone(), item.clone()));
        Some(FeedUpdate { feed: id.clone(), item, present: false })
    }

    pub fn expire(&mut self, now: Instant) -> Vec<FeedUpdate> {
        let next = || {
            let (_, id, item) = self.by_expiry.first().filter(|(expiry, ..)| *expiry <= now)?.clone();
            self.remove(&id, item)
        };
        std::iter::from_fn(next).collect()
    }

    /// The number of items in all feeds.
    pub fn items(&self) -> usize {
        self.by_expiry.len()
    }

    pub fn items_in(&self, id: &FeedId) -> usize {
        self.feeds.get(id).map_or(0, |feed| feed.expiry.len())
    }

    pub fn holds(&self, id: &FeedId, item: &FeedItem) -> bool {
        self.feeds.get(id).is_some_and(|feed| feed.expiry.contains_key(item))
    }

    /// Those that hold anything, with the node's first.
    pub fn feeds(&self) -> impl Iterator<Item = &FeedId> {
        self.feeds.keys()
    }

    /// A feed's items in order, each with its expiry.
    pub fn read<'a>(
        &'a self,
        id: &FeedId,
        after: Option<&FeedItem>,
    ) -> impl Iterator<Item = (&'a FeedItem, &'a Instant)> + use<'a> {
        let bounds = (after.map_or(Unbounded, Excluded), Unbounded);
        self.feeds.get(id).map(|feed| feed.expiry.range::<FeedItem, _>(bounds)).into_iter().flatten()
    }

    /// What brings a new process up to date.
    pub(crate) fn everything(&self, names: &[String]) -> Vec<FeedUpdate> {
        let named = self.feeds.iter().filter(|(id, _)| names.iter().any(|name| **name == *id.name));
        let items = named.flat_map(|(id, feed)| feed.expiry.keys().map(move |item| (id, item)));
        items.map(|(id, item)| FeedUpdate { feed: id.clone(), item: item.clone(), present: true }).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use weir_wire::{Address, Prefix};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn id(tenant: Option<&str>, name: &str) -> FeedId {
        FeedId::new(tenant, name).unwrap()
    }

    fn host(number: usize) -> FeedItem {
        FeedItem::Prefix(Prefix::host(Address::v4(number as u32)))
    }

    fn signature(port: usize) -> FeedItem {
        FeedItem::Signature(format!("sport {port}"))
    }

    #[test]
    fn adding_again_sets_the_expiry_anew() {
        let (mut ledger, now, ids) = (Ledger::default(), Instant::now(), id(None, "ids"));
        assert!(ledger.add(&ids, signature(123), now + SECOND).is_some());
        assert!(ledger.add(&ids, signature(123), now + 5 * SECOND).is_none());
        assert_eq!(ledger.expire(now + 4 * SECOND), []);
        assert_eq!(ledger.expire(now + 5 * SECOND).len(), 1);
        assert_eq!((ledger.items(), ledger.signatures, ledger.feeds().count()), (0, 0, 0));
    }

    #[test]
    fn full_feeds_have_no_room_for_new_items_but_renew_old_ones() {
        let (mut ledger, now, ids) = (Ledger::default(), Instant::now(), id(None, "ids"));
        for (item, limit) in [(signature as fn(_) -> _, MAX_FEED_SIGNATURES), (host, MAX_FEED_PREFIXES)] {
            assert_eq!(ledger.room_for(&ids, &(0..limit).map(item).collect(), 1), Ok(()));
            (0..limit).for_each(|n| drop(ledger.add(&ids, item(n), now)));
            let refused = ledger.room_for(&id(Some("shop"), "ids"), &[item(0)].into(), 1);
            assert!(refused.unwrap_err().contains("in all"));
            assert_eq!(ledger.room_for(&ids, &[item(0)].into(), 1), Ok(()));
        }
    }

    #[test]
    fn a_tenant_that_has_used_its_share_leaves_room_for_others() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        for n in 0..MAX_FEEDS {
            ledger.add(&id(Some("a"), &n.to_string()), signature(n), now);
        }
        let shares = MAX_FEED_SIGNATURES / MAX_FEEDS;
        let room = |tenant, name| ledger.room_for(&id(tenant, name), &[signature(999)].into(), shares);
        assert!(room(Some("a"), "more").unwrap_err().contains("64 feeds"));
        assert!(room(Some("a"), "0").unwrap_err().contains("64 of its 64 signatures"));
        assert_eq!((room(Some("b"), "0"), room(None, "more")), (Ok(()), Ok(())));
    }
}
