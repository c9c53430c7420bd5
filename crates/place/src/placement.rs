//! What a placer posts: which gates take which cells.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, de};
use weir_text::quote;
use weir_wire::{Address, Family};

use crate::Cell;

pub const VERSION: u32 = 1;
/// The most that Linux and BIRD take for a next hop.
pub const MAX_WEIGHT: u16 = 256;

/// By tenant, the gates that should get none of its packets.
pub type Declined = BTreeMap<String, BTreeSet<String>>;

/// One site's placement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// It leaves the shares as planned, so that cells go back where they were. See [`Self::in_effect`].
    #[serde(default)]
    pub declined: Declined,
}

/// A gate and its limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    pub fn has_gate(&self, name: &str) -> bool {
        self.gates.iter().any(|gate| gate.name == name)
    }

    pub fn cells_of(&self, gate: &str, tenant: &str) -> Vec<Cell> {
        self.in_effect(tenant)
            .filter(|placed| placed.share_of(gate) > 0.0)
            .map(|placed| placed.cell)
            .collect()
    }

    /// A tenant's cells as they are held and steered. A gate that declines the tenant, or has no next hop for a
    /// cell, leaves its share to the cell's other gates, or else to all that can take it, if any can.
    pub fn in_effect(&self, tenant: &str) -> impl Iterator<Item = Cow<'_, Placed>> {
        let declined = self.declined.get(tenant);
        let [v4, v6] = [Family::V4, Family::V6].map(|family| {
            let reached = self.gates.iter().filter(|gate| gate.hops(family).next().is_some());
            let (willing, others): (Vec<_>, Vec<_>) = reached
                .map(|gate| &gate.name)
                .partition(|name| declined.is_none_or(|it| !it.contains(*name)));
            if willing.is_empty() { others } else { willing }
        });
        self.tenants.get(tenant).into_iter().flatten().map(move |placed| {
            let able = if placed.cell.dst.family() == Family::V4 { &v4 } else { &v6 };
            if able.is_empty() || able.len() == self.gates.len() {
                return Cow::Borrowed(placed);
            }
            let mut shares: Vec<_> =
                placed.shares.iter().filter(|it| able.contains(&&it.0)).cloned().collect();
            if shares.is_empty() {
                shares.extend(able.iter().map(|&name| (name.clone(), 1)));
            }
            Cow::Owned(Placed { shares, ..*placed })
        })
    }

    /// For each IP version of the cells, names the gates that cannot be steered it.
    pub fn missing_hops(&self) -> impl Iterator<Item = String> {
        [Family::V4, Family::V6].into_iter().filter_map(|family| {
            self.tenants.values().flatten().find(|placed| placed.cell.dst.family() == family)?;
            let lacking = self.gates.iter().filter(|gate| gate.hops(family).next().is_none());
            let names: Vec<_> = lacking.map(|gate| quote(&gate.name)).collect();
            (!names.is_empty())
                .then(|| format!("no {family} is steered to {}, for want of a next hop", names.join(", ")))
        })
    }
}

impl Gate {
    pub(crate) fn hops(&self, family: Family) -> impl Iterator<Item = Address> {
        self.next_hops.iter().copied().filter(move |hop| hop.family == family)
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
