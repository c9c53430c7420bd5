//! What counts as an attack on a tenant.

use std::time::Duration;

use weir_filter::PrefixSet;
use weir_wire::{Address, Family, Prefix};

use crate::Vector;

/// For one tenant.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub prefixes: Vec<Prefix>,
    /// For each address.
    pub host: Thresholds,
    /// For each prefix of the lengths below.
    pub prefix: Thresholds,
    pub tenant: Thresholds,
    pub ipv4_prefix_length: u8,
    pub ipv6_prefix_length: u8,
    /// An alarm is raised once the load beyond a threshold adds up to the threshold for this long.
    pub patience: Duration,
    /// How long an incident outlasts its last alarm.
    pub hold: Duration,
    /// `None` leaves only the thresholds.
    pub learning: Option<Learning>,
    pub allowed: AllowList,
}

/// Bits are those of IP packets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thresholds {
    pub bps: u64,
    pub pps: u64,
    /// By [`Vector::index`], in packets or bits a second as [`Vector::is_counted_in_packets`] says.
    pub vectors: [u64; Vector::COUNT],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Learning {
    /// How many times its usual rate a load must be to count as an attack below its threshold.
    pub rise: f32,
    /// How long the usual rates are measured before they are used.
    pub warm_up: Duration,
    /// From then on, the least time in which a usual rate can double.
    pub doubling: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowList {
    /// Never counted, and spared by every proposed rule.
    pub sources: PrefixSet,
    /// The same for packets to these addresses, which thus never cause an alarm.
    pub destinations: PrefixSet,
}

/// Ethernet's shortest frame, with its preamble and gap.
const SHORTEST_FRAME_BITS: f64 = 84.0 * 8.0;
/// No default is lower, so that a few pings or look-ups are no attack on a very narrow link.
const LEAST_BPS: f64 = 200e3;
const LEAST_PPS: f64 = 200.0;

impl Settings {
    /// The defaults for a link of that rate.
    pub fn new(prefixes: Vec<Prefix>, link_bps: u64) -> Self {
        let thresholds = Thresholds::for_link(link_bps);
        Self {
            prefixes,
            host: thresholds.clone(),
            prefix: thresholds.clone(),
            tenant: thresholds,
            ipv4_prefix_length: 24,
            ipv6_prefix_length: 48,
            patience: Duration::from_millis(200),
            hold: Duration::from_secs(30),
            learning: Some(Learning::default()),
            allowed: AllowList::default(),
        }
    }

    pub(crate) fn prefix_of(&self, address: Address) -> Prefix {
        let length = match address.family {
            Family::V4 => self.ipv4_prefix_length,
            Family::V6 => self.ipv6_prefix_length,
        };
        around(address, length)
    }
}

impl Thresholds {
    /// Switches a threshold off, and with it what is learned about that load.
    pub const OFF: u64 = u64::MAX;

    /// Senders that back off can fill a link but offer little more, so what carries transfers must exceed the
    /// link. The other vectors are a small part of honest traffic even then.
    pub fn for_link(link_bps: u64) -> Self {
        let bits = |share: f64| (link_bps as f64 * share).max(LEAST_BPS) as u64;
        let packets = |share: f64| (link_bps as f64 / SHORTEST_FRAME_BITS * share).max(LEAST_PPS) as u64;
        let mut all = Self { bps: bits(1.5), pps: packets(0.9), vectors: [0; Vector::COUNT] };
        for vector in Vector::all() {
            all.vectors[vector.index()] = match vector {
                Vector::Tcp => bits(1.5),
                Vector::Udp | Vector::Gre | Vector::Esp => bits(1.1),
                Vector::Syn | Vector::SynAck | Vector::Reset => packets(0.15),
                Vector::OddFlags => packets(0.02),
                Vector::DNS => bits(0.5),
                Vector::Fragment | Vector::OtherProtocol => bits(0.25),
                Vector::Icmp | Vector::IcmpError | Vector::Amplified(_) => bits(0.05),
            };
        }
        all
    }

    pub fn set(&mut self, vector: Vector, rate: u64) {
        self.vectors[vector.index()] = rate;
    }
}

impl Default for Learning {
    fn default() -> Self {
        Self { rise: 16.0, warm_up: Duration::from_mins(5), doubling: Duration::from_hours(6) }
    }
}

impl AllowList {
    pub(crate) fn holds(&self, source: Address, destination: Address) -> bool {
        self.sources.covers(&Prefix::host(source)) || self.destinations.covers(&Prefix::host(destination))
    }
}

impl Default for AllowList {
    fn default() -> Self {
        Self { sources: PrefixSet::new(Vec::new()), destinations: PrefixSet::new(Vec::new()) }
    }
}

/// A length beyond the address's stands for the whole address.
pub(crate) fn around(address: Address, length: u8) -> Prefix {
    Prefix::new(address, length).unwrap_or(Prefix::host(address))
}

/// The addresses that are in both.
pub(crate) fn common(these: &[Prefix], those: &[Prefix]) -> Vec<Prefix> {
    let pairs = these.iter().flat_map(|this| those.iter().map(move |that| (*this, *that)));
    let narrower = |(a, b): (Prefix, Prefix)| if a.covers(&b) { b } else { a };
    pairs.filter(|(a, b)| a.overlaps(b)).map(narrower).collect()
}
