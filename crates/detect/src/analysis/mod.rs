//! Detection and synthesis for a capture, which has no link rate to go by.

mod capture;
mod charts;
mod html;
mod text;
mod victims;

pub use capture::{Capture, MAX_KEPT};
use charts::Charts;
use serde::Serialize;
use weir_wire::Prefix;

use crate::sample::tally;
use crate::synthesis::seconds;
use crate::{Advice, AllowList, Caution, Drawn, Evidence, Rate, Vector, Volume, synthesize};

const TOP_SOURCES: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// What the capture is called. Any text will do.
    pub name: String,
    /// Of IP packets.
    pub volume: Volume,
    /// Those that a snap length cut before their ports, and from which no rule is made.
    pub cut_packets: u64,
    pub baseline: Option<Volume>,
    /// Empty for a harmless capture. Their rules together keep to [`Caution::max_rules`].
    pub attacks: Vec<Attack>,
    #[serde(skip)]
    charts: Charts,
}

#[derive(Clone, Debug, Serialize)]
pub struct Attack {
    #[serde(serialize_with = "as_texts")]
    pub victim: Vec<Prefix>,
    /// The largest first.
    pub vectors: Vec<Finding>,
    pub advice: Advice,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub vector: Vector,
    pub volume: Volume,
    /// Of all that the victim got.
    pub share: Volume,
    /// The mean, while it lasted.
    pub rate: Rate,
    /// In the sample, so there may be more.
    pub sources: usize,
    pub top_sources: Vec<Source>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub address: String,
    /// Of the vector's bytes.
    pub share: f64,
}

/// `baseline` is traffic in peacetime, best to the same addresses.
pub fn analyze(
    name: &str,
    capture: &Capture,
    baseline: Option<&Capture>,
    allowed: &AllowList,
    mut caution: Caution,
) -> Report {
    let mut sample = capture.sample();
    sample.retain(|drawn| !allowed.holds(drawn.headers.source(), drawn.headers.destination()));
    let normal = baseline.map(Capture::normal);
    let targets = victims::targets(&sample, normal.as_ref());
    let mut evidence = Evidence { sample, normal, allowed: allowed.clone(), ..Evidence::default() };
    let mut attacks = Vec::new();
    for (later, target) in (0..targets.len()).rev().zip(targets) {
        (evidence.victim, evidence.vectors) = (target.victim, target.vectors);
        // Each later attack is left two rules.
        let max_rules = caution.max_rules.saturating_sub(2 * later).max(caution.max_rules / (later + 1));
        let advice = synthesize(&evidence, &[], Caution { max_rules, ..caution });
        caution.max_rules = caution.max_rules.saturating_sub(advice.rules().count());
        let own: Vec<_> = evidence.sample.iter().filter(|drawn| is_for(&evidence.victim, drawn)).collect();
        let vectors = advice.vectors.iter().map(|&vector| Finding::new(vector, &own)).collect();
        attacks.push(Attack { victim: evidence.victim.clone(), vectors, advice });
    }
    Report {
        name: name.into(),
        volume: capture.volume(),
        cut_packets: capture.cut_packets,
        baseline: baseline.map(Capture::volume),
        charts: Charts::new(&evidence.sample, evidence.normal.as_ref(), &attacks),
        attacks,
    }
}

impl Finding {
    fn new(vector: Vector, all: &[&Drawn]) -> Self {
        let own = || all.iter().copied().filter(|drawn| Vector::of(&drawn.headers) == vector);
        let volume = Volume::of(own());
        let sources =
            tally(own().map(|drawn| (drawn.headers.source(), drawn.volume().share_of(volume).bytes)));
        let top = sources.iter().take(TOP_SOURCES);
        Self {
            vector,
            volume,
            share: volume.share_of(Volume::of(all.iter().copied())),
            rate: volume.per(seconds(own())),
            sources: sources.len(),
            top_sources: top
                .map(|&(address, share)| Source { address: address.to_string(), share })
                .collect(),
        }
    }
}

fn is_for(victim: &[Prefix], drawn: &Drawn) -> bool {
    victim.iter().any(|prefix| prefix.contains(drawn.headers.destination()))
}

fn as_texts<S: serde::Serializer>(prefixes: &[Prefix], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(prefixes.iter().map(Prefix::to_string))
}
