//! Whether the machine has room for the engine's tables.

use anyhow::{Result, ensure};
use weir_engine::{FlowTable, Role, Settings};
use weir_police::ShareTable;

/// Refuses a flow table that the kernel would let Weir map and then kill it for using.
pub(crate) fn check(settings: &Settings) -> Result<()> {
    let table = if settings.role == Role::Gate { FlowTable::bytes_for(settings.flows) } else { 0 };
    let state = if settings.programs.is_empty() { 0 } else { size_of::<weir_enforce::State>() };
    let states = state * FlowTable::slots_for(settings.flows);
    let polices =
        settings.role == Role::Gate && settings.tenants.iter().any(|tenant| tenant.police.is_some());
    let shares = if polices { ShareTable::bytes_for(settings.shares) } else { 0 };
    let assays =
        settings.tenants.iter().filter_map(|tenant| tenant.assay).filter(|_| settings.role == Role::Gate);
    let marks: usize = assays.map(|assay| weir_assay::Ledger::bytes_for(assay.marks_per_second)).sum();
    let needed = table + states + shares + marks + settings.repeats() * size_of::<u32>();
    let available_mib = weir_io::heap::machine_kib("MemAvailable").unwrap_or(usize::MAX) >> 10;
    ensure!(
        needed >> 20 <= available_mib,
        "{} flows need {} MiB of memory and {available_mib} MiB are available: choose fewer `flows`{}{}",
        settings.flows,
        needed >> 20,
        if polices { " or `shares`" } else { "" },
        if marks > 0 { ", or a lower `capacity` for marks" } else { "" }
    );
    Ok(())
}
