//! An incident's rules. They are added rules like any other, after the tenant's file, so they are stored, shared with
//! a cluster, counted and removed as those are.

use std::collections::HashMap;
use std::time::Duration;

use weir_control::api::{self, Action, ActionState, Part};
use weir_control::store::{Note, now_ms};
use weir_control::{Caller, Refusal};
use weir_detect::{Expiry, Life, Proposal, Stage, Volume};

use super::case::Case;
use crate::control::changes::{Edits, Entry, Kind};
use crate::control::{Control, input, rules};

const MAX_ACTIONS: usize = 100;
/// A rule's own lifetime is so many lingers. It is renewed while the rule is needed, and so ends the rules of a
/// cluster's member that has died.
const LEASE_LINGERS: u32 = 30;
const LONGEST_LEASE: Duration = Duration::from_mins(30);
const COMMENT: &str = " # incident ";

#[derive(Default)]
pub(super) struct Live {
    /// `None` after a restart.
    proposal: Option<Proposal>,
    life: Option<Life>,
    /// Since 1970. A rule that has gone before then has been removed by someone.
    lease_ends_ms: u64,
}

pub(super) fn caller() -> Caller {
    Caller::operator("detection")
}

/// The numbers of all rules from incidents that say the same as the action's `drop`. Only the first gets hits.
fn twins(control: &Control, tenant: &str, action: &Action) -> Vec<u32> {
    let is_twin =
        |text: &str| text.split_once(COMMENT).map(|it| it.0) == action.rules.last().map(String::as_str);
    control
        .changes
        .read(|entries| entries.rules(tenant).into_iter().filter(|it| is_twin(it.1)).map(|it| it.0).collect())
}

fn lease_ms(expiry: Expiry) -> u64 {
    (LEASE_LINGERS * expiry.linger).min(LONGEST_LEASE).as_millis() as u64
}

impl Case {
    pub(super) fn in_force(&self) -> impl Iterator<Item = &Action> {
        self.shown.actions.iter().filter(|action| action.state == ActionState::Enforced)
    }

    pub(super) fn numbers(&self, state: ActionState) -> Vec<u32> {
        self.shown.actions.iter().filter(|action| action.state == state).map(|action| action.number).collect()
    }

    pub(super) fn set(&mut self, number: u32, state: ActionState) {
        let action = &mut self.shown.actions[number as usize - 1];
        (action.state, action.since_ms) = (state, now_ms());
    }

    /// What is not to be proposed again. That includes what someone has removed.
    pub(super) fn standing(&self) -> Vec<Proposal> {
        let all = self.shown.actions.iter().zip(&self.live);
        all.filter(|(action, _)| !matches!(action.state, ActionState::Expired | ActionState::Lapsed))
            .filter_map(|(_, live)| live.proposal.clone())
            .collect()
    }

    pub(super) fn suggest(&mut self, exemptions: &[String], proposal: Proposal) {
        let rules: Vec<_> = exemptions.iter().cloned().chain(proposal.rules().map(String::from)).collect();
        let (part, actions) =
            (|it: Volume| Part { packets: it.packets, bytes: it.bytes }, &mut self.shown.actions);
        match actions.iter().find(|action| action.rules == rules).map(|action| (action.number, action.state))
        {
            Some((number, ActionState::Expired | ActionState::Lapsed)) => {
                self.set(number, ActionState::Suggested)
            }
            None if actions.len() < MAX_ACTIONS => {
                actions.push(Action {
                    number: actions.len() as u32 + 1,
                    state: ActionState::Suggested,
                    since_ms: now_ms(),
                    rules,
                    ids: Vec::new(),
                    packets: 0,
                    attack: part(proposal.attack),
                    normal: part(proposal.normal),
                    explanation: proposal.explanation.clone(),
                });
                self.live.push(Live { proposal: Some(proposal), ..Live::default() });
            }
            _ => {}
        }
    }

    /// Takes over the rules of an incident that has merged into this one, and what was removed of them.
    pub(super) fn inherit(&mut self, narrower: &mut Self) {
        let all =
            std::mem::take(&mut narrower.shown.actions).into_iter().zip(std::mem::take(&mut narrower.live));
        for (action, live) in all {
            let heir = if matches!(action.state, ActionState::Enforced | ActionState::Removed) {
                &mut *self
            } else {
                &mut *narrower
            };
            heir.shown.actions.push(Action { number: heir.live.len() as u32 + 1, ..action });
            heir.live.push(live);
        }
    }

    /// All of these actions, or none.
    pub(super) fn enforce(&mut self, control: &Control, by: &Caller, numbers: &[u32]) -> Result<(), Refusal> {
        let (api::Incident { id, tenant, actions, .. }, mut turn) =
            (&self.shown, control.changes.turn(control, by)?);
        let texts: Vec<_> = numbers.iter().flat_map(|&number| &actions[number as usize - 1].rules).collect();
        let (ids, lease_ends_ms) = (turn.rule_ids(texts.len())?, now_ms() + lease_ms(self.expiry()));
        let entry = |(&rule, text): (&u32, &&String)| {
            let entry = Entry::of_rule(
                Entry::LAST + i64::from(rule),
                &format!("{text}{COMMENT}{id}"),
                Some(lease_ends_ms),
            );
            (Kind::Rule.key(tenant, rule), Some(entry))
        };
        let detail = input::summary(ids.iter().zip(&texts).map(|(id, text)| format!("{id}: {text}")));
        let note = Note { by, tenant: Some(tenant), action: "rule add", detail: detail.clone() };
        turn.make_for_good(note, ids.iter().zip(&texts).map(entry).collect())?;
        tracing::warn!("incident {id}: rules in force: {detail}");
        drop(turn);
        let (now, mut ids) = (control.node.shared.now(), ids.into_iter());
        for &number in numbers {
            self.set(number, ActionState::Enforced);
            let (action, live) =
                (&mut self.shown.actions[number as usize - 1], &mut self.live[number as usize - 1]);
            (action.ids, live.lease_ends_ms) =
                (ids.by_ref().take(action.rules.len()).collect(), lease_ends_ms);
            let normal_pps = live.normal_pps();
            live.life.iter_mut().for_each(|life| life.renew(now, normal_pps));
        }
        self.shown.problem = None;
        Ok(())
    }

    /// Also removes the same rules of other incidents and gates, which would go on dropping.
    pub(super) fn undo(&mut self, control: &Control, by: &Caller) -> Result<(), Refusal> {
        let all = |action: &Action| [action.ids.clone(), twins(control, &self.shown.tenant, action)].concat();
        self.change(control, (by, "rule remove"), &Vec::from_iter(self.in_force().flat_map(all)), |_| None)?;
        self.numbers(ActionState::Enforced)
            .into_iter()
            .for_each(|number| self.set(number, ActionState::Removed));
        Ok(())
    }

    /// Counts hits, and removes or renews each rule. What fails is tried again at the next call.
    pub(super) fn follow_rules(&mut self, control: &Control) {
        let (tenants, now, expiry) = (control.node.tenants(), control.node.shared.now(), self.expiry());
        let tenant = tenants.find(&self.shown.tenant);
        let hits: HashMap<_, _> =
            tenant.iter().flat_map(|tenant| rules::hits(control, Some(tenant.index))).collect();
        for number in self.numbers(ActionState::Enforced) {
            let (action, live) =
                (&mut self.shown.actions[number as usize - 1], &mut self.live[number as usize - 1]);
            let key = Kind::Rule.key(&self.shown.tenant, action.ids.last().unwrap_or(&0));
            let Some(ends_ms) = control.changes.read(|entries| entries.get(&key).map(|it| it.expires_ms))
            else {
                let has_lapsed = live.lease_ends_ms <= now_ms();
                self.retire(
                    control,
                    number,
                    if has_lapsed { ActionState::Expired } else { ActionState::Removed },
                );
                continue;
            };
            let matched =
                twins(control, &self.shown.tenant, action).iter().filter_map(|id| hits.get(id)).sum();
            (action.packets, live.lease_ends_ms) = (action.packets.max(matched), ends_ms.unwrap_or(u64::MAX));
            // Nothing is known any more of a rule from before a restart. An attack that goes on gets new ones.
            let (counted, normal_pps) =
                (if live.proposal.is_some() { matched } else { 0 }, live.normal_pps());
            let stage =
                live.life.get_or_insert_with(|| Life::new(now, normal_pps, expiry)).observe(now, counted);
            // What an upstream router drops brings no hits here.
            let is_upstream = control.measures.exports(&self.shown.tenant, self.shown.victim.parse().ok());
            if stage == Stage::Expired && !is_upstream {
                self.retire(control, number, ActionState::Expired);
            } else if live.lease_ends_ms < now_ms() + lease_ms(expiry) / 2 {
                let renewed =
                    |entry: &Entry| Some(Entry::new(entry.value.clone(), Some(now_ms() + lease_ms(expiry))));
                let ids = action.ids.clone();
                self.change(control, (&caller(), "rule renew"), &ids, renewed).ok();
            }
        }
    }

    /// Removes what is left of an action's rules.
    pub(super) fn retire(&mut self, control: &Control, number: u32, state: ActionState) {
        if self
            .change(control, (&caller(), "rule remove"), &self.shown.actions[number as usize - 1].ids, |_| {
                None
            })
            .is_ok()
        {
            self.set(number, state);
        }
    }

    fn expiry(&self) -> Expiry {
        self.detection.as_ref().map(|detection| detection.expiry).unwrap_or_default()
    }

    /// For those of the rules that are still there.
    fn change(
        &self,
        control: &Control,
        (by, action): (&Caller, &str),
        ids: &[u32],
        new: impl Fn(&Entry) -> Option<Entry>,
    ) -> Result<(), Refusal> {
        let api::Incident { id, tenant, .. } = &self.shown;
        let changed = control.changes.turn(control, by).and_then(|mut turn| {
            let keys = ids.iter().map(|id| Kind::Rule.key(tenant, id));
            let edits: Edits =
                keys.filter_map(|key| turn.entries().get(&key).map(|entry| (key, new(entry)))).collect();
            let detail = format!("{} of incident {id}", input::summary(edits.keys().map(|key| &key.name)));
            if edits.is_empty() {
                Ok(())
            } else {
                turn.make_for_good(Note { by, tenant: Some(tenant), action, detail }, edits)
            }
        });
        changed.inspect_err(|cause| tracing::warn!("incident {id}: {action}: {cause}"))
    }
}

impl Live {
    fn normal_pps(&self) -> f64 {
        self.proposal.as_ref().map_or(0.0, |proposal| proposal.normal_pps)
    }
}
