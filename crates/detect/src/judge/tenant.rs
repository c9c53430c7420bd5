//! One tenant's part of a tick.

use fastrand::Rng;
use weir_wire::Time;

use super::case::{Case, Cases, Docket};
use super::gauge::{Alarm, Gauge, Limits, Rates, Terms};
use super::peacetime::Peacetime;
use super::recent::Recent;
use super::table::Table;
use super::{Cause, MAX_SAMPLE, Signal, Victim};
use crate::settings::common;
use crate::{Drawn, Evidence, Settings, Vector};

pub(super) struct Tenant {
    index: u32,
    pub(super) settings: Settings,
    /// For a host, a prefix and the whole.
    limits: [Limits; 3],
    gauge: Gauge,
    /// A copy of the gauge's usual rates, once it has them.
    usual: Option<Rates>,
    /// Whether no incident has been open in this period of learning.
    is_calm: bool,
    sample_limit: usize,
    recent: Recent,
    peacetime: Peacetime,
    pub(super) cases: Cases,
}

impl Tenant {
    pub(super) fn new(now: Time, index: u32, settings: Settings, sample_limit: usize) -> Self {
        Self {
            index,
            limits: limits(&settings),
            settings,
            gauge: Gauge::new(now),
            usual: None,
            is_calm: true,
            sample_limit,
            recent: Recent::default(),
            peacetime: Peacetime::new(sample_limit),
            cases: Cases::default(),
        }
    }

    pub(super) fn configure(&mut self, settings: Settings, sample_limit: usize) {
        self.usual = self.gauge.usual(settings.learning).copied();
        (self.limits, self.settings, self.sample_limit) = (limits(&settings), settings, sample_limit);
        self.peacetime.set_limit(sample_limit);
    }

    /// Starts the warm-up again unless an incident is open. Returns whether its hosts and prefixes must too.
    pub(super) fn unlearn(&mut self) -> bool {
        let is_undone = self.cases.all().is_empty() && self.gauge.unlearn();
        if is_undone {
            self.usual = None;
        }
        is_undone
    }

    /// Takes the draws of the tick that runs from the first time to the second.
    pub(super) fn judge(&mut self, tick: (Time, Time), draws: &[Drawn], table: &mut Table, random: &mut Rng) {
        if !draws.is_empty() {
            self.recent.extend(tick.1, draws, self.sample_limit.min(MAX_SAMPLE), random);
            let touched = self.count(tick.0, draws, table, random);
            let mut alarms = Vec::new();
            let terms = terms(&self.settings, &self.limits, None, Victim::Tenant);
            self.gauge.judge(tick, &terms, &mut alarms);
            alarms.drain(..).for_each(|alarm| self.raise(tick, Victim::Tenant, &alarm));
            for place in touched {
                let ((_, scope), gauge) = &mut table.gauges[place];
                gauge.judge(tick, &self.terms(*scope), &mut alarms);
                alarms.drain(..).for_each(|alarm| self.raise(tick, *scope, &alarm));
            }
        }
        if !self.cases.all().is_empty() {
            self.cases.measure(tick, draws, &self.recent, random);
            self.peacetime.discard_latest();
            self.is_calm = false;
        } else if self.is_calm {
            draws.iter().for_each(|drawn| self.peacetime.add(drawn, random));
        }
    }

    /// Ends a period of learning for one of its hosts or prefixes. These come before the whole.
    pub(super) fn end_period_of(&self, scope: Victim, gauge: &mut Gauge, seconds: f32) {
        let rates = gauge.end_period(seconds);
        if self.is_calm {
            gauge.learn(&rates, seconds, &self.terms(scope));
        }
    }

    pub(super) fn end_period(&mut self, seconds: f32, random: &mut Rng) {
        let rates = self.gauge.end_period(seconds);
        if std::mem::replace(&mut self.is_calm, true) {
            self.peacetime.end_period(seconds, &rates, self.usual.as_ref(), random);
            self.gauge.learn(&rates, seconds, &terms(&self.settings, &self.limits, None, Victim::Tenant));
            self.usual = self.gauge.usual(self.settings.learning).copied();
        }
    }

    pub(super) fn report(&mut self, now: Time, docket: &mut Docket) {
        self.cases.report(now, self.settings.hold, docket);
    }

    pub(super) fn evidence(&self, case: &Case) -> Evidence {
        let prefixes = &self.settings.prefixes;
        Evidence {
            victim: match case.incident.victim {
                Victim::Host(_) => case.incident.victim.prefix().into_iter().collect(),
                Victim::Prefix(prefix) => common(&[prefix], prefixes),
                Victim::Tenant => prefixes.clone(),
            },
            vectors: case.current_vectors(),
            sample: case.incident.sample.to_vec(),
            normal: self.peacetime.normal(),
            allowed: self.settings.allowed.clone(),
        }
    }

    /// Returns the places of the gauges that have counted something, the prefixes' first.
    fn count(&mut self, since: Time, draws: &[Drawn], table: &mut Table, random: &mut Rng) -> Vec<usize> {
        let mut touched = Vec::new();
        for drawn in draws {
            let (vector, address) = (Vector::of(&drawn.headers), drawn.headers.destination());
            self.gauge.count(drawn, vector);
            let scopes = [Victim::Host(address), Victim::Prefix(self.settings.prefix_of(address))];
            for (scope, limits) in scopes.into_iter().zip(&self.limits) {
                let load = || limits.seconds_of_floor(drawn, vector);
                let Some(place) = table.find((self.index, scope), since, load, random) else { continue };
                let gauge = &mut table.gauges[place].1;
                gauge.count(drawn, vector);
                if !std::mem::replace(&mut gauge.is_touched, true) {
                    touched.push(place);
                }
            }
        }
        touched.sort_by_key(|&place| matches!(table.gauges[place].0, (_, Victim::Host(_))));
        touched
    }

    fn raise(&mut self, tick: (Time, Time), scope: Victim, alarm: &Alarm) {
        let cause = Cause { signal: alarm.signal, limit: alarm.limit.into(), is_learned: alarm.is_learned };
        let known = self.cases.victims();
        // Within an incident only the vector can be news. Nothing is traced, since a carpet has thousands of
        // hosts, so what may be a transfer is ignored.
        if known.iter().any(|&victim| victim != scope && victim.covers(scope)) {
            if !alarm.is_learned || matches!(alarm.signal, Signal::Vector(v) if !v.carries_transfers()) {
                self.cases.alarm(tick.1, (self.index, &self.settings), scope, cause);
            }
            return;
        }
        let trace = self.recent.trace(tick, scope, alarm);
        if alarm.is_learned && trace.is_transfer() {
            return;
        }
        let narrower: Vec<_> = known.into_iter().filter(|&victim| victim != scope).collect();
        for victim in trace.victims(scope, &self.settings, &narrower) {
            let case = self.cases.alarm(tick.1, (self.index, &self.settings), victim, cause);
            if matches!(alarm.signal, Signal::Bits | Signal::Packets) {
                case.blame(&trace, victim);
            }
        }
    }

    fn terms(&self, scope: Victim) -> Terms<'_> {
        terms(&self.settings, &self.limits, self.usual.as_ref(), scope)
    }
}

fn limits(settings: &Settings) -> [Limits; 3] {
    [&settings.host, &settings.prefix, &settings.tenant].map(Limits::new)
}

fn terms<'a>(
    settings: &Settings,
    [host, prefix, tenant]: &'a [Limits; 3],
    ceiling: Option<&'a Rates>,
    scope: Victim,
) -> Terms<'a> {
    let limits = match scope {
        Victim::Host(_) => host,
        Victim::Prefix(_) => prefix,
        Victim::Tenant => tenant,
    };
    Terms { limits, learning: settings.learning, ceiling, patience_seconds: settings.patience.as_secs_f32() }
}
