//! From what the judge sees to the measures that it calls for.

use std::time::Duration;

use foldhash::HashMap;
use weir_detect::{Incident, Judge, Vector, Victim};
use weir_wire::{Address, Headers, Prefix, Time};

use super::permit;
use crate::config::{Diverts, Uplink};
use crate::control::tenants::Tenant;
use crate::control::{Control, Tenants};
use crate::measures::{Claim, Kind, Ladder};

const TALLY_PERIOD: Duration = Duration::from_millis(500);
/// The part of a full uplink's rate that an incident, or the address for its blackhole, must account for.
const INCIDENTS_SHARE: f64 = 0.1;
/// The same for an address without an incident.
const SUSPECTS_SHARE: f64 = 0.5;
/// At a tenth of the uplink each, more would be traffic of other uplinks.
const MAX_BUSIEST: usize = 32;

#[derive(Default)]
pub(super) struct Sight {
    /// The open incidents, each with its tenant and its vectors' bits a second, from the largest on.
    attacks: Vec<(usize, Victim, f64)>,
    /// Addresses are told apart only while an uplink is full.
    is_tallying: bool,
    /// All that comes for each, and what of that is an attack.
    bytes: [HashMap<(usize, Address), f64>; 2],
    tallied_since: Time,
    /// Of each of those, like the attacks.
    busiest: [Vec<(usize, Address, f64)>; 2],
}

impl Sight {
    pub(super) fn observe(&mut self, now: Time, judge: &Judge) {
        let mut incidents = HashMap::<_, Vec<_>>::default();
        judge.incidents().for_each(|incident| incidents.entry(incident.tenant).or_default().push(incident));
        let attacks = judge
            .incidents()
            .map(|it| (it.tenant as usize, it.victim, it.vectors.iter().map(|it| it.rate.bps).sum()));
        self.attacks = attacks.collect();
        self.attacks.sort_by(|a, b| b.2.total_cmp(&a.2));
        for (tenant, drawn) in judge.draws().take_while(|_| self.is_tallying) {
            let (bytes, key) = (
                f64::from(drawn.weight) * f64::from(drawn.headers.length),
                (tenant as usize, drawn.headers.destination()),
            );
            let own = incidents.get(&tenant).into_iter().flatten();
            let guilt = own.map(|incident| guilt(incident, &drawn.headers)).fold(0.0, f64::max);
            for (tally, share) in self.bytes.iter_mut().zip([1.0, guilt]).filter(|(_, share)| *share > 0.0) {
                *tally.entry(key).or_default() += share * bytes;
            }
        }
        if now >= self.tallied_since + TALLY_PERIOD {
            let seconds = (now - std::mem::replace(&mut self.tallied_since, now)).as_secs_f64();
            for (bytes, busiest) in self.bytes.iter_mut().zip(&mut self.busiest) {
                *busiest = bytes
                    .drain()
                    .map(|((tenant, address), bytes)| (tenant, address, 8.0 * bytes / seconds))
                    .collect();
                busiest.sort_by(|a, b| b.2.total_cmp(&a.2));
                busiest.truncate(MAX_BUSIEST);
            }
        }
    }
}

/// How much a packet counts as part of an incident's attack. A wide incident also covers hosts whose own traffic is of its
/// vector, so such a host must have as much as one without an incident.
fn guilt(incident: &Incident, packet: &Headers) -> f64 {
    let vector = Vector::of(packet);
    if !(incident.victim.contains(packet.destination())
        && incident.vectors.iter().any(|load| load.vector == vector))
    {
        0.0
    } else if vector.carries_transfers() && !matches!(incident.victim, Victim::Host(_)) {
        INCIDENTS_SHARE / SUSPECTS_SHARE
    } else {
        1.0
    }
}

/// The diversions, and if an uplink is full the steps for each victim that may be the cause.
pub(super) fn gather(
    control: &Control,
    tenants: &Tenants,
    full: Option<(&Uplink, Time)>,
) -> (Vec<Claim>, Vec<Ladder>) {
    let (attacks, [busiest, attacked]) = {
        let mut sight = control.measures.sight.lock();
        sight.is_tallying = full.is_some();
        (sight.attacks.clone(), sight.busiest.clone())
    };
    let attacks: Vec<_> =
        attacks.into_iter().filter_map(|it| Some((tenants.at(it.0)?, it.1, it.2))).collect();
    // One beyond a cap shows that it is reached.
    let claims = |tenant: &Tenant, kind, prefixes: &mut dyn Iterator<Item = Prefix>| -> Vec<_> {
        let most = tenants.escalation.steps.get(&kind).unwrap_or(&tenants.diversion.terms).max + 1;
        let keys = prefixes.map(|prefix| (kind, prefix));
        let permitted = keys.filter(|&key| permit::check_new(control, tenants, &tenant.name, key).is_ok());
        permitted.take(most).map(|key| Claim { key, tenant: tenant.name.clone() }).collect()
    };
    let diverted = attacks.iter().filter(|(tenant, ..)| tenant.diverts == Some(Diverts::Auto));
    let diversions =
        diverted.flat_map(|&(tenant, victim, _)| claims(tenant, Kind::Divert, &mut parts(tenant, victim)));
    let Some(rate) = full.map(|(uplink, _)| uplink.rate_bps as f64) else {
        return (diversions.collect(), Vec::new());
    };

    let escalation = &tenants.escalation;
    let plan = control.node.shared.plan.load();
    let monitored: Vec<_> =
        plan.tenants(Time(0)).iter().filter(|it| it.monitors).map(|it| it.index).collect();
    let ladder = |tenant: &Tenant, victim: Victim, steps: &[Kind]| -> Ladder {
        let rung = |&kind: &Kind| match kind {
            _ if !escalation.steps.contains_key(&kind) => Vec::new(),
            Kind::Blackhole => {
                let within = attacked.iter().filter(|it| {
                    it.2 >= INCIDENTS_SHARE * rate && it.0 == tenant.index && victim.contains(it.1)
                });
                claims(tenant, kind, &mut within.map(|it| Prefix::host(it.1))).into_iter().take(1).collect()
            }
            Kind::Scrubber => {
                claims(tenant, kind, &mut parts(tenant, victim).map(|part| escalation.scrubbed(part)))
            }
            _ => claims(tenant, kind, &mut parts(tenant, victim)),
        };
        if monitored.contains(&tenant.index) { Vec::new() } else { steps.iter().flat_map(rung).collect() }
    };
    let large = attacks.iter().filter(|it| it.2 >= INCIDENTS_SHARE * rate);
    // Honest traffic can fill an uplink too, so without an incident nothing is dropped.
    let suspects = busiest
        .iter()
        .filter(|it| it.2 >= SUSPECTS_SHARE * rate)
        .filter_map(|it| Some((tenants.at(it.0)?, Victim::Host(it.1))));
    let ladders = large.map(|&(tenant, victim, _)| ladder(tenant, victim, &Kind::STEPS));
    let ladders = ladders.chain(suspects.map(|(tenant, victim)| ladder(tenant, victim, &[Kind::Scrubber])));
    (diversions.collect(), ladders.filter(|ladder| !ladder.is_empty()).collect())
}

/// As much of the victim as is the tenant's.
fn parts(tenant: &Tenant, victim: Victim) -> impl Iterator<Item = Prefix> {
    tenant.prefixes.iter().filter_map(move |&own| match victim.prefix() {
        Some(prefix) if own.covers(&prefix) => Some(prefix),
        wider => wider.is_none_or(|wider| wider.covers(&own)).then_some(own),
    })
}
