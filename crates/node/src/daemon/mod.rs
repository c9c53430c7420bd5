//! `weir run`: a thread for each worker, helpers for routes, policies and the API, and the caller's for the rest.

#[cfg(feature = "testing")]
pub mod detached;
pub mod enclave;
mod ends;
mod lent;
mod outbound;
mod runner;
mod signals;
mod snapshot;
mod summary;
mod threads;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use arc_swap::ArcSwap;
pub(crate) use ends::steering;
use lent::Lodger;
pub(crate) use lent::inspect as inspect_lent;
use runner::Runner;
pub(crate) use runner::pin;
use signals::Signals;
use snapshot::Snapshot;
pub use summary::{Decisions, Summary};
pub use threads::Abandon;
use threads::serve;
use weir_engine::{Plan, Settings, Worker};
use weir_io::ports::{self, Ports, WorkerIo};

use crate::config::Config;
use crate::control::{Node, SetLogLevel, Standby, Start, Tenants};
use crate::runtime::{Inspector, Policies, Routing, Shared, Targets, errands, log_monitored};
use crate::service::Needs;
use crate::watch::{DropLog, Watch};
use crate::{keys, memory};

/// Events beyond this many are lost. A worker repeats those that matter.
const MAX_EVENTS: usize = 16_384;

/// Runs until `SIGTERM` or `SIGINT`. `SIGHUP` reloads the configuration.
pub fn run(config: Config, set_log_level: SetLogLevel, abandon: Abandon) -> Result<Summary> {
    let signals = Signals::register()?;
    memory::check(&config.settings)?;
    let mut snapshot = Snapshot::beside(&config.control.state);
    let drops = DropLog::beside(&config.control.state, config.control.keep_drops);
    let (standby, config, hosts) = Standby::new(config)?;
    // Now with the cluster's tenants and the uploaded policies.
    memory::check(&config.settings)?;
    let (needs, targets, tenants) = (Needs::of(&config), Targets::of(&config), Tenants::new(&config));
    let Config { path, mut settings, network, .. } = config;
    let mirror = targets.open_mirror(network.route_table)?;
    let (mut steering, warnings) = steering(&mut settings, &mirror, &network.ports)?;
    steering.local = crate::protect::complete(&network.local);
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let workers = network.workers.map_or_else(|| ports::default_workers(&network.ports, network.mode), Ok)?;
    let held_frames = settings.queued_frames as usize
        + Worker::EXTRA_FRAMES
        + runner::HANDED_OVER_FRAMES
        + Policies::held_frames(hosts.len());
    let programs = ArcSwap::new(settings.programs.clone());
    let start = Start { config: path, network: network.clone(), tunnels: settings.tunnels.clone() };

    // Tables can take seconds to build, so the ports stay as they are until those are there.
    let plan =
        Arc::new(standby.amended(Plan::new(Settings { workers, ..settings }, &mut keys::random), &tenants));
    log_monitored(&plan);
    let (policies, askers) = Policies::start(hosts, workers, standby.ledger());
    let (watch, samplers) = Watch::new(drops, workers);
    let listed = ArcSwap::new(standby.listed(&tenants));
    let mut engines = runner::build_workers(&plan, &network.cpus)?;
    let (clock_at_start, started) = (snapshot.restore(&mut engines), Instant::now());
    let mut routing =
        Routing::new(mirror, &network, targets, (standby.drained.clone(), standby.orders(&tenants)))?;
    let tap = outbound::open(&network)?;
    let options = network.options(workers, held_frames);
    let (mut ports, ios) = Ports::open(&network.ports, &options, &steering)?;
    ports.describe().iter().for_each(|port| tracing::info!("{port}"));
    let lodger = Lodger::start(&network.lent)?;
    needs.drop_the_rest(ports.has_maps())?;
    weir_io::heap::keep_small()?;

    let wakers = ios.iter().map(WorkerIo::waker).collect();
    let (errands, errand_lists) = errands::channels(workers);
    let shared = Shared {
        plan: plan.into(),
        network: ArcSwap::default(),
        programs,
        listed,
        wakers,
        health: ports.health(),
        intake: ports.intake(),
        errands,
        stop: signals.stop.clone(),
        started,
        clock_at_start,
    };
    routing.take_over(&shared);
    let (events, event_receiver) = mpsc::sync_channel(MAX_EVENTS);
    let mut runners = Runner::connect(engines, ios, (askers, samplers), errand_lists, &network.cpus, &events);
    lodger.iter().for_each(|lodger| Runner::connect_host(&mut runners, &lodger.tun, lodger.has_replies));
    let (inspector, inspections) = Inspector::new(&routing);
    let node = Node {
        shared,
        policies,
        routing: inspector,
        tenants: Arc::new(tenants).into(),
        watch,
        start,
        io: ports.mode(),
        set_log_level,
    };
    let (control, server) = standby.attach(node);
    let (following, following_ports, shared) = (&mut routing, &mut ports, &control.node.shared);
    let asked = &signals.asked_to_stop;
    let counters =
        serve(&control, server, runners, (tap, lodger), (&signals, abandon), &snapshot, move || {
            following.follow(shared, following_ports, &event_receiver, inspections)?;
            following.leave(asked.load(Relaxed));
            Ok(())
        })?;
    Ok(Summary::new(&counters, workers, &mut ports))
}
