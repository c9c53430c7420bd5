//! `weir ctl incident`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use weir_control::Client;
use weir_control::api::{self, Action, ActionState, Approval, Incident, IncidentList, Part, Recent};

use super::change::Whose;
use super::text::{date, or_dash, rate, rounded, span, table};
use super::{NOTHING, capture, print};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the attacks that this gate has noticed, with the open ones first
    List {
        /// Only this tenant's
        #[arg(long)]
        tenant: Option<String>,
        /// How many [default: 50]
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Show one, with its rules and their estimated effect
    Show {
        id: u64,
        /// Write its sample of packets to this new pcapng file
        #[arg(long, value_name = "FILE")]
        sample: Option<PathBuf>,
    },
    /// Put its suggested rules in force, until they no longer match an attack
    Approve {
        id: u64,
        /// Only the actions with these numbers
        #[arg(value_name = "ACTION", value_delimiter = ',')]
        actions: Vec<u32>,
    },
    /// Remove its rules. It then only suggests others
    Undo { id: u64 },
    /// End a tenant's incidents, remove their rules, and learn its usual traffic anew
    Relearn(Whose),
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    match command {
        Command::List { tenant, limit } => {
            print(&client.call(&api::LIST_INCIDENTS, "", &Recent { tenant, limit }, NOTHING)?, list, json)
        }
        Command::Show { id, sample } => {
            let incident = client.call(&api::READ_INCIDENT, &id.to_string(), NOTHING, NOTHING)?;
            sample
                .map(|file| capture::save(&file, incident.sample.iter().map(|packet| &packet.sample)))
                .transpose()?;
            print(&incident, show, json)
        }
        Command::Approve { id, actions } => {
            let approval = Approval { actions: Some(actions).filter(|actions| !actions.is_empty()) };
            print(&client.call(&api::APPROVE, &id.to_string(), NOTHING, &approval)?, show, json)
        }
        Command::Undo { id } => {
            print(&client.call(&api::UNDO_INCIDENT, &id.to_string(), NOTHING, NOTHING)?, show, json)
        }
        Command::Relearn(whose) => print(
            &client.call(&api::RELEARN, "", &whose.into(), NOTHING)?,
            |_| "Learning anew.\n".into(),
            json,
        ),
    }
}

fn list(list: &IncidentList) -> String {
    let row = |it: &Incident| {
        let count = |state| it.actions.iter().filter(|action| action.state == state).count();
        let rules =
            [ActionState::Enforced, ActionState::Suggested].into_iter().filter(|&state| count(state) > 0);
        [
            it.id.to_string(),
            it.tenant.clone(),
            date(it.started_ms),
            lasted(it),
            it.victim.clone(),
            rate(it.peak.bps),
            Vec::from_iter(it.vectors.iter().map(|it| it.vector.as_str())).join(","),
            or_dash(
                Vec::from_iter(rules.map(|state| format!("{} {}", count(state), word(state)))).join(", "),
            ),
        ]
    };
    table(
        Some(["#", "TENANT", "STARTED", "LASTED", "VICTIM", "PEAK", "VECTORS", "RULES"]),
        list.incidents.iter().map(row),
    )
}

fn show(it: &Incident) -> String {
    let load = |load: api::Load| format!("{}, {} packets a second", rate(load.bps), rounded(load.pps));
    let mut rows = vec![
        ["Victim".into(), format!("{}, of tenant {}", it.victim, it.tenant)],
        ["Started".into(), format!("{} ({})", date(it.started_ms), lasted(it))],
        ["Alarm".into(), it.cause.clone()],
        ["Peak".into(), load(it.peak)],
    ];
    rows.extend(it.vectors.iter().map(|it| [format!("  {}", it.vector), load(it.peak)]));
    rows.extend(it.problem.clone().map(|cause| ["Problem".into(), cause]));
    rows.extend(it.undo.clone().map(|command| ["Undo".into(), command]));
    let defences = it.defences.iter().map(|defence| format!("\n{}\n", defence.explanation));
    [table(None, rows.into_iter())].into_iter().chain(it.actions.iter().map(action)).chain(defences).collect()
}

fn action(Action { number, state, rules, packets, attack, normal, explanation, .. }: &Action) -> String {
    let percent = |part: &Part| 100.0 * part.packets.max(part.bytes);
    format!(
        "\nAction {number}, {}: an estimated {:.1}% of the attack and {:.2}% of normal traffic; {packets} packets so far\n  {}\n  {explanation}\n",
        word(*state),
        100.0 * attack.bytes,
        percent(normal),
        rules.join("\n  ")
    )
}

fn lasted(it: &Incident) -> String {
    match (it.ended_ms, it.merged_into) {
        (_, Some(wider)) => format!("now part of {wider}"),
        (Some(ended_ms), _) => span(ended_ms.saturating_sub(it.started_ms)),
        (None, _) => "open".into(),
    }
}

fn word(state: ActionState) -> String {
    format!("{state:?}").to_lowercase()
}
