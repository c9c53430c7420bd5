//! A tenant's open incidents: how they begin, widen, are reported and end.

use std::time::Duration;

use fastrand::Rng;
use weir_wire::Time;

use super::recent::{MAX_PARTS, Recent, Trace};
use super::{Cause, Change, Event, Incident, MAX_INCIDENTS, MAX_SAMPLE, Signal, VectorLoad, Victim};
use crate::{Drawn, Rate, Settings, Vector, Volume};

/// More of one tenant's are an attack on the tenant.
const MAX_CASES: usize = 2 * MAX_PARTS;
const UPDATE_PERIOD: Duration = Duration::from_secs(1);
/// A vector counts as flooding for so long after its alarm.
const FRESH: Duration = Duration::from_secs(2);
/// A gap in the draws prolongs an incident if it is announced within this time of an alarm.
const ONGOING: Duration = Duration::from_secs(5);
const SMOOTHING_SECONDS: f64 = 0.5;

/// No victim covers another, and the oldest is first.
#[derive(Default)]
pub(super) struct Cases(Vec<Case>);

/// What all tenants' incidents share.
#[derive(Default)]
pub(super) struct Docket {
    pub(super) events: Vec<Event>,
    pub(super) open: usize,
    pub(super) unreported: u64,
    last_id: u64,
}

pub(super) struct Case {
    /// Its `id` is zero until it is reported.
    pub(super) incident: Incident,
    pub(super) recent: Recent,
    /// For a second, by vector. `None` until the victim's first tick.
    loads: Option<[Volume; Vector::COUNT]>,
    /// By vector: its last own alarm, and the last that it had a part in.
    alarmed: [Option<Time>; Vector::COUNT],
    blamed: [Option<Time>; Vector::COUNT],
    /// How much longer than the hold it outlasts its last alarm.
    grace: Duration,
    reported: Time,
    is_news: bool,
    /// The reported incidents that became part of it in this tick.
    merged: Vec<Incident>,
}

impl Cases {
    pub(super) fn all(&self) -> &[Case] {
        &self.0
    }

    pub(super) fn victims(&self) -> Vec<Victim> {
        self.0.iter().map(|case| case.incident.victim).collect()
    }

    /// Notes an alarm, and returns the incident that it belongs to.
    pub(super) fn alarm(
        &mut self,
        now: Time,
        (tenant, settings): (u32, &Settings),
        mut victim: Victim,
        cause: Cause,
    ) -> &mut Case {
        let position = |cases: &[Case], victim| cases.iter().position(|c| c.incident.victim.covers(victim));
        if position(&self.0, victim).is_none() {
            let within = |wider: Victim| self.0.iter().filter(|c| wider.covers(c.incident.victim)).count();
            if let Victim::Host(address) = victim
                && within(Victim::Prefix(settings.prefix_of(address))) >= MAX_PARTS
            {
                victim = Victim::Prefix(settings.prefix_of(address));
            }
            if self.0.len() - within(victim) >= MAX_CASES {
                victim = Victim::Tenant;
            }
            self.0.push(Case::new(now, tenant, victim, cause));
            self.merge_into(victim);
        }
        let place = position(&self.0, victim).unwrap_or_default();
        let case = &mut self.0[place];
        (case.incident.last_alarm, case.grace) = (now, Duration::ZERO);
        if let Signal::Vector(vector) = cause.signal {
            case.alarmed[vector.index()] = Some(now);
            case.add_vector(vector);
        }
        case
    }

    /// Follows each victim's traffic through a tick's draws, which `recent` already holds.
    pub(super) fn measure(&mut self, tick: (Time, Time), draws: &[Drawn], recent: &Recent, random: &mut Rng) {
        for case in &mut self.0 {
            let victim = case.incident.victim;
            let own: Vec<_> =
                draws.iter().filter(|drawn| victim.contains(drawn.headers.destination())).copied().collect();
            // What came before the tick is mostly from before the flood, and only makes up the numbers.
            if case.loads.is_none() && own.len() < MAX_SAMPLE / 16 {
                case.recent = recent.to(victim);
            } else {
                case.recent.extend(tick.1, &own, MAX_SAMPLE, random);
            }
            case.measure(&own, (tick.1 - tick.0).as_secs_f64());
            case.allow_for_gap(tick.1, &own);
        }
    }

    pub(super) fn report(&mut self, now: Time, hold: Duration, docket: &mut Docket) {
        self.0.retain_mut(|case| case.report(now, hold, docket));
    }

    pub(super) fn end_all(&mut self, docket: &mut Docket) {
        self.0.drain(..).for_each(|case| docket.close(Change::Ended, case.incident));
    }

    /// The oldest within the victim takes its place, and all the others there.
    fn merge_into(&mut self, victim: Victim) {
        let is_within = |case: &mut Case| victim.covers(case.incident.victim);
        let Some(place) = self.0.iter_mut().position(is_within) else { return };
        let parts: Vec<_> = self.0.extract_if(place + 1.., is_within).collect();
        let heir = &mut self.0[place];
        (heir.incident.victim, heir.loads, heir.is_news) = (victim, None, true);
        heir.recent = Recent::default();
        for part in parts {
            for vector in part.incident.vectors.iter().map(|load| load.vector) {
                let blamed = heir.blamed[vector.index()].max(part.blamed[vector.index()]);
                heir.add_vector(vector);
                heir.blamed[vector.index()] = blamed;
            }
            heir.incident.peak = heir.incident.peak.max(part.incident.peak);
            heir.merged.extend(part.merged.into_iter().chain([part.incident]).filter(|old| old.id != 0));
        }
    }
}

impl Case {
    /// Those that are still flooding. What is left of the others is honest traffic.
    pub(super) fn current_vectors(&self) -> Vec<Vector> {
        let is_current = |&vector: &Vector| self.is_fresh(self.blamed[vector.index()]);
        Vector::all().filter(is_current).collect()
    }

    /// Names the vectors that are to blame for an alarm on a total.
    pub(super) fn blame(&mut self, trace: &Trace, victim: Victim) {
        let known: Vec<_> = Vector::all().filter(|own| self.is_fresh(self.alarmed[own.index()])).collect();
        trace.vectors(victim, &known).into_iter().for_each(|vector| self.add_vector(vector));
    }

    fn is_fresh(&self, time: Option<Time>) -> bool {
        time.is_some_and(|time| self.incident.last_alarm - time <= FRESH)
    }

    fn add_vector(&mut self, vector: Vector) {
        self.blamed[vector.index()] = Some(self.incident.last_alarm);
        if self.incident.vectors.iter().all(|load| load.vector != vector) {
            self.incident.vectors.push(VectorLoad { vector, rate: Rate::default(), peak: Rate::default() });
            self.is_news = true;
        }
    }

    fn new(now: Time, tenant: u32, victim: Victim, cause: Cause) -> Self {
        let incident = Incident {
            id: 0,
            tenant,
            victim,
            started: now,
            last_alarm: now,
            cause,
            rate: Rate::default(),
            peak: Rate::default(),
            vectors: Vec::new(),
            sample: [].into(),
        };
        Self {
            incident,
            recent: Recent::default(),
            loads: None,
            alarmed: [None; Vector::COUNT],
            blamed: [None; Vector::COUNT],
            grace: Duration::ZERO,
            reported: now,
            is_news: true,
            merged: vec![],
        }
    }

    fn measure(&mut self, draws: &[Drawn], seconds: f64) {
        let kept = if self.loads.is_some() { (-seconds / SMOOTHING_SECONDS).exp() } else { 0.0 };
        let loads = self.loads.get_or_insert([Volume::default(); Vector::COUNT]);
        *loads = loads.map(|load| load * kept);
        for drawn in draws {
            loads[Vector::of(&drawn.headers).index()] += drawn.volume() * ((1.0 - kept) / seconds);
        }
        let incident = &mut self.incident;
        incident.rate = loads.iter().copied().sum::<Volume>().per(1.0);
        incident.peak = incident.peak.max(incident.rate);
        for load in &mut incident.vectors {
            load.rate = loads[load.vector.index()].per(1.0);
            load.peak = load.peak.max(load.rate);
        }
    }

    fn allow_for_gap(&mut self, now: Time, draws: &[Drawn]) {
        let before_gap = || draws.iter().filter(|drawn| drawn.gap_seconds > 0);
        let quiet = now - self.incident.last_alarm;
        if quiet <= self.grace + ONGOING
            && Volume::of(before_gap()).share_of(Volume::of(draws)).larger() > 0.5
        {
            let gap = before_gap().map(|drawn| drawn.gap_seconds).max().unwrap_or_default();
            self.grace = self.grace.max(quiet.min(ONGOING) + Duration::from_secs(gap.into()));
        }
    }

    /// Returns whether it stays open.
    fn report(&mut self, now: Time, hold: Duration, docket: &mut Docket) -> bool {
        let is_new = self.incident.id == 0;
        if is_new {
            if docket.open == MAX_INCIDENTS {
                docket.unreported += 1;
                return false;
            }
            (docket.open, docket.last_id) = (docket.open + 1, docket.last_id + 1);
            self.incident.id = docket.last_id;
        }
        if self.incident.last_alarm < now {
            let is_over = now - self.incident.last_alarm >= hold.saturating_add(self.grace);
            if is_over {
                docket.close(Change::Ended, self.incident.clone());
            }
            return !is_over;
        }
        if std::mem::take(&mut self.is_news) || now >= self.reported + UPDATE_PERIOD {
            (self.reported, self.incident.sample) = (now, self.recent.draws().copied().collect());
            let change = if is_new { Change::Started } else { Change::Updated };
            docket.events.push(Event { change, incident: self.incident.clone() });
        }
        self.merged.drain(..).for_each(|part| docket.close(Change::Merged(self.incident.id), part));
        true
    }
}

impl Docket {
    fn close(&mut self, change: Change, incident: Incident) {
        self.open -= 1;
        self.events.push(Event { change, incident });
    }
}
