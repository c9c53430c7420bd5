//! Filter, admit and schedule: everything between a parsed packet and its verdict.

mod flows;
mod governors;
mod limits;
mod links;
mod proof;
mod siege;

use std::sync::Arc;

use flows::Flows;
pub use governors::Governors;
pub(crate) use limits::Limits;
use links::{Gauge, Links, Passage};
use proof::{Case, Examiner, Finding};
use siege::Siege;
use weir_admit::{FlowTable, Phase, Probe, Trust};
use weir_filter::{Outcome, Verdict};
use weir_table::OutOfMemory;
use weir_wire::{Challenge, Decision, Flow, Frame, Headers, Label, Rank, Time, icmp};

use crate::batch::{Runs, Slots};
use crate::{
    Answer, Batch, DecisionCounts, Destination, Enforcement, Note, Packet, Plan, Programs, Question, Reason,
    Vouched,
};

/// One worker's gate. Each call leaves in the batch the packets that are to be delivered now.
pub struct Gate {
    plan: Arc<Plan>,
    worker: usize,
    flows: Flows,
    links: Links,
    examiner: Examiner,
    verdicts: [Verdict; Batch::CAPACITY],
    probes: [Probe; Batch::CAPACITY],
    /// For each packet that waits for the examiner: its gauge, and why its flow refused it.
    doubts: [(Gauge, Option<Reason>); Batch::CAPACITY],
}

/// Where packets go that the gate takes out of a batch and does not queue.
pub trait Exit {
    fn drop(&mut self, frame: Frame, note: &Note, reason: Reason);
    /// Drops a packet as [`Reason::Challenged`], and sends the challenge back the way that it came.
    fn challenge(&mut self, frame: Frame, headers: &Headers, note: &Note, challenge: Challenge);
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
            doubts: [Default::default(); Batch::CAPACITY],
            verdicts: [Verdict::default(); Batch::CAPACITY],
            probes: [Probe::default(); Batch::CAPACITY],
            plan,
            worker,
        })
    }

    pub fn receive(&mut self, now: Time, batch: &mut Batch, exit: &mut impl Exit) {
        let runs = batch.runs();
        self.filter(now, batch, runs, exit);
        self.admit(now, batch, runs, exit);
    }

    /// Fills an empty batch with queued packets whose time has come. Returns when to call again, which may be now.
    pub fn poll(&mut self, now: Time, batch: &mut Batch, exit: &mut impl Exit) -> Time {
        let due = self.links.poll(&self.plan, now, batch, exit);
        for index in batch.live() {
            let tenant = self.plan.tenant(batch.notes[index].target);
            self.flows.depart(now, tenant, batch, index, exit);
        }
        due
    }

    /// Applies a scripted policy's answer. If a request waited for it and may go on, adds that to the batch.
    pub fn answer(&mut self, now: Time, answer: Answer, batch: &mut Batch, exit: &mut impl Exit) {
        let flow = answer.question.packet.headers.flow();
        if let Some(decision) = answer.settle(&self.plan, batch, &mut self.flows.decisions, exit) {
            self.apply(now, &flow, &decision);
        }
    }

    /// These must have been made by [`Programs::extended`] from the ones in use.
    pub(crate) fn set_programs(&mut self, programs: Arc<Programs>) {
        self.flows.programs = programs;
    }

    pub(crate) fn set_vouched(&mut self, vouched: Arc<Vouched>) {
        self.examiner.vouched = vouched;
    }

    pub fn decisions(&self) -> DecisionCounts {
        self.flows.decisions
    }

    pub fn flows(&self) -> &FlowTable {
        &self.flows.table
    }

    pub(crate) fn apply(&mut self, now: Time, flow: &Flow, decision: &Decision) {
        if let Destination::Tenant(target) = self.plan.destination(flow.destination()) {
            self.flows.apply(now, &self.plan.tenant(target).flow(*flow), decision);
        }
    }

    pub(crate) fn abandon(self) -> impl Iterator<Item = Packet> {
        self.links.abandon()
    }

    /// Takes packets that have passed the filter.
    #[inline(never)]
    pub(crate) fn admit(&mut self, now: Time, batch: &mut Batch, runs: Runs, exit: &mut impl Exit) {
        let tracked = self.locate(now, batch, runs, exit);
        let Self { plan, flows, links, probes, examiner, doubts, .. } = self;
        flows.prepare(now, tracked, probes);
        let mut doubted = Slots::default();
        for (first, run) in runs {
            let target = batch.notes[first].target;
            let (siege, passage) = (Siege::of(plan, target, now), Links::passage(plan, target));
            let mut requested_bytes = 0u32;
            for index in run.within(batch.live()) {
                if let Some((frame, headers, note)) = batch.get(index).filter(|_| tracked.contains(index)) {
                    let gauge = Links::gauge(plan, target, headers.destination());
                    let conditions = siege.conditions(gauge.engaged);
                    let admitted =
                        flows.admit(&siege, conditions, &mut probes[index], (frame, headers, note));
                    let is_request = admitted.is_ok() && note.label.is_request();
                    requested_bytes += if is_request { note.cost } else { 0 };
                    if matches!(conditions.phase, Phase::Pressed { .. })
                        && is_in_doubt(&siege, headers, admitted, is_request)
                    {
                        examiner.locate(index, frame, headers);
                        doubts[index] = (gauge, admitted.err());
                        doubted.insert(index);
                        continue;
                    }
                    links.record(now, headers.destination(), note, &gauge, admitted.is_ok() && !is_request);
                    if let Err(reason) = admitted {
                        drop_from(batch, index, reason, exit);
                        continue;
                    }
                }
                schedule(&siege, &passage, (links, flows), batch, index, exit);
            }
            if requested_bytes > 0 && siege.tenant.proves {
                siege.quotas().for_each(|quotas| quotas.demand(now, requested_bytes));
            }
        }
        if !doubted.is_empty() {
            self.examine(now, batch, (runs, doubted), exit);
        }
    }

    /// Takes the packets that [`Self::admit`] left in doubt.
    #[inline(never)]
    fn examine(
        &mut self,
        now: Time,
        batch: &mut Batch,
        (runs, doubted): (Runs, Slots),
        exit: &mut impl Exit,
    ) {
        let Self { plan, flows, links, probes, examiner, doubts, .. } = self;
        doubted.for_each(|index| examiner.fetch(index));
        for (first, run) in runs.filter(|(_, run)| !run.within(doubted).is_empty()) {
            let target = batch.notes[first].target;
            let (siege, passage) = (Siege::of(plan, target, now), Links::passage(plan, target));
            for index in run.within(doubted) {
                let Some((frame, headers, note)) = batch.get(index) else { continue };
                let (gauge, refusal) = &doubts[index];
                let case = &mut Case { index, frame, headers, note, refusal: *refusal };
                let flow = siege.tenant.flow(headers.flow());
                let finding = flows
                    .table
                    .with(&mut probes[index], &flow, now, |flow, _| examiner.examine(&siege, flow, case));
                let passed = matches!(finding, Finding::Pass) && !note.label.is_request();
                links.record(now, headers.destination(), note, gauge, passed);
                match finding {
                    Finding::Pass => schedule(&siege, &passage, (links, flows), batch, index, exit),
                    Finding::Drop(reason) => drop_from(batch, index, reason, exit),
                    Finding::Challenge(challenge) => {
                        if let Some(frame) = batch.take_frame(index) {
                            exit.challenge(frame, &batch.headers[index], &batch.notes[index], challenge);
                        }
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn filter(&mut self, now: Time, batch: &mut Batch, runs: Runs, exit: &mut impl Exit) {
        for (first, run) in runs {
            let tenant = self.plan.tenant(batch.notes[first].target);
            // Empty places within the run get verdicts that nobody reads.
            tenant.filter.judge(&batch.headers[run.range()], &mut self.verdicts[run.range()]);
            for index in run {
                let Verdict { rule, outcome } = self.verdicts[index];
                batch.notes[index].rule = rule;
                match outcome {
                    Outcome::Allow => {}
                    Outcome::Drop => drop_from(batch, index, Reason::Rule, exit),
                    Outcome::Limit(limit) if tenant.limits.take(limit, now, &batch.headers[index]) => {}
                    Outcome::Limit(_) => drop_from(batch, index, Reason::Limit, exit),
                }
            }
        }
    }

    /// Hands over other workers' flows, and returns the packets whose flows are to be looked up.
    #[inline(never)]
    fn locate(&mut self, now: Time, batch: &mut Batch, runs: Runs, exit: &mut impl Exit) -> Slots {
        let (plan, mut tracked) = (&*self.plan, Slots::default());
        for (first, run) in runs {
            let tenant = plan.tenant(batch.notes[first].target);
            if matches!(tenant.enforcement, Enforcement::Never) {
                continue;
            }
            let names_operational = !tenant.operational.is_empty();
            for index in run.within(batch.live()) {
                let (headers, note) = (&batch.headers[index], &mut batch.notes[index]);
                let flow = tenant.flow(headers.flow());
                note.cost = headers.length + tenant.overhead_bytes;
                if (names_operational || icmp::is_too_big(headers))
                    && is_operational(plan, now, headers, note)
                {
                    note.label = Label::plain(Rank::Operational);
                } else if plan.hand_over
                    && let owner = plan.owner(&flow)
                    && owner != self.worker
                {
                    batch.take(index).into_iter().for_each(|packet| exit.hand_over(owner, packet));
                } else {
                    self.probes[index] = self.flows.table.locate(&flow);
                    tracked.insert(index);
                }
            }
        }
        tracked
    }
}

/// Whether proof could change what becomes of a packet to a destination under pressure.
#[inline(always)]
fn is_in_doubt(siege: &Siege, headers: &Headers, admitted: Result<Trust, Reason>, is_request: bool) -> bool {
    match admitted {
        Ok(trust) if is_request => siege.strained && trust < Trust::Established,
        Ok(trust) => trust < Trust::Confirmed,
        Err(reason) => {
            siege.strained && (headers.is_reset() || (headers.is_syn() && reason != Reason::Declined))
        }
    }
}

/// Leaves a packet in the batch if it can go now, and otherwise queues or drops it.
#[inline(always)]
fn schedule(
    &Siege { now, tenant, .. }: &Siege,
    passage: &Passage,
    (links, flows): (&mut Links, &mut Flows),
    batch: &mut Batch,
    index: usize,
    exit: &mut impl Exit,
) {
    let Some(blocked) = links.advance(now, passage, &batch.notes[index]) else {
        return flows.depart(now, tenant, batch, index, exit);
    };
    if let Some(reason) = links.refusal(&batch.notes[index], blocked) {
        drop_from(batch, index, reason, exit);
    } else if let Some(packet) = batch.take(index) {
        links.enqueue(now, packet, blocked, exit);
    }
}

#[inline(always)]
fn drop_from(batch: &mut Batch, index: usize, reason: Reason, exit: &mut impl Exit) {
    if let Some(frame) = batch.take_frame(index) {
        exit.drop(frame, &batch.notes[index], reason);
    }
}

/// Pays for the packet from the operational share. What exceeds the share is admitted like any other.
fn is_operational(plan: &Plan, now: Time, headers: &Headers, &Note { target, cost, .. }: &Note) -> bool {
    let mut contended = Links::passage(plan, target).into_iter().flatten().peekable();
    if contended.peek().is_none() {
        false
    } else if icmp::is_too_big(headers) {
        contended.all(|(_, channels)| channels.take_too_big(now, cost))
    } else {
        plan.tenant(target).operational.iter().any(|named| named.matches(headers))
            && contended.all(|(_, channels)| channels.take_operational(now, cost))
    }
}
