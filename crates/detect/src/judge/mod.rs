//! The part off the packet path: it merges the workers' draws, raises alarms and keeps incidents.

mod case;
mod gauge;
mod incident;
mod peacetime;
mod recent;
mod table;
mod tenant;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use case::Docket;
use fastrand::Rng;
pub use incident::{Cause, Change, Event, Incident, Signal, VectorLoad, Victim};
pub use table::MAX_GAUGES;
use table::Table;
use tenant::Tenant;
use weir_wire::Time;

use crate::watcher::Draw;
use crate::{Drawn, Evidence, MAX_WAITING, Settings, Watcher};

/// Open at once, over all tenants. A further one is counted, and reported when there is room.
pub const MAX_INCIDENTS: usize = 256;
/// Packets in an incident's sample.
pub const MAX_SAMPLE: usize = 2_048;
/// Draws that can be [told](Judge::tell) between two ticks. Any more are lost, and counted.
pub const MAX_TOLD: usize = 65_536;

/// The packets of normal traffic that are kept: for all tenants, and at least and at most for one.
const NORMAL_PACKETS: usize = 1 << 19;
const NORMAL_LIMITS: (usize, usize) = (32, 8_192);
const LEARNING_PERIOD: Duration = Duration::from_secs(1);

pub struct Judge {
    queues: Vec<rtrb::Consumer<Draw>>,
    lost: Arc<AtomicU64>,
    tenants: Vec<Option<Tenant>>,
    sample_limit: usize,
    table: Table,
    docket: Docket,
    last_tick: Time,
    period_start: Time,
    random: Rng,
    /// The tick's draws, in the order of their tenants and times.
    draws: Vec<(u32, Drawn)>,
    told: Vec<(u32, Drawn)>,
}

/// How near the judge is to its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub gauges: usize,
    pub incidents: usize,
    /// Draws for which a queue had no room.
    pub lost_draws: u64,
    /// Alarms that began no incident because of [`MAX_INCIDENTS`].
    pub unreported: u64,
}

impl Judge {
    /// It has no tenants yet.
    pub fn new(now: Time, random: &mut impl FnMut() -> u64) -> Self {
        Self {
            queues: Vec::new(),
            lost: Arc::default(),
            tenants: Vec::new(),
            sample_limit: NORMAL_LIMITS.1,
            table: Table::default(),
            docket: Docket::default(),
            last_tick: now,
            period_start: now,
            random: Rng::with_seed(random()),
            draws: Vec::new(),
            told: Vec::new(),
        }
    }

    /// Makes a worker's part, which can be dropped at any time. `random` yields secret random numbers.
    pub fn watcher(&mut self, random: &mut impl FnMut() -> u64) -> Watcher {
        let (producer, consumer) = rtrb::RingBuffer::new(MAX_WAITING);
        self.queues.push(consumer);
        Watcher::new([random(), random()], producer, self.lost.clone())
    }

    /// Sets all tenants, by index. One whose prefixes overlap those that its index had keeps its incidents and
    /// what was learned. The incidents of the others end at the next tick.
    pub fn configure(&mut self, tenants: Vec<Option<Settings>>) {
        let count = tenants.iter().flatten().count().next_power_of_two();
        self.sample_limit = (NORMAL_PACKETS / count).clamp(NORMAL_LIMITS.0, NORMAL_LIMITS.1);
        let length = tenants.len();
        (length..self.tenants.len()).for_each(|index| self.replace(index, None));
        self.tenants.resize_with(length, || None);
        for (index, settings) in tenants.into_iter().enumerate() {
            match (&mut self.tenants[index], settings) {
                (Some(tenant), Some(settings)) if is_same_network(&tenant.settings, &settings) => {
                    tenant.configure(settings, self.sample_limit);
                }
                (_, settings) => self.replace(index, settings),
            }
        }
    }

    /// Ends a tenant's incidents and starts its warm-up again, for when a lasting rise was no attack.
    pub fn relearn(&mut self, tenant: u32) {
        if let Some(Some(old)) = self.tenants.get(tenant as usize) {
            self.replace(tenant as usize, Some(old.settings.clone()));
        }
    }

    /// Adds a draw that came from no [`Watcher`] to the next tick. One that stands for nothing is ignored.
    pub fn tell(&mut self, tenant: u32, drawn: Drawn) {
        if self.told.len() == MAX_TOLD {
            self.lost.fetch_add(1, Relaxed);
        } else if [drawn.weight, drawn.samples].iter().all(|&amount| amount.is_normal() && amount > 0.0) {
            self.told.push((tenant, drawn));
        }
    }

    /// To be called about ten times a second, on the clock that the watchers are given.
    pub fn tick(&mut self, now: Time) -> Vec<Event> {
        if now > self.last_tick {
            self.unlearn();
            self.collect();
            self.judge((self.last_tick, now));
            self.last_tick = now;
            if now >= self.period_start + LEARNING_PERIOD {
                self.end_period(now);
            }
        }
        std::mem::take(&mut self.docket.events)
    }

    /// The open ones.
    pub fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.tenants.iter().flatten().flat_map(|tenant| tenant.cases.all()).map(|case| &case.incident)
    }

    /// Those that counted in the last tick, each with its tenant.
    pub fn draws(&self) -> impl Iterator<Item = (u32, &Drawn)> {
        let has_counted = |(tenant, drawn): &&(u32, Drawn)| {
            let tenant = self.tenants.get(*tenant as usize).and_then(Option::as_ref);
            tenant.is_some_and(|it| {
                !it.settings.allowed.holds(drawn.headers.source(), drawn.headers.destination())
            })
        };
        self.draws.iter().filter(has_counted).map(|(tenant, drawn)| (*tenant, drawn))
    }

    /// What [`crate::synthesize`] needs to know of an open incident, as of its last event.
    pub fn evidence(&self, incident: &Incident) -> Option<Evidence> {
        let tenant = self.tenants.get(incident.tenant as usize)?.as_ref()?;
        tenant.cases.all().iter().find(|case| case.incident.id == incident.id).map(|c| tenant.evidence(c))
    }

    pub fn usage(&self) -> Usage {
        Usage {
            gauges: self.table.gauges.len(),
            incidents: self.docket.open,
            lost_draws: self.lost.load(Relaxed),
            unreported: self.docket.unreported,
        }
    }

    fn replace(&mut self, index: usize, settings: Option<Settings>) {
        let new = settings.map(|own| Tenant::new(self.last_tick, index as u32, own, self.sample_limit));
        if let Some(mut old) = std::mem::replace(&mut self.tenants[index], new) {
            old.cases.end_all(&mut self.docket);
            self.table.forget_tenant(index as u32);
        }
    }

    /// What was learned while traffic was hidden would make an attack of that traffic.
    fn unlearn(&mut self) {
        let mut undone = BTreeSet::new();
        for &(index, _) in self.told.iter().filter(|(_, drawn)| drawn.is_new_view) {
            if self.tenants.get_mut(index as usize).and_then(Option::as_mut).is_some_and(Tenant::unlearn) {
                undone.insert(index);
            }
        }
        if !undone.is_empty() {
            for (_, gauge) in self.table.gauges.iter_mut().filter(|((own, _), _)| undone.contains(own)) {
                gauge.unlearn();
            }
        }
    }

    fn collect(&mut self) {
        self.draws.clear();
        self.draws.append(&mut self.told);
        self.queues.retain_mut(|queue| {
            let is_last = queue.is_abandoned();
            // Only what is there now, since the worker goes on adding.
            let draws = queue.read_chunk(queue.slots()).into_iter().flatten();
            self.draws.extend(draws.map(|d| (d.tenant, Drawn::new(d.time, d.headers, d.weight))));
            !is_last
        });
        self.draws.sort_by_key(|(tenant, drawn)| (*tenant, drawn.time));
    }

    fn judge(&mut self, tick: (Time, Time)) {
        let (mut rest, mut own) = (&self.draws[..], Vec::new());
        for (index, tenant) in (0..).zip(&mut self.tenants) {
            let draws;
            (draws, rest) = rest.split_at(rest.iter().take_while(|draw| draw.0 == index).count());
            let Some(tenant) = tenant else { continue };
            let allowed = &tenant.settings.allowed;
            let is_counted = |d: &Drawn| !allowed.holds(d.headers.source(), d.headers.destination());
            own.clear();
            own.extend(draws.iter().map(|draw| draw.1).filter(is_counted));
            tenant.judge(tick, &own, &mut self.table, &mut self.random);
            tenant.report(tick.1, &mut self.docket);
        }
    }

    fn end_period(&mut self, now: Time) {
        let seconds = (now - std::mem::replace(&mut self.period_start, now)).as_secs_f32();
        self.table.forget_silent(now);
        for ((tenant, scope), gauge) in &mut self.table.gauges {
            if let Some(Some(tenant)) = self.tenants.get(*tenant as usize) {
                tenant.end_period_of(*scope, gauge, seconds);
            }
        }
        self.tenants.iter_mut().flatten().for_each(|tenant| tenant.end_period(seconds, &mut self.random));
    }
}

fn is_same_network(old: &Settings, new: &Settings) -> bool {
    old.prefixes.iter().any(|old| new.prefixes.iter().any(|new| old.overlaps(new)))
}
