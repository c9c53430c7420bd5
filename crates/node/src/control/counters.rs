//! Where each tenant's packets have ended.

use weir_control::api::{self, Nothing, Owner};
use weir_control::{Call, Refusal};
use weir_engine::{Fate, Reason, TenantCounters, Volume};

use super::Control;
use super::tenants::Tenant;
use crate::watch;

/// What a worker copies between two batches.
const TENANTS_AT_ONCE: usize = 256;

pub(super) fn list(control: &Control, call: Call<Owner, Nothing>) -> Result<api::CounterList, Refusal> {
    let tenants = control.node.tenants();
    let shown = tenants.or_all(tenants.of_call(&call.caller, call.query.tenant.as_deref())?);
    let counters = read(control, shown)?.into_iter().filter(|(.., volume)| volume.packets > 0).map(
        |(tenant, fate, volume)| {
            let (outcome, reason) = watch::outcome(fate);
            api::Counter {
                tenant: tenant.name.clone(),
                outcome: outcome.into(),
                reason: reason.map(|reason| reason.name().into()),
                packets: volume.packets,
                bytes: volume.bytes,
            }
        },
    );
    Ok(api::CounterList { counters: counters.collect() })
}

/// What each tenant has forwarded, and the other fates that have occurred.
pub(super) fn read<'a>(
    control: &Control,
    tenants: &'a [Tenant],
) -> Result<Vec<(&'a Tenant, Fate, Volume)>, Refusal> {
    let mut all = Vec::new();
    for tenants in tenants.chunks(TENANTS_AT_ONCE) {
        let indices: Vec<_> = tenants.iter().map(|tenant| tenant.index).collect();
        let by_worker = control.node.shared.on_workers(move |worker, _| {
            let copy = |&index: &usize| worker.tenant_counters().get(index).cloned().unwrap_or_default();
            indices.iter().map(copy).collect::<Vec<_>>()
        });
        let by_worker = by_worker.map_err(Refusal::unavailable)?;
        for (place, tenant) in tenants.iter().enumerate() {
            let mut sum = TenantCounters::default();
            by_worker.iter().for_each(|all| sum += &all[place]);
            let by_reason =
                |fate: fn(Reason) -> Fate, volumes| Reason::ALL.iter().copied().map(fate).zip(volumes);
            let others =
                by_reason(Fate::Dropped, *sum.dropped).chain(by_reason(Fate::Pardoned, *sum.pardoned));
            let fates = [(Fate::Forwarded, sum.forwarded)]
                .into_iter()
                .chain(others.filter(|(_, volume)| volume.packets > 0));
            all.extend(fates.map(|(fate, volume)| (tenant, fate, volume)));
        }
    }
    Ok(all)
}
