//! Sets of numbers or addresses.

use std::rc::Rc;

use weir_filter::aligned_blocks;
use weir_wire::{Address, Family, Prefix};

/// Ascending spans, with both ends, that neither overlap nor touch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Set(Rc<[(u128, u128)]>);

impl Set {
    pub(crate) fn new(spans: impl IntoIterator<Item = (u128, u128)>) -> Self {
        let mut spans = Vec::from_iter(spans);
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(spans.into())
    }

    pub(crate) fn of<T: Into<u128>>(values: impl IntoIterator<Item = T>) -> Self {
        Self::new(values.into_iter().map(Into::into).map(|value| (value, value)))
    }

    pub(crate) fn up_to(max: u128) -> Self {
        Self::new([(0, max)])
    }

    pub(crate) fn of_prefixes(family: Family, prefixes: impl IntoIterator<Item = Prefix>) -> Self {
        let own = prefixes.into_iter().filter(|prefix| prefix.family() == family);
        Self::new(own.map(|prefix| (prefix.first(), prefix.last())))
    }

    pub(crate) fn prefixes(&self, family: Family) -> impl Iterator<Item = Prefix> {
        let blocks = self.0.iter().flat_map(|&(first, last)| aligned_blocks(first, last));
        blocks.filter_map(move |(bits, free)| Prefix::new(Address { family, bits }, (128 - free) as u8))
    }

    pub(crate) fn spans(&self) -> &[(u128, u128)] {
        &self.0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, value: impl Into<u128>) -> bool {
        let value = value.into();
        self.within((value, value)).next().is_some()
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.shared(other).next().is_some()
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self(self.shared(other).collect())
    }

    pub(crate) fn or(&self, other: &Self) -> Self {
        Self::new(self.0.iter().chain(&*other.0).copied())
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for &(low, high) in &*self.0 {
            let mut next = Some(low);
            for (from, to) in other.within((low, high)) {
                left.extend(next.filter(|&next| next < from).map(|next| (next, from - 1)));
                next = to.checked_add(1);
            }
            left.extend(next.filter(|&next| next <= high).map(|next| (next, high)));
        }
        Self(left.into())
    }

    fn shared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u128, u128)> {
        let (few, many) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        few.0.iter().flat_map(|&span| many.within(span))
    }

    fn within(&self, (low, high): (u128, u128)) -> impl Iterator<Item = (u128, u128)> {
        let after = self.0[self.0.partition_point(|span| span.1 < low)..].iter();
        after.take_while(move |span| span.0 <= high).map(move |span| (span.0.max(low), span.1.min(high)))
    }
}
