//! What other threads can ask of the one that follows the kernel.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use arc_swap::{ArcSwap, ArcSwapOption};
use weir_control::api::Announcements;
use weir_filter::PrefixSet;
use weir_io::netlink::Mirror;
use weir_io::ports::Ports;
use weir_wire::Prefix;

use super::{Routing, Targets};
use crate::bgp::{Announcer, Orders};
use crate::runtime::Shared;

/// Each caller waits for its answer, which bounds the queue. It gets `None` if the daemon is stopping.
pub(crate) struct Inspector {
    inspections: Sender<Inspection>,
    report: Arc<Report>,
}

pub(crate) type Inspection = Box<dyn FnOnce(&mut Routing, &Shared, &mut Ports) + Send>;

/// What can be known without waiting.
#[derive(Default)]
pub(super) struct Report {
    pub announcements: ArcSwapOption<Announcements>,
    pub diverting: ArcSwap<PrefixSet>,
    pub has_moved: AtomicBool,
}

impl Inspector {
    pub(crate) fn new(routing: &Routing) -> (Self, Receiver<Inspection>) {
        let (inspections, receiver) = mpsc::channel();
        (Self { inspections, report: routing.report.clone() }, receiver)
    }

    /// One that no thread answers.
    #[cfg(feature = "testing")]
    pub(crate) fn detached() -> Self {
        Self { inspections: mpsc::channel().0, report: Arc::default() }
    }

    /// `look` also gets the indices of the interfaces that the daemon can send on.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Mirror, &BTreeSet<u32>) -> T + Send + 'static,
    ) -> Option<T> {
        self.run(|routing, _, _| look(&routing.mirror, &routing.usable()))
    }

    pub(crate) fn with_ports<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Ports) -> T + Send + 'static,
    ) -> Option<T> {
        self.run(|_, _, ports| work(ports))
    }

    /// Returns when the workers have routes to the new targets. The announcements follow.
    pub(crate) fn retarget(&self, targets: Targets) {
        self.run(|routing, shared, _| {
            routing.mirror.watch(targets.looked_up.clone());
            routing.targets = targets;
            routing.rebuild_routes();
            routing.publish(shared);
            routing.announcer.iter_mut().for_each(Announcer::reconsider);
        });
    }

    /// Returns when the kernel's table shows the change.
    pub(crate) fn set_drained(&self, tenant: Option<String>, drained: bool) -> Option<()> {
        self.tell_announcer(move |announcer| announcer.drained.set(tenant.as_deref(), drained))
    }

    /// Likewise.
    pub(crate) fn set_orders(&self, orders: Orders) {
        self.tell_announcer(|announcer| announcer.orders = orders);
    }

    /// What is diverted and announced. It does not wait.
    pub(crate) fn diverting(&self) -> Arc<PrefixSet> {
        self.report.diverting.load_full()
    }

    /// Likewise. Until a call with `None`, only what lies within these prefixes is announced.
    pub(crate) fn announce_only(&self, steered: Option<Vec<Prefix>>) {
        self.tell_announcer(|announcer| announcer.steered = steered.map(BTreeSet::from_iter));
    }

    /// `None` without `[bgp]`. It does not wait.
    pub(crate) fn announcements(&self) -> Option<Arc<Announcements>> {
        self.report.announcements.load_full()
    }

    /// Whether the thread has gone round its loop since the last call.
    pub(crate) fn has_moved(&self) -> bool {
        self.report.has_moved.swap(false, Relaxed)
    }

    fn tell_announcer(&self, change: impl FnOnce(&mut Announcer) + Send + 'static) -> Option<()> {
        self.run(move |routing, shared, _| {
            if let Some(announcer) = &mut routing.announcer {
                change(announcer);
                announcer.reconsider();
            }
            routing.announce(&shared.health, shared.health.workers_alive());
        })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Routing, &Shared, &mut Ports) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        let inspection: Inspection =
            Box::new(move |routing, shared, ports| drop(sender.send(work(routing, shared, ports))));
        self.inspections.send(inspection).ok()?;
        answer.recv().ok()
    }
}
