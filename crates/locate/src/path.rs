//! The autonomous systems from a gate to its tenant.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::Serialize;

const MAX_BETWEEN: usize = 16;
/// No network has these. BIRD withdraws a route whose path holds 0.
const RESERVED: [u32; 4] = [0, 23_456, 65_535, u32::MAX];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Asn(pub u32);

#[derive(Clone, Debug, Serialize)]
pub struct Path {
    pub host: Asn,
    /// In the order in which they are avoided.
    pub between: Vec<Asn>,
    pub tenant: Asn,
}

impl Path {
    pub fn new(host: Asn, between: &[Asn], tenant: Asn) -> Result<Self> {
        ensure!(host != tenant, "{host} cannot be both the tenant's and the host's");
        ensure!(!between.is_empty(), "no AS lies between {host} and {tenant}, so none can be avoided");
        ensure!(between.len() <= MAX_BETWEEN, "at most {MAX_BETWEEN} ASes can lie between host and tenant");
        for (place, asn) in between.iter().enumerate() {
            ensure!(![host, tenant].contains(asn), "{asn} is an end of the path, and cannot be avoided");
            ensure!(!between[..place].contains(asn), "{asn} is in the path twice");
        }
        Ok(Self { host, between: between.into(), tenant })
    }

    /// Reads the AS path of the host's route to the tenant, with or without the host's own number.
    pub fn parse(host: Asn, text: &str, tenant: Asn) -> Result<Self> {
        let words = text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        let mut all = words.map(str::parse).collect::<Result<Vec<Asn>>>()?;
        all.dedup();
        ensure!(
            all.pop() == Some(tenant),
            "the path must end in {tenant}: it is the host's route to the tenant, not the way back"
        );
        Self::new(host, all.strip_prefix(&[host]).unwrap_or(&all), tenant)
    }
}

/// As `AS1, AS2 or AS3`, with this last word.
pub(crate) fn list(all: &[Asn], last_word: &str) -> String {
    let names: Vec<_> = all.iter().map(Asn::to_string).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} {last_word} {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl FromStr for Asn {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.strip_prefix("as").unwrap_or(&lower);
        let number = digits.parse().ok().filter(|number| !RESERVED.contains(number));
        number.filter(|_| !digits.starts_with('+')).map(Self).ok_or_else(|| {
            anyhow::anyhow!("{} is not a network's AS number, such as 64500", weir_text::quote(text))
        })
    }
}

impl fmt::Display for Asn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AS{}", self.0)
    }
}
