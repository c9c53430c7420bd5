//! Added rules that no longer fit their budget. An expiry cannot be refused, and can uncover slow rules.
//!
//! The first ones then stay in force, as far as they fit. So none of them gains packets from the others' absence,
//! and every start and every member of a cluster comes to the same rules. Later layers, such as the tenant's file, do gain them.

use std::collections::{BTreeMap, BTreeSet};

use weir_filter::{Budget, Rules};

use crate::added;

/// The rules of one classifier that are left out.
#[derive(Clone, Debug)]
pub(crate) struct Shortfall {
    /// In the order in which they would apply. There is at least one.
    ids: Vec<u32>,
    cause: String,
}

/// By owner. One whose rules are all in force has none.
pub(crate) type Shortfalls = BTreeMap<String, Vec<Shortfall>>;

/// Fails unless all fit.
pub(super) fn compile_all(rules: Rules) -> Result<Rules, String> {
    let compiled = rules.compiled(Budget::SUBMITTED);
    compiled.map_err(|fault| format!("rule {}: {}", fault.line.map_or(0, added::id), fault.cause))
}

/// Finds by bisection a number of rules that fit, where one more does not.
pub(super) fn compile_first(rules: &Rules) -> (Rules, Option<Shortfall>) {
    let cause = match compile_all(rules.clone()) {
        Ok(all) => return (all, None),
        Err(cause) => cause,
    };
    let (mut fitting, mut too_many) = (Rules::default(), rules.rules().len());
    while too_many - fitting.rules().len() > 1 {
        let (count, mut places) = (fitting.rules().len().midpoint(too_many), 0..);
        match compile_all(rules.only(|_| places.next() < Some(count))) {
            Ok(first) => fitting = first,
            Err(_) => too_many = count,
        }
    }
    let ids = rules.rules()[fitting.rules().len()..].iter().map(|rule| added::id(rule.line)).collect();
    (fitting, Some(Shortfall { ids, cause }))
}

/// Fails if a rule is left out now that was not before.
pub(super) fn ensure_no_worse(before: &Shortfalls, after: &Shortfalls) -> Result<(), String> {
    for (owner, shortfalls) in after {
        let known: BTreeSet<_> = before.get(owner).into_iter().flatten().flat_map(|it| &it.ids).collect();
        if let Some(worse) = shortfalls.iter().find(|it| it.ids.iter().any(|id| !known.contains(id))) {
            return Err(worse.cause.clone());
        }
    }
    Ok(())
}

pub(super) fn problems(all: &Shortfalls) -> impl Iterator<Item = String> {
    all.iter().flat_map(|(owner, own)| own.iter().map(|shortfall| shortfall.problem(owner)))
}

impl Shortfall {
    fn problem(&self, owner: &str) -> String {
        let whose = if owner.is_empty() { "the node".into() } else { format!("tenant `{owner}`") };
        let Self { ids, cause } = self;
        format!(
            "{} added rules of {whose} are not in force, from rule {} on, until enough are removed: {cause}",
            ids.len(),
            ids[0]
        )
    }
}
