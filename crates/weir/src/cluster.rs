//! `weir cluster`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::output;

#[derive(Subcommand)]
pub(crate) enum Args {
    /// Found a cluster with the tenants and the stored state of a node that has stopped
    Import {
        /// The node's configuration
        #[arg(default_value = "weir.toml")]
        config: PathBuf,
        /// A member's configuration, whose [cluster] leads to etcd [default: the node's]
        #[arg(long, value_name = "FILE")]
        member: Option<PathBuf>,
        /// The node's state, such as /var/lib/weir/state under systemd [default: as configured]
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
    },
}

pub(crate) fn run(Args::Import { config, member, state }: Args, json: bool) -> Result<ExitCode> {
    let done = weir_node::control::import(&config, member.as_ref().unwrap_or(&config), state.as_deref())?;
    done.warnings.iter().for_each(output::warn);
    let text = format!(
        "Imported the tenants (files: {}, stored records: {}). A member's own file has no [[tenant]] or [programs].\n",
        done.files, done.records
    );
    output::print(&done, &text, json)
}
