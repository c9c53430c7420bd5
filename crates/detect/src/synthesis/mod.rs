//! From samples of an attack and of normal traffic to a few rules.

mod advice;
mod choices;
mod prior;
mod search;
mod shape;
mod signs;
mod yardstick;

pub(crate) use advice::Percent;
pub use advice::{Advice, Defence, Proposal, Remainder};
use fastrand::Rng;
use search::{Found, Goal};
use shape::{Condition, Field, Shape, list};
pub(crate) use signs::{Scene, seconds};
use weir_wire::Prefix;
pub use yardstick::Basis;
use yardstick::Yardstick;

use crate::sample::{distinct, thin};
use crate::settings::common;
use crate::{AllowList, Drawn, Vector, Volume};

/// The packets of one vector that are looked at. Fewer than the least are too few to go by.
const VECTOR_PACKETS: usize = 4_096;
const LEAST_PACKETS: usize = 12;
const RULES_FOR_A_VECTOR: usize = 3;
/// The part of a vector that may be left without more ado.
const TOLERATED: f64 = 0.2;
/// So many packets of one connection, of several lengths, amid a flood whose connections have one each.
const TALK: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub victim: Vec<Prefix>,
    /// Known to be floods. Amplification, its fragments and odd flags are also found in the sample.
    pub vectors: Vec<Vector>,
    /// Traffic under attack, in the order of time. What is not for the victim is ignored.
    pub sample: Vec<Drawn>,
    pub normal: Option<Normal>,
    pub allowed: AllowList,
}

/// Traffic in peacetime, to the victim or also to others.
#[derive(Clone, Debug, Default)]
pub struct Normal {
    pub sample: Vec<Drawn>,
    /// What the whole sample stands for, or zero if that is not known.
    pub pps: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caution {
    /// With the `allow` rules, and those in force.
    pub max_rules: usize,
    /// The share of normal packets, and of normal bytes, that all rules together may drop. The bytes of
    /// fragments count only in part.
    pub max_harm: f64,
}

struct Flood {
    vector: Vector,
    packets: Vec<Drawn>,
    volume: Volume,
}

/// The rules so far.
struct Draft<'a> {
    floods: &'a [Flood],
    total: Volume,
    normal: Yardstick,
    in_force: Vec<&'a Shape>,
    rules: Vec<(Vec<Vector>, Found)>,
    budget: Volume,
    lines_left: usize,
    /// The vectors that have a safe rule for which no line was left.
    crowded_out: Vec<Vector>,
}

/// Proposes rules beyond those `in_force`, which are earlier proposals. Those that were for a narrower victim
/// are ignored.
pub fn synthesize(evidence: &Evidence, in_force: &[Proposal], caution: Caution) -> Advice {
    let counted = evidence.sample.iter().filter(|d| evidence.is_for_victim(d) && !evidence.is_allowed(d));
    let sample: Vec<_> = counted.copied().collect();
    let vectors = Scene::new(&sample, &evidence.victim, evidence.normal.as_ref()).evident(&evidence.vectors);
    let (floods, talks) = separate(&sample, &vectors);
    let total = floods.iter().map(|flood| flood.volume).sum();
    let udp = floods.iter().filter(|flood| flood.vector == Vector::Udp).flat_map(|flood| &flood.packets);
    let targets = choices::heavy(&udp.collect::<Vec<_>>(), |headers| Field::Dport.of(headers));
    let exemptions = evidence.exemptions();
    let mut draft = Draft {
        floods: &floods,
        total,
        normal: Yardstick::new(evidence, &targets, Volume::of(&sample) - total, &talks),
        in_force: Vec::new(),
        rules: Vec::new(),
        budget: Volume { packets: caution.max_harm, bytes: caution.max_harm },
        lines_left: caution.max_rules.saturating_sub(exemptions.len()),
        crowded_out: Vec::new(),
    };
    let covers = |old: &&Proposal| evidence.victim.iter().all(|new| old.victim.iter().any(|o| o.covers(new)));
    for old in in_force.iter().filter(covers) {
        draft.spend(&old.shape, old.shape.lines());
        draft.in_force.push(&old.shape);
    }
    (0..RULES_FOR_A_VECTOR).for_each(|_| floods.iter().for_each(|flood| draft.extend(flood)));
    floods.iter().for_each(|flood| draft.hedge(flood));
    draft.advice(&evidence.victim, exemptions)
}

impl Evidence {
    fn is_for_victim(&self, drawn: &Drawn) -> bool {
        self.victim.iter().any(|prefix| prefix.contains(drawn.headers.destination()))
    }

    fn is_allowed(&self, drawn: &Drawn) -> bool {
        self.allowed.holds(drawn.headers.source(), drawn.headers.destination())
    }

    fn exemptions(&self) -> Vec<String> {
        let sources = self.allowed.sources.all();
        let destinations = common(self.allowed.destinations.all(), &self.victim);
        let from = || format!("allow dst {} src {}", list(&self.victim), list(sources));
        let to = || format!("allow dst {}", list(&destinations));
        (!sources.is_empty()).then(from).into_iter().chain((!destinations.is_empty()).then(to)).collect()
    }
}

impl Normal {
    fn pps_for_each_weight(&self) -> f64 {
        self.pps / Volume::of(&self.sample).packets.max(f64::MIN_POSITIVE)
    }
}

impl Default for Caution {
    fn default() -> Self {
        Self { max_rules: 10, max_harm: 0.004 }
    }
}

impl Draft<'_> {
    fn extend(&mut self, flood: &Flood) {
        let left = flood.packets.iter().filter(|drawn| !self.drops(drawn)).collect();
        let goal = self.goal(flood, left);
        if goal.packets.len() < LEAST_PACKETS {
            return;
        }
        // Clients, servers and bots all change, so addresses serve only where nothing else will do.
        let part_left = Volume::of(goal.packets.iter().copied()).share_of(flood.volume).mean();
        let plain = search::best(&goal, &self.normal, |choice| !choice.names_sources());
        let found = match part_left - plain.as_ref().map_or(0.0, |found| found.part) > TOLERATED {
            true => search::best(&goal, &self.normal, |_| true),
            false => plain,
        };
        if found.is_some_and(|found| !self.add(flood.vector, found)) {
            self.crowded_out.push(flood.vector);
        }
    }

    /// The attacker chooses the port that replies go to, so a rule that relies on it gets a second that does not.
    fn hedge(&mut self, flood: &Flood) {
        let mut own = self.rules.iter().filter(|(vectors, _)| vectors.contains(&flood.vector)).peekable();
        if !matches!(flood.vector, Vector::Amplified(_))
            || own.peek().is_none()
            || !own.all(|(_, found)| found.shape.reads(Field::Dport))
        {
            return;
        }
        let goal = self.goal(flood, flood.packets.iter().collect());
        let is_inherent = |choice: &choices::Choice| {
            let is_port = matches!(choice.condition, Condition::Numbers { field: Field::Dport, .. });
            !(is_port || choice.is_fitted || choice.names_sources())
        };
        if let Some(mut found) = search::best(&goal, &self.normal, is_inherent).filter(|f| f.part >= 0.5) {
            found.reasons.push("it still holds if the attack moves to other ports");
            self.add(flood.vector, found);
        }
    }

    fn goal<'a>(&self, flood: &Flood, packets: Vec<&'a Drawn>) -> Goal<'a> {
        let budget = self.budget;
        Goal { vector: flood.vector, packets, vector_total: flood.volume, attack_total: self.total, budget }
    }

    /// Returns whether there was room for it.
    fn add(&mut self, vector: Vector, found: Found) -> bool {
        let shape = found.shape.clone();
        let is_amplified = |vector| matches!(vector, Vector::Amplified(_));
        for (vectors, own) in &mut self.rules {
            if is_amplified(vector) && is_amplified(vectors[0]) && own.shape.absorb(&shape) {
                vectors.push(vector);
                self.spend(&shape, 0);
                return true;
            }
        }
        let has_room = shape.lines() <= self.lines_left;
        if has_room {
            self.spend(&shape, shape.lines());
            self.rules.push((vec![vector], found));
        }
        has_room
    }

    fn spend(&mut self, shape: &Shape, lines: usize) {
        let left = self.budget - self.normal.spend(shape);
        self.budget = Volume { packets: left.packets.max(0.0), bytes: left.bytes.max(0.0) };
        self.lines_left = self.lines_left.saturating_sub(lines);
    }

    fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.in_force.iter().copied().chain(self.rules.iter().map(|(_, found)| &found.shape))
    }

    fn drops(&self, drawn: &Drawn) -> bool {
        self.shapes().any(|shape| shape.holds(&drawn.headers))
    }

    fn advice(&self, victim: &[Prefix], exemptions: Vec<String>) -> Advice {
        let attack = || self.floods.iter().flat_map(|flood| &flood.packets);
        let propose = |(vectors, Found { shape, reasons, .. }): &(Vec<Vector>, Found)| {
            let ((exception, rule), normal) =
                (shape.rules(victim), self.normal.estimate([shape].into_iter()));
            Proposal {
                exception,
                rule,
                vectors: vectors.clone(),
                attack: Volume::of(attack().filter(|drawn| shape.holds(&drawn.headers))).share_of(self.total),
                normal,
                normal_pps: normal.packets * self.normal.pps,
                explanation: advice::explain(vectors, shape, reasons, self.normal.basis),
                shape: shape.clone(),
                victim: victim.to_vec(),
            }
        };
        let remainder = |flood: &Flood| {
            let left = Volume::of(flood.packets.iter().filter(|drawn| !self.drops(drawn)));
            let (part, share) = (left.share_of(flood.volume).mean(), left.share_of(self.total));
            let is_crowded_out = self.crowded_out.contains(&flood.vector);
            (part >= TOLERATED && share.larger() >= 0.02)
                .then(|| Remainder::new(flood.vector, share, part > 0.9, is_crowded_out))
        };
        Advice {
            vectors: self.floods.iter().map(|flood| flood.vector).collect(),
            exemptions: if self.shapes().next().is_some() { exemptions } else { Vec::new() },
            proposals: self.rules.iter().map(propose).collect(),
            attack: Volume::of(attack().filter(|drawn| self.drops(drawn))).share_of(self.total),
            normal: self.normal.estimate(self.shapes()),
            basis: self.normal.basis,
            remainders: self.floods.iter().filter_map(remainder).collect(),
        }
    }
}

/// The floods, the largest first, and the conversations that were among them.
fn separate(sample: &[Drawn], vectors: &[Vector]) -> (Vec<Flood>, Vec<Drawn>) {
    let (mut floods, mut talks) = (Vec::new(), Vec::new());
    for &vector in vectors {
        let own: Vec<_> =
            sample.iter().filter(|drawn| Vector::of(&drawn.headers) == vector).copied().collect();
        let mut packets = thin(&own, VECTOR_PACKETS, &mut Rng::with_seed(0));
        if vector == Vector::Udp {
            talks = take_talks(&mut packets);
        }
        let volume = Volume::of(&packets);
        floods.extend((volume.packets > 0.0).then_some(Flood { vector, packets, volume }));
    }
    let total = floods.iter().map(|flood| flood.volume).sum();
    floods.sort_by(|a, b| b.volume.share_of(total).mean().total_cmp(&a.volume.share_of(total).mean()));
    (floods, talks)
}

/// Without a baseline, these are the only trace of the victim's own UDP services.
fn take_talks(packets: &mut Vec<Drawn>) -> Vec<Drawn> {
    let connection = |Drawn { headers, .. }: &Drawn| (headers.src, headers.dst, headers.sport, headers.dport);
    let mut sorted = packets.clone();
    sorted.sort_unstable_by_key(connection);
    let connections = || sorted.chunk_by(|a, b| connection(a) == connection(b));
    let once = Volume::of(connections().filter(|own| own.len() == 1).flatten());
    if once.packets < 0.6 * Volume::of(&sorted).packets {
        return Vec::new();
    }
    let is_talk = |own: &&[Drawn]| own.len() >= TALK && distinct(own.iter().map(|d| d.headers.length)) >= 3;
    let talks: Vec<_> = connections().filter(is_talk).map(|own| connection(&own[0])).collect();
    packets.extract_if(.., |drawn| talks.binary_search(&connection(drawn)).is_ok()).collect()
}
