//! What the commands that change something share, and those that undo or keep a change.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use weir_control::Client;
use weir_control::api::{self, ChangeChoice, Changed, Changing, Confirming, Owner, UndoableList};

use super::text::{owner, span, table};
use super::{NOTHING, print};
use crate::output;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Undo your latest change of rules, lists, exemptions, monitor mode, policies or programs, or a reload
    Rollback {
        #[command(flatten)]
        choice: Choice,
        /// Only show what can be undone
        #[arg(long, conflicts_with = "change")]
        list: bool,
    },
    /// Keep the changes that were made with --confirm-within
    Confirm(Choice),
}

#[derive(clap::Args)]
pub(super) struct Choice {
    /// This change, by its number in the history
    change: Option<u64>,
    /// Only a change of this tenant
    #[arg(long)]
    tenant: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Whose {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct How {
    /// For this tenant, and not for the whole node
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    safely: Safely,
}

#[derive(clap::Args)]
pub(super) struct Safely {
    /// Undo this unless `weir ctl confirm` follows within the time, such as 2m
    #[arg(long, value_name = "DURATION")]
    confirm_within: Option<String>,
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    let (operation, verb, Choice { change, tenant }) = match command {
        Command::Rollback { choice, list: true } => {
            return print(
                &client.call(&api::LIST_UNDOABLE, "", &Owner { tenant: choice.tenant }, NOTHING)?,
                show,
                json,
            );
        }
        Command::Rollback { choice, .. } => (&api::ROLL_BACK, "Undid", choice),
        Command::Confirm(choice) => (&api::CONFIRM, "Kept", choice),
    };
    let text = |done: &UndoableList| {
        table(
            None,
            done.changes.iter().map(|change| [format!("{verb} change {}: {}", change.number, change.what)]),
        )
    };
    print(&client.call(operation, "", &ChangeChoice { tenant, change }, NOTHING)?, text, json)
}

/// `done` says what was done, such as `Removed`.
pub(super) fn report(changed: &Changed, done: &str, json: bool) -> Result<ExitCode> {
    changed.warnings.iter().for_each(output::warn);
    print(changed, |changed| sentence(changed, done), json)
}

pub(super) fn sentence(changed: &Changed, done: &str) -> String {
    let advice = changed
        .undo_in_ms
        .map(|ms| format!(" It undoes itself in {} unless you run `weir ctl confirm`.", span(ms)));
    format!("{done} (change {}).{}\n", changed.change, advice.unwrap_or_default())
}

fn show(list: &UndoableList) -> String {
    let rows = list.changes.iter().map(|change| {
        [
            change.number.to_string(),
            owner(&change.tenant),
            change.undo_in_ms.map_or("-".into(), span),
            change.what.clone(),
        ]
    });
    table(Some(["#", "TENANT", "UNDOES IN", "CHANGE"]), rows)
}

impl From<Whose> for Owner {
    fn from(Whose { tenant }: Whose) -> Self {
        Self { tenant }
    }
}

impl From<How> for Changing {
    fn from(How { tenant, safely }: How) -> Self {
        Self { tenant, confirm_within: safely.confirm_within }
    }
}

impl From<Safely> for Confirming {
    fn from(Safely { confirm_within }: Safely) -> Self {
        Self { confirm_within }
    }
}
