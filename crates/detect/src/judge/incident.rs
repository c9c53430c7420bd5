//! What the judge reports.

use std::fmt;
use std::sync::Arc;

use weir_wire::{Address, Headers, Prefix, Time};

use crate::{Drawn, Rate, Vector};

#[derive(Clone, Debug)]
pub struct Event {
    pub change: Change,
    pub incident: Incident,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Started,
    /// At once for a wider victim or a new vector, and otherwise every second while alarms go on.
    Updated,
    /// No alarm has come for the tenant's `hold`, or the tenant is gone or is learned anew.
    Ended,
    /// It ends, and goes on as part of the wider incident with this number.
    Merged(u64),
}

#[derive(Clone, Debug)]
pub struct Incident {
    /// From 1, for each judge.
    pub id: u64,
    pub tenant: u32,
    pub victim: Victim,
    pub started: Time,
    pub last_alarm: Time,
    /// The first alarm.
    pub cause: Cause,
    /// Of all traffic to the victim, smoothed over about half a second.
    pub rate: Rate,
    pub peak: Rate,
    /// Those that raised an alarm or account for one, in the order in which they came.
    pub vectors: Vec<VectorLoad>,
    /// Packets to the victim, harmless ones too, from the time of the last alarm. At most [`super::MAX_SAMPLE`].
    pub sample: Arc<[Drawn]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Victim {
    Host(Address),
    /// As much of it as is the tenant's.
    Prefix(Prefix),
    Tenant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cause {
    pub signal: Signal,
    /// What it exceeded, in packets or bits a second.
    pub limit: f64,
    /// Whether that came from the usual rate. Otherwise it is the threshold.
    pub is_learned: bool,
}

/// A load that has a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Bits,
    Packets,
    Vector(Vector),
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct VectorLoad {
    pub vector: Vector,
    pub rate: Rate,
    pub peak: Rate,
}

impl Victim {
    /// For an address of the tenant.
    pub fn contains(self, address: Address) -> bool {
        self.covers(Self::Host(address))
    }

    /// `None` for the whole tenant.
    pub fn prefix(self) -> Option<Prefix> {
        match self {
            Self::Host(address) => Some(Prefix::host(address)),
            Self::Prefix(prefix) => Some(prefix),
            Self::Tenant => None,
        }
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.prefix().is_none_or(|own| other.prefix().is_some_and(|other| own.covers(&other)))
    }
}

impl Signal {
    pub(super) const COUNT: usize = Vector::COUNT + 2;

    pub fn is_counted_in_packets(self) -> bool {
        match self {
            Self::Bits => false,
            Self::Packets => true,
            Self::Vector(vector) => vector.is_counted_in_packets(),
        }
    }

    /// By index. The vectors come first, since they say more about an attack.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Vector::all().map(Self::Vector).chain([Self::Bits, Self::Packets])
    }

    pub(super) fn of(vector: Vector) -> [Self; 3] {
        [Self::Vector(vector), Self::Bits, Self::Packets]
    }

    pub(super) fn index(self) -> usize {
        match self {
            Self::Vector(vector) => vector.index(),
            Self::Bits => Vector::COUNT,
            Self::Packets => Vector::COUNT + 1,
        }
    }

    pub(super) fn counts(self, headers: &Headers) -> bool {
        Self::of(Vector::of(headers)).contains(&self)
    }

    pub(super) fn amount(self, drawn: &Drawn) -> f32 {
        drawn.weight * if self.is_counted_in_packets() { 1.0 } else { 8.0 * drawn.headers.length as f32 }
    }

    /// Of its amount. The slices of a flow record add up to the variance of the packets that were sampled for it.
    pub(super) fn variance(self, drawn: &Drawn) -> f64 {
        f64::from(self.amount(drawn)).powi(2) / f64::from(drawn.samples)
    }
}

impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(address) => address.fmt(f),
            Self::Prefix(prefix) => prefix.fmt(f),
            Self::Tenant => f.write_str("the whole tenant"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let load = match self.signal {
            Signal::Bits | Signal::Packets => "all traffic",
            Signal::Vector(vector) => vector.name(),
        };
        let unit = if self.signal.is_counted_in_packets() { "packets" } else { "bits" };
        let limit = if self.is_learned { "learned limit" } else { "threshold" };
        write!(f, "{load} exceeded its {limit} of {:.0} {unit} a second", self.limit)
    }
}
