//! Reads from a running gate all that a packet meets there, in its order.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use weir_control::api::{self, AddedRule, Exemption, MeasureKind, Owner, PAGE};
use weir_control::{Client, Refusal};
use weir_filter::{Action, Match, Rule, Rules};
use weir_text::quote;

use super::{Earlier, Export, Exporter, Limits, Scope, Step, scope};
use crate::region::{Axis, FAMILIES, Region};
use crate::{IMPORTED, NOTHING, Report, comment, find, prefix_set};

/// Stands in for a list that cannot be read.
const EVERY_ADDRESS: &str = "0.0.0.0/0\n::/0";

/// Which rules become routes. The others still keep packets from later rules.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// All, if it is empty.
    pub tenants: Vec<String>,
    pub with_file_rules: bool,
    pub with_imported: bool,
    pub only_detected: bool,
    /// Confines all rules to the prefixes that have reached the step `flowspec`.
    pub only_escalated: bool,
}

struct Reader<'a> {
    gate: &'a Client,
    choice: &'a Choice,
    exporter: Exporter,
    lists: HashMap<(Option<String>, String), String>,
}

pub fn from_gate(gate: &Client, choice: &Choice, limits: Limits) -> Result<Export> {
    let mut reader = Reader { gate, choice, exporter: Exporter::new(limits)?, lists: HashMap::new() };
    ensure_sight_of_the_node(gate)?;
    let mut tenants = crate::tenants(gate)?;
    choice.tenants.iter().try_for_each(|name| find(&tenants, name).map(drop))?;
    let is_named = |own: &str| choice.tenants.iter().any(|name| name.eq_ignore_ascii_case(own));
    tenants.retain(|tenant| choice.tenants.is_empty() || is_named(&tenant.name));
    if choice.only_escalated {
        let measures = gate.call(&api::LIST_MEASURES, "", &Owner::default(), NOTHING)?.measures;
        for tenant in &mut tenants {
            let own = measures.iter().filter(|it| {
                it.kind == MeasureKind::Flowspec && it.tenant.eq_ignore_ascii_case(&tenant.name)
            });
            tenant.prefixes = own.map(|measure| measure.prefix.clone()).collect();
        }
        tenants.retain(|tenant| !tenant.prefixes.is_empty());
    }
    let mut contracts = gate.call(&api::LIST_CONTRACTS, "", &Owner::default(), NOTHING)?.contracts;
    contracts.retain(|contract| ["in_force", "awaits_tenant"].contains(&contract.state.as_str()));
    tenants.retain(|tenant| {
        let cause = match contracts.iter().any(|contract| contract.tenant.eq_ignore_ascii_case(&tenant.name))
        {
            true => "not exported: only its contract may drop its packets",
            false if tenant.monitor => "not exported: in monitor mode the gate drops nothing",
            false => return true,
        };
        reader
            .exporter
            .export
            .reports
            .push(Report { place: format!("tenant {}", tenant.name), cause: cause.into() });
        false
    });
    let added = gate.call(&api::LIST_RULES, "", &Owner::default(), NOTHING)?;
    let exempt = gate.call(&api::LIST_EXEMPTIONS, "", &Owner::default(), NOTHING)?;
    ensure!(
        added.total == added.rules.len() && exempt.total == exempt.exemptions.len(),
        "the gate has more than {PAGE} added rules or exemptions, and does not show them all"
    );

    let node = (None, scope(&prefix_set(tenants.iter().flat_map(|tenant| &tenant.prefixes))?));
    let mut owners = vec![node];
    for tenant in &tenants {
        owners.push((Some(tenant.name.clone()), scope(&prefix_set(&tenant.prefixes)?)));
    }
    for (owner, scope) in &owners {
        reader.exemptions(exempt.exemptions.iter().filter(|it| it.tenant == *owner), scope)?;
        let (last, first): (Vec<_>, Vec<_>) =
            added.rules.iter().filter(|it| it.tenant == *owner).partition(|it| it.last && owner.is_some());
        first.iter().try_for_each(|rule| reader.added(rule, scope))?;
        if let Some(tenant) = owner.as_ref().filter(|_| choice.with_file_rules || !last.is_empty()) {
            reader.file_rules(tenant, scope)?;
        }
        last.iter().try_for_each(|rule| reader.added(rule, scope))?;
    }
    Ok(reader.exporter.export)
}

/// To a tenant's token the node's rules and exemptions look as if there were none.
fn ensure_sight_of_the_node(gate: &Client) -> Result<()> {
    let answer = gate.call(&api::READ_LOG_LEVEL, "", NOTHING, NOTHING);
    let refusal = answer.as_ref().err().and_then(|error| error.downcast_ref::<Refusal>());
    ensure!(
        refusal.is_none_or(|refusal| refusal.status != 403),
        "a tenant's token cannot see what the node exempts and allows: use one made with only --read-only"
    );
    answer.map(drop)
}

impl Reader<'_> {
    fn exemptions<'a>(&mut self, all: impl Iterator<Item = &'a Exemption>, scope: &Scope) -> Result<()> {
        let exempt = super::scope(&prefix_set(all.map(|exemption| &exemption.prefix))?);
        let mut regions = Vec::new();
        for ((family, scope), exempt) in FAMILIES.into_iter().zip(scope).zip(&exempt) {
            for axis in [Axis::Dst, Axis::Src] {
                let mut region = Region::all(family);
                region.narrow(Axis::Dst, scope);
                region.narrow(axis, exempt);
                regions.extend(Some(region).filter(|region| !region.is_empty()));
            }
        }
        self.exporter.earlier.push(Earlier {
            place: "an exemption".into(),
            drops: false,
            doubt: None,
            regions,
        });
        Ok(())
    }

    fn added(&mut self, added: &AddedRule, scope: &Scope) -> Result<()> {
        let place = format!("rule {}", added.id);
        if added.left_out {
            let cause = "not exported: it is not in force on the gate".into();
            self.exporter.export.reports.push(Report { place, cause });
            return Ok(());
        }
        let rule = parse(&place, &added.rule, |name| self.list(&added.tenant, name))?;
        let is_chosen = match comment(&added.rule) {
            comment if self.choice.only_detected => comment.starts_with("incident "),
            comment => comment != IMPORTED || self.choice.with_imported,
        };
        self.exporter
            .take(Step { place, action: rule.action, matches: &rule.matches, is_chosen, doubt: None }, scope);
        Ok(())
    }

    fn file_rules(&mut self, tenant: &str, scope: &Scope) -> Result<()> {
        let file =
            self.gate.call(&api::LIST_FILE_RULES, "", &Owner { tenant: Some(tenant.into()) }, NOTHING)?;
        let is_chosen = self.choice.with_file_rules;
        for written in &file.rules {
            let (place, mut doubt) = (format!("line {} of {tenant}'s file", written.line), None);
            let rule = parse(&place, &written.rule, |_| {
                doubt = Some("its list is a file on the gate");
                Ok(EVERY_ADDRESS.into())
            })?;
            self.exporter
                .take(Step { place, action: rule.action, matches: &rule.matches, is_chosen, doubt }, scope);
        }
        if file.total > file.rules.len() {
            let (place, doubt) =
                (format!("the rest of {tenant}'s file"), "the gate does not show so many rules");
            if is_chosen {
                let cause = format!("not exported: {doubt}");
                self.exporter.export.reports.push(Report { place: place.clone(), cause });
            }
            let matches = &Match::default();
            self.exporter
                .take(Step { place, action: Action::Allow, matches, is_chosen, doubt: Some(doubt) }, scope);
        }
        Ok(())
    }

    fn list(&mut self, owner: &Option<String>, name: &str) -> Result<String> {
        let key = (owner.clone(), name.to_ascii_lowercase());
        if !self.lists.contains_key(&key) {
            let list = self.gate.call(&api::READ_LIST, &key.1, &Owner { tenant: owner.clone() }, NOTHING)?;
            self.lists.insert(key.clone(), list.prefixes.join("\n"));
        }
        Ok(self.lists[&key].clone())
    }
}

fn parse(place: &str, text: &str, mut list: impl FnMut(&str) -> Result<String>) -> Result<Rule> {
    let mut read =
        |name: &str| Ok((quote(name), list(name).map_err(|error| format!("{error:#}"))?.into_bytes()));
    let rules = Rules::read(place, text, &mut read)?;
    rules.rules().first().cloned().with_context(|| format!("{place} holds no rule"))
}
