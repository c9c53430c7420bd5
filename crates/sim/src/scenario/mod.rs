//! What to simulate and to measure, as a checked scenario file gives it.

mod attack;
mod defence;
mod figure;
mod read;
mod topology;
mod workload;

use std::fmt;
use std::time::Duration;

pub use attack::{Attack, Group, Strategy};
pub use defence::{Defence, Guess, Method};
pub use figure::{Figure, Measure};
pub use topology::{Link, Topology};
pub use workload::{Pattern, Workload};

/// The files that `weir sim` knows by name.
pub const BUILT_IN: [(&str, &str); 1] =
    [("flowpolice", include_str!("../../../../examples/sim-flowpolice.toml"))];

/// Stands for an attack's name in the runs that have none.
pub const PEACE: &str = "peace";

pub struct Scenario {
    /// When attacks begin by default, and measurement with them.
    pub onset: Duration,
    /// The time after the onset that shares leave out.
    pub warm_up: Duration,
    pub topologies: Vec<Topology>,
    pub workloads: Vec<Workload>,
    pub attacks: Vec<Attack>,
    pub defences: Vec<Defence>,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub scenario: &'a Scenario,
    pub topology: &'a Topology,
    pub workload: &'a Workload,
    pub attack: Option<&'a Attack>,
    pub defence: &'a Defence,
}

impl Scenario {
    /// Each workload meets each of its attacks, and peace, under each defence and on each of its topologies.
    pub fn runs(&self) -> Vec<Run<'_>> {
        let mut runs = Vec::new();
        for (index, topology) in self.topologies.iter().enumerate() {
            let defences = || self.defences.iter().filter(|defence| defence.topologies.contains(&index));
            for workload in &self.workloads {
                let attacks = workload.attacks.iter().map(|&index| Some(&self.attacks[index]));
                for attack in [None].into_iter().chain(attacks) {
                    let run = |defence| Run { scenario: self, topology, workload, attack, defence };
                    runs.extend(defences().map(run));
                }
            }
        }
        runs
    }
}

impl Run<'_> {
    pub fn names(&self) -> [&str; 4] {
        let attack = self.attack.map_or(PEACE, |attack| &attack.name);
        [&self.topology.name, &self.workload.name, attack, &self.defence.name]
    }

    /// Whether each part of a pattern such as `remote/flat` is one of this run's names.
    pub fn matches(&self, pattern: &str) -> bool {
        pattern.split('/').all(|part| self.names().iter().any(|name| name.eq_ignore_ascii_case(part.trim())))
    }
}

impl fmt::Display for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().join("/"))
    }
}
