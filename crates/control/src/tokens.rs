//! Bearer tokens. A secret is 256 random bits, so a plain hash of it is safe to store.

use std::collections::BTreeMap;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use weir_attest::{Hex, random, sha256};
use weir_text::quote;

use crate::api::{Scope, Token};
use crate::store::{self, Edit, Note, Record, Store};
use crate::{Caller, Refusal};

const KIND: &str = "token";
const MAX_TOKENS: usize = 4096;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub struct Tokens {
    by_name: RwLock<BTreeMap<String, Stored>>,
    /// Held through a change, so that requests are checked while it waits for the disk.
    changing: Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    token: Token,
    sha256: [u8; 32],
}

impl Tokens {
    pub fn restore(records: &[Record]) -> Self {
        let own = records.iter().filter(|record| record.kind == KIND);
        let read =
            own.filter_map(|record| Some((record.key.clone(), Stored::parse(&record.key, &record.value)?)));
        Self { by_name: RwLock::new(read.collect()), ..Self::default() }
    }

    /// Takes up what other members of the cluster have changed.
    pub fn follow(&self, news: &[(String, Edit)]) {
        let mut by_name = self.by_name.write();
        for (_, edit) in news.iter().filter(|(kind, _)| kind == KIND) {
            by_name.remove(edit.key());
            if let Edit::Put { key, value, .. } = edit {
                by_name.extend(Stored::parse(key, value).map(|stored| (key.clone(), stored)));
            }
        }
    }

    pub fn list(&self) -> Vec<Token> {
        self.by_name.read().values().filter_map(Stored::live).collect()
    }

    /// Returns the secret. The caller has checked that the scope's tenant exists.
    pub fn create(
        &self,
        store: &Store,
        by: &Caller,
        name: &str,
        scope: Scope,
        expires_ms: Option<u64>,
    ) -> Result<String, Refusal> {
        let name = checked_name(name)?;
        if scope == Scope::default() {
            return Err(Refusal::invalid("a token is for one tenant, or read-only, or both"));
        }
        let _changing = self.changing.lock();
        let live = self.list();
        if live.iter().any(|token| token.name == name) {
            return Err(Refusal::conflict(format!("there is a token {} already", quote(&name))));
        }
        if live.len() >= MAX_TOKENS {
            return Err(Refusal::conflict(format!("there are at most {MAX_TOKENS} tokens")));
        }
        let secret = format!("weir_{}", Hex(random().into()));
        let token = Token { name: name.clone(), scope, created_ms: store::now_ms(), expires_ms };
        let stored = Stored { token, sha256: sha256(&[secret.as_bytes()]) };
        let value = serde_json::to_string(&stored).map_err(Refusal::unavailable)?;
        self.forget_expired(store);
        let edit = Edit::Put { key: name.clone(), value, expires_ms };
        store.commit(note(by, "token create", &stored.token), KIND, &[edit])?;
        self.by_name.write().insert(name, stored);
        Ok(secret)
    }

    pub fn revoke(&self, store: &Store, by: &Caller, name: &str) -> Result<Token, Refusal> {
        let name = checked_name(name)?;
        let _changing = self.changing.lock();
        let token = self.by_name.read().get(&name).and_then(Stored::live);
        let token = token.ok_or_else(|| Refusal::not_found(format!("there is no token {}", quote(&name))))?;
        store.commit(note(by, "token revoke", &token), KIND, &[Edit::Delete { key: name.clone() }])?;
        self.by_name.write().remove(&name);
        Ok(token)
    }

    /// Every token is compared in full, whichever matches.
    pub(crate) fn find(&self, secret: &str) -> Option<Token> {
        let (shown, by_name) = (sha256(&[secret.as_bytes()]), self.by_name.read());
        let keep = |found, stored| if Stored::matches(stored, &shown) { Some(stored) } else { found };
        by_name.values().fold(None, keep).and_then(Stored::live)
    }

    /// So that they cannot pile up.
    fn forget_expired(&self, store: &Store) {
        let mut by_name = self.by_name.write();
        let gone = by_name.extract_if(.., |_, stored| stored.live().is_none());
        let names = Vec::from_iter(gone.map(|(name, _)| name));
        store.forget_expired(KIND, names.into_iter());
    }
}

impl Stored {
    fn parse(name: &str, value: &str) -> Option<Self> {
        let stored = serde_json::from_str(value);
        stored.inspect_err(|error| tracing::warn!("token {} is not restored: {error}", quote(name))).ok()
    }

    /// Nothing, once it has expired.
    fn live(&self) -> Option<Token> {
        self.token.expires_ms.is_none_or(|end| store::now_ms() < end).then(|| self.token.clone())
    }

    fn matches(&self, shown: &[u8; 32]) -> bool {
        self.sha256.ct_eq(shown).into()
    }
}

fn note<'a>(by: &'a Caller, action: &'a str, token: &'a Token) -> Note<'a> {
    let detail = format!("{}{}", token.name, if token.scope.read_only { ", read-only" } else { "" });
    Note { by, tenant: token.scope.tenant.as_deref(), action, detail }
}

fn checked_name(name: &str) -> Result<String, Refusal> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if !plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let rule = format!("use 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`");
        return Err(Refusal::invalid(format!("{} is not a token's name: {rule}", quote(name))));
    }
    Ok(name.to_ascii_lowercase())
}
