//! The calls that undo or keep changes.

use weir_control::api::{ChangeChoice, Nothing, Owner, UndoableList};
use weir_control::{Call, Caller, Refusal};

use super::Control;

pub(super) fn list(control: &Control, call: Call<Owner, Nothing>) -> Result<UndoableList, Refusal> {
    let tenant = tenant(control, &call.caller, &call.query.tenant)?;
    Ok(UndoableList { changes: control.changes.undoable(&call.caller, tenant.as_deref()) })
}

pub(super) fn roll_back(
    control: &Control,
    call: Call<ChangeChoice, Nothing>,
) -> Result<UndoableList, Refusal> {
    let tenant = tenant(control, &call.caller, &call.query.tenant)?;
    let undone =
        control.changes.turn(control, &call.caller)?.roll_back(tenant.as_deref(), call.query.change)?;
    Ok(UndoableList { changes: vec![undone] })
}

pub(super) fn confirm(control: &Control, call: Call<ChangeChoice, Nothing>) -> Result<UndoableList, Refusal> {
    let tenant = tenant(control, &call.caller, &call.query.tenant)?;
    Ok(UndoableList {
        changes: control
            .changes
            .turn(control, &call.caller)?
            .confirm(tenant.as_deref(), call.query.change)?,
    })
}

fn tenant(control: &Control, caller: &Caller, asked: &Option<String>) -> Result<Option<String>, Refusal> {
    Ok(control.node.tenants().of_call(caller, asked.as_deref())?.map(|tenant| tenant.name.clone()))
}
