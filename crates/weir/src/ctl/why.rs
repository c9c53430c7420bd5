//! `weir ctl why`.

use std::process::ExitCode;

use anyhow::Result;
use weir_control::Client;
use weir_control::api::{self, Cause, Complaint, Drops};

use super::text::{date, rule, table};
use super::{NOTHING, print};
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A source or a destination, or a prefix
    address: String,
    /// How far back to look, up to 7d
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    since: String,
    /// Only among this tenant's packets
    #[arg(long)]
    tenant: Option<String>,
}

pub(super) fn run(client: &Client, Args { address, since, tenant }: Args, json: bool) -> Result<ExitCode> {
    let nothing = format!(
        "No drop from or to {address} was sampled in the last {since}. During a flood only some are: ask about the other end too.\n"
    );
    let drops = client.call(&api::WHY, "", &Complaint { address, since: Some(since), tenant }, NOTHING)?;
    drops.warnings.iter().for_each(output::warn);
    let text = |drops: &Drops| match drops.causes.is_empty() {
        true => nothing.clone(),
        false => drops.causes.iter().map(show).collect::<Vec<_>>().join("\n"),
    };
    print(&drops, text, json)
}

fn show(cause: &Cause) -> String {
    let fate = if cause.monitored { "would have been dropped, but for monitor mode" } else { "dropped" };
    let matched = rule(cause.rule, cause.added_rule).map(|rule| format!(" ({rule})")).unwrap_or_default();
    let lines = [
        format!("{}: {}{matched}.", cause.reason, cause.meaning),
        format!(
            "  About {} of tenant {}'s packets {fate}, {} to {}",
            cause.packets,
            cause.tenant,
            date(cause.first_ms),
            date(cause.last_ms)
        ),
    ];
    table(
        None,
        lines
            .into_iter()
            .chain(cause.examples.iter().map(|example| format!("  {example}")))
            .map(|line| [line]),
    )
}
