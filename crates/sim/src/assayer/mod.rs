//! Section 7.4 of the Assayer paper: attested clients connect through a botnet's flood, on an internet-like tree.
//!
//! The flood is a fluid, and each request is followed from router to router. At a gate, it shares the fate of a
//! request in a [`Trial`] of the real engine under at least that gate's load.

mod flood;
mod networks;
mod report;
mod tree;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use flood::Flood;
pub use report::{Figures, Report, Shape};
use serde::Serialize;
use tree::{Router, Tree};
pub use trial::{Load, Trial};
use weir_table::OutOfMemory;

pub const NAME: &str = "assayer";

const HOST_BPS: u64 = 10_000_000;
const VICTIM_BPS: u64 = 100_000_000;
const CORE_BPS: u64 = 1_000_000_000;
const REQUEST_GAP: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Serialize)]
pub struct Size {
    pub networks: usize,
    pub attackers: usize,
    pub clients: usize,
}

/// The routers that have a gate before their link toward the victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Deployment {
    None,
    LastRouter,
    /// All routers of the network that the victim's link belongs to.
    VictimIsp,
    IspAndNeighbours,
    Full,
}

/// Tells `progress` how many of how many trials are done, and the last of them.
pub fn play(
    size: Size,
    seed: u64,
    mut progress: impl FnMut(usize, usize, Load),
) -> Result<Report, OutOfMemory> {
    let mut seeds = Rng::with_seed(seed);
    let tree = Tree::generate(size, &mut seeds.fork());
    let flood = Flood::new(&tree);
    let passed = tree.clients.iter().flat_map(|&client| tree.path(client));
    let loads: BTreeSet<_> = passed.map(|router| flood.load(router)).collect();
    let mut trials = BTreeMap::new();
    for &load in &loads {
        trials.insert(load, Trial::play(load, size.clients, &mut seeds.fork())?);
        progress(trials.len(), loads.len(), load);
    }
    let times = Deployment::ALL.map(|deployment| {
        let mut rng = seeds.fork();
        let connect = |&client| flood.connect(client, (deployment, &trials), &mut rng);
        (deployment, tree.clients.iter().filter_map(connect).collect())
    });
    Ok(Report::new(seed, Shape::of(size, &tree), times, trials.into_values().collect()))
}

impl Size {
    /// The paper's hosts, in as many networks as the internet had in 2018.
    pub const PAPER: Self = Self { networks: 60_000, attackers: 100_000, clients: 1000 };
}

impl Deployment {
    const ALL: [Self; 5] =
        [Self::None, Self::LastRouter, Self::VictimIsp, Self::IspAndNeighbours, Self::Full];

    fn covers(self, router: &Router) -> bool {
        match self {
            Self::None => false,
            Self::LastRouter => router.next.is_none(),
            Self::VictimIsp => router.borders == 0,
            Self::IspAndNeighbours => router.borders <= 1,
            Self::Full => true,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::None => "no deployment",
            Self::LastRouter => "the last router",
            Self::VictimIsp => "the victim's ISP",
            Self::IspAndNeighbours => "the ISP and its neighbours",
            Self::Full => "full deployment",
        }
    }
}
