//! A daemon without ports or routes, which takes milliseconds to start and needs no privilege.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use arc_swap::ArcSwap;
use weir_engine::{Plan, Settings, Worker};
use weir_io::ports::{Health, Waker};
use weir_wire::Time;

use super::threads::{StopOnDrop, join, spawn};
use crate::config::Config;
use crate::control::{DUTIES, Node, Standby, Start, Tenants};
use crate::keys;
use crate::runtime::{Errand, Inspector, Policies, Shared, errands};
use crate::watch::{DropLog, Watch};

const POLL: Duration = Duration::from_millis(5);

/// Takes up the stored state, and serves the API until `work` returns. Fails if any of its threads does.
///
/// With `[bgp]` it writes to the kernel's tables, like any daemon.
pub fn run<T>(config: Config, work: impl FnOnce() -> T) -> Result<T> {
    let drops = DropLog::beside(&config.control.state, config.control.keep_drops);
    let (standby, config, hosts) = Standby::new(config)?;
    let (tenants, Config { path, settings, network, .. }) = (Tenants::new(&config), config);
    let start = Start { config: path, network, tunnels: settings.tunnels.clone() };
    let programs = ArcSwap::new(settings.programs.clone());
    let plan = Plan::new(Settings { workers: 1, ..settings }, &mut keys::random);
    let plan = Arc::new(standby.amended(plan, &tenants));
    let (worker, (errands, mut lists)) =
        (Worker::new(plan.clone(), 0, &mut keys::random)?, errands::channels(1));
    let shared = Shared {
        plan: plan.into(),
        network: ArcSwap::default(),
        programs,
        listed: standby.listed(&tenants).into(),
        wakers: vec![Waker::new()?],
        health: Health::detached()?,
        intake: None,
        errands,
        stop: Arc::default(),
        started: Instant::now(),
        clock_at_start: Time(0),
    };
    let node = Node {
        shared,
        policies: Policies::start(hosts, 1, standby.ledger()).0,
        routing: Inspector::detached(),
        tenants: Arc::new(tenants).into(),
        watch: Watch::new(drops, 1).0,
        start,
        io: "none",
        set_log_level: Box::new(drop),
    };
    let (control, server) = standby.attach(node);
    let (control, shared, list) = (&control, &control.node.shared, lists.remove(0));
    thread::scope(|scope| {
        let guard = StopOnDrop(&shared.stop);
        let mut threads = vec![
            spawn(scope, shared, "worker".into(), move || run_errands(worker, list, shared)),
            spawn(scope, shared, "control".into(), || control.serve(server)),
        ];
        threads.extend(DUTIES.map(|(name, duty)| spawn(scope, shared, name.into(), move || duty(control))));
        let outcome = work();
        drop(guard);
        for thread in threads.iter().flatten() {
            while !thread.is_finished() {
                thread.thread().unpark();
                thread::sleep(Duration::from_micros(100));
            }
        }
        threads.into_iter().try_for_each(join).map(|()| outcome)
    })
}

fn run_errands(mut worker: Worker, errands: Receiver<Errand>, shared: &Shared) -> Result<()> {
    while !shared.stopping() {
        if let Ok(errand) = errands.recv_timeout(POLL) {
            worker.set_plan(shared.plan.load_full());
            errand(&mut worker, shared.now());
        }
    }
    Ok(())
}
