use std::sync::Arc;

use weir_assay::{Budget, Ledger, Roster};

use crate::AssaySettings;

/// How one tenant's marks are checked.
#[derive(Clone)]
pub struct Assaying {
    pub settings: AssaySettings,
    pub roster: Arc<Roster>,
    /// Without one, for lack of memory, marks are only taken off.
    pub(crate) ledger: Option<Arc<Ledger>>,
    pub(crate) budget: Arc<Budget>,
}

impl Assaying {
    /// The roster of an earlier plan stays, and so do the marks that it has seen unless their table's size changes.
    pub(super) fn new(
        settings: AssaySettings,
        earlier: Option<&Self>,
        random: &mut impl FnMut() -> u64,
    ) -> Self {
        let same_size =
            earlier.filter(|earlier| earlier.settings.marks_per_second == settings.marks_per_second);
        let ledger = same_size.and_then(|earlier| earlier.ledger.clone());
        Self {
            settings,
            roster: earlier.map(|earlier| earlier.roster.clone()).unwrap_or_default(),
            ledger: ledger.or_else(|| Ledger::new(settings.marks_per_second, random).ok().map(Arc::new)),
            budget: Arc::new(Budget::new(settings.budget, random)),
        }
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_deref()
    }
}
