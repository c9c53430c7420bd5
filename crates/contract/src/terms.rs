//! What a tenant signs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_attest::files::Version;
use weir_attest::{Base64, Hex};
use weir_audit::{Cover, Rounds};
use weir_filter::{Action, Budget, PrefixSet, Rules};
use weir_text::Diagnostic;
use weir_wire::{Address, Prefix};

use crate::holders::Proof;
use crate::signed::Document;
use crate::{Mac, Reason, Refusal, Signed, Written};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub version: Version,
    /// In lower case.
    pub tenant: String,
    /// Rises with every change.
    pub rules_version: u64,
    pub scope: Scope,
    pub rules: String,
    /// By the names that the rules write after `@`.
    pub lists: BTreeMap<String, String>,
    pub exempt: Vec<Written<Prefix>>,
    pub monitor: bool,
    /// Whether the gate's feeds apply to the tenant.
    pub feeds: bool,
    pub stateless: bool,
}

/// What the logs depend on, and so no later version can change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    /// The tenant's, as a DER SubjectPublicKeyInfo.
    pub key: Base64,
    pub prefixes: Vec<Written<Prefix>>,
    pub path: Path,
    pub round_ms: u64,
    pub headers_only: bool,
    /// The SHA-256 of the fractional rules' key, which the tenant can disclose to have verdicts checked.
    pub rules_key_sha256: Hex,
}

/// The way from the gate to the tenant. An empty `from` is any sender. Packets from the `unlogged` sources are in
/// neither end's log, since the gate's machine and routers on the way send some of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Path {
    Tunnel { grantors: Vec<Written<Address>>, from: Vec<Written<Address>> },
    Link { from: Vec<Written<Mac>>, vlan: Option<u16>, unlogged: Vec<Written<Prefix>> },
}

/// A contract as it travels.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub terms: Signed,
    pub proof: Option<Proof>,
}

/// Terms that their key has signed. Whose key that is, [`crate::Holders`] decide.
#[derive(Debug)]
pub struct Contract {
    pub terms: Terms,
    pub digest: Hex,
    pub offer: Offer,
}

impl Document for Terms {
    const LABEL: &[u8] = b"weir-contract-1\0";
}

impl Terms {
    /// As signed JSON, with the lists. With its proof it then fits in one message.
    pub const MAX_BYTES: usize = 3 << 20;

    /// `file` names the rules in an error.
    pub fn compile(&self, file: &str) -> Result<Rules, (Reason, Diagnostic)> {
        self.read_rules(file)?.compiled(Budget::SUBMITTED).map_err(|fault| (Reason::BadRules, fault))
    }

    /// The same without a classifier.
    pub fn read_rules(&self, file: &str) -> Result<Rules, (Reason, Diagnostic)> {
        let mut read = |name: &str| {
            let list = self.lists.get(name).ok_or("the contract has no list of this name")?;
            Ok((name.into(), list.as_bytes().into()))
        };
        let rules = Rules::read(file, &self.rules, &mut read).map_err(|fault| (Reason::BadRules, fault))?;
        let own = self.scope.prefixes();
        for rule in rules.rules() {
            let refuse = |reason, cause: &str| Err((reason, Diagnostic::at(file, rule.line, cause)));
            if let Some(prefix) = rule.matches.destinations().find(|prefix| !own.covers(prefix)) {
                return refuse(
                    Reason::BeyondPrefixes,
                    &format!("{prefix} is beyond the contract's prefixes"),
                );
            }
            if self.stateless && matches!(rule.action, Action::Limit(_)) {
                return refuse(Reason::NotStateless, "a limit keeps state, and the contract is `stateless`");
            }
        }
        Ok(rules)
    }
}

impl Scope {
    pub const ROUND_MS: RangeInclusive<u64> = 500..=600_000;

    pub fn prefixes(&self) -> PrefixSet {
        PrefixSet::new(Written::all(&self.prefixes))
    }

    pub fn rounds(&self) -> Rounds {
        Rounds::new(Duration::from_millis(self.round_ms))
    }

    pub fn cover(&self) -> Cover {
        if self.headers_only { Cover::Headers } else { Cover::Payload }
    }

    pub fn unlogged(&self) -> Vec<Prefix> {
        if let Path::Link { unlogged, .. } = &self.path { Written::all(unlogged) } else { Vec::new() }
    }

    /// Empty for a path without a tunnel.
    pub fn grantors(&self) -> Vec<Address> {
        if let Path::Tunnel { grantors, .. } = &self.path { Written::all(grantors) } else { Vec::new() }
    }
}

impl Offer {
    pub fn open(self) -> Result<Contract, Refusal> {
        let detail = format_args!("a contract holds at most {} MiB", Terms::MAX_BYTES >> 20);
        let sent_bytes = serde_json::to_vec(&self.terms).map_or(usize::MAX, |sent| sent.len());
        Reason::Oversized.unless(sent_bytes <= Terms::MAX_BYTES, detail)?;
        let terms: Terms = self.terms.read()?;
        let is_signed = self.terms.is_by::<Terms>(&terms.scope.key);
        Reason::BadSignature.unless(is_signed, "the terms do not match their signature")?;
        let is_sound = Scope::ROUND_MS.contains(&terms.scope.round_ms) && !terms.scope.prefixes.is_empty();
        Reason::Malformed.unless(is_sound, "the terms have no prefix, or a round that is out of range")?;
        Ok(Contract { digest: self.terms.digest(), terms, offer: self })
    }
}
