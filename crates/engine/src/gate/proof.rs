//! The packets that a flow's own state cannot settle under pressure: what they prove, and what that earns them.

use std::sync::Arc;
use std::time::Duration;

use weir_admit::{FlowEntry, Pace, Repeats, Trace, Trust};
use weir_table::{KeyedHash, OutOfMemory};
use weir_wire::{
    Challenge, Frame, Headers, Label, Priority, Rank, Standing, Time, fragment, icmp, proto, tcp,
};

use super::siege::Siege;
use crate::batch::Slots;
use crate::{Batch, Listed, Note, Plan, Reason};

/// What one source can have each second, whatever its destinations. The first bounds what a flood that forges
/// one address can reflect at it.
const CHALLENGES_PER_SOURCE: f64 = 100.0;
const RANKED_REQUESTS_PER_SOURCE: f64 = 20.0;

pub(super) struct Examiner {
    pub(super) vouched: Arc<Listed>,
    repeats: Repeats,
    /// For each place in the batch.
    sights: [Sight; Batch::CAPACITY],
    source_challenges: Pace,
    source_requests: Pace,
}

#[derive(Clone, Copy, Default)]
struct Sight {
    trace: Trace,
    sequence: u32,
    shown: Trust,
}

/// A packet to examine.
pub(super) struct Case<'a> {
    pub(super) index: usize,
    pub(super) frame: &'a Frame,
    pub(super) headers: &'a Headers,
    pub(super) note: &'a mut Note,
    /// Why its flow's state refused it, if it did.
    pub(super) refusal: Option<Reason>,
}

pub(super) enum Finding {
    Pass,
    Challenge(Challenge),
    Drop(Reason),
}

impl Examiner {
    pub(super) fn new(plan: &Plan, random: &mut impl FnMut() -> u64) -> Result<Self, OutOfMemory> {
        let pace = |per_second| Pace::new(per_second, Duration::from_secs(1), 1);
        Ok(Self {
            vouched: Arc::default(),
            repeats: Repeats::new(plan.repeats_per_worker, KeyedHash::new(random))?,
            sights: [Default::default(); Batch::CAPACITY],
            source_challenges: pace(CHALLENGES_PER_SOURCE),
            source_requests: pace(RANKED_REQUESTS_PER_SOURCE),
        })
    }

    /// Whether the gate loses nothing by keeping no flow for this packet: another like it would be recognised.
    #[inline(always)]
    pub(super) fn can_stay_a_stranger(&self, siege: &Siege, headers: &Headers) -> bool {
        counts_when_repeated(headers) && !self.is_vouched(siege, headers)
    }

    #[inline(always)]
    pub(super) fn is_vouched(&self, siege: &Siege, headers: &Headers) -> bool {
        self.vouched.holds(siege.target, headers.source()) && siege.tenant.takes_feeds()
    }

    /// Holds packets against earlier ones, and returns those that show nothing. This comes before [`Self::examine`].
    #[inline(never)]
    pub(super) fn look(&mut self, now: Time, batch: &mut Batch, slots: Slots) -> Slots {
        batch.each(slots, |index, frame, headers, _| {
            let sequence = headers.tcp_sequence(frame.bytes());
            self.sights[index] =
                Sight { trace: self.repeats.locate(headers, sequence), sequence, shown: Trust::Unproven };
        });
        slots.for_each(|index| self.repeats.fetch(self.sights[index].trace));
        let mut blank = slots;
        for index in slots {
            let (headers, sight) = (&batch.headers[index], &mut self.sights[index]);
            if counts_when_repeated(headers) {
                sight.shown = self.repeats.note(now, headers, sight.trace);
            }
            if sight.shown != Trust::Unproven {
                blank.remove(index);
            }
        }
        blank
    }

    /// May change the packet's rank.
    #[inline(always)]
    pub(super) fn examine(&mut self, siege: &Siege, flow: &mut FlowEntry, case: &mut Case) -> Finding {
        let (now, headers, Sight { trace, sequence, shown }) =
            (siege.now, case.headers, self.sights[case.index]);
        if self.is_vouched(siege, headers) {
            flow.raise(now, Trust::Established);
        }
        if headers.is_reset() && siege.plan.cookies.holds(now, headers, sequence) {
            flow.raise(now, Trust::Reachable);
            self.repeats.answered(trace);
            return Finding::Drop(Reason::ChallengeAnswered);
        }
        match shown {
            Trust::Unproven => {}
            Trust::Confirmed => flow.confirm(now, headers),
            _ => flow.raise(now, shown),
        }
        if shown == Trust::Repeated
            && icmp::is_too_big(headers)
            && siege.take_too_big(headers, case.note.cost)
        {
            case.note.label = Label::plain(Rank::Operational);
            return Finding::Pass;
        }
        match (case.refusal, case.note.label.rank) {
            (Some(reason), _) if headers.is_syn() && shown != Trust::Confirmed => {
                self.challenge(siege, case).map_or(Finding::Drop(reason), Finding::Challenge)
            }
            (Some(reason), _) => Finding::Drop(reason),
            (None, Rank::Request(priority)) => self.rank_request(siege, flow.trust(), priority, case),
            (None, _) => self.share_link(siege, flow, case),
        }
    }

    #[inline(always)]
    fn rank_request(&self, siege: &Siege, trust: Trust, priority: Priority, case: &mut Case) -> Finding {
        let (standing, wait) = match trust {
            Trust::Unproven => return self.challenge(siege, case).map_or(Finding::Pass, Finding::Challenge),
            Trust::Recent | Trust::Established => (Standing::Established, priority.wait()),
            _ if !self.take_ranked(siege, trust, case) => {
                let challenge = (trust < Trust::Confirmed).then(|| self.challenge(siege, case));
                return challenge.flatten().map_or(Finding::Pass, Finding::Challenge);
            }
            // A proof that takes a repeated packet cannot also wait, so those have the top places.
            Trust::Reachable => (Standing::Reachable, priority.wait().min(Priority::MAX_WAIT - 3)),
            Trust::Repeated => (Standing::Reachable, Priority::MAX_WAIT - 2),
            Trust::Retried => (Standing::Reachable, Priority::MAX_WAIT - 1),
            Trust::Confirmed => (Standing::Reachable, Priority::MAX_WAIT),
        };
        case.note.label.rank = Rank::Request(Priority::new(standing, wait));
        Finding::Pass
    }

    /// Takes a packet that its flow's grant has let through.
    #[inline(always)]
    fn share_link(&self, siege: &Siege, flow: &FlowEntry, case: &mut Case) -> Finding {
        let (trust, headers, cost) = (flow.trust(), case.headers, case.note.cost);
        case.note.label.rank = rank_under_pressure(trust);
        if trust > Trust::Confirmed || flow.is_opened() {
            return Finding::Pass;
        }
        // Nothing reflects the middle of a TCP connection.
        let is_midstream =
            headers.proto == proto::TCP && headers.tcp_flags & (tcp::SYN | tcp::RST | tcp::ACK) == tcp::ACK;
        if flow.is_reply()
            && trust < Trust::Confirmed
            && !is_midstream
            && !siege.take_reply(headers.destination(), cost)
        {
            return Finding::Drop(Reason::ReplyBudget);
        }
        // A client that could only retry may be behind a NAT that drops challenges, and would wait out each one.
        if trust < Trust::Repeated
            && let Some(challenge) = self.challenge(siege, case)
        {
            return Finding::Challenge(challenge);
        }
        if siege.take_newcomer(trust, headers, cost) {
            return Finding::Pass;
        }
        let challenge =
            (Trust::Repeated..Trust::Confirmed).contains(&trust).then(|| self.challenge(siege, case));
        challenge.flatten().map_or(Finding::Drop(Reason::UnprovenShare), Finding::Challenge)
    }

    #[inline]
    fn take_ranked(&self, siege: &Siege, trust: Trust, case: &Case) -> bool {
        // Each kind of proof has its own allowance, so that forged packets cannot spend the one for a handshake.
        let (key, pace) = (siege.source_key(case.headers, trust as u8), &self.source_requests);
        let Siege { plan, now, .. } = *siege;
        plan.allowances.has_tokens(key, pace, now)
            && siege.quotas().all(|quotas| quotas.take_ranked(now, trust, case.note.cost))
            && plan.allowances.take(key, pace, now, 1)
    }

    #[inline(always)]
    pub(super) fn challenge(&self, siege: &Siege, case: &Case) -> Option<Challenge> {
        let (Siege { plan, now, .. }, headers) = (*siege, case.headers);
        let limit = siege.challenges?;
        let is_syn = headers.is_syn() && Challenge::is_allowed(headers);
        let query = if is_syn { None } else { Some(Challenge::for_query(headers, case.frame.bytes())?) };
        // A source beyond its own allowance must not spend the tenant's.
        let is_within_source =
            || plan.allowances.take(siege.source_key(headers, 0), &self.source_challenges, now, 1);
        if !(limit.has_tokens(now) && is_within_source() && limit.take(now, 1)) {
            return None;
        }
        let syn =
            || Challenge::for_syn(headers, self.sights[case.index].sequence, plan.cookies.make(now, headers));
        query.or_else(syn)
    }
}

/// The rank of a packet within its flow's grant.
#[inline(always)]
pub(super) fn rank_under_pressure(trust: Trust) -> Rank {
    match trust {
        Trust::Unproven | Trust::Reachable => Rank::BestEffort,
        Trust::Repeated | Trust::Retried | Trust::Confirmed => Rank::Newcomer,
        Trust::Recent | Trust::Established => Rank::Budgeted,
    }
}

/// Reflectors repeat their answers just as honest senders do.
#[inline(always)]
fn counts_when_repeated(headers: &Headers) -> bool {
    match headers.proto {
        _ if headers.fragment & fragment::LATER != 0 => false,
        proto::ICMP | proto::ICMPV6 => icmp::is_too_big(headers),
        _ if !headers.has_ports() => true,
        proto::TCP => headers.is_syn() || headers.tcp_flags & (tcp::SYN | tcp::RST) == 0,
        // QUIC, IKE and DNS over QUIC.
        _ => matches!(headers.sport, 443 | 500 | 853 | 1024..),
    }
}
