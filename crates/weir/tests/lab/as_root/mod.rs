mod agent;
mod attested;
mod audit;
mod bridge;
mod cleanup;
mod cloud;
mod demo;
mod enclave;
mod endpoints;
mod failures;
mod forwarding;
mod grantors;
mod locate;
mod protect;
mod reload;
mod rig;
mod tunnels;
mod watch;

use std::fmt::Debug;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread;
use std::time::{Duration, Instant};

static TURN: RwLock<()> = RwLock::new(());

/// Labs do not disturb each other's packets, but a flood takes the processor from its neighbours.
fn take_turn() -> RwLockWriteGuard<'static, ()> {
    TURN.write().unwrap_or_else(PoisonError::into_inner)
}

/// For a test that mostly waits.
fn share_turn() -> RwLockReadGuard<'static, ()> {
    TURN.read().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a test that mostly waits for both cases at once. A failure names its case, as the thread's name.
fn side_by_side<T: Debug + Send>(cases: [T; 2], test: impl Fn(T) + Sync) {
    let _turn = share_turn();
    thread::scope(|scope| {
        for case in cases {
            thread::Builder::new().name(format!("{case:?}")).spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

#[track_caller]
fn eventually(claim: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never true: {claim}");
        thread::sleep(Duration::from_millis(20));
    }
}
