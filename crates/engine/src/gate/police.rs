//! The police stage: charges each packet to its share, marks it, tags it, and takes the tags that return.

use std::time::Duration;

use weir_police::puzzle::Checker;
use weir_police::{Beat, Probe, ShareTable, Standing, Tag, Tally, Verdict};
use weir_table::OutOfMemory;
use weir_wire::tunnel::Receipt;
use weir_wire::{Family, Flow, Headers, Rank, Time, fragment};

use super::links;
use super::shims::{Counter, Sender};
use super::siege::is_orphaned;
use super::{Exit, Gate, refuse};
use crate::batch::Slots;
use crate::plan::{Policing, Tenant};
use crate::{Batch, Holder, Note, Plan, Reason, Receipts, Target};

const REPORT_PERIOD: Duration = Duration::from_millis(10);

pub(super) struct Police {
    pub(super) table: ShareTable,
    checker: Checker,
    /// By tenant, with whether it is in `untold`.
    tallies: Vec<(Tally, bool)>,
    untold: Vec<u32>,
    report_at: Time,
    random: fastrand::Rng,
    /// For each place in the batch.
    probes: [Probe; Batch::CAPACITY],
    returned: [Tag; Batch::CAPACITY],
}

/// What one group of packets has in common.
#[derive(Clone, Copy)]
pub(super) struct Patrol<'a> {
    pub(super) plan: &'a Plan,
    pub(super) now: Time,
    pub(super) tenant: &'a Tenant,
    pub(super) policing: &'a Policing,
    /// Whether admission's ranks bind, so that the police can only lower them.
    pub(super) is_contended: bool,
}

impl Gate {
    /// Takes a grantor's receipts, which came after `gap` of its messages had been lost. Only those for
    /// its tunnel's tenants count.
    pub fn take_receipts(
        &mut self,
        now: Time,
        (mut receipts, gap): (impl Iterator<Item = Receipt>, u64),
        tunnel: usize,
    ) {
        let (plan, police) = (&*self.plan, &mut self.police);
        loop {
            let mut found = arrayvec::ArrayVec::<_, { Batch::CAPACITY }>::new();
            while let Some(receipt) = (!found.is_full()).then(|| receipts.next()).flatten() {
                let Some(target) = plan.target_through(tunnel, receipt.pair.destination()) else { continue };
                let tenant = plan.tenant(target);
                if let Some(policing) = tenant.policing().filter(|it| it.receipts == Receipts::Grantor) {
                    let probe = police.locate(policing, tenant.holder(policing, &receipt.pair), target);
                    found.push((probe, target, policing, receipt.tag, receipt.withheld));
                }
            }
            found.iter().for_each(|(probe, ..)| police.table.fetch_set(probe));
            found.iter_mut().for_each(|(probe, ..)| police.table.fetch_share(probe));
            for run in found.chunk_by(|a, b| a.1.tenant == b.1.tenant) {
                let (_, target, policing, ..) = run[0];
                police.open_tally(now, target);
                let Police { table, tallies, random, .. } = police;
                let tally = &mut tallies[target.tenant()].0;
                tally.counts.missed += gap * run.len() as u64;
                let beat = &mut Beat::new(now, (&policing.tuning, &policing.commons), tally, random);
                for &(probe, _, _, tag, withheld) in run {
                    if let Some(share) = table.find(&probe) {
                        share.credit(beat, Tag::lengthened(now, tag), withheld);
                    }
                }
            }
            if !found.is_full() {
                return;
            }
        }
    }

    /// The number of shares in this worker's table. Reads all of it.
    pub fn shares(&self) -> usize {
        self.police.table.count()
    }

    /// `None` if the tenant is not policed.
    pub(super) fn share(&self, target: Target, pair: &Flow) -> Option<(Holder, Option<Standing>)> {
        let tenant = self.plan.tenant(target);
        let policing = tenant.policing()?;
        let holder = tenant.holder(policing, pair);
        let share = self.police.table.peek(&self.police.locate(policing, holder, target));
        Some((holder, share.map(|share| share.standing((&policing.tuning, &policing.commons)))))
    }

    #[inline(never)]
    pub(super) fn police_held(&mut self, now: Time, batch: &mut Batch, held: Slots, exit: &mut impl Exit) {
        let Self { plan, police, dead, tunnels, .. } = self;
        let patrol = |target: Target| {
            let tenant = plan.tenant(target);
            let policing = tenant.policing()?;
            let is_contended = links::is_contended(plan, target);
            Some(Patrol { plan, now, tenant, policing, is_contended })
        };
        let (mut left, mut charged) = (held, Slots::default());
        while let Some((target, run)) = batch.next_group(&mut left) {
            let Some(patrol) = patrol(target) else { continue };
            police.open_tally(now, target);
            for index in police.sort(&patrol, batch, run, exit) {
                let holder = patrol.tenant.holder(patrol.policing, &batch.headers[index].flow());
                police.probes[index] = police.locate(patrol.policing, holder, target);
                charged.insert(index);
            }
        }
        charged.for_each(|index| police.table.fetch_set(&police.probes[index]));
        charged.for_each(|index| police.table.fetch_share(&mut police.probes[index]));
        left = held;
        while let Some((target, run)) = batch.next_group(&mut left) {
            let Some(patrol) = patrol(target) else { continue };
            let own = patrol.tenant.grantors.tunnels().iter().filter_map(|&tunnel| tunnels.get(tunnel));
            let mtu = own.clone().map(|tunnel| tunnel.inner_mtu).min().map_or(u32::MAX, u32::from);
            let by_grantor = patrol.policing.receipts == Receipts::Grantor;
            let is_heard = !(by_grantor && is_orphaned(patrol.tenant, dead));
            police.tallies[target.tenant()].0.is_unheard |=
                !is_heard || (by_grantor && own.clone().any(|tunnel| tunnel.is_losing_answers));
            police.charge(&patrol, (target, is_heard.then_some(mtu)), batch, run.within(charged), exit);
        }
    }
}

impl Police {
    pub(super) fn new(plan: &Plan, random: &mut impl FnMut() -> u64) -> Result<Self, OutOfMemory> {
        let mut police = Self {
            table: ShareTable::new(plan.shares_per_worker, random)?,
            checker: Checker::new(random)?,
            tallies: Vec::new(),
            untold: Vec::new(),
            report_at: Time::NEVER,
            random: fastrand::Rng::with_seed(random()),
            probes: [Probe::default(); Batch::CAPACITY],
            returned: [Tag::default(); Batch::CAPACITY],
        };
        police.follow(plan);
        Ok(police)
    }

    pub(super) fn populate(&mut self) {
        self.table.populate();
        self.checker.populate();
    }

    pub(super) fn follow(&mut self, plan: &Plan) {
        let policed = plan.tenants.iter().rposition(|tenant| tenant.policing().is_some());
        let count = policed.map_or(0, |last| last + 1).max(self.tallies.len());
        self.tallies.resize_with(count, Default::default);
        self.untold.reserve(count - self.untold.len());
    }

    /// Tells the commons what is due, and returns when to call again.
    #[inline]
    pub(super) fn poll(&mut self, now: Time, plan: &Plan) -> Time {
        if now >= self.report_at {
            self.untold.retain(|&tenant| {
                let (tally, is_untold) = &mut self.tallies[tenant as usize];
                *is_untold =
                    plan.tenants[tenant as usize].policing().is_some_and(|it| !it.commons.take(tally));
                *is_untold
            });
            self.report_at = if self.untold.is_empty() { Time::NEVER } else { now + REPORT_PERIOD };
        }
        self.report_at
    }

    #[inline(always)]
    fn locate(&self, policing: &Policing, holder: Holder, target: Target) -> Probe {
        let realm = target.tenant << 1 | u32::from(matches!(holder, Holder::Destination(_)));
        self.table.locate(holder.address(), u64::from(policing.tuning.step_ticks()) << 32 | u64::from(realm))
    }

    #[inline(always)]
    fn open_tally(&mut self, now: Time, target: Target) {
        if !std::mem::replace(&mut self.tallies[target.tenant()].1, true) {
            self.untold.push(target.tenant);
            self.report_at = self.report_at.min(now + REPORT_PERIOD);
        }
    }

    /// Settles the packets that have no share, and returns the others.
    #[inline(always)]
    fn sort(&mut self, patrol: &Patrol, batch: &mut Batch, mut run: Slots, exit: &mut impl Exit) -> Slots {
        for index in run {
            let Some((frame, headers, note)) = batch.get(index) else { continue };
            if note.is_exempt() || note.label.rank > Rank::Budgeted {
                run.remove(index);
                if headers.shimmed && patrol.policing.receipts == Receipts::Agent {
                    Counter::open(patrol, frame, headers);
                }
            } else if patrol.policing.receipts == Receipts::Agent {
                let counts = &mut self.tallies[note.target.tenant()].0.counts;
                match (Counter { patrol, checker: &mut self.checker, counts }).serve(frame, headers, note) {
                    Sender::Tagged(tag) => self.returned[index] = tag,
                    Sender::Served => run.remove(index),
                    Sender::Refused => {
                        run.remove(index);
                        refuse(patrol.tenant, batch, index, Reason::LegacyChannel, exit);
                    }
                }
            } else if !patrol.may_rise(note) {
                // A flood of spoofed sources is among these, and must not fill the table.
                run.remove(index);
            }
        }
        run
    }

    /// `mtu` is that of the tenant's tunnels, or `None` if no tag can return.
    #[inline(always)]
    fn charge(
        &mut self,
        patrol: &Patrol,
        (target, mtu): (Target, Option<u32>),
        batch: &mut Batch,
        run: Slots,
        exit: &mut impl Exit,
    ) {
        let Self { table, tallies, random, probes, returned, .. } = self;
        let Patrol { now, policing, .. } = *patrol;
        let tally = &mut tallies[target.tenant()].0;
        let beat = &mut Beat::new(now, (&policing.tuning, &policing.commons), tally, random);
        let by_agent = policing.receipts == Receipts::Agent;
        for index in run {
            let Some((frame, headers, note)) = batch.get(index) else { continue };
            let mut share = table.find_or_make(&probes[index], beat);
            if by_agent {
                share.iter_mut().for_each(|share| share.credit(beat, returned[index], false));
                if Counter::is_only_a_receipt(frame, headers) {
                    refuse(patrol.tenant, batch, index, Reason::TagReturned, exit);
                    continue;
                }
            }
            beat.tally.counts.homeless += u64::from(share.is_none());
            let prospects = (mtu.is_some_and(|mtu| can_arrive(headers, mtu)), patrol.may_rise(note));
            let verdict = share.map_or(Verdict::default(), |share| share.pass(beat, note.cost, prospects));
            beat.tally.counts.privileged += u64::from(verdict.privileged);
            beat.tally.counts.best_effort += u64::from(!verdict.privileged);
            patrol.mark(note, verdict.privileged);
            if by_agent {
                Counter::stamp(patrol.plan, frame, headers, verdict);
            } else {
                note.tag = verdict.tag.map_or(0, Tag::shortened);
            }
        }
    }
}

impl Patrol<'_> {
    #[inline(always)]
    pub(super) fn may_rise(&self, note: &Note) -> bool {
        !self.is_contended || note.label.rank > Rank::BestEffort
    }

    /// A request of admission's keeps its place in that channel.
    #[inline(always)]
    pub(super) fn mark(&self, note: &mut Note, privileged: bool) {
        match (privileged, note.label.rank) {
            (_, Rank::Request(_)) => {}
            _ if self.tenant.monitors => {}
            (true, Rank::BestEffort) => note.label.rank = Rank::Budgeted,
            (true, _) => {}
            (false, _) => (note.label.rank, note.demoted) = (Rank::BestEffort, true),
        }
    }
}

/// A sender must not be able to feign congestion with packets that the gate itself will refuse.
#[inline(always)]
fn can_arrive(headers: &Headers, mtu: u32) -> bool {
    let may_fragment = headers.family == Family::V4 && headers.fragment & fragment::DONT == 0;
    headers.ttl > 1 && (headers.length <= mtu || may_fragment)
}
