//! Whose tokens a tenant accepts.

use crate::authority::{Deriver, PUBLIC_KEY_LEN};
use crate::{ClientId, Public, Token};

#[derive(Default)]
pub struct Roster {
    /// Ascending by verifier and serial.
    names: Vec<u32>,
    pub(crate) issuers: Vec<Issuer>,
    revoked_clients: Vec<ClientId>,
    revoked_verifiers: Vec<u16>,
    /// Two bits for each revoked client, so that most others need no search.
    suspects: Vec<u64>,
}

pub(crate) struct Issuer {
    pub(crate) key: IssuerKey,
    pub(crate) expires: u32,
}

pub(crate) enum IssuerKey {
    Symmetric(Box<Deriver>),
    Asymmetric([u8; PUBLIC_KEY_LEN]),
}

impl Roster {
    pub const MAX_AUTHORITIES: usize = 1024;
    pub const MAX_REVOKED: usize = 50_000;

    /// Each authority comes with its verifier and serial, and with the second at which it ends.
    pub fn new(
        authorities: impl IntoIterator<Item = ((u16, u8), Public, u32)>,
        mut revoked_clients: Vec<ClientId>,
        mut revoked_verifiers: Vec<u16>,
    ) -> Self {
        let mut authorities: Vec<_> = authorities.into_iter().collect();
        authorities.sort_by_key(|&(name, ..)| name);
        let compile = |(name, public, expires)| {
            let key = match public {
                Public::Symmetric(key) => IssuerKey::Symmetric(Deriver::new(&key).into()),
                Public::Asymmetric(key) => IssuerKey::Asymmetric(key),
            };
            (name_of(name), Issuer { key, expires })
        };
        let (names, issuers) = authorities.into_iter().map(compile).unzip();
        revoked_clients.sort_unstable();
        revoked_verifiers.sort_unstable();
        let mut suspects = vec![0; revoked_clients.len().next_power_of_two()];
        for client in &revoked_clients {
            let (word, bit) = place(*client, suspects.len());
            suspects[word] |= bit;
        }
        Self { names, issuers, revoked_clients, revoked_verifiers, suspects }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.revoked_verifiers.is_empty()
    }

    #[inline(always)]
    pub(crate) fn find(&self, token: &Token) -> Option<usize> {
        self.names.binary_search(&name_of((token.verifier, token.serial))).ok()
    }

    #[inline(always)]
    pub(crate) fn fetch(&self, client: ClientId) {
        self.suspects.get(place(client, self.suspects.len()).0).inspect(|word| weir_table::prefetch(*word));
    }

    #[inline(always)]
    pub(crate) fn has_revoked(&self, token: &Token) -> bool {
        self.revoked_verifiers.binary_search(&token.verifier).is_ok() || self.has_revoked_client(token.client)
    }

    #[inline(always)]
    pub fn has_revoked_client(&self, client: ClientId) -> bool {
        let (word, bit) = place(client, self.suspects.len());
        self.suspects.get(word).is_some_and(|word| word & bit == bit)
            && self.revoked_clients.binary_search(&client).is_ok()
    }
}

/// An id is a hash already.
#[inline(always)]
fn place(client: ClientId, words: usize) -> (usize, u64) {
    ((client.0 >> 6) as usize & words.wrapping_sub(1), 1 << (client.0 & 63) | 1 << (client.0 >> 58))
}

#[inline(always)]
fn name_of((verifier, serial): (u16, u8)) -> u32 {
    u32::from(verifier) << 8 | u32::from(serial)
}
