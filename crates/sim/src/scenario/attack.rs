use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;
use weir_text::document::{self, Fault, Number, Text};
use weir_text::units;

use super::read::{Checked, Names, or, percent, refuse_idle_keys, time};
use crate::addresses::HOSTS_IN_A_HALF;

const MAX_GROUPS: usize = 16;

pub struct Attack {
    pub name: String,
    pub groups: Vec<Group>,
}

/// Some of each link's attackers.
pub struct Group {
    pub strategy: Strategy,
    /// Which of them, as fractions of their number.
    pub part: Range<f64>,
    /// The most that the group sends on average, as a fraction of the link's rate.
    pub load: f64,
    pub start: Duration,
    pub stop: Duration,
}

#[derive(Clone, Copy)]
pub enum Strategy {
    Flat,
    /// Looks at its losses `every` so often, and backs off if they are beyond what it `tolerates`.
    Adaptive {
        every: Duration,
        tolerates: f64,
    },
    /// Sends this fraction of the fair share.
    Exact {
        share: f64,
    },
    Pulse {
        on: Duration,
        off: Duration,
        staggered: bool,
    },
    /// Floods from a new address `every` so often, after it has sent a trickle from there for `quiet`.
    NewFlows {
        every: Duration,
        quiet: Duration,
        trickle_pps: u64,
    },
    /// Sends from many addresses to untrusted ones.
    Collude {
        sources: u32,
        destinations: u32,
    },
    /// Sends to many trusted addresses.
    Spray {
        destinations: u32,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Flat,
    Adaptive,
    Exact,
    Pulse,
    NewFlows,
    Collude,
    Spray,
}

const KINDS: [(&str, Kind); 7] = [
    ("flat", Kind::Flat),
    ("adaptive", Kind::Adaptive),
    ("exact", Kind::Exact),
    ("pulse", Kind::Pulse),
    ("new_flows", Kind::NewFlows),
    ("collude", Kind::Collude),
    ("spray", Kind::Spray),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    name: Text,
    group: Vec<WrittenGroup>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenGroup {
    strategy: Text,
    part: Option<Text>,
    load: Option<Text>,
    start: Option<Text>,
    stop: Option<Text>,
    every: Option<Text>,
    tolerates: Option<Text>,
    share: Option<Text>,
    on: Option<Text>,
    off: Option<Text>,
    staggered: Option<bool>,
    quiet: Option<Text>,
    trickle: Option<Text>,
    sources: Option<Number>,
    destinations: Option<Number>,
}

impl Group {
    /// How many of a link's attackers belong to it.
    pub fn count(&self, attackers: usize) -> usize {
        let [first, end] = [self.part.start, self.part.end].map(|edge| (edge * attackers as f64).round());
        (end - first) as usize
    }
}

impl Written {
    pub(super) fn check(&self, names: &mut Names, onset: Duration) -> Checked<Attack> {
        let name = names.take(&self.name)?;
        if !(1..=MAX_GROUPS).contains(&self.group.len()) {
            return Err(Fault::at(&self.name, format!("an attack has from 1 to {MAX_GROUPS} groups")));
        }
        let mut groups: Vec<Group> = Vec::new();
        for group in &self.group {
            let taken = groups.last().map_or(0.0, |last| last.part.end);
            groups.push(group.check(taken, onset)?);
        }
        Ok(Attack { name, groups })
    }
}

impl WrittenGroup {
    fn check(&self, taken: f64, onset: Duration) -> Checked<Group> {
        let part = percent(&self.part, 1.0, "0.1%", "100%")?;
        if taken + part > 1.0 + 1e-6 {
            return Err(Fault::at(&self.strategy, "the groups' `part`s add up to over 100%"));
        }
        let moment = |text: &Text| document::quantity(text, units::duration, "0s", "1h");
        let (start, stop) = (or(&self.start, onset, moment)?, or(&self.stop, Duration::MAX, moment)?);
        if let Some(text) = self.stop.as_ref().filter(|_| stop <= start) {
            return Err(Fault::at(text, format!("this is not after the group's start, at {start:?}")));
        }
        let load = percent(&self.load, 2.0 * part, "0.1%", "10000%")?;
        Ok(Group { strategy: self.strategy()?, part: taken..taken + part, load, start, stop })
    }

    fn strategy(&self) -> Checked<Strategy> {
        let kind = document::word(&self.strategy, &KINDS)?;
        let keys: [(_, _, &[Kind]); 10] = [
            ("every", self.every.is_some(), &[Kind::Adaptive, Kind::NewFlows]),
            ("tolerates", self.tolerates.is_some(), &[Kind::Adaptive]),
            ("share", self.share.is_some(), &[Kind::Exact]),
            ("on", self.on.is_some(), &[Kind::Pulse]),
            ("off", self.off.is_some(), &[Kind::Pulse]),
            ("staggered", self.staggered.is_some(), &[Kind::Pulse]),
            ("quiet", self.quiet.is_some(), &[Kind::NewFlows]),
            ("trickle", self.trickle.is_some(), &[Kind::NewFlows]),
            ("sources", self.sources.is_some(), &[Kind::Collude]),
            ("destinations", self.destinations.is_some(), &[Kind::Collude, Kind::Spray]),
        ];
        refuse_idle_keys((&self.strategy, kind), &keys)?;
        let destinations = |default| {
            or(&self.destinations, default, |count| document::number(count, 1..=HOSTS_IN_A_HALF.into()))
        };
        Ok(match kind {
            Kind::Flat => Strategy::Flat,
            Kind::Adaptive => Strategy::Adaptive {
                every: time(&self.every, ["1s", "100ms", "1m"])?,
                tolerates: percent(&self.tolerates, 0.01, "0%", "100%")?,
            },
            Kind::Exact => Strategy::Exact { share: percent(&self.share, 1.0, "1%", "1000%")? },
            Kind::Pulse => Strategy::Pulse {
                on: time(&self.on, ["1s", "10ms", "10m"])?,
                off: time(&self.off, ["1s", "10ms", "10m"])?,
                staggered: self.staggered.unwrap_or(false),
            },
            Kind::NewFlows => Strategy::NewFlows {
                every: time(&self.every, ["2s", "1ms", "10m"])?,
                quiet: time(&self.quiet, ["0s", "0s", "1m"])?,
                trickle_pps: or(&self.trickle, 2, |rate| {
                    document::quantity(rate, units::packets_per_second, "1pps", "1mpps")
                })?,
            },
            Kind::Collude => Strategy::Collude {
                sources: or(&self.sources, 20, |count| document::number(count, 1..=10_000))?,
                destinations: destinations(1)?,
            },
            Kind::Spray => Strategy::Spray { destinations: destinations(100)? },
        })
    }
}
