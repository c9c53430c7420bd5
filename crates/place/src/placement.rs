//! What a placer posts: which gates take which cells.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};
use weir_wire::Address;

use crate::Cell;

pub const VERSION: u32 = 1;
/// The most that Linux and BIRD take for a next hop.
pub const MAX_WEIGHT: u16 = 256;

/// One site's placement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    #[serde(deserialize_with = "known_version")]
    pub version: u32,
    pub serial: u64,
    /// Sorted by name.
    pub gates: Vec<Gate>,
    /// For the load when this was made, spares included.
    pub gates_needed: u32,
    /// The limit that is broken, and how many gates would do.
    pub problem: Option<String>,
    /// Each tenant's cells are sorted, and partition its traffic.
    pub tenants: BTreeMap<String, Vec<Placed>>,
}

/// A gate and its limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub name: String,
    pub rules: u32,
    pub gbps: f64,
    #[serde(with = "addresses")]
    pub next_hops: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub cell: Cell,
    /// Those that overlap the cell. A gate holds a rule once, however many of its cells that overlaps.
    pub rules: u32,
    pub gbps: f64,
    /// Gates, with weights from 1 to [`MAX_WEIGHT`]. Empty only in a site without gates.
    pub shares: Vec<(String, u16)>,
}

impl Placement {
    pub fn cells_of(&self, gate: &str, tenant: &str) -> Vec<Cell> {
        let placed = self.tenants.get(tenant).into_iter().flatten();
        placed.filter(|placed| placed.share_of(gate) > 0.0).map(|placed| placed.cell).collect()
    }
}

impl Placed {
    /// The part of the cell's flows that go to a gate, from 0 to 1.
    pub fn share_of(&self, gate: &str) -> f64 {
        let all: f64 = self.shares.iter().map(|&(_, weight)| f64::from(weight)).sum();
        let own = self.shares.iter().find(|(name, _)| name == gate);
        own.map_or(0.0, |&(_, weight)| f64::from(weight) / all.max(1.0))
    }
}

/// Small whole numbers in nearly the same proportion. Weights that came from here come back unchanged.
pub(crate) fn weights<T>(parts: Vec<(T, f64)>) -> Vec<(T, u16)> {
    let largest = parts.iter().map(|part| part.1).fold(f64::MIN_POSITIVE, f64::max);
    let weight = |part: f64| ((part / largest * f64::from(MAX_WEIGHT)).round() as u16).max(1);
    let twos = parts.iter().map(|part| weight(part.1).trailing_zeros()).min().unwrap_or(0);
    parts.into_iter().map(|(key, part)| (key, weight(part) >> twos)).collect()
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format!("a placement of version {other}, not {VERSION}"))),
    }
}

mod addresses {
    use std::net::IpAddr;

    use serde::{Deserialize, Deserializer, Serializer};
    use weir_wire::Address;

    pub(super) fn serialize<S: Serializer>(all: &[Address], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(all.iter().map(|&address| IpAddr::from(address)))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Address>, D::Error> {
        Ok(Vec::<IpAddr>::deserialize(deserializer)?.into_iter().map(Address::from).collect())
    }
}
