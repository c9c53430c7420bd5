//! Starts a daemon's threads, runs the governors on the caller's, and ends them all together.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use weir_control::Server;
use weir_engine::{Counters, Governors};
use weir_io::ports::{Tap, Waker};

use super::lent::Lodger;
use super::outbound;
use super::runner::Runner;
use super::signals::Signals;
use super::snapshot::Snapshot;
use crate::control::{Control, DUTIES, Node};
use crate::runtime::{Shared, log_change};
use crate::service::Manager;

/// How long a worker may take to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// Ends the process with a failure, since a thread that hangs cannot be joined.
pub type Abandon<'a> = &'a dyn Fn(&str) -> Infallible;

/// Sets the flag however its thread ends.
pub(super) struct StopOnDrop<'a>(pub &'a AtomicBool);

pub(super) fn serve(
    control: &Arc<Control>,
    server: Server,
    mut runners: Vec<Runner>,
    (tap, lodger): (Option<Tap>, Option<Lodger>),
    (signals, abandon): (&Signals, Abandon),
    snapshot: &Snapshot,
    follow_routes: impl FnOnce() -> Result<()> + Send,
) -> Result<Counters> {
    let Node { shared, policies, .. } = &control.node;
    let tap = tap.map(|tap| (tap, runners.iter_mut().map(Runner::add_ring).collect()));
    thread::scope(|scope| {
        let start = |(index, runner): (usize, Runner)| {
            spawn(scope, shared, format!("worker-{index}"), move || runner.run(shared))
        };
        let runners: Vec<_> = runners.into_iter().enumerate().map(start).collect();
        let mut helpers = vec![
            spawn(scope, shared, "routing".into(), follow_routes),
            spawn(scope, shared, "reload".into(), || control.reload_when_told(&signals.reload)),
            spawn(scope, shared, "control".into(), || control.serve(server)),
            spawn(scope, shared, "samples".into(), || control.node.watch.follow(shared)),
        ];
        helpers.extend(DUTIES.map(|(name, duty)| spawn(scope, shared, name.into(), move || duty(control))));
        let sense = |sensor| spawn(scope, shared, format!("sensor-{sensor}"), move || control.sense(sensor));
        helpers.extend((0..control.sensor_count()).map(sense));
        let follow = || spawn(scope, shared, "cluster".into(), || control.follow_cluster());
        helpers.extend(control.node.start.network.cluster.is_some().then(follow));
        let serve =
            |script| spawn(scope, shared, format!("policy-{script}"), move || policies.serve(shared, script));
        helpers.extend(policies.newly_taken().map(serve));
        let watch = |(tap, rings)| {
            spawn(scope, shared, "outbound".into(), move || outbound::watch(shared, tap, rings))
        };
        helpers.extend(tap.map(watch));
        helpers.extend(lodger.map(|lodger| spawn(scope, shared, "lent".into(), move || lodger.run(shared))));
        snapshot.retire();
        tracing::info!(workers = runners.len(), "ready");
        let mut governors = Governors::new(shared.plan.load_full(), shared.now());
        let mut manager = Manager::from_environment();
        while !shared.stopping() {
            if shared.health.workers_alive() && control.node.routing.has_moved() {
                manager.alive();
            }
            signals.sleep(governors.pause(shared.now()));
            shared.plan.load().set_date(weir_control::store::now_ms() / 1000);
            governors.set_plan(shared.plan.load_full(), shared.now());
            shared.intake.iter().for_each(|intake| governors.set_seen_share(intake.take_seen_share()));
            governors.tick(shared.now(), log_change);
            helpers.extend(policies.newly_taken().map(serve));
        }
        manager.stopping();
        control.leave_cluster();
        shared.wakers.iter().for_each(Waker::wake);
        helpers.iter().flatten().for_each(|helper| helper.thread().unpark());
        let (stopped, hung) = join_in_time(runners);
        snapshot.save(shared.now(), stopped.iter().flatten().map(|stopped| &stopped.worker));
        if let Some(index) = hung {
            match abandon(&format!("worker {index} is hung and does not stop, so its flows are not saved")) {}
        }
        helpers.into_iter().try_for_each(join)?;
        stopped.into_iter().try_fold(policies.abandon(), |mut sum, stopped| {
            sum += &stopped?.into_counters();
            Ok(sum)
        })
    })
}

/// However a thread ends, the daemon stops: a gate that lacks a worker would silently lose that one's traffic.
pub(super) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    shared: &'scope Shared,
    name: String,
    work: impl FnOnce() -> Result<T> + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, Result<T>>> {
    let guard = StopOnDrop(&shared.stop);
    let handle = thread::Builder::new().name(name).spawn_scoped(scope, move || {
        let _guard = guard;
        work()
    });
    handle.context("cannot start a thread")
}

/// The results of the threads that end in time, and the index of the first that does not.
fn join_in_time<T>(handles: Vec<Result<ScopedJoinHandle<Result<T>>>>) -> (Vec<Result<T>>, Option<usize>) {
    let is_running =
        |handle: &Result<ScopedJoinHandle<_>>| handle.as_ref().is_ok_and(|handle| !handle.is_finished());
    let deadline = Instant::now() + STOP_PATIENCE;
    while handles.iter().any(is_running) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    let (running, ended): (Vec<_>, Vec<_>) =
        handles.into_iter().enumerate().partition(|(_, handle)| is_running(handle));
    (ended.into_iter().map(|(_, handle)| join(handle)).collect(), running.first().map(|&(index, _)| index))
}

pub(super) fn join<T>(handle: Result<ScopedJoinHandle<Result<T>>>) -> Result<T> {
    handle?.join().map_err(|_| anyhow!("a thread has crashed"))?
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
