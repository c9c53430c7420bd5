//! A scenario's figures, from the outcomes of its runs.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::outcome::rounded;
use crate::scenario::{Defence, Figure, Measure, PEACE};
use crate::{Outcome, Scenario, Second, Site};

/// A figure is left out if any run that it needs was not played.
#[derive(Serialize)]
pub struct Report {
    pub scenario: String,
    pub seed: u64,
    /// Those of the scenario's first defence.
    pub figures: BTreeMap<String, f64>,
    /// Those of the other defences.
    pub baselines: BTreeMap<String, BTreeMap<String, f64>>,
    pub worst: Vec<Worst>,
    pub runs: Vec<Outcome>,
}

/// Where a defence's figure comes from.
#[derive(Serialize)]
pub struct Worst {
    pub figure: String,
    pub defence: String,
    pub value: f64,
    /// Some transfers did not end.
    pub is_lower_bound: bool,
    pub run: String,
    pub link: String,
    pub target: Option<f64>,
    pub meets_target: Option<bool>,
}

impl Report {
    pub fn new(name: &str, scenario: &Scenario, seed: u64, runs: Vec<Outcome>) -> Self {
        let (figures, baselines, worst) = Default::default();
        let mut report = Self { scenario: name.into(), seed, figures, baselines, worst, runs };
        for figure in &scenario.figures {
            for (index, defence) in scenario.defences.iter().enumerate() {
                let Some(worst) = report.worst_of(scenario, figure, &figure.attacks, defence) else {
                    continue;
                };
                let figures = match index {
                    0 => &mut report.figures,
                    _ => report.baselines.entry(defence.name.clone()).or_default(),
                };
                figures.insert(figure.name.clone(), worst.value);
                report.worst.push(worst);
            }
        }
        report
    }

    /// Drops the time series, which are most of a report.
    pub fn forget_seconds(&mut self) {
        self.runs.iter_mut().flat_map(|run| &mut run.links).for_each(|site| site.seconds = Vec::new());
    }

    /// The figures whose target the first defence has missed, or that were not played.
    pub fn unmet<'a>(&self, scenario: &'a Scenario) -> Vec<&'a str> {
        let first = &scenario.defences[0].name;
        let is_met = |figure: &Figure| {
            let mut entries =
                self.worst.iter().filter(|worst| (&worst.figure, &worst.defence) == (&figure.name, first));
            figure.target.is_none() || entries.any(|worst| worst.meets_target == Some(true))
        };
        scenario.figures.iter().filter(|figure| !is_met(figure)).map(|figure| figure.name.as_str()).collect()
    }

    pub(crate) fn outcome(&self, names: [&str; 4]) -> Option<&Outcome> {
        self.runs.iter().find(|outcome| outcome.run.split('/').eq(names))
    }

    pub(crate) fn worst_of(
        &self,
        scenario: &Scenario,
        figure: &Figure,
        attacks: &[String],
        defence: &Defence,
    ) -> Option<Worst> {
        let mut values = Vec::new();
        for topology in defence.topologies.iter().map(|&index| &scenario.topologies[index]) {
            let outcome = |attack| self.outcome([&topology.name, &figure.workload, attack, &defence.name]);
            for attack in attacks {
                let attacked = outcome(attack)?;
                for (index, site) in attacked.links.iter().enumerate() {
                    let in_peace = outcome(PEACE).map(|outcome| &outcome.links[index]);
                    values.push((measure(figure.measure, site, in_peace)?, attacked, site));
                }
            }
        }
        let sign = if figure.measure.is_more_better() { 1.0 } else { -1.0 };
        let is_lower_bound = values.iter().any(|(.., site)| is_cut_short(site));
        let (value, outcome, site) =
            values.into_iter().min_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)))?;
        Some(Worst {
            figure: figure.name.clone(),
            defence: defence.name.clone(),
            value,
            is_lower_bound,
            run: outcome.run.clone(),
            link: site.link.clone(),
            target: figure.target,
            meets_target: figure.target.map(|target| sign * value >= sign * target && !is_lower_bound),
        })
    }
}

fn measure(measure: Measure, site: &Site, in_peace: Option<&Site>) -> Option<f64> {
    let transfers = || site.transfers.as_ref().zip(in_peace?.transfers.as_ref());
    Some(match measure {
        Measure::OfDemand => site.of_demand,
        Measure::OfDemandWithWarmUp => site.of_demand_with_warm_up,
        Measure::OfFairShare => site.of_fair_share,
        Measure::OfFairShareWithWarmUp => site.of_fair_share_with_warm_up,
        Measure::LeastOfFairShare => site.least_of_fair_share,
        Measure::AttackOfFairShare => site.attack_of_fair_share,
        Measure::TransferTime => rounded(transfers()?.0.mean_s? / transfers()?.1.mean_s?),
        Measure::FirstTransferTime => rounded(transfers()?.0.first_mean_s? / transfers()?.1.first_mean_s?),
    })
}

fn is_cut_short(site: &Site) -> bool {
    site.transfers.as_ref().is_some_and(|transfers| transfers.completed < transfers.planned)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sites = || self.runs.iter().flat_map(|run| run.links.iter().map(move |site| (run, site)));
        for (Outcome { run, dropped, .. }, site) in sites().filter(|(_, site)| !site.seconds.is_empty()) {
            writeln!(f, "{run} {}\n   s  {}", site.link, Second::HEADING)?;
            site.seconds.iter().enumerate().try_for_each(|(at, second)| writeln!(f, "{at:4}  {second}"))?;
            dropped.iter().try_for_each(|(reason, count)| writeln!(f, "Weir dropped {count} as {reason}"))?;
            writeln!(f)?;
        }
        let label = |run: &Outcome, site: &Site| format!("{} {}", run.run, site.link);
        let width = sites().map(|(run, site)| label(run, site).len()).max().unwrap_or(0);
        writeln!(
            f,
            "{:width$}  of demand  of fair share  least sender  attack sent  delivered",
            "run and link"
        )?;
        for (run, site) in sites() {
            write!(f, "{:width$}  ", label(run, site))?;
            write_measures(f, site)?;
        }
        let mut last = "";
        for Worst { figure, defence, value, is_lower_bound, run, link, target, meets_target } in &self.worst {
            if std::mem::replace(&mut last, figure) != figure {
                writeln!(
                    f,
                    "\n{figure}{}",
                    target.map_or(String::new(), |target| format!(", target {target}"))
                )?;
            }
            let bound = if *is_lower_bound { '>' } else { ' ' };
            let verdict = meets_target.map_or("", |is_met| if is_met { "met" } else { "missed" });
            writeln!(
                f,
                "  {defence:16} {:>9} {verdict:6}  worst in {run} {link}",
                format!("{bound}{value:.3}")
            )?;
        }
        Ok(())
    }
}

fn write_measures(f: &mut fmt::Formatter<'_>, site: &Site) -> fmt::Result {
    let Site { of_demand, of_fair_share, least_of_fair_share: least, attack_load, attack_of_link, .. } = site;
    match &site.transfers {
        None => writeln!(
            f,
            "{of_demand:9.3}  {of_fair_share:13.3}  {least:12.3}  {attack_load:11.2}  {attack_of_link:9.2}"
        ),
        Some(transfers) => {
            let [mean, first] = [transfers.mean_s, transfers.first_mean_s].map(|mean| mean.unwrap_or(0.0));
            let (completed, planned) = (transfers.completed, transfers.planned);
            writeln!(f, "{completed} of {planned} transfers, in {mean:.2} s; the first in {first:.2} s")
        }
    }
}
