//! A placement as text for the router that steers packets to the gates.

mod bird;
mod linux;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use weir_text::quote;
use weir_wire::{Address, Family};

use crate::placement::weights;
use crate::{Cell, Placed, Placement};

const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Static routes for BIRD 2.
    Bird,
    /// FlowSpec routes for BIRD 2, which redirect to route targets.
    Flowspec,
    /// A shell script that loads an nftables ruleset, and tables for its marks.
    Nft,
    /// A shell script that loads `ip` rules and routes.
    Ip,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Has BIRD watch each next hop with BFD.
    pub bfd: bool,
    /// The AS number in route targets.
    pub asn: u32,
    /// Linux steers only what arrives on these, or everything if there is none.
    pub interfaces: Vec<String>,
    /// The first of the Linux routing tables that steering may use.
    pub table: u32,
    /// Steering owns the `ip` rules of this priority and the next.
    pub priority: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SteerError {
    #[error("{} is not a plain interface name", quote(.0))]
    Interface(String),
    #[error("the first routing table must be from 256 to 2147483647, and the priority from 1 to 32764")]
    Numbers,
    #[error("{} is not a format: use bird, flowspec, nft or ip", quote(.0))]
    Format(String),
}

/// Cells without a next hop are left to the router's other routes. No cell keeps the others from being steered.
pub fn render(placement: &Placement, format: Format, options: &Options) -> Result<String, SteerError> {
    let mut routes = Vec::new();
    for tenant in placement.tenants.keys() {
        let cells: Vec<_> = placement.in_effect(tenant).collect();
        let mut merged = BTreeSet::new();
        for placed in &cells {
            if format != Format::Bird || !placed.cell.has_source() {
                routes.extend(Route::new(placement, tenant, placed.cell, [&**placed].into_iter()));
            } else if merged.insert(placed.cell.dst) {
                let parts = cells.iter().map(|it| &**it).filter(|it| it.cell.dst.covers(&placed.cell.dst));
                routes.extend(Route::new(placement, tenant, Cell::to(placed.cell.dst), parts));
            }
        }
    }
    let mut text = Text::default();
    if matches!(format, Format::Nft | Format::Ip) {
        linux::check(options)?;
        text.line("#!/bin/sh");
    }
    text.line(format_args!("# Weir's steering for placement {}.", placement.serial));
    match format {
        Format::Bird => bird::routes(&mut text, &routes, options),
        Format::Flowspec => bird::flowspec(&mut text, &routes, options),
        Format::Nft => linux::nft(&mut text, &routes, options),
        Format::Ip => linux::ip(&mut text, &routes, options),
    }
    Ok(text.0)
}

/// Where the text of [`render`] falls short of the placement.
pub fn shortfalls(placement: &Placement, format: Format) -> Vec<String> {
    let is_merged = |cells: &[Placed]| format == Format::Bird && cells.iter().any(|it| it.cell.has_source());
    let merged = placement.tenants.iter().filter(|(_, cells)| is_merged(cells)).map(|(tenant, _)| {
        format!(
            "cells of tenant {} depend on the source, which a plain route cannot, so gates will report \
             missteering: use the format flowspec, nft or ip",
            quote(tenant)
        )
    });
    merged.chain(placement.missing_hops()).collect()
}

impl Default for Options {
    fn default() -> Self {
        Self { bfd: false, asn: 64512, interfaces: Vec::new(), table: 22_000, priority: 2200 }
    }
}

impl FromStr for Format {
    type Err = SteerError;

    fn from_str(text: &str) -> Result<Self, SteerError> {
        match text.to_ascii_lowercase().as_str() {
            "bird" => Ok(Self::Bird),
            "flowspec" => Ok(Self::Flowspec),
            "nft" => Ok(Self::Nft),
            "ip" => Ok(Self::Ip),
            _ => Err(SteerError::Format(text.into())),
        }
    }
}

/// Next hops of one family, with their weights.
type Hops = Vec<(Address, u16)>;

struct Route {
    cell: Cell,
    hops: Hops,
    /// For a comment. Names appear nowhere else.
    about: String,
}

#[derive(Default)]
struct Text(String);

impl Route {
    /// To the gates of all the parts.
    fn new<'a>(
        placement: &Placement,
        tenant: &str,
        cell: Cell,
        parts: impl Iterator<Item = &'a Placed>,
    ) -> Option<Self> {
        let mut shares = BTreeMap::<&str, f64>::new();
        for placed in parts {
            let all: f64 = placed.shares.iter().map(|&(_, weight)| f64::from(weight)).sum();
            for (name, weight) in &placed.shares {
                *shares.entry(name).or_default() += f64::from(*weight) / all.max(1.0);
            }
        }
        let mut hops = BTreeMap::<Address, f64>::new();
        for (gate, share) in placement.gates.iter().filter_map(|gate| Some((gate, shares.get(&*gate.name)?)))
        {
            let own: Vec<Address> = gate.hops(cell.dst.family()).collect();
            own.iter().for_each(|&hop| *hops.entry(hop).or_default() += share / own.len() as f64);
        }
        let gates: Vec<String> = shares.keys().map(|name| quote(name)).collect();
        let about = format!("{} to {}", quote(tenant), gates.join(", "));
        (!hops.is_empty()).then(|| Self { cell, hops: weights(hops.into_iter().collect()), about })
    }
}

impl Text {
    fn line(&mut self, line: impl fmt::Display) {
        self.0 += &format!("{line}\n");
    }
}

fn of_family(routes: &[Route], family: Family) -> impl Iterator<Item = &Route> + Clone {
    routes.iter().filter(move |route| route.cell.dst.family() == family)
}

fn digit(family: Family) -> u8 {
    if family == Family::V4 { 4 } else { 6 }
}

/// Numbers from 1 to `most` that follow from the hops, so that they mean the same in the next text.
fn numbered(all: impl Iterator<Item = Hops>, most: u32) -> BTreeMap<Hops, u32> {
    let mut taken = BTreeSet::new();
    let number = |hops: Hops| {
        let bytes = hops
            .iter()
            .flat_map(|(hop, weight)| hop.bits.to_be_bytes().into_iter().chain(weight.to_be_bytes()));
        let fnv =
            bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let free = (0..most).map(|step| (fnv % most + step) % most + 1).find(|&number| taken.insert(number));
        (hops, free.unwrap_or(most))
    };
    all.collect::<BTreeSet<Hops>>().into_iter().map(number).collect()
}
