//! `weir ctl rule`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use weir_control::Client;
use weir_control::api::{self, NewRules, RuleList};

use super::change::{How, Whose, report};
use super::text::{left, owner, table, warn_if_cut};
use super::{NOTHING, items, print};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add rules, all or none. They apply before those of a tenant's file
    Add {
        /// Such as: drop proto udp sport 123. Put several in quotes, or give - for standard input
        #[arg(value_name = "RULE", required_unless_present = "files")]
        rules: Vec<String>,
        /// A file with a rule on each line
        #[arg(long = "file", value_name = "FILE")]
        files: Vec<PathBuf>,
        /// How long they last [default: until they are removed]
        #[arg(long = "for", value_name = "DURATION")]
        lifetime: Option<String>,
        /// Put them before the rules that were added earlier
        #[arg(long)]
        first: bool,
        /// Put them after the tenant's file
        #[arg(long, conflicts_with = "first")]
        last: bool,
        #[command(flatten)]
        how: How,
    },
    /// Remove added rules
    Remove {
        #[arg(value_name = "NUMBER", required = true, value_delimiter = ',')]
        ids: Vec<u32>,
        #[command(flatten)]
        how: How,
    },
    /// List the added rules, with the packets that each has matched
    List(Whose),
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    match command {
        Command::Add { rules, files, lifetime, first, last, how } => {
            let add = |rules| {
                client.call(&api::ADD_RULES, "", &how.into(), &NewRules { rules, lifetime, first, last })
            };
            let changed = items::send((joined(rules), files), weir_node::control::read_rules, add)?;
            let done = match changed.ids[..] {
                [first, .., last] => format!("Added rules {first} to {last}"),
                _ => format!("Added rule {}", changed.ids.first().unwrap_or(&0)),
            };
            report(&changed, &done, json)
        }
        Command::Remove { ids, how } => {
            let ids = ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
            report(&client.call(&api::REMOVE_RULES, &ids, &how.into(), NOTHING)?, "Removed", json)
        }
        Command::List(whose) => {
            print(&client.call(&api::LIST_RULES, "", &whose.into(), NOTHING)?, show, json)
        }
    }
}

/// A single rule needs no quotes.
fn joined(words: Vec<String>) -> Vec<String> {
    let is_whole = |word: &String| word == "-" || word.trim().contains(char::is_whitespace);
    if words.first().is_none_or(is_whole) { words } else { vec![words.join(" ")] }
}

fn show(list: &RuleList) -> String {
    warn_if_cut(list.rules.len(), list.total, "a tenant");
    let rows = list.rules.iter().map(|rule| {
        [
            rule.id.to_string(),
            owner(&rule.tenant),
            left(rule.expires_in_ms),
            rule.packets.to_string(),
            rule.rule.clone()
                + if rule.last { "  (last)" } else { "" }
                + if rule.left_out { "  (not in force)" } else { "" },
        ]
    });
    table(Some(["#", "TENANT", "LEFT", "PACKETS", "RULE"]), rows)
}
