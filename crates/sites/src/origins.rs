//! From addresses to the networks that announce them.

use std::collections::BTreeMap;

use weir_table::PrefixMap;
use weir_text::{Diagnostic, quote};
use weir_wire::{Address, Prefix};

use crate::{Input, Sources, asn};

const MAX_PREFIXES: usize = 10_000_000;
const MAX_SOURCES: usize = 1_000_000;

pub struct Origins(PrefixMap);

/// Adds up weights for each AS.
#[derive(Default)]
pub struct Tally {
    weights: BTreeMap<u32, f64>,
    unmapped: f64,
}

impl Origins {
    /// Reads CAIDA's `address length AS`, or `prefix AS`. Of several origins the first counts.
    pub fn parse(input: &Input) -> Result<Self, Diagnostic> {
        let mut entries = Vec::new();
        input.each_line(|_, line| {
            let fields =
                line.split('#').next().unwrap_or(line).split([' ', '\t', ',', ';', '|', '_', '{', '}', '"']);
            let mut fields = fields.filter(|field| !field.is_empty());
            let mut next =
                || fields.next().ok_or_else(|| format!("{} is not a prefix and an AS", quote(line)));
            let start = next()?;
            if entries.is_empty() && !line.contains(|c: char| c.is_ascii_digit()) {
                return Ok(());
            }
            let prefix = if start.contains('/') { start.into() } else { format!("{start}/{}", next()?) };
            let prefix: Prefix = prefix.parse().map_err(|cause| format!("{}: {cause}", quote(&prefix)))?;
            entries.push((prefix, asn(next()?)?));
            if entries.len() > MAX_PREFIXES {
                Err(format!("more than {MAX_PREFIXES} prefixes"))
            } else {
                Ok(())
            }
        })?;
        if entries.is_empty() {
            Err(input.fault("has no prefixes"))
        } else {
            Ok(Self(PrefixMap::new(entries.into_iter().rev())))
        }
    }
}

impl Tally {
    pub fn add_address(&mut self, origins: &Origins, address: Address, weight: f64) -> Result<(), String> {
        match origins.0.get(address) {
            Some(asn) => return self.add(asn, weight),
            None => self.unmapped += weight,
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, asn: u32, weight: f64) -> Result<(), String> {
        *self.weights.entry(asn).or_default() += weight;
        if self.weights.len() > MAX_SOURCES {
            Err(format!("more than {MAX_SOURCES} networks"))
        } else {
            Ok(())
        }
    }

    pub fn finish(self, name: &str) -> Result<Sources, Diagnostic> {
        let weights = Vec::from_iter(self.weights.into_iter().filter(|&(_, weight)| weight > 0.0));
        match (weights.is_empty(), self.unmapped > 0.0) {
            (false, _) => {
                Ok(Sources { name: name.into(), weights, unmapped: self.unmapped, guessed_column: None })
            }
            (true, false) => Err(Diagnostic::of_file(name, "has no sources with a weight above zero")),
            (true, true) => Err(Diagnostic::of_file(name, "has no address in any prefix of --prefix-to-as")),
        }
    }
}
