//! Members queue to make changes, so that none loses a race, and small changes cannot starve a large one.
//!
//! The queue is only a courtesy. What keeps changes in one order is the guard on the log's head.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::Cluster;
use super::etcd::{Fault, Guard, Keys, Op};

const TURNS: &str = "now/turns";
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

/// This member's turn.
pub struct Hold<'a> {
    cluster: &'a Cluster,
    /// Of its place in the queue.
    revision: Option<u64>,
    _alone: MutexGuard<'a, ()>,
}

impl Cluster {
    /// Waits for the members that came first, and fetches their changes. Without etcd it gives up, and the commit
    /// says so.
    pub fn hold(&self) -> Hold<'_> {
        let mut hold = Hold { _alone: self.turn.lock(), cluster: self, revision: None };
        if self.is_reachable() {
            // A member whose lease has just ended gets no place, and tries without one.
            let away = self.queue(&mut hold.revision).err().filter(|fault| fault.is_away);
            away.or_else(|| self.log.fetch(&self.etcd).err())
                .into_iter()
                .for_each(|fault| self.note(Err(fault)));
        }
        hold
    }

    /// Gives up a place that could not be given up at the time.
    pub(super) fn drop_stale_turn(&self) -> Result<(), Fault> {
        let stale = self.key(&self.turn_key()).filter(|_| !self.turn.is_locked());
        stale.map_or(Ok(()), |place| self.drop_turn(place.mod_revision))
    }

    fn queue(&self, revision: &mut Option<u64>) -> Result<(), Fault> {
        let Some(seat) = self.view.lock().seat else { return Ok(()) };
        let (key, began) = (self.turn_key(), Instant::now());
        let all = Op::list(Keys::below(TURNS), 0);
        let put = Op::Put { key, value: Vec::new(), lease: seat.lease };
        let mut outcome = self.etcd.transact(&[], &[put, all.clone()], &[])?;
        let mut queue = outcome.read.pop().unwrap_or_default();
        *revision = Some(outcome.revision);
        while queue.iter().any(|other| other.mod_revision < outcome.revision) && began.elapsed() < PATIENCE {
            std::thread::sleep((began.elapsed() / 4).clamp(POLL, SLOWEST_POLL));
            (_, [queue]) = self.etcd.read([all.clone()])?;
        }
        Ok(())
    }

    fn drop_turn(&self, revision: u64) -> Result<(), Fault> {
        let key = self.turn_key();
        self.etcd
            .transact(&[Guard::Modified(key.clone(), revision)], &[Op::Delete(Keys::only(&key))], &[])
            .map(drop)
    }

    fn turn_key(&self) -> String {
        format!("{TURNS}/{}", self.name())
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        if let Some(revision) = self.revision.filter(|_| self.cluster.is_reachable()) {
            self.cluster.drop_turn(revision).ok();
        }
    }
}
