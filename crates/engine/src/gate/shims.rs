//! The agents' packets: their tags and puzzles, and the small channel for senders without an agent.

use weir_police::puzzle::{Checker, Solution};
use weir_police::{Counts, Tag, Verdict};
use weir_wire::shim::{self, Kind, Shim};
use weir_wire::{Frame, Headers, Priority, Rank, Standing};

use super::police::Patrol;
use crate::{Note, Plan};

pub(super) struct Counter<'a> {
    pub(super) patrol: &'a Patrol<'a>,
    pub(super) checker: &'a mut Checker,
    pub(super) counts: &'a mut Counts,
}

pub(super) enum Sender {
    /// It has shown a tag, so it has a share.
    Tagged(Tag),
    Served,
    /// The legacy channel is full.
    Refused,
}

impl Counter<'_> {
    #[inline(always)]
    pub(super) fn serve(mut self, frame: &mut Frame, headers: &Headers, note: &mut Note) -> Sender {
        let Patrol { plan, now, .. } = *self.patrol;
        let Some(shim) = read(frame, headers) else { return self.serve_legacy(note) };
        let is_request = shim.kind == Kind::Request;
        if !is_request && let Some(tag) = plan.tag_key.open(now, &headers.flow(), &shim.tag) {
            return Sender::Tagged(tag);
        }
        // The tag may be another gate's, or from before a restart, so its packet is not dropped.
        // A puzzle pays for a request, and not for data around one.
        let solution = Solution::decode(&shim.tag.0).filter(|_| is_request && headers.is_bare_shim());
        self.serve_request(headers, note, solution);
        Self::open(self.patrol, frame, headers);
        Sender::Served
    }

    /// Also for a packet that passes the police by, whose receiver would otherwise believe the sender's own stamp.
    #[inline(always)]
    pub(super) fn open(&Patrol { plan, now, .. }: &Patrol, frame: &mut Frame, headers: &Headers) {
        write(frame, headers, Kind::Request, plan.tag_key.seal(&headers.flow(), Tag::opening(now)));
    }

    /// Whether the packet was sent only to bring its tag here.
    #[inline(always)]
    pub(super) fn is_only_a_receipt(frame: &Frame, headers: &Headers) -> bool {
        headers.proto == shim::BARE && read(frame, headers).is_some_and(|shim| shim.echo == shim::Tag::NONE)
    }

    #[inline(always)]
    pub(super) fn stamp(plan: &Plan, frame: &mut Frame, headers: &Headers, verdict: Verdict) {
        let kind = if verdict.privileged { Kind::Privileged } else { Kind::BestEffort };
        let tag = verdict.tag.map_or(shim::Tag::NONE, |tag| plan.tag_key.seal(&headers.flow(), tag));
        write(frame, headers, kind, tag);
    }

    #[inline(never)]
    fn serve_request(&mut self, headers: &Headers, note: &mut Note, solution: Option<Solution>) {
        let Patrol { plan, now, policing, .. } = *self.patrol;
        let goes_first = |solution: &Solution| {
            policing.puzzle_key.is_some_and(|key| {
                policing.commons.take_request(
                    now,
                    policing.requests,
                    (note.cost, solution.difficulty),
                    || self.checker.accept((&key, plan.seed_number()), &headers.flow(), solution),
                )
            })
        };
        let solved = solution.filter(goes_first);
        self.counts.requests += 1;
        self.counts.solved += u64::from(solved.is_some());
        self.patrol.mark(note, solved.is_some() && self.patrol.may_rise(note));
        if let (Some(solution), Rank::Request(priority)) = (solved, note.label.rank) {
            note.label.rank =
                Rank::Request(priority.max(Priority::new(Standing::Reachable, solution.difficulty)));
        }
    }

    /// Nothing shows what becomes of these packets, so the path gets them as best effort. At the gate's own link they
    /// keep their rank, within their channel, where established flows draw deepest.
    #[inline(never)]
    fn serve_legacy(&mut self, note: &mut Note) -> Sender {
        let Patrol { now, tenant, policing, is_contended, .. } = *self.patrol;
        self.counts.legacy += 1;
        let quarters = match note.label.rank {
            Rank::Request(_) => return Sender::Served,
            Rank::BestEffort => 2,
            Rank::Newcomer => 3,
            _ => 4,
        };
        note.demoted = !tenant.monitors;
        let cost = (f64::from(note.cost) / tenant.link_share) as u32;
        if is_contended && !policing.legacy.take_within(now, cost, quarters) {
            Sender::Refused
        } else {
            Sender::Served
        }
    }
}

#[inline(always)]
fn read(frame: &Frame, headers: &Headers) -> Option<Shim> {
    Shim::read(frame.bytes().get(headers.shim_at()?..)?)
}

#[inline(always)]
fn write(frame: &mut Frame, headers: &Headers, kind: Kind, tag: shim::Tag) {
    if let (Some(shim), Some(at)) = (read(frame, headers), headers.shim_at()) {
        let stamped = Shim { kind, tag, stamped: true, ..shim };
        frame.bytes_mut()[at..][..shim::LEN].copy_from_slice(&stamped.encode());
    }
}
