//! The commands about announcements.

use std::process::ExitCode;

use anyhow::Result;
use weir_control::Client;
use weir_control::api::{self, Announcements, BgpStatus, Owner, PAGE};

use super::text::table;
use super::{NOTHING, print};
use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show which prefixes the gate gives BIRD to announce, and why it holds others back
    Announcements(Choice),
    /// Withdraw the gate's prefixes until `undrain`, also after a restart. What still arrives is served
    Drain(Choice),
    /// End a drain
    Undrain(Choice),
}

#[derive(clap::Args)]
pub(super) struct Choice {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    let (operation, Choice { tenant }) = match command {
        Command::Announcements(Choice { tenant }) => {
            return print(
                &client.call(&api::LIST_ANNOUNCEMENTS, "", &Owner { tenant }, NOTHING)?,
                list,
                json,
            );
        }
        Command::Drain(choice) => (&api::DRAIN, choice),
        Command::Undrain(choice) => (&api::UNDRAIN, choice),
    };
    let status = client.call(operation, "", &Owner { tenant }, NOTHING)?;
    print(&status, |status| table(None, [[summary(status)]].into_iter()), json)
}

pub(super) fn summary(BgpStatus { prefixes, announced, drained, drained_tenants }: &BgpStatus) -> String {
    let gate = if *drained { "; the gate is DRAINED" } else { "" };
    let tenants = if drained_tenants.is_empty() { "" } else { "; drained tenants: " };
    format!("{announced} of {prefixes} prefixes announced{gate}{tenants}{}", drained_tenants.join(", "))
}

fn list(all: &Announcements) -> String {
    all.problems.iter().for_each(output::warn);
    if all.prefixes.len() == PAGE {
        output::warn(&format!("these are the first {PAGE}: name a tenant to see others"));
    }
    let rows = all.prefixes.iter().map(|it| [it.prefix.clone(), it.tenant.clone(), it.state.clone()]);
    table(Some(["PREFIX", "TENANT", "STATE"]), rows)
}
