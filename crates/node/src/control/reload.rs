//! Reads the configuration again. All that it names is loaded beside what runs before anything takes over.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use weir_control::store::Note;
use weir_control::{Caller, Refusal, api};
use weir_engine::{NeedsRestart, Plan, TunnelSettings};

use super::{Control, Node, Tenants};
use crate::config::{Config, Network, Purpose};
use crate::daemon::Loaded;
use crate::keys;

/// What a daemon was started with, and cannot change.
pub(crate) struct Start {
    pub config: PathBuf,
    pub network: Network,
    /// With the gate's end of each, if the kernel chose that.
    pub tunnels: Vec<TunnelSettings>,
}

pub(super) fn reload(control: &Control, by: &Caller) -> Result<api::Reloaded, Refusal> {
    let (node, _only_one) = (&control.node, control.reloading.lock());
    let (plan, tenants, policies) = load(node).map_err(|cause| {
        let refusal = Refusal::conflict(format!("reload refused, and nothing has changed: {cause:#}"));
        tracing::warn!("{refusal}");
        refusal
    })?;
    // No change of the feeds may come between filling the new processes and their taking over.
    let turn = control.feeds.turn(node, &control.store);
    node.policies.install(&node.shared, policies, &control.feeds.ledger);
    drop(turn);
    node.shared.publish(plan);
    node.tenants.take_terms(&tenants);
    control.store.note(Note {
        by,
        tenant: None,
        action: "reload",
        detail: node.start.config.display().to_string(),
    });
    tracing::info!("configuration reloaded");
    Ok(api::Reloaded { policies: node.policies.len() })
}

/// The part that can fail. It changes nothing.
fn load(node: &Node) -> Result<(Plan, Tenants, Loaded)> {
    let Config { mut settings, scripts, network, warnings, .. } =
        Config::load(&node.start.config, Purpose::Live)?;
    ensure!(network == node.start.network, NeedsRestart("[network] or [bgp]"));
    let tenants = Tenants::new(&settings);
    ensure!(
        node.tenants.are_laid_out_as(&tenants),
        NeedsRestart("the list of tenants, or of their prefixes, grantors or policy files")
    );
    for (tunnel, running) in settings.tunnels.iter_mut().zip(&node.start.tunnels) {
        tunnel.gate = tunnel.gate.or(running.gate);
    }
    let policies = node.policies.load(&node.shared, scripts, &settings.programs)?;
    let plan = node.shared.plan.load_full().succeeded(settings, &mut keys::random)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok((plan, tenants, policies))
}
