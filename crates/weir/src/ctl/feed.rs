//! `weir ctl feed`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use weir_control::Client;
use weir_control::api::{self, Addition, FeedChanged, FeedPage, FeedPlace, Owner, Removal};

use super::{NOTHING, items, print, show};
use crate::output;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add items or set their expiry anew, all or none
    Add {
        #[command(flatten)]
        items: Items,
        /// How long they last, up to 30d [default: 1h]
        #[arg(long = "for", value_name = "DURATION")]
        lifetime: Option<String>,
    },
    /// Remove items, all or none
    Remove(Items),
    /// List the feeds, or one feed's items
    List {
        feed: Option<String>,
        #[command(flatten)]
        owner: Tenant,
    },
    /// Remove all of a feed's items
    Clear {
        feed: String,
        #[command(flatten)]
        owner: Tenant,
    },
}

#[derive(clap::Args)]
pub(super) struct Tenant {
    /// This tenant's items, and not the whole node's
    #[arg(long)]
    tenant: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Items {
    /// The feed's name, as a policy gives it to weir.feed, or vouched
    feed: String,
    /// An address, a prefix, a signature in quotes such as "proto udp sport 123", or - for standard input
    #[arg(value_name = "ITEM", required_unless_present = "files")]
    items: Vec<String>,
    /// A file with an item on each line
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    owner: Tenant,
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    match command {
        Command::Add { items, lifetime } => {
            let add = |feed: &str, owner: &_, items| {
                client.call(&api::ADD_TO_FEED, feed, owner, &Addition { items, lifetime })
            };
            report(
                &items.send(add)?,
                |done| format!("Added {} and renewed {}", done.added, done.renewed),
                json,
            )
        }
        Command::Remove(items) => {
            let remove = |feed: &str, owner: &_, items| {
                client.call(&api::REMOVE_FROM_FEED, feed, owner, &Removal { items })
            };
            report(
                &items.send(remove)?,
                |done| format!("Removed {} of {}", done.removed, done.removed + done.absent),
                json,
            )
        }
        Command::Clear { feed, owner: Tenant { tenant } } => {
            let done = client.call(&api::CLEAR_FEED, &feed, &Owner { tenant }, NOTHING)?;
            report(&done, |done| format!("Removed {}", done.removed), json)
        }
        Command::List { feed: None, owner: Tenant { tenant } } => {
            print(&client.call(&api::LIST_FEEDS, "", &Owner { tenant }, NOTHING)?, show::feeds, json)
        }
        Command::List { feed: Some(feed), owner: Tenant { tenant } } => {
            let (mut all, mut place) = (FeedPage::default(), FeedPlace { tenant, after: None });
            loop {
                let page = client.call(&api::READ_FEED, &feed, &place, NOTHING)?;
                all.items.extend(page.items);
                all.warnings = page.warnings;
                place.after = page.next;
                if place.after.is_none() {
                    all.warnings.iter().for_each(output::warn);
                    return print(&all, show::feed_items, json);
                }
            }
        }
    }
}

fn report(done: &FeedChanged, what: fn(&FeedChanged) -> String, json: bool) -> Result<ExitCode> {
    done.warnings.iter().for_each(output::warn);
    print(done, |done| format!("{}. The feed holds {}.\n", what(done), done.items), json)
}

impl Items {
    fn send(
        self,
        call: impl FnOnce(&str, &Owner, Vec<String>) -> Result<FeedChanged>,
    ) -> Result<FeedChanged> {
        let owner = Owner { tenant: self.owner.tenant };
        items::send((self.items, self.files), weir_node::control::read_items, |items| {
            call(&self.feed, &owner, items)
        })
    }
}
