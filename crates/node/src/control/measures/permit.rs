//! What may be announced. Every measure passes this when it begins, at a start, and after each reload.

use weir_text::quote;
use weir_wire::Prefix;

use crate::control::{Control, Tenants};
use crate::measures::{Key, Kind};

pub(super) fn check(tenants: &Tenants, tenant: &str, (kind, prefix): Key) -> Result<(), String> {
    let escalation = &tenants.escalation;
    let Some(tenant) = tenants.find(tenant).filter(|tenant| tenant.owns(&prefix)) else {
        return Err(format!("{prefix} is not within a prefix of tenant {}", quote(tenant)));
    };
    let spared = || escalation.never_blackhole.covers(&prefix);
    let is_grantor = || tenants.all.iter().flat_map(|it| &it.tunnels).any(|it| prefix.contains(it.1));
    Err(match kind {
        _ if tenant.is_local => {
            format!("nothing is announced for tenant {}, which is this machine", quote(&tenant.name))
        }
        Kind::Divert if tenant.diverts.is_none() => format!("tenant {} has no `divert`", quote(&tenant.name)),
        Kind::Divert => return Ok(()),
        _ if !escalation.steps.contains_key(&kind) => format!("there is no [escalate.{}]", kind.name()),
        Kind::Blackhole if prefix != Prefix::host(prefix.address()) => {
            "a blackhole is for one address".into()
        }
        Kind::Blackhole if spared() => format!("{} is on `never_blackhole`", prefix.address()),
        Kind::Blackhole if is_grantor() => format!("{} is a grantor's", prefix.address()),
        _ => return Ok(()),
    })
}

/// Also asks the kernel.
pub(super) fn check_new(control: &Control, tenants: &Tenants, tenant: &str, key: Key) -> Result<(), String> {
    check(tenants, tenant, key)?;
    let address = key.1.address();
    let is_own = || {
        control
            .node
            .routing
            .ask(move |mirror, _| mirror.links().any(|link| link.addresses.contains(&address)))
    };
    match key.0 == Kind::Blackhole && is_own() != Some(false) {
        true => Err(format!("{address} is this machine's own")),
        false => Ok(()),
    }
}
