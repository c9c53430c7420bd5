//! `weir ctl list`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use weir_control::Client;
use weir_control::api::{self, ListList, Prefixes};

use super::change::{How, Whose, report};
use super::text::{date, owner, table};
use super::{NOTHING, items, print};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make or replace a list, which added rules name as @NAME
    Set(Entries),
    /// Add to a list, and make it if there is none
    Add(Entries),
    /// Remove entries from a list
    Remove(Entries),
    /// Delete a list that nothing names
    Delete {
        name: String,
        #[command(flatten)]
        how: How,
    },
    /// Show the stored lists and the list files, or one stored list's entries
    #[command(alias = "list")]
    Show {
        name: Option<String>,
        #[command(flatten)]
        whose: Whose,
    },
}

#[derive(clap::Args)]
pub(super) struct Entries {
    name: String,
    /// An address, a prefix, a range, or - for standard input
    #[arg(value_name = "PREFIX", required_unless_present = "files")]
    prefixes: Vec<String>,
    /// A prefix list, in any of the forms that rules take
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    let (operation, done, Entries { name, prefixes, files, how }) = match command {
        Command::Set(entries) => (&api::SET_LIST, "Stored", entries),
        Command::Add(entries) => (&api::ADD_TO_LIST, "Added", entries),
        Command::Remove(entries) => (&api::REMOVE_FROM_LIST, "Removed", entries),
        Command::Delete { name, how } => {
            return report(&client.call(&api::DELETE_LIST, &name, &how.into(), NOTHING)?, "Deleted", json);
        }
        Command::Show { name: None, whose } => {
            return print(&client.call(&api::LIST_LISTS, "", &whose.into(), NOTHING)?, show, json);
        }
        Command::Show { name: Some(name), whose } => {
            let text = |list: &Prefixes| table(None, list.prefixes.iter().map(|prefix| [prefix.clone()]));
            return print(&client.call(&api::READ_LIST, &name, &whose.into(), NOTHING)?, text, json);
        }
    };
    let call = |prefixes| client.call(operation, &name, &how.into(), &Prefixes { prefixes });
    report(&items::send((prefixes, files), weir_node::control::read_prefixes, call)?, done, json)
}

fn show(all: &ListList) -> String {
    let lists =
        all.lists.iter().map(|list| [list.name.clone(), owner(&list.tenant), list.prefixes.to_string()]);
    let mut text = table(Some(["LIST", "TENANT", "PREFIXES"]), lists);
    if !all.files.is_empty() {
        let files = all.files.iter().map(|list| {
            [list.file.clone(), date(list.modified_ms), list.problem.clone().unwrap_or_else(|| "-".into())]
        });
        text = text + "\n" + &table(Some(["FILE", "AS OF", "PROBLEM"]), files);
    }
    text
}
