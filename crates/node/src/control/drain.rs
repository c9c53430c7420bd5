//! The calls about announcements.

use std::sync::Arc;

use parking_lot::Mutex;
use weir_control::api::{self, BgpStatus, Nothing, Owner, PAGE};
use weir_control::store::{Edit, Note, Record};
use weir_control::{Call, Refusal};
use weir_text::quote;

use super::Control;
use super::network::stopping;
use crate::bgp::Drained;

/// A record's key is a tenant's name in lower case, or empty for the whole gate.
const KIND: &str = "drain";
/// The records that a member does not share with its cluster.
pub(super) const LOCAL_KINDS: &[&str] = &[KIND, super::rosters::KIND, super::measures::KIND];

pub(super) fn restore(records: &[Record]) -> Drained {
    let mut drained = Drained::default();
    for Record { key, .. } in records.iter().filter(|record| record.kind == KIND) {
        drained.set(Some(key.as_str()).filter(|key| !key.is_empty()), true);
    }
    drained
}

pub(super) fn list(control: &Control, call: Call<Owner, Nothing>) -> Result<api::Announcements, Refusal> {
    let (all, tenant) = (current(control)?, named(control, call.query.tenant.as_deref())?);
    let shown = all.prefixes.iter().filter(|it| tenant.as_ref().is_none_or(|name| it.tenant == *name));
    let prefixes = shown.take(PAGE).cloned().collect();
    Ok(api::Announcements { summary: all.summary.clone(), problems: all.problems.clone(), prefixes })
}

pub(super) fn set(
    control: &Control,
    call: Call<Owner, Nothing>,
    drained: bool,
) -> Result<BgpStatus, Refusal> {
    // The store and the announcer must see changes in the same order.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let tenant = named(control, call.query.tenant.as_deref())?;
    let key = tenant.as_deref().unwrap_or_default().to_ascii_lowercase();
    let (action, edit) = match drained {
        true => ("drain", Edit::Put { key, value: String::new(), expires_ms: None }),
        false => ("undrain", Edit::Delete { key }),
    };
    let detail = if tenant.is_some() { "the tenant" } else { "the gate" }.into();
    control.store.commit(
        Note { by: &call.caller, tenant: tenant.as_deref(), action, detail },
        KIND,
        &[edit],
    )?;
    control.node.routing.set_drained(tenant, drained).ok_or_else(stopping)?;
    Ok(current(control)?.summary.clone())
}

fn current(control: &Control) -> Result<Arc<api::Announcements>, Refusal> {
    let refusal = || Refusal::conflict("this daemon announces nothing: that takes a gate with a [bgp] table");
    control.node.routing.announcements().ok_or_else(refusal)
}

/// A tenant that was drained and has since been removed can still be named, so that its record can go.
fn named(control: &Control, asked: Option<&str>) -> Result<Option<String>, Refusal> {
    let all = current(control)?;
    let Some(asked) = asked else { return Ok(None) };
    let mut names = all.prefixes.iter().map(|it| &it.tenant).chain(&all.summary.drained_tenants);
    let found = names.find(|name| name.eq_ignore_ascii_case(asked)).cloned();
    found.map(Some).ok_or_else(|| Refusal::not_found(format!("no tenant {} is announced here", quote(asked))))
}
