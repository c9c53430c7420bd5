//! Admission of a batch, in three passes: first packets under strain, which get no state; all others by their
//! flow; and those that their flow leaves in doubt.

use weir_admit::{FlowEntry, Phase, Trust};
use weir_wire::{Challenge, Headers, Label, Rank, Time, icmp};

use super::flows::Flows;
use super::links::{Gauge, Links, Passage, Scales};
use super::proof::{Case, Finding};
use super::siege::Siege;
use super::{Exit, Gate, refuse};
use crate::batch::{Runs, Slots};
use crate::{Batch, Reason};

impl Gate {
    /// Takes packets that have passed the filter.
    #[inline(never)]
    pub(crate) fn admit(&mut self, now: Time, batch: &mut Batch, runs: Runs, exit: &mut impl Exit) {
        let located = self.locate(now, batch, runs, exit);
        let new = self.flows.search(located, &mut self.probes);
        let (screened, strangers) =
            if new.is_empty() { Default::default() } else { self.screen(now, batch, runs, new) };
        let tracked = located.without(strangers);
        self.flows.claim(now, (new.without(strangers), tracked), &mut self.probes);
        let doubted = self.admit_by_flow(now, batch, (runs, tracked, strangers), exit);
        if !doubted.is_empty() {
            self.examiner.look(now, batch, doubted.without(screened));
            self.examine(now, batch, (runs, doubted), exit);
        }
        if !strangers.is_empty() {
            self.admit_strangers(now, batch, (runs, strangers), exit);
        }
        if !batch.held.is_empty() {
            let held = std::mem::take(&mut batch.held);
            self.police_held(now, batch, (runs, held), exit);
            self.schedule_held(now, batch, (runs, held.within(batch.open())), exit);
        }
    }

    #[inline(never)]
    fn schedule_held(
        &mut self,
        now: Time,
        batch: &mut Batch,
        (runs, held): (Runs, Slots),
        exit: &mut impl Exit,
    ) {
        let Self { plan, flows, links, dead, .. } = self;
        for (first, run) in runs.filter(|(_, run)| !run.within(held).is_empty()) {
            let target = batch.notes[first].target;
            let siege = Siege::of(plan, target, now, dead).after_police();
            let passage = Links::passage(plan, target);
            run.within(held).for_each(|index| schedule(&siege, &passage, (links, flows), batch, index, exit));
        }
    }

    /// Of the packets whose flows are not in the table, returns those that were held against earlier ones, and of
    /// these the strangers: the first of their kind, which a flood is made of.
    #[inline(never)]
    fn screen(&mut self, now: Time, batch: &mut Batch, runs: Runs, new: Slots) -> (Slots, Slots) {
        let (plan, mut screened) = (&*self.plan, Slots::default());
        for (first, run) in runs.filter(|(_, run)| !run.within(new).is_empty()) {
            let siege = Siege::of(plan, batch.notes[first].target, now, &self.dead);
            let scales = Scales::new(plan, siege.target);
            for index in run
                .within(new)
                .filter(|&index| siege.strained && !batch.notes[index].label.rank.is_attested())
            {
                let headers = &batch.headers[index];
                if self.examiner.can_stay_a_stranger(&siege, headers)
                    && (siege.is_always_pressed() || scales.gauge(headers.destination()).engaged.is_some())
                {
                    screened.insert(index);
                }
            }
        }
        (screened, self.examiner.look(now, batch, screened))
    }

    /// Returns the packets that are in doubt.
    #[inline(always)]
    fn admit_by_flow(
        &mut self,
        now: Time,
        batch: &mut Batch,
        (runs, tracked, strangers): (Runs, Slots, Slots),
        exit: &mut impl Exit,
    ) -> Slots {
        let Self { plan, flows, links, probes, doubts, dead, .. } = self;
        let mut doubted = Slots::default();
        for (first, run) in runs {
            let target = batch.notes[first].target;
            let (siege, passage) = (Siege::of(plan, target, now, dead), Links::passage(plan, target));
            let (mut scales, unengaged) = (Scales::new(plan, target), siege.conditions(None));
            for index in run.within(batch.open()).without(strangers) {
                if let Some((frame, headers, note)) = batch.get(index).filter(|_| tracked.contains(index)) {
                    let gauge = scales.gauge(headers.destination());
                    let conditions =
                        if gauge.engaged.is_some() { siege.conditions(gauge.engaged) } else { unengaged };
                    let (probe, is_attested) = (&mut probes[index], note.label.rank.is_attested());
                    let admitted = match is_attested {
                        false => flows.admit(&siege, conditions, probe, (frame, headers, note)),
                        true => flows.admit_attested(&siege, conditions, probe, (frame, headers, note)),
                    };
                    let is_request = admitted.is_ok() && note.label.is_request();
                    scales.requested_bytes += if is_request { note.cost } else { 0 };
                    if matches!(conditions.phase, Phase::Pressed { .. })
                        && !is_attested
                        && is_in_doubt(&siege, headers, admitted, is_request)
                    {
                        doubts[index] = (gauge, admitted.err());
                        doubted.insert(index);
                        continue;
                    }
                    scales.weigh(now, links, (headers, note), &gauge, admitted.is_ok() && !is_request);
                    if let Err(reason) = admitted {
                        refuse(siege.tenant, batch, index, reason, exit);
                        continue;
                    }
                }
                schedule(&siege, &passage, (links, flows), batch, index, exit);
            }
            scales.settle(&siege, links);
        }
        doubted
    }

    #[inline(never)]
    fn examine(
        &mut self,
        now: Time,
        batch: &mut Batch,
        (runs, doubted): (Runs, Slots),
        exit: &mut impl Exit,
    ) {
        let Self { plan, flows, links, probes, examiner, doubts, dead, .. } = self;
        for (first, run) in runs.filter(|(_, run)| !run.within(doubted).is_empty()) {
            let target = batch.notes[first].target;
            let (siege, passage) = (Siege::of(plan, target, now, dead), Links::passage(plan, target));
            let mut scales = Scales::new(plan, target);
            for index in run.within(doubted) {
                let Some((frame, headers, note)) = batch.get(index) else { continue };
                let (gauge, refusal): &(Gauge, _) = &doubts[index];
                let case = &mut Case { index, frame, headers, note, refusal: *refusal };
                let flow = siege.tenant.flow(headers.flow());
                let finding = flows
                    .table
                    .with(&mut probes[index], &flow, now, |flow, _| examiner.examine(&siege, flow, case));
                let passed = matches!(finding, Finding::Pass) && !note.label.is_request();
                scales.weigh(now, links, (headers, note), gauge, passed);
                match finding {
                    Finding::Pass => schedule(&siege, &passage, (links, flows), batch, index, exit),
                    Finding::Drop(reason) => refuse(siege.tenant, batch, index, reason, exit),
                    Finding::Challenge(challenge) => send_challenge(&siege, batch, index, challenge, exit),
                }
            }
            scales.settle(&siege, links);
        }
    }

    /// A stranger's flow enters the table only with its decision, or when its packet comes again.
    #[inline(never)]
    fn admit_strangers(
        &mut self,
        now: Time,
        batch: &mut Batch,
        (runs, strangers): (Runs, Slots),
        exit: &mut impl Exit,
    ) {
        let Self { plan, flows, links, examiner, dead, .. } = self;
        for (first, run) in runs.filter(|(_, run)| !run.within(strangers).is_empty()) {
            let target = batch.notes[first].target;
            let (siege, passage) = (Siege::of(plan, target, now, dead), Links::passage(plan, target));
            let mut scales = Scales::new(plan, target);
            for index in run.within(strangers) {
                let Some((frame, headers, note)) = batch.get(index) else { continue };
                note.label = Label { rank: Rank::Request(FlowEntry::first_priority()), asks: true };
                scales.requested_bytes += note.cost;
                scales.weigh(now, links, (headers, note), &scales.gauge(headers.destination()), false);
                match examiner.challenge(&siege, &Case { index, frame, headers, note, refusal: None }) {
                    Some(challenge) => send_challenge(&siege, batch, index, challenge, exit),
                    None => schedule(&siege, &passage, (links, flows), batch, index, exit),
                }
            }
            scales.settle(&siege, links);
        }
    }
}

#[inline(always)]
fn send_challenge(
    siege: &Siege,
    batch: &mut Batch,
    index: usize,
    challenge: Challenge,
    exit: &mut impl Exit,
) {
    if siege.tenant.monitors {
        refuse(siege.tenant, batch, index, Reason::Challenged, exit);
    } else if let Some(frame) = batch.take_frame(index) {
        exit.challenge(frame, &batch.headers[index], &batch.notes[index], challenge);
    }
}

/// Whether proof could change what becomes of a packet to a destination under pressure.
#[inline(always)]
fn is_in_doubt(siege: &Siege, headers: &Headers, admitted: Result<Trust, Reason>, is_request: bool) -> bool {
    match admitted {
        _ if siege.strained && (headers.is_reset() || icmp::is_too_big(headers)) => true,
        Ok(trust) => trust < Trust::Established && (siege.strained || !is_request),
        Err(reason) => siege.strained && headers.is_syn() && reason != Reason::Declined,
    }
}

/// Leaves a packet in the batch if it can go now, and otherwise queues or drops it. One for the police
/// comes here again after that stage.
#[inline(always)]
fn schedule(
    &Siege { now, tenant, orphaned, polices, .. }: &Siege,
    passage: &Passage,
    (links, flows): (&mut Links, &mut Flows),
    batch: &mut Batch,
    index: usize,
    exit: &mut impl Exit,
) {
    if polices {
        return batch.held.insert(index);
    }
    let note = &batch.notes[index];
    let Some(blocked) = links.advance(now, passage, note) else {
        return flows.depart(now, (tenant, orphaned), batch, index, exit);
    };
    // Monitor mode may delay nothing, so it takes a packet that would have to wait for one that would be dropped.
    let full = if note.label.is_request() { Reason::RequestChannel } else { Reason::GrantedChannel };
    if tenant.monitors || links.refuses(note, blocked) {
        refuse(tenant, batch, index, full, exit);
    } else if let Some(packet) = batch.take(index) {
        links.enqueue(now, packet, blocked, exit);
    }
}
