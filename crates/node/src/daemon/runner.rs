//! One worker's thread: moves frames between its ports, its engine and the other workers.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use rtrb::{Consumer, Producer, PushError, RingBuffer};
use weir_engine::{
    Batch, Counters, Event, HOST_PORT, Handoff, LOCAL_PORT, Outside, Plan, Question, Reason, Sample, Worker,
};
use weir_io::host::Tun;
use weir_io::ports::{Waker, WorkerIo};
use weir_wire::{Frame, Time};

use super::threads::join;
use crate::keys;
use crate::runtime::{Asker, Errand, Shared};
use crate::watch::Sampler;

/// The most frames that one worker has on their way to others.
pub(super) const HANDED_OVER_FRAMES: usize = 8192;

pub(super) struct Runner {
    worker: Worker,
    cpu: Option<usize>,
    inbound: Vec<Consumer<Handoff>>,
    errands: Receiver<Errand>,
    wiring: Wiring,
}

/// A worker that has stopped. Others may still be adding to its rings.
pub(super) struct Stopped {
    pub(super) worker: Worker,
    counters: Counters,
    inbound: Vec<Consumer<Handoff>>,
    asker: Asker,
}

struct Wiring {
    asker: Asker,
    sampler: Sampler,
    io: WorkerIo,
    /// The way into this machine's own kernel, and whether this worker takes what comes out.
    host: Option<Arc<Tun>>,
    takes_replies: bool,
    /// By worker, with a gap at this one.
    outbound: Vec<Option<(Producer<Handoff>, Waker)>>,
    /// A bit for each worker that was handed something in this round.
    to_wake: u64,
    events: SyncSender<Event>,
}

/// Builds each worker on its own CPU, so that its memory is on that CPU's NUMA node.
pub(super) fn build_workers(plan: &Arc<Plan>, cpus: &[usize]) -> Result<Vec<Worker>> {
    thread::scope(|scope| {
        let build = |index| {
            let work = move || {
                pin(cpus.get(index).copied())?;
                let mut worker = Worker::new(plan.clone(), index, &mut keys::random)?;
                if let Some(gate) = worker.gate_mut() {
                    gate.populate();
                }
                Ok(worker)
            };
            thread::Builder::new().spawn_scoped(scope, work).context("cannot start a thread")
        };
        (0..plan.workers()).map(build).collect::<Vec<_>>().into_iter().map(join).collect()
    })
}

pub(crate) fn pin(cpu: Option<usize>) -> Result<()> {
    let Some(cpu) = cpu else { return Ok(()) };
    weir_io::cpu::pin(cpu).with_context(|| format!("cannot pin a worker to CPU {cpu}"))
}

impl Runner {
    /// Gives every worker a ring to every other.
    pub(super) fn connect(
        workers: Vec<Worker>,
        ios: Vec<WorkerIo>,
        (askers, samplers): (Vec<Asker>, Vec<Sampler>),
        errands: Vec<Receiver<Errand>>,
        cpus: &[usize],
        events: &SyncSender<Event>,
    ) -> Vec<Self> {
        let count = ios.len();
        let new = |(index, (((worker, io), (asker, sampler)), errands)): (usize, _)| {
            let wiring = Wiring {
                asker,
                sampler,
                io,
                host: None,
                takes_replies: false,
                outbound: Vec::new(),
                to_wake: 0,
                events: events.clone(),
            };
            Self { worker, cpu: cpus.get(index).copied(), inbound: Vec::new(), errands, wiring }
        };
        let mut runners: Vec<_> = workers
            .into_iter()
            .zip(ios)
            .zip(askers.into_iter().zip(samplers))
            .zip(errands)
            .enumerate()
            .map(new)
            .collect();
        for from in 0..count {
            for to in 0..count {
                let ring = (from != to).then(|| {
                    let (producer, consumer) = RingBuffer::new(HANDED_OVER_FRAMES / count);
                    runners[to].inbound.push(consumer);
                    (producer, runners[to].wiring.io.waker())
                });
                runners[from].wiring.outbound.push(ring);
            }
        }
        runners
    }

    /// Every worker writes to the device. Only the first reads it, which keeps replies in order.
    pub(super) fn connect_host(runners: &mut [Self], tun: &Arc<Tun>, has_replies: bool) {
        runners.iter_mut().for_each(|runner| runner.wiring.host = Some(tun.clone()));
        if let Some(Self { wiring, .. }) = runners.first_mut().filter(|_| has_replies) {
            wiring.takes_replies = true;
            wiring.io.also_wait_for(tun.as_fd());
        }
    }

    /// Opens another ring to this worker.
    pub(super) fn add_ring(&mut self) -> Producer<Handoff> {
        let (producer, consumer) = RingBuffer::new(HANDED_OVER_FRAMES);
        self.inbound.push(consumer);
        producer
    }

    pub(super) fn run(self, shared: &Shared) -> Result<Stopped> {
        let Self { mut worker, cpu, mut inbound, errands, mut wiring } = self;
        pin(cpu)?;
        let (mut latest, mut network) = (arc_swap::Cache::new(&shared.network), Arc::default());
        let (mut latest_programs, mut programs) = (arc_swap::Cache::new(&shared.programs), Arc::default());
        let (mut latest_listed, mut listed) = (arc_swap::Cache::new(&shared.listed), Arc::default());
        let (mut latest_plan, mut plan) = (arc_swap::Cache::new(&shared.plan), None::<Arc<Plan>>);
        let mut follow_plan = |worker: &mut Worker| {
            if plan.as_ref().is_none_or(|plan| !Arc::ptr_eq(latest_plan.load(), plan)) {
                worker.set_plan(plan.insert(latest_plan.load().clone()).clone());
            }
        };
        let (mut frames, mut answers) =
            (Vec::with_capacity(Batch::CAPACITY), Vec::with_capacity(Batch::CAPACITY));

        while !shared.stopping() {
            wiring.io.receive(&mut frames, Batch::CAPACITY);
            let now = shared.now();
            if !Arc::ptr_eq(latest.load(), &network) {
                network = latest.load().clone();
                worker.set_network(network.clone());
                // Packets that waited for it go before those that have just come.
                worker.poll(now, &mut wiring);
            }
            if !Arc::ptr_eq(latest_programs.load(), &programs) {
                programs = latest_programs.load().clone();
                worker.set_programs(programs.clone());
            }
            if !Arc::ptr_eq(latest_listed.load(), &listed) {
                listed = latest_listed.load().clone();
                worker.set_listed(listed.clone());
            }
            let errand = errands.try_recv().ok();
            follow_plan(&mut worker);
            let ran = errand.map(|errand| errand(&mut worker, now)).is_some();
            wiring.asker.collect(&mut answers);
            let mut busy = ran || !frames.is_empty() || !answers.is_empty();
            if !answers.is_empty() {
                worker.answer(now, answers.drain(..), &mut wiring);
            }
            worker.receive(now, frames.drain(..), &mut wiring);
            if wiring.takes_replies {
                wiring.receive_replies(&mut frames);
                busy |= !frames.is_empty();
                worker.reply(now, frames.drain(..), &mut wiring);
            }
            for ring in inbound.iter_mut().filter(|ring| !ring.is_empty()) {
                busy = true;
                if let Ok(handoffs) = ring.read_chunk(ring.slots().min(Batch::CAPACITY)) {
                    // Their sender may have had a later plan.
                    follow_plan(&mut worker);
                    worker.adopt(now, handoffs.into_iter(), &mut wiring);
                }
            }
            let due = worker.poll(now, &mut wiring);
            wiring.wake_others();
            if busy || due <= now {
                wiring.io.flush();
            } else {
                wiring.io.wait((due != Time::NEVER).then(|| due - now));
            }
        }
        let counters = worker.stop(shared.now(), &mut wiring);
        wiring.io.flush();
        wiring.asker.hang_up();
        Ok(Stopped { worker, counters, inbound, asker: wiring.asker })
    }
}

impl Stopped {
    /// Call this when all workers have stopped.
    pub(super) fn into_counters(mut self) -> Counters {
        for ring in &mut self.inbound {
            let frames = std::iter::from_fn(|| ring.pop().ok()).filter_map(Handoff::into_frame);
            frames.for_each(|_| self.counters.count_drop(Reason::Shutdown));
        }
        self.counters += &self.asker.abandon();
        self.counters
    }
}

impl Wiring {
    fn receive_replies(&mut self, frames: &mut Vec<Frame>) {
        let Some(tun) = &self.host else { return };
        while frames.len() < Batch::CAPACITY
            && let Some(mut frame) = self.io.spare()
        {
            let length = tun.read(&mut frame.buffer_mut()[Frame::HEADROOM..]).ok().flatten().map(<[u8]>::len);
            if length.and_then(|length| frame.reset(length)).is_none() {
                return self.io.recycle(frame);
            }
            frames.push(frame);
        }
    }

    fn hand_to_host(&mut self, frame: Frame) -> Result<(), Frame> {
        if self.host.as_ref().is_none_or(|tun| tun.deliver(frame.bytes()).is_err()) {
            return Err(frame);
        }
        self.io.recycle(frame);
        Ok(())
    }

    fn wake_others(&mut self) {
        while self.to_wake != 0 {
            if let Some((_, waker)) = &self.outbound[self.to_wake.trailing_zeros() as usize] {
                waker.wake();
            }
            self.to_wake &= self.to_wake - 1;
        }
    }
}

impl Outside for Wiring {
    #[inline]
    fn send(&mut self, port: usize, frame: Frame) -> Result<(), Frame> {
        // The ports refuse the host's, so their packets pay nothing for it.
        self.io.send(port, frame).or_else(|frame| match port {
            HOST_PORT => self.hand_to_host(frame),
            LOCAL_PORT => self.io.deliver_locally(frame),
            _ => Err(frame),
        })
    }

    #[inline]
    fn recycle(&mut self, frame: Frame) {
        self.io.recycle(frame);
    }

    fn spare(&mut self) -> Option<Frame> {
        self.io.spare()
    }

    #[inline]
    fn hand_over(&mut self, worker: usize, handoff: Handoff) -> Result<(), Option<Frame>> {
        let Some(Some((ring, _))) = self.outbound.get_mut(worker) else { return Err(handoff.into_frame()) };
        self.to_wake |= 1 << worker;
        ring.push(handoff).map_err(|PushError::Full(handoff)| handoff.into_frame())
    }

    fn ask(&mut self, question: Question) -> Option<Question> {
        self.asker.ask(question)
    }

    #[inline]
    fn sample(&mut self, sample: Sample) {
        self.sampler.take(sample);
    }

    fn notify(&mut self, event: Event) {
        let _ = self.events.try_send(event);
    }
}
