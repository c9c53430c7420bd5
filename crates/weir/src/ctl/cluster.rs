//! The commands about a cluster and its tenants.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use weir_control::{Client, api};

use super::change::{self, Safely};
use super::text::{or_dash, table};
use super::{NOTHING, print};
use crate::output;

#[derive(Subcommand)]
pub(super) enum Tenants {
    /// Replace the cluster's tenants and programs with those of a file, and send the files that they name
    Set {
        file: PathBuf,
        #[command(flatten)]
        safely: Safely,
    },
}

pub(super) fn tenants(
    client: &Client,
    Tenants::Set { file, safely }: Tenants,
    json: bool,
) -> Result<ExitCode> {
    let (files, warnings) = weir_node::control::read_tenants(&file)?;
    warnings.iter().for_each(output::warn);
    change::report(&client.call(&api::SET_TENANTS, "", &safely.into(), &files)?, "Set the tenants", json)
}

pub(super) fn show(client: &Client, json: bool) -> Result<ExitCode> {
    let cluster = client.call(&api::CLUSTER, "", NOTHING, NOTHING)?;
    print(&cluster, text, json)?;
    let is_well = cluster.reachable
        && cluster.etcd.iter().all(|member| member.problem.is_none())
        && cluster.members.iter().all(|member| member.state.problems.is_empty());
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(cluster: &api::Cluster) -> String {
    let etcd = cluster.etcd.iter().map(|member| {
        let role = if member.leader { "leader" } else { "follower" };
        let well = || format!("{role}, {} MiB", member.bytes.div_ceil(1 << 20));
        [member.url.clone(), member.problem.clone().unwrap_or_else(well)]
    });
    let members = cluster.members.iter().map(|api::ClusterMember { name, site, role, state }| {
        let role = format!("{role}{}", if cluster.placer.as_ref() == Some(name) { ", placer" } else { "" });
        let applied = format!("{} of {}", state.applied, cluster.change);
        [name.clone(), site.clone(), role, applied, or_dash(state.engaged.join(" "))]
    });
    let problems = cluster.members.iter().flat_map(|member| {
        member.state.problems.iter().map(|problem| [format!("problem on {}: {problem}", member.name)])
    });
    let stale = [["This member is cut off, and shows the members as it last knew them.".into()]];
    [
        table(Some(["ETCD", "STATE"]), etcd),
        "\n".into(),
        table(Some(["MEMBER", "SITE", "ROLE", "APPLIED", "ENGAGED"]), members),
        table(None, problems.chain(stale.into_iter().filter(|_| !cluster.reachable))),
    ]
    .concat()
}
