//! VIF's figure 12: the coverage of each region's largest exchanges, over many victims.

use std::fmt;
use std::num::NonZero;

use anyhow::{Result, ensure};
use serde::Serialize;
use weir_plot::Boxes;

use crate::graph::Node;
use crate::search::{Room, search};
use crate::{Exchanges, Graph, Sources, Survey};

const TOPS: usize = 5;
const PLANNED: usize = 5;
const EFFORT: usize = 2_000_000;

#[derive(Serialize)]
pub struct Study {
    pub panels: Vec<Panel>,
}

#[derive(Serialize)]
pub struct Panel {
    pub sources: String,
    /// Those that some source has a route to. Others have no coverage to speak of.
    pub victims: usize,
    pub unreachable_victims: usize,
    /// Of the weight, on average.
    pub unrouted_share: f64,
    /// For the largest exchange of each region, the two largest, and so on.
    pub top: Vec<Spread>,
    /// For the five exchanges that suit each victim.
    pub planned: Spread,
    /// How much more those cover than the largest of each region.
    pub advantage: Spread,
    pub plan_wins: usize,
}

#[derive(Serialize)]
pub struct Spread {
    pub exchanges: usize,
    pub p5: f64,
    pub p25: f64,
    pub median: f64,
    pub p75: f64,
    pub p95: f64,
}

struct Trial {
    top: Vec<f64>,
    planned: f64,
    unrouted_share: f64,
}

/// Draws networks that have a provider and no customer.
pub fn stubs(graph: &Graph, count: usize, seed: u64) -> Vec<Node> {
    let is_stub = |&node: &Node| graph.customers[node].is_empty() && !graph.providers[node].is_empty();
    let mut stubs = Vec::from_iter((0..graph.len()).filter(is_stub));
    fastrand::Rng::with_seed(seed).shuffle(&mut stubs);
    stubs.truncate(count);
    stubs
}

impl Study {
    /// Calls `step` once for each victim and set of sources.
    pub fn run(
        (graph, exchanges): (&Graph, &Exchanges),
        sets: &[Sources],
        victims: &[Node],
        step: impl Fn() + Sync,
    ) -> Result<Self> {
        let tops = Vec::from_iter((1..=TOPS).map(|count| exchanges.largest(count)));
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        let panels = sets.iter().map(|sources| {
            let survey = Survey::new(graph, exchanges, sources);
            let work = |victims: &[Node]| {
                let mut survey = survey.clone();
                let trials = victims.iter().map(|&victim| Trial::new(&mut survey, victim, &tops));
                Vec::from_iter(trials.inspect(|_| step()).flatten())
            };
            let trials = std::thread::scope(|scope| {
                let parts = victims.chunks(victims.len().div_ceil(threads).max(1));
                let workers = Vec::from_iter(parts.map(|part| scope.spawn(|| work(part))));
                Vec::from_iter(workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")))
            });
            ensure!(!trials.is_empty(), "{}: no source has a route to any victim", sources.name);
            Ok(Panel::new(&sources.name, &trials, victims.len(), &tops))
        });
        Ok(Self { panels: panels.collect::<Result<_>>()? })
    }

    pub fn to_svg(&self) -> Result<String> {
        let panels = self.panels.iter().map(|panel| {
            let file = weir_text::printable(panel.sources.rsplit('/').next().unwrap_or_default());
            let boxes =
                panel.rows().map(|(label, spread)| (format!("{label} ({})", spread.exchanges), spread.all()));
            weir_plot::Panel {
                title: format!("{file}: {} stub networks", panel.victims),
                boxes: boxes.collect(),
            }
        });
        let title = "Attack traffic that crosses a chosen exchange (number of exchanges)".into();
        Boxes { title, panels: panels.collect() }.to_svg()
    }
}

impl Trial {
    fn new(survey: &mut Survey, victim: Node, tops: &[Vec<usize>]) -> Option<Self> {
        let crossings = Some(survey.towards(victim)).filter(|it| it.counts.routed_sources > 0)?;
        let (room, counts) = (Room { count: PLANNED, budget: f64::INFINITY }, crossings.counts);
        let found = search(&crossings, &[], (0..crossings.exchanges).map(|it| (it, 0.0)), room, EFFORT);
        Some(Self {
            top: tops.iter().map(|chosen| crossings.coverage(chosen)).collect(),
            planned: crossings.coverage(&found.chosen),
            unrouted_share: counts.unrouted_weight / (counts.unrouted_weight + counts.routed_weight),
        })
    }
}

impl Panel {
    fn new(sources: &str, trials: &[Trial], drawn: usize, tops: &[Vec<usize>]) -> Self {
        let top =
            |(at, chosen): (usize, &Vec<usize>)| Spread::of(chosen.len(), trials.iter().map(|it| it.top[at]));
        Self {
            sources: sources.into(),
            victims: trials.len(),
            unreachable_victims: drawn - trials.len(),
            unrouted_share: trials.iter().map(|it| it.unrouted_share).sum::<f64>() / trials.len() as f64,
            top: tops.iter().enumerate().map(top).collect(),
            planned: Spread::of(PLANNED, trials.iter().map(|it| it.planned)),
            advantage: Spread::of(PLANNED, trials.iter().map(|it| it.planned - it.top[0])),
            plan_wins: trials.iter().filter(|it| it.planned > it.top[0]).count(),
        }
    }

    fn rows(&self) -> impl Iterator<Item = (String, &Spread)> {
        let tops = self.top.iter().zip(1..).map(|(spread, count)| (format!("Top {count}"), spread));
        tops.chain([("Planned".into(), &self.planned)])
    }
}

impl Spread {
    fn of(exchanges: usize, values: impl Iterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let [p5, p25, median, p75, p95] = [0.05, 0.25, 0.5, 0.75, 0.95].map(|share| {
            let at = share * (values.len() - 1) as f64;
            let (below, above) = (values[at.floor() as usize], values[at.ceil() as usize]);
            below + (above - below) * at.fract()
        });
        Self { exchanges, p5, p25, median, p75, p95 }
    }

    fn all(&self) -> [f64; 5] {
        [self.p5, self.p25, self.median, self.p75, self.p95]
    }
}

impl fmt::Display for Study {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for panel in &self.panels {
            let Panel { sources, victims, unreachable_victims, plan_wins, .. } = panel;
            writeln!(f, "{sources}: coverage of {victims} stub networks")?;
            writeln!(f, "choice   exchanges     5th    25th  median    75th    95th")?;
            for (label, spread) in panel.rows() {
                let cells = spread.all().map(|share| format!("{:7.1}%", 100.0 * share)).concat();
                writeln!(f, "{label:8} {:9}{cells}", spread.exchanges)?;
            }
            let (points, unrouted) = (100.0 * panel.advantage.median, 100.0 * panel.unrouted_share);
            writeln!(
                f,
                "A plan beats Top 1 for {plan_wins} networks. The median gain is {points:.1} points."
            )?;
            writeln!(
                f,
                "Left out for want of a route: {unrouted:.2}% of the weight, and {unreachable_victims} of the victims."
            )?;
        }
        Ok(())
    }
}
