mod cleanup;
mod demo;
mod failures;
mod forwarding;
mod reload;
mod rig;
mod tunnels;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Labs do not disturb each other's packets, but a flood takes the processor from its neighbours.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
fn eventually(claim: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never true: {claim}");
        thread::sleep(Duration::from_millis(20));
    }
}
