use std::collections::BTreeMap;

use serde::Deserialize;
use weir_engine::{Enforcement, Trigger};
use weir_police::Parameters;
use weir_text::document::{self, Fault, Text};
use weir_text::units;

use super::Topology;
use super::read::{Checked, Names, choose, or, refuse_idle_keys};

pub struct Defence {
    pub name: String,
    pub method: Method,
    pub admission: Enforcement,
    /// Whether a tenant's `link` is its bottleneck's rate. Otherwise it is that of the gate's own link.
    pub knows_bottleneck: bool,
    /// Indices of the scenario's topologies.
    pub topologies: Vec<usize>,
}

pub enum Method {
    /// The gate only tunnels.
    None,
    /// The policy grants each flow the same rate.
    Fixed(Guess),
    /// With receipts from the grantor.
    Police(Parameters),
}

#[derive(Clone, Copy)]
pub enum Guess {
    FairShare,
    Bps(u64),
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    None,
    Fixed,
    Police,
}

const KINDS: [(&str, Kind); 3] = [("none", Kind::None), ("fixed", Kind::Fixed), ("police", Kind::Police)];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    name: Text,
    kind: Text,
    rate: Option<Text>,
    admission: Option<Text>,
    knows_bottleneck: Option<bool>,
    topologies: Option<Vec<Text>>,
    parameters: Option<BTreeMap<Text, Value>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text in quotes or a whole number")]
enum Value {
    Text(String),
    Count(i64),
}

impl Written {
    pub(super) fn check(&self, names: &mut Names, all: &[Topology]) -> Checked<Defence> {
        let name = names.take(&self.name)?;
        let kind = document::word(&self.kind, &KINDS)?;
        let keys: [(_, _, &[Kind]); 4] = [
            ("rate", self.rate.is_some(), &[Kind::Fixed]),
            ("parameters", self.parameters.is_some(), &[Kind::Police]),
            ("admission", self.admission.is_some(), &[Kind::Fixed, Kind::Police]),
            ("knows_bottleneck", self.knows_bottleneck.is_some(), &[Kind::Fixed, Kind::Police]),
        ];
        refuse_idle_keys((&self.kind, kind), &keys)?;
        let topologies = choose(&self.topologies, "a topology", all.iter().map(|topology| &topology.name))?;
        if topologies.is_empty() {
            return Err(Fault::at(&self.name, "a defence needs a topology"));
        }
        let (pressure, off) = (Enforcement::UnderPressure(Trigger::default()), Enforcement::Never);
        let (method, admission) = match kind {
            Kind::None => (Method::None, off),
            Kind::Fixed => (Method::Fixed(self.guess()?), pressure),
            Kind::Police => (Method::Police(self.parameters()?), off),
        };
        let admissions = [("pressure", pressure), ("always", Enforcement::Always), ("off", off)];
        Ok(Defence {
            name,
            method,
            admission: or(&self.admission, admission, |text| document::word(text, &admissions))?,
            knows_bottleneck: self.knows_bottleneck.unwrap_or(kind == Kind::Fixed),
            topologies,
        })
    }

    fn guess(&self) -> Checked<Guess> {
        match &self.rate {
            None => Err(Fault::at(&self.kind, r#"fixed rates need a `rate`, such as "1mbit" or "fair""#)),
            Some(rate) if rate.get_ref().trim().eq_ignore_ascii_case("fair") => Ok(Guess::FairShare),
            Some(rate) => {
                document::quantity(rate, units::bits_per_second, "1kbit", "100gbit").map(Guess::Bps)
            }
        }
    }

    fn parameters(&self) -> Checked<Parameters> {
        let mut parameters = Parameters::default();
        for (key, value) in self.parameters.iter().flatten() {
            let set = match value {
                Value::Text(text) => parameters.set(key.get_ref(), text),
                Value::Count(count) => parameters.set(key.get_ref(), &count.to_string()),
            };
            set.map_err(|cause| Fault::at(key, cause))?;
        }
        parameters.check().map_err(|cause| Fault::at(&self.name, cause))?;
        Ok(parameters)
    }
}
