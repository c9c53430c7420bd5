//! `weir audit`.

mod locate;
mod verify;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Hold a gate's reports against the packets on an interface or in a capture, as a tenant or a neighbour
    Watch(watch::Args),
    /// Check a bundle's reports, rules and attestation, offline
    Verify(verify::Args),
    /// Find the AS that loses the tenant's packets, by avoiding one at a time with BGP poisoning
    Locate(Box<locate::Args>),
}

pub(crate) fn run(args: Args, json: bool) -> Result<ExitCode> {
    match args {
        Args::Watch(args) => watch::run(&args, json).or_else(|error| crate::contract::refused(error, json)),
        Args::Verify(args) => verify::run(&args, json),
        Args::Locate(args) => locate::run(*args, json),
    }
}
