//! What is looked up for a whole batch of marks before any is checked, so that loads and AES blocks overlap.

use aes::Block;

use crate::authority::Derived;
use crate::ledger::Place;
use crate::mark::Marked;
use crate::roster::IssuerKey;
use crate::{BATCH, Desk, Token};

/// By the marks' places in the batch.
pub(crate) struct Leads {
    pub(crate) places: [Place; BATCH],
    /// Indices into the roster.
    pub(crate) issuers: [Option<usize>; BATCH],
    /// Only under a symmetric issuer.
    pub(crate) derived: [Derived; BATCH],
    tokens: [[u8; Token::LEN]; BATCH],
    /// A bit for each mark of the batch.
    noted: u64,

    blocks: [Block; 3 * BATCH],
}

impl Default for Leads {
    fn default() -> Self {
        Self {
            places: [Place::default(); BATCH],
            issuers: [None; BATCH],
            derived: [Derived::default(); BATCH],
            tokens: [[0; Token::LEN]; BATCH],
            noted: 0,

            blocks: [Block::default(); 3 * BATCH],
        }
    }
}

impl Leads {
    #[inline(always)]
    pub(crate) fn note(&mut self, Desk { roster, ledger, .. }: &Desk, index: usize, mark: &Marked) {
        let token = mark.token();
        roster.fetch(token.client);
        self.places[index] = ledger.place(&token, (mark.second(), mark.number()));
        ledger.witness(&token, mark, &self.places[index]).inspect(|witness| witness.fetch());
        (self.tokens[index], self.issuers[index]) = (mark.token_bytes(), roster.find(&token));
        self.noted |= 1 << index;
    }

    #[inline(always)]
    pub(crate) fn follow(&mut self, Desk { roster, ledger, .. }: &Desk) {
        let mut left = std::mem::take(&mut self.noted);
        indices(left).for_each(|index| ledger.fetch(&self.places[index]));
        while let Some(first) = indices(left).next() {
            let issuer = self.issuers[first];
            let alike = indices(left)
                .fold(0, |alike, index| alike | u64::from(self.issuers[index] == issuer) << index);
            left &= !alike;
            if let Some(IssuerKey::Symmetric(deriver)) = issuer.map(|issuer| &roster.issuers[issuer].key) {
                let derived =
                    deriver.derive(indices(alike).map(|index| &self.tokens[index]), &mut self.blocks);
                indices(alike).zip(derived).for_each(|(index, derived)| self.derived[index] = derived);
            }
        }
    }
}

#[inline(always)]
fn indices(mut bits: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let index = std::num::NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(index as usize)
    })
}
