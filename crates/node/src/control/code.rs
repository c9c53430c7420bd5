//! The calls that upload policies and programs.

use base64::prelude::{BASE64_STANDARD, Engine};
use weir_control::api::{self, Changed, Changing, Confirming, Lua, Nothing, Object, Owner};
use weir_control::{Call, Caller, Refusal};
use weir_text::quote;

use super::changes::{Edits, Entry, Kind, Proposal};
use super::tenants::{Tenant, Tenants};
use super::{Control, input};
use crate::programs::MAX_OBJECT_BYTES;
use crate::scripts;

const MAX_POLICY_BYTES: usize = 1 << 20;

pub(super) fn policies(control: &Control, call: Call<Owner, Nothing>) -> Result<api::PolicyList, Refusal> {
    let tenants = control.node.tenants();
    let shown =
        tenants.or_all(tenants.of_call(&call.caller, call.query.tenant.as_deref())?).iter().map(|tenant| {
            let file = tenant.script.and_then(|script| control.node.policies.file(script));
            let source = match &file {
                _ if !tenants.decides_for(tenant) => "grantor",
                None => "entries",
                Some(file) if scripts::uploader(file).is_some() => "uploaded",
                Some(file) if file.as_os_str() == scripts::HOSTING_FILE => "built-in",
                Some(_) => "file",
            };
            let file = file.filter(|_| source == "file" && call.caller.own_tenant().is_none());
            api::Policy {
                tenant: tenant.name.clone(),
                source: source.into(),
                file: file.map(|file| file.display().to_string()),
            }
        });
    Ok(api::PolicyList { policies: shown.collect() })
}

pub(super) fn read_policy(control: &Control, call: Call<Owner, Nothing>) -> Result<Lua, Refusal> {
    let tenants = control.node.tenants();
    let tenant = one_tenant(&tenants, &call.caller, call.query.tenant.as_deref())?;
    let entry = control.changes.read(|entries| entries.get(&Kind::Policy.key(&tenant.name, "")).cloned());
    Ok(Lua { lua: entry.ok_or_else(|| no_upload(tenant))?.value.to_string() })
}

pub(super) fn set_policy(control: &Control, call: Call<Changing, Lua>) -> Result<Changed, Refusal> {
    if call.body.lua.len() > MAX_POLICY_BYTES {
        return Err(Refusal::invalid("an uploaded policy holds at most 1 MiB: move prefixes to lists"));
    }
    change_policy(control, &call, Some(weir_text::decode(call.body.lua.clone().into_bytes())))
}

pub(super) fn reset_policy(control: &Control, call: Call<Changing, Nothing>) -> Result<Changed, Refusal> {
    change_policy(control, &call, None)
}

pub(super) fn programs(control: &Control, _: Call<Nothing, Nothing>) -> Result<api::ProgramList, Refusal> {
    let names = control.node.tenants().programs.clone();
    control.changes.read(|entries| {
        let shown = names.into_iter().map(|name| {
            let source = match entries.get(&Kind::Program.key("", &name)) {
                _ if weir_enforce::SHIPPED.contains(&name.as_str()) => "shipped",
                Some(_) => "uploaded",
                None => "file",
            };
            api::Program { name, source: source.into() }
        });
        Ok(api::ProgramList { programs: shown.collect() })
    })
}

pub(super) fn load_program(control: &Control, call: Call<Confirming, Object>) -> Result<Changed, Refusal> {
    let object = BASE64_STANDARD.decode(input::compact(&call.body.object));
    let object = object.map_err(|cause| Refusal::invalid(format!("the object is not in base64: {cause}")))?;
    if object.len() as u64 > MAX_OBJECT_BYTES {
        return Err(Refusal::invalid(format!("an object holds at most {MAX_OBJECT_BYTES} bytes")));
    }
    change_program(control, &call, Some(object))
}

pub(super) fn remove_program(control: &Control, call: Call<Confirming, Nothing>) -> Result<Changed, Refusal> {
    change_program(control, &call, None)
}

fn change_policy<B>(
    control: &Control,
    call: &Call<Changing, B>,
    lua: Option<String>,
) -> Result<Changed, Refusal> {
    let (mut turn, tenants) = (control.changes.turn(control, &call.caller)?, control.node.tenants());
    let tenant = one_tenant(&tenants, &call.caller, call.query.tenant.as_deref())?;
    let key = Kind::Policy.key(&tenant.name, "");
    match &lua {
        None if turn.entries().get(&key).is_none() => return Err(no_upload(tenant)),
        Some(_) if !tenants.decides_for(tenant) => {
            return Err(Refusal::conflict("this tenant's policy runs on its grantor: upload it there"));
        }
        _ => {}
    }
    turn.make(Proposal {
        tenant: Some(&tenant.name),
        action: if lua.is_some() { "policy set" } else { "policy reset" },
        detail: lua.as_ref().map_or("to the configured one".into(), |lua| fingerprint(lua.as_bytes())),
        confirm_within: call.query.confirm_within.as_deref(),
        edits: Edits::from([(key, lua.map(|lua| Entry::new(lua, None)))]),
    })
}

fn change_program<B>(
    control: &Control,
    call: &Call<Confirming, B>,
    object: Option<Vec<u8>>,
) -> Result<Changed, Refusal> {
    let (mut turn, key) =
        (control.changes.turn(control, &call.caller)?, Kind::Program.key("", input::name(&call.name)?));
    if object.is_none() && turn.entries().get(&key).is_none() {
        return Err(Refusal::not_found(format!("there is no uploaded program {}", quote(&key.name))));
    }
    turn.make(Proposal {
        tenant: None,
        action: if object.is_some() { "program load" } else { "program remove" },
        detail: object
            .as_ref()
            .map_or(key.name.clone(), |object| format!("{}: {}", key.name, fingerprint(object))),
        confirm_within: call.query.confirm_within.as_deref(),
        edits: Edits::from([(key, object.map(|object| Entry::new(BASE64_STANDARD.encode(object), None)))]),
    })
}

/// A node's only tenant needs no naming.
fn one_tenant<'a>(tenants: &'a Tenants, caller: &Caller, asked: Option<&str>) -> Result<&'a Tenant, Refusal> {
    match tenants.or_all(tenants.of_call(caller, asked)?) {
        [tenant] => Ok(tenant),
        _ => Err(Refusal::invalid("name the tenant")),
    }
}

fn no_upload(tenant: &Tenant) -> Refusal {
    Refusal::not_found(format!("tenant `{}` has no uploaded policy", tenant.name))
}

fn fingerprint(bytes: &[u8]) -> String {
    format!("{} bytes with the CRC-32 {:08x}", bytes.len(), crc32fast::hash(bytes))
}
