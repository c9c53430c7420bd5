use weir_table::PrefixMap;
use weir_wire::{Address, Prefix};

use crate::{Map, Target};

/// The sources of the one feed that a worker reads. In a gate they count as established without having been seen
/// before. In a grantor their receipts are withheld.
#[derive(Default)]
pub struct Listed {
    /// By tenant. `None` is for all of them.
    sources: Map<Option<usize>, PrefixMap>,
}

impl Listed {
    /// Each prefix comes with its tenant's index, or with `None` if it is for all tenants.
    pub fn new(items: impl IntoIterator<Item = (Option<usize>, Prefix)>) -> Self {
        let mut lists: Map<_, Vec<_>> = Map::default();
        for (tenant, prefix) in items {
            lists.entry(tenant).or_default().push((prefix, 0));
        }
        Self { sources: lists.into_iter().map(|(tenant, list)| (tenant, PrefixMap::new(list))).collect() }
    }

    #[inline(always)]
    pub(crate) fn holds(&self, target: Target, source: Address) -> bool {
        let listed = |tenant| self.sources.get(&tenant).is_some_and(|list| list.get(source).is_some());
        !self.sources.is_empty() && (listed(Some(target.tenant as usize)) || listed(None))
    }
}
