//! Filter, assay, admit, police and schedule: everything between a parsed packet and its verdict.

mod admit;
mod assay;
mod filter;
mod flows;
mod governors;
mod inspect;
mod links;
mod police;
mod proof;
mod schedule;
mod shims;
mod siege;

use std::sync::Arc;

use assay::Assay;
pub use assay::MarkCounts;
use flows::Flows;
pub use governors::Governors;
pub use inspect::{Explanation, FlowReport, SavedFlow};
use links::{Gauges, Links};
use police::Police;
use proof::Examiner;
use siege::is_orphaned;
pub(crate) use weir_admit::Limits;
use weir_admit::{Channels, FlowTable, Probe};
use weir_assay::probe;
use weir_detect::Watcher;
use weir_filter::Verdict;
use weir_table::OutOfMemory;
use weir_wire::{Challenge, Decision, Flow, Frame, Headers, Label, Rank, Time, icmp};

use crate::batch::Slots;
use crate::courier::TunnelState;
use crate::plan::Tenant;
use crate::{
    Answer, Batch, DecisionCounts, Destination, Listed, Note, Packet, Plan, Programs, Question, Reason,
    Target,
};

/// One worker's gate. Each call leaves in the batch the packets that are to be delivered now.
pub struct Gate {
    plan: Arc<Plan>,
    worker: usize,
    flows: Flows,
    links: Links,
    assay: Assay,
    examiner: Examiner,
    police: Police,
    watcher: Option<Box<Watcher>>,

    /// By tunnel, or empty if every grantor answers.
    dead: Vec<bool>,
    tunnels: Vec<TunnelState>,
    verdicts: [Verdict; Batch::CAPACITY],
    probes: [Probe; Batch::CAPACITY],
    gauges: Gauges,
}

/// Where packets go that the gate takes out of a batch and does not queue.
pub trait Exit {
    fn drop(&mut self, frame: Frame, headers: &Headers, note: &Note, reason: Reason);
    /// The same for packets that have one target.
    fn drop_all(&mut self, batch: &mut Batch, group: Slots, reason: Reason) {
        for index in group {
            if let Some(frame) = batch.take_frame(index) {
                self.drop(frame, &batch.headers[index], &batch.notes[index], reason);
            }
        }
    }

    /// Tells of a packet that monitor mode leaves in the batch.
    fn pardon(&mut self, frame: &Frame, headers: &Headers, note: &Note, reason: Reason);
    /// Drops a packet as [`Reason::Challenged`], and sends the challenge back the way that it came.
    fn challenge(&mut self, frame: Frame, headers: &Headers, note: &Note, challenge: Challenge);
    /// Drops a packet as [`Reason::MarkProbe`], and sends any answer back the way that it came.
    fn answer_probe(&mut self, frame: Frame, headers: &Headers, note: &Note, _answer: Option<probe::Answer>) {
        self.drop(frame, headers, note, Reason::MarkProbe);
    }

    /// As [`crate::Outside::complete`].
    fn complete(&mut self, _frame: &mut Frame) {}

    /// Never called in a plan with one worker.
    fn hand_over(&mut self, worker: usize, packet: Packet);
    /// As [`crate::Outside::ask`].
    fn ask(&mut self, question: Question) -> Option<Question>;
    /// A frame that holds a copy of these bytes, which no counter knows of.
    fn copy(&mut self, bytes: &[u8]) -> Option<Frame>;
    /// Takes such a frame back.
    fn recycle(&mut self, frame: Frame);
}

impl Gate {
    pub fn new(
        plan: Arc<Plan>,
        worker: usize,
        random: &mut impl FnMut() -> u64,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            flows: Flows::new(&plan, random)?,
            links: Links::new(&plan, random),
            examiner: Examiner::new(&plan, random)?,
            police: Police::new(&plan, random)?,
            assay: Assay::new(&plan, random),
            tunnels: Vec::with_capacity(plan.tunnels.len()),
            watcher: None,

            dead: Vec::new(),
            gauges: Gauges::default(),
            verdicts: [Verdict::default(); Batch::CAPACITY],
            probes: [Probe::default(); Batch::CAPACITY],
            plan,
            worker,
        })
    }

    pub fn receive(&mut self, now: Time, batch: &mut Batch, exit: &mut impl Exit) {
        if self.watcher.is_some() {
            self.watch(now, batch);
        }
        self.filter(now, batch, exit);
        if self.plan.assays {
            self.assay(now, batch, exit);
        }
        self.admit(now, batch, exit);
    }

    /// Starts to load what the stages need for each of a batch's many targets.
    pub(crate) fn fetch(&self, targets: impl Iterator<Item = Target> + Clone) {
        self.plan.fetch(targets.clone());
        targets.for_each(|target| self.links.fetch(target));
    }

    /// Fills an empty batch with queued packets whose time has come. Returns when to call again, which may be now.
    pub fn poll(&mut self, now: Time, batch: &mut Batch, exit: &mut impl Exit) -> Time {
        let due = self.links.poll(&self.plan, now, batch, exit);
        for index in batch.live().those(|index| batch.notes[index].label.asks) {
            let tenant = self.plan.tenant(batch.notes[index].target);
            self.flows.depart(now, (tenant, is_orphaned(tenant, &self.dead)), batch, index, exit);
        }
        due.min(self.police.poll(now, &self.plan))
    }

    /// Applies a scripted policy's answer. If a request waited for it and may go on, adds that to the batch.
    pub fn answer(&mut self, now: Time, answer: Answer, batch: &mut Batch, exit: &mut impl Exit) {
        let flow = answer.question.packet.headers.flow();
        if let Some(decision) = answer.settle(&self.plan, batch, &mut self.flows.decisions, exit) {
            self.apply(now, &flow, &decision);
        }
    }

    pub(crate) fn set_plan(&mut self, plan: Arc<Plan>) {
        self.links.follow(&self.plan.bottlenecks, &plan);
        self.flows.table.set_shared(plan.shares_flows());
        self.assay.follow(&plan);
        self.police.follow(&plan);
        self.plan = plan;
    }

    pub(crate) fn set_tunnels(&mut self, dead: &[bool], states: &[TunnelState]) {
        states.clone_into(&mut self.tunnels);
        self.dead.clear();
        self.dead.extend_from_slice(if dead.contains(&true) { dead } else { &[] });
    }

    /// These must have been made by [`Programs::extended`] from the ones in use.
    pub(crate) fn set_programs(&mut self, programs: Arc<Programs>) {
        self.flows.programs = programs;
    }

    pub(crate) fn set_listed(&mut self, vouched: Arc<Listed>) {
        self.examiner.vouched = vouched;
    }

    /// It sees each packet before the filter, so that an incident lasts while its rules drop it. Returns the one before.
    pub fn watch_with(&mut self, watcher: Option<Box<Watcher>>) -> Option<Box<Watcher>> {
        std::mem::replace(&mut self.watcher, watcher)
    }

    pub fn decisions(&self) -> DecisionCounts {
        self.flows.decisions
    }

    pub fn flows(&self) -> &FlowTable {
        &self.flows.table
    }

    pub(crate) fn apply(&mut self, now: Time, flow: &Flow, decision: &Decision) {
        if let Destination::Tenant(target) = self.plan.destination(flow.destination()) {
            self.flows.apply(now, (&self.plan.tenant(target).flow(*flow), target.tenant()), decision);
        }
    }

    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Packet> {
        self.links.abandon()
    }

    /// Fills an empty batch with those of the Ethernet frames that are for tenants, for one stage alone.
    #[inline(always)]
    fn load(&self, frames: &mut impl Iterator<Item = Frame>, batch: &mut Batch, exit: &mut impl Exit) {
        batch.load(frames);
        let [malformed, other] = batch.parse();
        let unread = malformed.with(other);
        for index in batch.address(&self.plan, batch.live().without(unread)).with(unread) {
            batch.take_frame(index).into_iter().for_each(|frame| exit.recycle(frame));
        }
        batch.live().for_each(|index| batch.notes[index].cost = batch.headers[index].length);
    }

    #[inline(never)]
    fn watch(&mut self, now: Time, batch: &Batch) {
        let packet = |index: usize| (batch.notes[index].target.tenant, &batch.headers[index]);
        self.watcher.iter_mut().for_each(|watcher| watcher.watch(now, batch.live().bits(), packet));
    }
}

/// Drops a packet, or in monitor mode lets it go on without a rank.
#[inline(always)]
fn refuse(tenant: &Tenant, batch: &mut Batch, index: usize, reason: Reason, exit: &mut impl Exit) {
    if !tenant.monitors {
        if let Some(frame) = batch.take_frame(index) {
            exit.drop(frame, &batch.headers[index], &batch.notes[index], reason);
        }
    } else if let Some((frame, headers, note)) = batch.get(index) {
        exit.pardon(frame, headers, note, reason);
        note.label = Label::plain(Rank::BestEffort);
        batch.pardon(index);
    }
}

/// The same for packets that have one target.
#[inline(always)]
fn refuse_all(tenant: &Tenant, batch: &mut Batch, group: Slots, reason: Reason, exit: &mut impl Exit) {
    #[cold]
    fn pardon_all(tenant: &Tenant, batch: &mut Batch, group: Slots, reason: Reason, exit: &mut impl Exit) {
        group.for_each(|index| refuse(tenant, batch, index, reason, exit));
    }
    match tenant.monitors {
        _ if group.is_empty() => {}
        false => exit.drop_all(batch, group, reason),
        true => pardon_all(tenant, batch, group, reason, exit),
    }
}

fn looks_operational(tenant: &Tenant, headers: &Headers) -> bool {
    icmp::is_too_big(headers) || tenant.operational.iter().any(|named| named.matches(headers))
}

/// Pays for the packet from the operational share. What exceeds the share is admitted like any other.
fn is_operational(plan: &Plan, now: Time, headers: &Headers, &Note { target, cost, .. }: &Note) -> bool {
    let mut contended = Links::passage(plan, target).into_iter().flatten().peekable();
    let take = |channels: &Channels| match icmp::is_too_big(headers) {
        true => channels.take_too_big(now, cost, false),
        false => channels.take_operational(now, cost),
    };
    let tenant = plan.tenant(target);
    if contended.peek().is_none() {
        // The police would take these for any other share's. Anyone can send a "too big", so that stays one.
        let is_named = || tenant.operational.iter().any(|named| named.matches(headers));
        return tenant.policing().is_some()
            && is_named()
            && plan.bottlenecks[target.link as usize].channels.take_operational(now, cost);
    }
    looks_operational(tenant, headers) && contended.all(|(_, channels)| take(channels))
}
