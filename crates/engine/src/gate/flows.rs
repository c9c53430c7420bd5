//! A worker's flows, and the decisions on them.

use std::sync::Arc;

use weir_admit::{Admission, Charge, Conditions, FlowEntry, FlowTable, Phase, Probe, Trust};
use weir_enforce::{Program, State};
use weir_table::{HugeArray, KeyedHash, OutOfMemory, touch};
use weir_wire::{Decision, Family, Flow, Frame, Headers, Label, Rank, Time, icmp};

use super::proof::rank_under_pressure;
use super::siege::Siege;
use super::{Exit, refuse};
use crate::batch::Slots;
use crate::plan::Tenant;
use crate::{Batch, DecisionCounts, Delivery, Note, Plan, Programs, Reason, Receipts};

pub(super) struct Flows {
    pub(super) table: FlowTable,
    pub(super) decisions: DecisionCounts,
    pub(super) programs: Arc<Programs>,
    /// The programs' memory, by slot. Unless it is populated, it takes pages only as flows get programs.
    pub(super) states: HugeArray<State>,
    any_state: bool,
    /// The packets of the batch that their flows have refused, and for those the reasons.
    pub(super) refused: Slots,
    pub(super) refusals: [Reason; Batch::CAPACITY],
}

/// What their flows have made of some packets. One in doubt can be in another set too.
#[derive(Default)]
pub(super) struct Judged {
    pub(super) refused: Slots,
    pub(super) requests: Slots,
    pub(super) doubted: Slots,
    /// Not judged yet, because an earlier packet of their flow is about to get its decision.
    pub(super) deferred: Slots,
    pub(super) may_defer: bool,
}

impl Flows {
    pub(super) fn new(plan: &Plan, random: &mut impl FnMut() -> u64) -> Result<Self, OutOfMemory> {
        let mut table = FlowTable::new(plan.flows_per_worker, KeyedHash::new(random))?;
        table.set_shared(plan.shares_flows());
        let (states, programs) = (HugeArray::zeroed(table.slots())?, plan.programs.clone());
        let (decisions, refused, refusals) =
            (DecisionCounts::default(), Slots::default(), [Reason::OverBudget; _]);
        Ok(Self { table, decisions, programs, states, any_state: false, refused, refusals })
    }

    /// Returns the located flows that are not in the table.
    ///
    /// Loads go in tight loops of their own, because page walks and misses overlap only if they are close together.
    #[inline(never)]
    pub(super) fn search(&self, located: Slots, probes: &mut [Probe; Batch::CAPACITY]) -> Slots {
        let mut new = Slots::default();
        located.for_each(|index| self.table.fetch_set(&probes[index]));
        for index in located {
            if !self.table.search(&mut probes[index]) {
                new.insert(index);
            }
        }
        new
    }

    /// Claims a slot for each of the new flows, and starts to load those of all that are tracked.
    #[inline(never)]
    pub(super) fn claim(
        &mut self,
        now: Time,
        (new, tracked): (Slots, Slots),
        probes: &mut [Probe; Batch::CAPACITY],
    ) {
        new.for_each(|index| self.table.fetch_notes(&probes[index]));
        new.for_each(|index| self.table.claim(&mut probes[index], now));
        tracked.for_each(|index| self.table.fetch_entry(&probes[index]));
        let noted = tracked.those(|index| self.table.needs_notes(&probes[index], now));
        noted.for_each(|index| self.table.fetch_notes(&probes[index]));
        if self.any_state {
            // A load for any other flow would take pages that nothing needs.
            let stateful = tracked
                .those(|index| self.table.likely_entry(&probes[index]).is_some_and(FlowEntry::has_state));
            stateful
                .filter_map(|index| self.states.get(probes[index].likely_slot()?))
                .for_each(|state| touch(&state[0]));
        }
    }

    /// Labels one target's packets, unless their flows' states refuse them. `engaged` is when the pressure on all their
    /// destinations began.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        siege: &Siege,
        engaged: Option<Time>,
        (batch, slots): (&mut Batch, Slots),
        probes: &mut [Probe; Batch::CAPACITY],
        judged: &mut Judged,
    ) {
        match siege.conditions(engaged) {
            _ if slots.is_empty() => {}
            it @ Conditions { phase: Phase::Calm, .. } => {
                self.admit_all::<true>(siege, it, (batch, slots), probes, judged)
            }
            it => self.admit_all::<false>(siege, it, (batch, slots), probes, judged),
        }
    }

    /// The calm gets a loop of its own, which is the shorter for it.
    #[inline(never)]
    fn admit_all<const CALM: bool>(
        &mut self,
        siege: &Siege,
        conditions: Conditions,
        (batch, slots): (&mut Batch, Slots),
        probes: &mut [Probe; Batch::CAPACITY],
        judged: &mut Judged,
    ) {
        let conditions = if CALM { Conditions { phase: Phase::Calm, ..conditions } } else { conditions };
        let mut asking = 0;
        for index in slots {
            let Some((frame, headers, note)) = batch.get(index) else { continue };
            let (probe, is_attested) = (&mut probes[index], note.label.rank.is_attested());
            if asking != 0 && asking & probe.bit() != 0 {
                judged.deferred.insert(index);
                continue;
            }
            let admitted = match is_attested {
                false => self.admit_one(siege, conditions, probe, (frame, headers, note)),
                true => self.admit_attested(siege, conditions, probe, (frame, headers, note)),
            };
            let is_request = admitted.is_ok() && note.label.is_request();
            if admitted.is_ok() && note.label.asks {
                judged.requests.insert_if(index, is_request);
                asking |= if judged.may_defer { probe.bit() } else { 0 };
            }
            if let Err(reason) = admitted {
                judged.refused.insert(index);
                self.refusals[index] = reason;
            }
            if matches!(conditions.phase, Phase::Pressed { .. }) && !is_attested {
                judged.doubted.insert_if(index, is_in_doubt(siege, headers, admitted, is_request));
            }
        }
    }

    /// Returns how far the packet's source is trusted.
    #[inline(always)]
    fn admit_one(
        &mut self,
        siege: &Siege,
        conditions: Conditions,
        probe: &mut Probe,
        (frame, headers, note): (&mut Frame, &mut Headers, &mut Note),
    ) -> Result<Trust, Reason> {
        let now = siege.now;
        self.table.with(
            probe,
            &siege.tenant.flow(headers.flow()),
            now,
            #[inline(always)]
            |flow, slot| {
                let earns_tenure = || {
                    conditions.phase == Phase::Calm && flow.is_granted() && !flow.is_trusted(Trust::Recent)
                };
                let conditions =
                    match headers.family == Family::V6 && earns_tenure() && !siege.take_tenure(headers) {
                        true => Conditions { phase: Phase::Indifferent, ..conditions },
                        false => conditions,
                    };
                let mut refusal = Reason::OverBudget;
                let admission = flow.admit(now, headers, conditions, |number| {
                    // No program knows the agents' receipts, and the police charges them.
                    if headers.is_bare_shim()
                        && siege.tenant.policing().is_some_and(|it| it.receipts == Receipts::Agent)
                    {
                        return Charge::Paid;
                    }
                    run_program(
                        self.programs.get(number),
                        now,
                        (headers, frame.bytes()),
                        &mut self.states[slot],
                        &mut refusal,
                    )
                });
                note.label = label(admission, conditions.phase, flow.trust(), refusal)?;
                Ok(flow.trust())
            },
        )
    }

    /// A marked packet is held to its flow's decision, but neither pays into its budget nor suffers from its debt:
    /// anyone can send in the flow's name, and only the client can mark. Without a decision it asks, and goes on.
    #[inline(never)]
    fn admit_attested(
        &mut self,
        &Siege { now, tenant, .. }: &Siege,
        conditions: Conditions,
        probe: &mut Probe,
        (frame, headers, note): (&mut Frame, &mut Headers, &mut Note),
    ) -> Result<Trust, Reason> {
        self.table.with(probe, &tenant.flow(headers.flow()), now, |flow, slot| {
            let mut refusal = Reason::OverBudget;
            note.label.asks = flow
                .admit_attested(now, headers, conditions, |number| {
                    let (program, mut state) = (self.programs.get(number), self.states[slot]);
                    run_program(program, now, (headers, frame.bytes()), &mut state, &mut refusal)
                })
                .map_err(
                    |admission| if admission == Admission::Declined { Reason::Declined } else { refusal },
                )?;
            Ok(flow.trust())
        })
    }

    /// A tenant without a tunnel has its grantor right here, behind the channels. So has one that is `orphaned`,
    /// whose grants then stay as they are. The packet must be one that asks.
    #[inline]
    pub(super) fn depart(
        &mut self,
        now: Time,
        (tenant, orphaned): (&Tenant, bool),
        batch: &mut Batch,
        index: usize,
        exit: &mut impl Exit,
    ) {
        let label = &mut batch.notes[index].label;
        let asked = *label;
        if tenant.monitors && label.is_request() {
            // As a request, it would wait for a script, and a grantor would drop it with its decline.
            label.rank = Rank::BestEffort;
        }
        let flow = tenant.flow(batch.headers[index].flow());
        let is_open = || self.table.find_entry(&flow).is_none_or(|(_, entry)| !entry.is_granted());
        if (tenant.delivery != Delivery::Tunnel || (orphaned && is_open()))
            && let Some(decision) = tenant.policy.consult(batch, index, None, &mut self.decisions, exit)
        {
            self.apply(now, (&flow, batch.notes[index].target.tenant()), &decision);
            if asked.is_refused_by(&decision) {
                refuse(tenant, batch, index, Reason::Declined, exit);
            }
        }
    }

    pub(super) fn restore(&mut self, now: Time, (entry, tenant): (FlowEntry, usize), state: Option<State>) {
        if let Some(slot) = self.table.restore(entry, tenant, now).filter(|_| entry.has_state()) {
            (self.states[slot], self.any_state) = (state.unwrap_or_default(), true);
        }
    }

    /// A flood may have pushed the flow out of the table since it asked, so this makes an entry if there is none.
    pub(super) fn apply(&mut self, now: Time, flow: (&Flow, usize), decision: &Decision) {
        self.decisions.count(decision);
        self.table.with_flow(flow, now, |entry, slot| {
            if !entry.heeds(now, decision) {
                return;
            }
            let mut accepted = None;
            if let Decision::Grant(grant) = decision
                && let Some(terms) = grant.terms
            {
                // A flow keeps its memory, and so its debt, for as long as it keeps its slot.
                if !entry.claim_state() {
                    self.states[slot] = State::default();
                }
                self.any_state = true;
                let number = self.programs.number(terms.program);
                accepted = number
                    .filter(|&number| self.programs.get(number).init(now, grant, &mut self.states[slot]));
                self.decisions.unenforced += u64::from(accepted.is_none());
            }
            entry.apply(now, decision, accepted);
        });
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

/// If the program drops the packet, `refusal` says why.
#[inline(always)]
pub(super) fn run_program(
    program: &Program,
    now: Time,
    (headers, frame): (&Headers, &[u8]),
    state: &mut State,
    refusal: &mut Reason,
) -> Charge {
    // The first word is the primary budget's clock.
    let clock = state[0];
    let Some(reason) = Reason::of(program.run(now, headers, headers.ip(frame), state)) else {
        return Charge::Paid;
    };
    *refusal = reason;
    match reason {
        Reason::OverBudget if state[0] != clock => Charge::Owed,
        Reason::OverBudget => Charge::Exceeded,
        Reason::OverSecondaryBudget => Charge::ExceededSecondary,
        _ => Charge::Refused,
    }
}

#[inline(always)]
pub(super) fn label(
    admission: Admission,
    phase: Phase,
    trust: Trust,
    refusal: Reason,
) -> Result<Label, Reason> {
    match (admission, phase) {
        (Admission::Budgeted { asks }, Phase::Pressed { .. }) => {
            Ok(Label { rank: rank_under_pressure(trust), asks })
        }
        (Admission::Budgeted { asks }, _) => Ok(Label { rank: Rank::Budgeted, asks }),
        (Admission::Tolerated { asks }, _) => Ok(Label { rank: Rank::BestEffort, asks }),
        (Admission::Request(priority), _) => Ok(Label { rank: Rank::Request(priority), asks: true }),
        (Admission::Refused, _) => Err(refusal),
        (Admission::Unfamiliar, _) => Err(Reason::Unfamiliar),
        (Admission::Declined, _) => Err(Reason::Declined),
    }
}
