//! One host's packets on their way through a plan.

use std::sync::Arc;

use weir_admit::Limits;
use weir_filter::Outcome;
use weir_inspect::{Alert, Inspector, KeyStore, Resets, Verdict};
use weir_table::KeyedHash;
use weir_wire::{Headers, Link, Time};

use crate::Plan;
use crate::balance::Balancer;
use crate::limit::Limiter;
use crate::plan::{Function, Step};

pub struct Chain {
    plan: Arc<Plan>,
    /// One for each of the plan's steps.
    states: Vec<State>,
    hash: KeyedHash,
}

/// As the host sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

/// Whether a chain at the far end shares the inspection of a packet. All other functions run at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Alone,
    /// It is for another client of the hub, whose chain inspects all that comes without the mark.
    ToClient,
    /// It came with the mark.
    Inspected,
}

/// What packets have given rise to. The caller empties it.
#[derive(Default)]
pub struct Findings {
    pub alerts: Vec<Alert>,
    /// These end a blocked connection, and pass no function any more.
    pub resets: Vec<(Direction, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Firewall,
    FirewallLimit,
    BalancerFull,
    Inspection(weir_inspect::Reason),
    Repeated,
    SynRate,
    Rate,
}

/// Pairs are by direction.
enum State {
    Firewall([Limits; 2]),
    Balance(Balancer),
    Inspect(Box<Inspector>),
    Limit(Box<[Limiter; 2]>),
}

impl Chain {
    pub fn new(plan: Arc<Plan>, hash: KeyedHash) -> Self {
        let states = plan.steps.iter().map(|step| State::new(&step.function, &hash)).collect();
        Self { plan, states, hash }
    }

    /// Each function takes over the connections and buckets of the first old one that fits it. Returns what is left,
    /// which may take long to free.
    pub fn swap(&mut self, plan: Arc<Plan>) -> impl Send + use<> {
        let mut old = std::mem::take(&mut self.states);
        for Step { function, .. } in &plan.steps {
            let heir = old.iter_mut().position(|state| state.adopt(function));
            self.states
                .push(heir.map_or_else(|| State::new(function, &self.hash), |index| old.remove(index)));
        }
        (std::mem::replace(&mut self.plan, plan), old)
    }

    /// `packet` is the IP packet of the headers, and a balancer changes both. Returns whether it is to get the mark
    /// that spares another client its inspection.
    pub fn pass(
        &mut self,
        (now, direction, duty): (Time, Direction, Duty),
        (headers, packet): (&mut Headers, &mut [u8]),
        keys: &KeyStore,
        findings: &mut Findings,
    ) -> Result<bool, Reason> {
        let (skips, mut is_inspected) = (self.skips(duty, headers), false);
        for index in self.order(direction) {
            let Step { only, function } = &self.plan.steps[index];
            match (function, &mut self.states[index]) {
                _ if only.is_some_and(|only| only != direction) => {}
                (Function::Firewall(filter), State::Firewall(limits)) => {
                    let mut verdict = [Default::default()];
                    filter.judge(std::slice::from_ref(headers), &mut verdict);
                    match verdict[0].outcome {
                        Outcome::Allow => {}
                        Outcome::Drop => return Err(Reason::Firewall),
                        Outcome::Limit(limit) if limits[direction as usize].take(limit, now, headers) => {}
                        Outcome::Limit(_) => return Err(Reason::FirewallLimit),
                    }
                }
                (Function::Balance(service), State::Balance(balancer)) => {
                    balancer.pass((service, now, direction), headers, packet)?;
                }
                (_, State::Inspect(inspector)) if !skips => {
                    let inspect = if direction == Direction::In {
                        Inspector::inspect_incoming
                    } else {
                        Inspector::inspect
                    };
                    if let Verdict::Drop(reason) = inspect(inspector, packet, now, keys, &mut findings.alerts)
                    {
                        if let Some(Resets { to_sender, to_receiver }) = inspector.take_resets() {
                            for (way, reset) in [(direction.reverse(), to_sender), (direction, to_receiver)] {
                                findings.resets.push((way, self.translate((now, way), index, reset)));
                            }
                        }
                        return Err(Reason::Inspection(reason));
                    }
                    is_inspected = true;
                }
                (_, State::Limit(limiters)) => limiters[direction as usize].pass(now, headers, packet)?,
                _ => {}
            }
        }
        Ok(is_inspected && direction == Direction::Out && inspecting_end(headers) == Some(Direction::Out))
    }

    fn skips(&self, duty: Duty, headers: &Headers) -> bool {
        match duty {
            _ if self.plan.inspects_twice => false,
            Duty::Alone => false,
            Duty::ToClient => {
                inspecting_end(headers) == Some(Direction::In) && !self.plan.translates(headers.destination())
            }
            Duty::Inspected => !self.plan.translates(headers.source()),
        }
    }

    /// What comes in meets the functions in reverse, so that each sees both directions with the same addresses.
    fn order(&self, direction: Direction) -> impl Iterator<Item = usize> + use<> {
        let count = self.states.len();
        (0..count).map(move |turn| if direction == Direction::Out { turn } else { count - 1 - turn })
    }

    /// Takes a packet that one step has made past the balancers beyond that step.
    fn translate(
        &mut self,
        (now, direction): (Time, Direction),
        from: usize,
        mut packet: Vec<u8>,
    ) -> Vec<u8> {
        let Ok(Some(mut headers)) = weir_wire::parse(Link::Raw, &packet) else { return packet };
        for index in self.order(direction).skip_while(|&index| index != from) {
            if let (Function::Balance(service), State::Balance(balancer)) =
                (&self.plan.steps[index].function, &mut self.states[index])
            {
                balancer.pass((service, now, direction), &mut headers, &mut packet).ok();
            }
        }
        packet
    }
}

/// Between two clients, whether the sender (`Out`) or the receiver inspects a packet, or both must.
///
/// Streams and TLS need both directions in one place, so it is always the end with the higher port. That is usually
/// the one that opened the connection, and has its keys. A fragment may not show its ports.
fn inspecting_end(headers: &Headers) -> Option<Direction> {
    let is_senders = (headers.sport, headers.src) > (headers.dport, headers.dst);
    (!headers.is_fragment()).then_some(if is_senders { Direction::Out } else { Direction::In })
}

impl State {
    fn new(function: &Function, hash: &KeyedHash) -> Self {
        match function {
            Function::Firewall(filter) => {
                Self::Firewall([(); 2].map(|()| Limits::new(filter.limits(), hash.clone())))
            }
            Function::Balance(service) => {
                Self::Balance(Balancer::new(service, hash.pair(0, 0) as u32 as usize))
            }
            Function::Inspect(rules, settings) => {
                Self::Inspect(Inspector::new(rules.clone(), *settings).into())
            }
            Function::Limit(rates) => {
                Self::Limit([(); 2].map(|()| Limiter::new(*rates, hash.clone())).into())
            }
        }
    }

    /// False if it cannot serve that function.
    fn adopt(&mut self, function: &Function) -> bool {
        match (self, function) {
            (Self::Balance(balancer), Function::Balance(service)) => balancer.is_for(service),
            (Self::Limit(limiters), Function::Limit(rates)) => limiters[0].has(rates),
            (Self::Inspect(inspector), Function::Inspect(rules, settings)) => {
                inspector.swap(rules.clone(), *settings);
                true
            }
            _ => false,
        }
    }
}

impl Direction {
    pub fn reverse(self) -> Self {
        match self {
            Self::Out => Self::In,
            Self::In => Self::Out,
        }
    }
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Firewall => "firewall",
            Self::FirewallLimit => "firewall_limit",
            Self::BalancerFull => "balancer_full",
            Self::Inspection(reason) => reason.name(),
            Self::Repeated => "repeated",
            Self::SynRate => "syn_rate",
            Self::Rate => "rate",
        }
    }
}
