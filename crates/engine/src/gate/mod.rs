//! Filter, assay, admit, police and schedule: everything between a parsed packet and its verdict.

mod admit;
mod alone;
mod assay;
mod exit;
mod filter;
mod flows;
mod governors;
mod inspect;
mod links;
mod police;
mod proof;
mod saved;
mod scales;
mod schedule;
mod shims;
mod siege;

use std::sync::Arc;

use assay::Assay;
pub use assay::MarkCounts;
pub use exit::Exit;
use exit::{refuse, refuse_all};
use flows::Flows;
pub use governors::Governors;
pub use inspect::{Explanation, FlowReport};
use links::Links;
use police::Police;
use proof::Examiner;
pub use saved::SavedFlow;
use scales::Gauges;
use siege::is_orphaned;
pub(crate) use weir_admit::Limits;
use weir_admit::{Channels, FlowTable, Probe};
use weir_detect::Watcher;
use weir_filter::Verdict;
use weir_table::OutOfMemory;
use weir_wire::{Decision, Flow, Headers, Time, icmp};

use crate::courier::TunnelState;
use crate::plan::Tenant;
use crate::{Answer, Batch, DecisionCounts, Destination, Listed, Note, Packet, Plan, Programs, Target};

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

    /// By tunnel, since when its grantor has been taken for dead. Empty if every grantor answers.
    dead: Vec<Option<Time>>,
    tunnels: Vec<TunnelState>,
    verdicts: [Verdict; Batch::CAPACITY],
    probes: [Probe; Batch::CAPACITY],
    gauges: Gauges,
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

    /// Takes the memory of the plan's programs and police now. Otherwise an attack's first packets wait for it.
    pub fn populate(&mut self) {
        if !self.flows.programs.is_empty() {
            self.flows.states.populate();
        }
        if self.plan.tenants.iter().any(|tenant| tenant.policing().is_some()) {
            self.police.populate();
        }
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
        self.depart(now, batch, exit);
        due.min(self.police.poll(now, &self.plan))
    }

    /// Puts the packets that ask to the gate's own policy, if that decides for their tenants now.
    #[inline]
    pub(crate) fn depart(&mut self, now: Time, batch: &mut Batch, exit: &mut impl Exit) {
        for index in batch.live().those(|index| batch.notes[index].label.asks) {
            let tenant = self.plan.tenant(batch.notes[index].target);
            self.flows.depart(now, (tenant, is_orphaned(tenant, &self.dead)), batch, index, exit);
        }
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

    pub(crate) fn set_tunnels(&mut self, now: Time, dead: &[bool], states: &[TunnelState]) {
        states.clone_into(&mut self.tunnels);
        self.dead.resize(if dead.contains(&true) { dead.len() } else { 0 }, None);
        for (since, &is_dead) in self.dead.iter_mut().zip(dead) {
            *since = is_dead.then(|| since.unwrap_or(now));
        }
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

    #[inline(never)]
    fn watch(&mut self, now: Time, batch: &Batch) {
        let packet = |index: usize| (batch.notes[index].target.tenant, &batch.headers[index]);
        self.watcher.iter_mut().for_each(|watcher| watcher.watch(now, batch.live().bits(), packet));
    }
}

fn looks_operational(tenant: &Tenant, headers: &Headers) -> bool {
    icmp::is_too_big(headers) || tenant.operational.iter().any(|named| named.matches(headers))
}

/// Pays for the packet from the operational share. What exceeds the share is admitted like any other.
fn is_operational(plan: &Plan, now: Time, headers: &Headers, &Note { target, cost, .. }: &Note) -> bool {
    let mut shaped = links::passage(links::shaped(plan, target)).into_iter().flatten().peekable();
    let take = |channels: &Channels| match icmp::is_too_big(headers) {
        true => channels.take_too_big(now, cost, false),
        false => channels.take_operational(now, cost),
    };
    let tenant = plan.tenant(target);
    if shaped.peek().is_none() {
        // The police would take these for any other share's. Anyone can send a "too big", so that stays one.
        let is_named = || tenant.operational.iter().any(|named| named.matches(headers));
        return tenant.policing().is_some()
            && is_named()
            && plan.bottlenecks[target.link as usize].channels.take_operational(now, cost);
    }
    looks_operational(tenant, headers) && shaped.all(|(_, channels)| take(channels))
}
