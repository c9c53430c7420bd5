//! The latest draws of a tenant or a victim, and where in them an alarm's load lies.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use weir_wire::{Address, Time};

use super::gauge::Alarm;
use super::{Signal, Victim};
use crate::sample::{tally, thin};
use crate::{Drawn, Settings, Vector};

/// An attack on more hosts of one prefix is an attack on the prefix, and likewise for prefixes of a tenant.
pub(super) const MAX_PARTS: usize = 4;

const MAX_AGE: Duration = Duration::from_secs(10);
/// An alarm is traced in the last tick's draws, and in earlier ones until they hold this many samples.
const ENOUGH: f32 = 64.0;
/// A host or prefix stands out with this much of the load that is not yet accounted for.
const STANDS_OUT: f64 = 0.15;
/// So few sources with half of a load make it a transfer.
const FEW_SOURCES: usize = 8;

#[derive(Default)]
pub(super) struct Recent(VecDeque<Drawn>);

/// The draws behind an alarm.
pub(super) struct Trace {
    draws: Vec<Drawn>,
    signal: Signal,
    /// What the alarm's limit allows in their time.
    allowance: f64,
}

impl Recent {
    /// Takes one tick's draws. It keeps at most `limit`, of at least four ticks.
    pub(super) fn extend(&mut self, now: Time, draws: &[Drawn], limit: usize, random: &mut Rng) {
        let fresh = thin(draws, limit / 4, random);
        let stale = self.0.iter().take_while(|drawn| now - drawn.time > MAX_AGE).count();
        self.0.drain(..stale.max((self.0.len() + fresh.len()).saturating_sub(limit)));
        self.0.extend(fresh);
    }

    pub(super) fn draws(&self) -> impl DoubleEndedIterator<Item = &Drawn> {
        self.0.iter()
    }

    pub(super) fn to(&self, victim: Victim) -> Self {
        Self(self.draws().filter(|drawn| victim.contains(drawn.headers.destination())).copied().collect())
    }

    pub(super) fn trace(&self, (last, now): (Time, Time), scope: Victim, alarm: &Alarm) -> Trace {
        let (mut draws, mut samples, mut since) = (Vec::new(), 0.0, last);
        for drawn in self.draws().rev() {
            if samples >= ENOUGH && drawn.time < last {
                break;
            }
            if scope.contains(drawn.headers.destination()) && alarm.signal.counts(&drawn.headers) {
                since = since.min(drawn.time);
                samples += drawn.samples;
                draws.push(*drawn);
            }
        }
        Trace { draws, signal: alarm.signal, allowance: f64::from(alarm.limit) * (now - since).as_secs_f64() }
    }
}

impl Trace {
    /// Whether the load could be a few downloads, which start without warning and are far above what is usual.
    pub(super) fn is_transfer(&self) -> bool {
        let bulk = self.draws.iter().filter(|drawn| Vector::of(&drawn.headers).carries_transfers());
        let sources = tally(bulk.map(|drawn| (drawn.headers.source(), self.amount(drawn))));
        2.0 * sources.iter().take(FEW_SOURCES).map(|(_, amount)| amount).sum::<f64>() > self.sum(&self.draws)
    }

    /// The narrowest victims within the scope, without which the load would be within its limit.
    pub(super) fn victims(&self, scope: Victim, settings: &Settings, known: &[Victim]) -> Vec<Victim> {
        let hosts = || self.parts(Victim::Host, known);
        let prefixes = || self.parts(|address| Victim::Prefix(settings.prefix_of(address)), known);
        let parts = match scope {
            Victim::Host(_) => None,
            Victim::Prefix(_) => hosts(),
            Victim::Tenant => hosts().or_else(prefixes),
        };
        parts.unwrap_or_else(|| vec![scope])
    }

    /// The vectors without which the load would be within its limit, besides those that are `known`.
    pub(super) fn vectors(&self, victim: Victim, known: &[Vector]) -> Vec<Vector> {
        let own = self.draws.iter().filter(|drawn| victim.contains(drawn.headers.destination()));
        let mut loads = tally(own.map(|drawn| (Vector::of(&drawn.headers), self.amount(drawn))));
        let total: f64 = loads.iter().map(|(_, amount)| amount).sum();
        loads.retain(|(vector, _)| !known.contains(vector));
        // TCP fills whatever a flood leaves, so it is blamed last unless it is nearly all.
        let is_modest = |amount| amount < self.allowance.min((1.0 - STANDS_OUT) * total);
        loads.sort_by_key(|&(vector, amount)| vector == Vector::Tcp && is_modest(amount));
        let (mut vectors, mut rest) = (Vec::new(), loads.iter().map(|(_, amount)| amount).sum::<f64>());
        for (vector, amount) in loads {
            if vectors.len() + known.len() > 0 && rest <= self.allowance.max(STANDS_OUT * total) {
                break;
            }
            vectors.push(vector);
            rest -= amount;
        }
        vectors
    }

    fn parts(&self, part_of: impl Fn(Address) -> Victim, known: &[Victim]) -> Option<Vec<Victim>> {
        let part = |drawn: &Drawn| {
            let address = drawn.headers.destination();
            known.iter().copied().find(|victim| victim.contains(address)).unwrap_or_else(|| part_of(address))
        };
        let mut rest = self.draws.clone();
        // A busy server's TCP must not make it the victim of a flood that is spread over its neighbours.
        let suspect: Vec<_> =
            rest.iter().filter(|drawn| Vector::of(&drawn.headers) != Vector::Tcp).copied().collect();
        let honest = self.sum(&rest) - self.sum(&suspect);
        let mut allowance = self.allowance;
        if honest < allowance && self.sum(&suspect) > 2.0 * STANDS_OUT * self.sum(&rest) {
            (rest, allowance) = (suspect, allowance - honest);
        }
        let (loads, mut parts) = (tally(rest.iter().map(|drawn| (part(drawn), self.amount(drawn)))), vec![]);
        for (victim, amount) in loads.into_iter().take(MAX_PARTS + known.len()) {
            if amount < STANDS_OUT * self.sum(&rest) {
                break;
            }
            parts.push(victim);
            rest.retain(|drawn| part(drawn) != victim);
            // An incident is traced at every tick, and must not widen by the chance of one.
            let error = rest.iter().map(|drawn| self.signal.variance(drawn)).sum::<f64>().sqrt();
            let margin = if known.contains(&victim) { 4.0 * error } else { 0.0 };
            if self.sum(&rest) <= allowance + margin {
                return Some(parts);
            }
        }
        None
    }

    fn amount(&self, drawn: &Drawn) -> f64 {
        self.signal.amount(drawn).into()
    }

    fn sum(&self, draws: &[Drawn]) -> f64 {
        draws.iter().map(|drawn| self.amount(drawn)).sum()
    }
}
