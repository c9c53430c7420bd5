//! The feeds as a policy reads them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use weir_wire::{Address, Headers};

use super::prefixes::ChangingMap;
use super::signatures::Signatures;
use crate::{FeedItem, FeedUpdate, MAX_FEEDS, feed};

/// Only those that the policy names.
#[derive(Default)]
pub(super) struct Feeds(BTreeMap<String, Rc<RefCell<Feed>>>);

/// Tenants can share a policy, so each question meets the node's items and only its own tenant's.
#[derive(Default)]
pub(super) struct Feed {
    of_node: Items,
    by_tenant: HashMap<Arc<str>, Items>,
}

#[derive(Default)]
struct Items {
    prefixes: ChangingMap,
    signatures: Signatures,
}

impl Feeds {
    pub(super) fn open(&mut self, name: &str) -> Result<Rc<RefCell<Feed>>, String> {
        let name = feed::feed_name(name)?;
        if self.0.len() == MAX_FEEDS && !self.0.contains_key(&name) {
            return Err(format!("a policy reads at most {MAX_FEEDS} feeds"));
        }
        Ok(self.0.entry(name).or_default().clone())
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub(super) fn update(&self, updates: impl Iterator<Item = FeedUpdate>) {
        for FeedUpdate { feed: id, item, present } in updates {
            if let Some(feed) = self.0.get(&*id.name) {
                feed.borrow_mut().set(id.tenant, item, present);
            }
        }
    }
}

impl Feed {
    pub(super) fn contains(&self, tenant: &str, address: Address) -> bool {
        self.any(tenant, |items| items.prefixes.get(address).is_some())
    }

    pub(super) fn matches(&self, tenant: &str, headers: &Headers) -> bool {
        self.any(tenant, |items| {
            items.prefixes.get(headers.source()).is_some() || items.signatures.matches(headers)
        })
    }

    fn any(&self, tenant: &str, holds: impl Fn(&Items) -> bool) -> bool {
        holds(&self.of_node) || self.by_tenant.get(tenant).is_some_and(holds)
    }

    fn set(&mut self, tenant: Option<Arc<str>>, item: FeedItem, present: bool) {
        let Some(tenant) = tenant else { return self.of_node.set(item, present) };
        let items = self.by_tenant.entry(tenant.clone()).or_default();
        items.set(item, present);
        if items.prefixes.entries().len() == 0 && items.signatures.is_empty() {
            self.by_tenant.remove(&tenant);
        }
    }
}

impl Items {
    fn set(&mut self, item: FeedItem, present: bool) {
        match item {
            FeedItem::Prefix(prefix) if present => self.prefixes.insert(prefix, 0),
            FeedItem::Prefix(prefix) => drop(self.prefixes.remove(prefix)),
            FeedItem::Signature(text) => match feed::signature(&text) {
                Ok(signature) if present => self.signatures.insert(text, signature),
                _ => self.signatures.remove(&text),
            },
        }
    }
}
