//! Rule changes, each of which is held against a packet that it concerns.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use crate::scenario::DEADLINE;
use crate::workload::{Call, Caller, game};
use crate::{Daemon, Host, Progress};

pub(super) const CHANGES: usize = 1_000;
pub(super) const RULES_FILE: &str = "edge.rules";
/// One rule in so many comes and goes by the file and a reload, and the others by the API.
const BY_FILE: usize = 5;
/// The rule names the first length of payload, and not the second.
const NAMED_BYTES: usize = 200;
const MARKER_BYTES: usize = 8;
/// A gate that is so broken has failed already, and each further change would wait for its deadline.
const MAX_FAILURES: usize = 10;

/// Has a rule against `witness` added and removed in turn. Returns how many of the changes were in force for the
/// first packet after their acknowledgement.
pub(super) fn make(gate: &Daemon, host: &Host, witness: &Caller, progress: &mut Progress) -> Result<usize> {
    let rule = format!("drop src {} length {NAMED_BYTES}-1500", witness.from.ip(witness.family));
    let (call, mut in_force) = (witness.call(game::PORT)?, 0);
    let reload = |rules: &str| {
        host.write(RULES_FILE, rules.as_bytes()).and_then(|_| gate.call("POST /v1/reload", None))
    };
    for round in 0..CHANGES / 2 {
        let id = if round % BY_FILE == 0 {
            reload(&rule).map(|_| None)?
        } else {
            let added = gate.call("POST /v1/rules?tenant=web", Some(json!({ "rules": [rule] })))?;
            Some(added["ids"][0].as_u64().context("the gate gave its new rule no id")?)
        };
        in_force += usize::from(is_as_due(&call, false)?);
        match id {
            Some(id) => gate.call(&format!("DELETE /v1/rules/{id}?tenant=web"), None)?,
            None => reload("")?,
        };
        in_force += usize::from(is_as_due(&call, true)?);
        let made = 2 * (round + 1);
        progress.update(made, CHANGES, &format!("{made} changes, {in_force} in force at once"));
        if made - in_force >= MAX_FAILURES {
            break;
        }
    }
    Ok(in_force)
}

/// Whether a datagram that the rule names gets through just if it `should`. A marker follows it, so nothing waits for
/// silence. The marker can overtake it on a veth, whose frames wait in a queue of the sender's CPU.
fn is_as_due(call: &Call, should: bool) -> Result<bool> {
    call.send(&[0; NAMED_BYTES])?;
    call.send(&[0; MARKER_BYTES])?;
    let (deadline, mut marked, mut passed) = (Instant::now() + DEADLINE, false, false);
    while let Some(echo) = call.receive(deadline)? {
        *if echo.len() == MARKER_BYTES { &mut marked } else { &mut passed } = true;
        if marked && (passed || !should) {
            return Ok(passed == should);
        }
    }
    Ok(false)
}
