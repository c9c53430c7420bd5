//! One incident, from the judge's first event until its last rule has gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_control::api::{self, ActionState, IncidentPacket, Load, Reading};
use weir_control::store::now_ms;
use weir_detect::{Advice, Change, Event, Evidence, Incident, Rate, synthesize};
use weir_wire::Time;

use super::actions::{self, Live};
use super::{News, notice};
use crate::config::Detection;
use crate::control::{Control, traffic};
use crate::watch;

const MAX_READINGS: usize = 600;
const MAX_PACKETS: usize = 100;
/// A sample is taken anew until the incident is this old, by when its rules have had their effect.
const SAMPLING: Duration = Duration::from_secs(3);

pub(super) struct Case {
    pub shown: api::Incident,
    /// One for each of its actions.
    pub live: Vec<Live>,
    /// The tenant's settings, as they last were while detection was on.
    pub detection: Option<Arc<Detection>>,
    /// It has turned out to be no attack, so its rules go and it gets no more.
    pub is_dismissed: bool,
    /// The judge's number for it, while it is open.
    judged_as: Option<u64>,
    /// Readings are at least this far apart.
    reading_gap_ms: u64,
    /// What webhooks were last told: the victim, the vectors and the actions.
    told: Option<String>,
}

pub(super) fn hear(control: &Control, cases: &mut BTreeMap<u64, Case>, News { event, evidence }: News) {
    let (Event { change, incident }, tenants) = (event, control.node.tenants());
    let tenant = tenants.at(incident.tenant as usize);
    let find = |cases: &BTreeMap<u64, Case>, id| {
        cases.values().find(|it| it.judged_as == Some(id)).map(|it| it.shown.id)
    };
    if let Some(tenant) = tenant.filter(|_| change == Change::Started) {
        let (id, cause) = (control.incidents.archive.next_id(), incident.cause.to_string());
        let started_ms = date_ms(control, incident.started);
        let shown =
            api::Incident { id, tenant: tenant.name.clone(), started_ms, cause, ..Default::default() };
        tracing::warn!(
            "incident {id}: tenant `{}` is attacked at {}: {}",
            tenant.name,
            incident.victim,
            shown.cause
        );
        let (detection, judged_as) = (tenant.detection.clone(), Some(incident.id));
        cases.insert(id, Case { detection, judged_as, ..Case::new(shown) });
    }
    let Some(mut case) = find(cases, incident.id).and_then(|id| cases.remove(&id)) else { return };
    case.measure(control, &incident);
    case.follow_settings(control);
    match (change, evidence.zip(case.detection.clone()).filter(|_| !case.is_dismissed)) {
        (Change::Started | Change::Updated, Some((evidence, detection))) => {
            case.answer(control, &evidence, &detection);
            retire_copies(control, cases, &case);
            case.sample(control, &incident);
        }
        (Change::Started | Change::Updated, None) => {}
        (Change::Ended, _) => case.end(date_ms(control, incident.last_alarm)),
        (Change::Merged(wider), _) => {
            case.end(now_ms());
            if let Some(wider) = find(cases, wider).and_then(|id| cases.get_mut(&id)) {
                case.shown.merged_into = Some(wider.shown.id);
                wider.inherit(&mut case);
            }
        }
    }
    case.publish(control);
    cases.insert(case.shown.id, case);
}

/// An attack that comes back gets its rules again, and those that earlier incidents have left make way.
pub(super) fn retire_copies(control: &Control, others: &mut BTreeMap<u64, Case>, case: &Case) {
    for earlier in
        others.values_mut().filter(|it| it.shown.tenant == case.shown.tenant && it.judged_as.is_none())
    {
        let is_copy = |action: &&api::Action| case.in_force().any(|own| own.rules == action.rules);
        for number in Vec::from_iter(earlier.in_force().filter(is_copy).map(|action| action.number)) {
            earlier.retire(control, number, ActionState::Expired);
            earlier.publish(control);
        }
    }
}

impl Case {
    fn new(shown: api::Incident) -> Self {
        let live = shown.actions.iter().map(|_| Live::default()).collect();
        Self {
            shown,
            live,
            detection: None,
            is_dismissed: false,
            judged_as: None,
            reading_gap_ms: 500,
            told: None,
        }
    }

    /// For one that an earlier start has left. If its attack goes on, that is a new incident.
    pub(super) fn resume(control: &Control, shown: api::Incident) -> Self {
        let mut case = Self { told: Some(String::new()), ..Self::new(shown) };
        case.follow_settings(control);
        if case.shown.ended_ms.is_none() {
            case.end(case.shown.course.last().map_or(case.shown.started_ms, |reading| reading.time_ms));
        } else {
            case.told = Some(notice::gist(&case.shown));
        }
        case.publish(control);
        case
    }

    /// False once nothing is left to do.
    pub(super) fn tend(&mut self, control: &Control) -> bool {
        if self.in_force().next().is_some() {
            self.follow_settings(control);
            self.follow_rules(control);
            self.publish(control);
        }
        self.judged_as.is_some() || self.in_force().next().is_some()
    }

    /// Shows and stores it, and tells webhooks of any news.
    pub(super) fn publish(&mut self, control: &Control) {
        let has_rules = self.in_force().next().is_some();
        self.shown.undo = has_rules.then(|| format!("weir ctl incident undo {}", self.shown.id));
        let gist = notice::gist(&self.shown);
        let told = self.told.replace(gist.clone());
        let is_news = told.as_ref() != Some(&gist);
        control.incidents.archive.keep(&self.shown, is_news);
        if let Some(detection) = self.detection.as_ref().filter(|_| is_news) {
            notice::send(control, &detection.webhooks, &self.shown, told.as_deref());
        }
    }

    /// Rules go when detection is turned off. After a change of the allow-lists, an open incident gets new ones.
    fn follow_settings(&mut self, control: &Control) {
        let latest =
            control.node.tenants().find(&self.shown.tenant).and_then(|tenant| tenant.detection.clone());
        self.is_dismissed |= latest.is_none();
        let differ =
            |(new, old): (&Arc<Detection>, &Arc<Detection>)| new.settings.allowed != old.settings.allowed;
        if self.is_dismissed || latest.as_ref().zip(self.detection.as_ref()).is_some_and(differ) {
            self.numbers(ActionState::Suggested)
                .into_iter()
                .for_each(|number| self.set(number, ActionState::Lapsed));
            self.numbers(ActionState::Enforced)
                .into_iter()
                .for_each(|number| self.retire(control, number, ActionState::Expired));
            if self.in_force().next().is_some() {
                return;
            }
        }
        self.detection = latest.or(self.detection.take());
    }

    fn measure(&mut self, control: &Control, incident: &Incident) {
        let load = |rate: Rate| Load { bps: rate.bps as u64, pps: rate.pps as u64 };
        let shown = &mut self.shown;
        (shown.victim, shown.rate, shown.peak) =
            (incident.victim.to_string(), load(incident.rate), load(incident.peak));
        let vectors = incident
            .vectors
            .iter()
            .map(|it| api::VectorLoad { vector: it.vector.name().into(), peak: load(it.peak) });
        shown.vectors = vectors.collect();
        shown.vectors.sort_by_key(|it| std::cmp::Reverse(it.peak.bps));
        let time_ms = date_ms(control, incident.last_alarm);
        if shown.course.last().is_none_or(|last| time_ms >= last.time_ms + self.reading_gap_ms) {
            shown.course.push(Reading { time_ms, load: shown.rate });
        }
        if shown.course.len() >= MAX_READINGS {
            let higher = |pair: &[Reading]| pair.iter().copied().max_by_key(|reading| reading.load.bps);
            shown.course = shown.course.chunks(2).filter_map(higher).collect();
            self.reading_gap_ms = 2 * self.reading_gap_ms.max(1000);
        }
    }

    fn answer(&mut self, control: &Control, evidence: &Evidence, detection: &Detection) {
        let Advice { exemptions, proposals, remainders, .. } =
            synthesize(evidence, &self.standing(), detection.caution);
        let defence = |left: weir_detect::Remainder| api::Defence {
            vector: left.vector.name().into(),
            defence: serde_json::json!(left.defence).as_str().unwrap_or_default().into(),
            explanation: left.explanation,
        };
        self.shown.defences = remainders.into_iter().map(defence).collect();
        proposals.into_iter().for_each(|proposal| self.suggest(&exemptions, proposal));
        let suggested = self.numbers(ActionState::Suggested);
        // Once someone has removed a rule, a wider or similar one must not take its place unasked.
        if detection.enforces && !suggested.is_empty() && self.numbers(ActionState::Removed).is_empty() {
            let outcome = self.enforce(control, &actions::caller(), &suggested);
            let problem = outcome.err().map(|refusal| refusal.error);
            if let Some(cause) = problem.as_ref().filter(|_| problem != self.shown.problem) {
                tracing::error!("incident {}: its rules cannot be put in force: {cause}", self.shown.id);
            }
            self.shown.problem = problem;
        }
    }

    fn sample(&mut self, control: &Control, incident: &Incident) {
        let (node, is_young) = (&control.node, incident.last_alarm - incident.started < SAMPLING);
        if !is_young && self.shown.sample.len() == MAX_PACKETS {
            return;
        }
        node.watch.gather(&node.shared);
        let (taken, ..) = node.watch.since(Some(0), |sample| {
            let is_victims = sample.target.tenant() == incident.tenant as usize
                && incident.victim.contains(sample.headers.destination());
            is_victims && sample.time >= incident.started
        });
        let (plan, count) = (node.shared.plan.load(), taken.len().min(MAX_PACKETS));
        let packet = |(time, sample): &(Duration, watch::Taken)| IncidentPacket {
            summary: watch::describe(&sample.headers),
            sample: traffic::shown(&plan, *time, sample),
        };
        if count >= self.shown.sample.len() {
            self.shown.sample = (0..count).map(|at| packet(&taken[at * taken.len() / count])).collect();
        }
    }

    fn end(&mut self, time_ms: u64) {
        (self.judged_as, self.shown.ended_ms) = (None, Some(time_ms.max(self.shown.started_ms)));
        self.shown.rate = Load::default();
        self.numbers(ActionState::Suggested)
            .into_iter()
            .for_each(|number| self.set(number, ActionState::Lapsed));
        tracing::info!("incident {} has ended", self.shown.id);
    }
}

fn date_ms(control: &Control, time: Time) -> u64 {
    now_ms().saturating_sub((control.node.shared.now() - time).as_millis() as u64)
}
