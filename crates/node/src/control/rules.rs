//! The calls that add and remove rules.

use std::collections::{BTreeSet, HashMap};

use weir_control::api::{self, Changed, Changing, NewRules, Nothing, Owner, PAGE};
use weir_control::store::now_ms;
use weir_control::{Call, Refusal};
use weir_engine::Role;
use weir_filter::Rules;
use weir_text::{Diagnostic, quote};
use weir_wire::Prefix;

use super::changes::{Entry, Key, Kind, Proposal};
use super::tenants::{Tenant, owner_of};
use super::{Control, input};
use crate::added;

const MAX_RULE_BYTES: usize = 4096;

pub(super) fn list(control: &Control, call: Call<Owner, Nothing>) -> Result<api::RuleList, Refusal> {
    let tenants = control.node.tenants();
    let tenant = tenants.of_call(&call.caller, call.query.tenant.as_deref())?;
    control.changes.read(|entries| {
        let mut all: Vec<_> = entries.of(Kind::Rule, tenant.map(|tenant| tenant.name.as_str())).collect();
        all.sort_by_key(|(key, entry)| (&key.owner, entry.rule().0));
        let owners = tenants.or_all(tenant).iter().map(|tenant| Some(tenant.index)).chain([None]);
        let (hits, now): (HashMap<_, _>, _) =
            (owners.flat_map(|owner| hits(control, owner)).collect(), now_ms());
        let shown = all.iter().take(PAGE).map(|(key, entry)| {
            let id = key.name.parse().unwrap_or(0);
            api::AddedRule {
                id,
                tenant: tenants.shown_name(&key.owner),
                rule: entry.rule().1.into(),
                last: entry.is_last(),
                expires_in_ms: entry.left_ms(now),
                packets: hits.get(&id).copied().unwrap_or(0),
                left_out: tenants.role == Role::Grantor
                    || !hits.contains_key(&id)
                    || control.contracts.of(&key.owner).is_some(),
            }
        });
        Ok(api::RuleList { rules: shown.collect(), total: all.len() })
    })
}

/// A contract takes the file's place, and has its own operation.
pub(super) fn list_file_rules(
    control: &Control,
    call: Call<Owner, Nothing>,
) -> Result<api::FileRuleList, Refusal> {
    let (tenants, plan) = (control.node.tenants(), control.node.shared.plan.load());
    let chosen = tenants.or_all(tenants.of_call(&call.caller, call.query.tenant.as_deref())?).iter();
    let chosen =
        chosen.filter(|tenant| tenant.file_rules.total > 0 && control.contracts.of(&tenant.name).is_none());
    let rules = chosen.clone().flat_map(|tenant| {
        let hits: HashMap<_, _> =
            plan.configured_rules(tenant.index).iter().flat_map(|book| book.hits().take(PAGE)).collect();
        tenant.file_rules.rules.iter().map(move |(line, text)| api::FileRule {
            tenant: tenant.name.clone(),
            line: *line,
            rule: text.clone(),
            packets: hits.get(line).copied().unwrap_or(0),
        })
    });
    Ok(api::FileRuleList {
        rules: rules.take(PAGE).collect(),
        total: chosen.map(|tenant| tenant.file_rules.total).sum(),
    })
}

/// The number of each rule that was added for a tenant or for all, with the packets that it has matched.
pub(super) fn hits(control: &Control, tenant: Option<usize>) -> Vec<(u32, u64)> {
    let (notices, plan) = (control.changes.notices.lock(), control.node.shared.plan.load());
    let counted = plan.added_rules(tenant).flat_map(|book| book.hits());
    let counted = counted.map(|(line, packets)| (added::id(line), packets));
    counted.map(|(id, packets)| (id, packets + notices.earlier_hits.get(&id).unwrap_or(&0))).collect()
}

pub(super) fn add(control: &Control, call: Call<Changing, NewRules>) -> Result<Changed, Refusal> {
    control.ensure_gate()?;
    let (mut turn, tenants) = (control.changes.turn(control, &call.caller)?, control.node.tenants());
    let tenant = tenants.of_call(&call.caller, call.query.tenant.as_deref())?;
    let (owner, texts) = (owner_of(tenant), lines(&call.body.rules)?);
    if call.body.last && (call.body.first || tenant.is_none()) {
        return Err(Refusal::invalid("`last` needs a tenant, and does not go with `first`"));
    }
    let (expires_ms, lifetime) = input::expiry(call.body.lifetime.as_deref())?;
    let new = turn.entries().parse_rules(owner, &texts.join("\n")).map_err(at_its_item)?;
    if let Some(index) = (0..texts.len())
        .find(|&index| new.rules().get(index).is_none_or(|rule| rule.line as usize != index + 1))
    {
        return Err(Refusal::invalid("this holds no rule").at_item(index));
    }
    let mut warnings = Vec::new();
    if let Some((tenant, (index, prefix))) =
        tenant.and_then(|tenant| Some((tenant, stray_destination(&new, tenant)?)))
    {
        let cause = format!("{prefix} is outside the prefixes of tenant `{}`", tenant.name);
        if call.caller.own_tenant().is_some() {
            return Err(Refusal::forbidden(cause).at_item(index));
        }
        warnings.push(cause);
    }

    let ids = turn.rule_ids(texts.len())?;

    // A removed rule may come back with its place, so places follow the numbers, which never repeat.
    let first_place = match (call.body.first, call.body.last) {
        (true, _) => -i64::from(ids[ids.len() - 1]),
        (_, true) => Entry::LAST + i64::from(ids[0]),
        _ => ids[0].into(),
    };
    let entries =
        (first_place..).zip(&texts).map(|(place, text)| Some(Entry::of_rule(place, text, expires_ms)));
    let mut changed = turn.make(Proposal {
        tenant: tenant.map(|tenant| tenant.name.as_str()),
        action: "rule add",
        detail: input::summary(ids.iter().zip(&texts).map(|(id, text)| format!("{id}: {text}"))) + &lifetime,
        confirm_within: call.query.confirm_within.as_deref(),
        edits: ids.iter().map(|id| Kind::Rule.key(owner, id)).zip(entries).collect(),
    })?;

    let (all_ids, all): (Vec<_>, Vec<_>) = turn.entries().rules(owner).into_iter().unzip();
    let all = turn.entries().parse_rules(owner, &all.join("\n")).unwrap_or_default();
    let own: Vec<_> = tenants.or_all(tenant).iter().flat_map(|tenant| &tenant.prefixes).copied().collect();
    let found = all.renumbered(|line| all_ids[line as usize - 1]).warnings(&own).into_iter();
    let found = found.filter_map(|fault| Some((fault.line.filter(|id| ids.contains(id))?, fault.cause)));
    warnings.extend(found.map(|(id, cause)| format!("rule {id}: {}", cause.replace(": line", ": rule"))));
    changed.warnings.extend(warnings);
    Ok(changed)
}

/// An operator needs to name no tenant.
pub(super) fn remove(control: &Control, call: Call<Changing, Nothing>) -> Result<Changed, Refusal> {
    let (mut turn, tenants) = (control.changes.turn(control, &call.caller)?, control.node.tenants());
    let tenant = tenants.of_call(&call.caller, call.query.tenant.as_deref())?;
    let number = |text: &str| {
        text.trim().parse().map_err(|_| Refusal::invalid(format!("{} is no rule's number", quote(text))))
    };
    let ids: BTreeSet<u32> = call.name.split(',').map(number).collect::<Result<_, _>>()?;
    let reached = turn.entries().of(Kind::Rule, tenant.map(|tenant| tenant.name.as_str()));
    let found: Vec<_> =
        reached.filter(|(key, _)| key.name.parse().is_ok_and(|id| ids.contains(&id))).collect();
    if let Some(id) = ids.iter().find(|id| found.iter().all(|(key, _)| key.name != id.to_string())) {
        return Err(Refusal::not_found(format!("there is no added rule {id}")));
    }
    if found.iter().any(|(key, _)| key.owner != found[0].0.owner) {
        return Err(Refusal::invalid("these rules have different owners: remove each owner's apart"));
    }
    let (owner, edits) = (
        tenants.shown_name(&found[0].0.owner),
        found.iter().map(|(key, _)| (Key::clone(key), None)).collect(),
    );
    let detail = input::summary(found.iter().map(|(key, entry)| format!("{}: {}", key.name, entry.rule().1)));
    let confirm_within = call.query.confirm_within.as_deref();
    turn.make(Proposal { tenant: owner.as_deref(), action: "rule remove", detail, confirm_within, edits })
}

fn lines(texts: &[String]) -> Result<Vec<&str>, Refusal> {
    if !(1..=Kind::Rule.most()).contains(&texts.len()) {
        return Err(Refusal::invalid(format!("a change adds 1 to {} rules", Kind::Rule.most())));
    }
    let texts: Vec<_> = texts.iter().map(|text| text.trim()).collect();
    match texts
        .iter()
        .position(|text| text.len() > MAX_RULE_BYTES || text.contains(|c: char| c.is_control() && c != '\t'))
    {
        Some(index) => {
            let cause =
                format!("a rule is one line of at most {MAX_RULE_BYTES} bytes: put many addresses in a list");
            Err(Refusal::invalid(cause).at_item(index))
        }
        None => Ok(texts),
    }
}

fn at_its_item(fault: Diagnostic) -> Refusal {
    Refusal::invalid(fault.cause).at_item(fault.line.unwrap_or(1) as usize - 1)
}

/// The first rule whose `dst` names what the tenant has no part of.
fn stray_destination(rules: &Rules, tenant: &Tenant) -> Option<(usize, Prefix)> {
    let strays = rules
        .rules()
        .iter()
        .map(|rule| rule.matches.destinations().find(|prefix| !tenant.has_part_of(prefix)));
    strays.enumerate().find_map(|(index, stray)| Some((index, stray?)))
}
