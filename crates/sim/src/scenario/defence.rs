use serde::Deserialize;
use weir_engine::{Enforcement, Trigger};
use weir_text::document::{self, Fault, Text};
use weir_text::units;

use super::read::{Checked, Names, or, refuse_idle_keys};

pub struct Defence {
    pub name: String,
    pub method: Method,
    pub admission: Enforcement,
    /// Whether a tenant's `link` is its bottleneck's rate. Otherwise it is that of the gate's own link.
    pub knows_bottleneck: bool,
}

pub enum Method {
    /// The gate only tunnels.
    None,
    /// The policy grants each flow the same rate.
    Fixed(Guess),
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    name: Text,
    kind: Text,
    rate: Option<Text>,
    admission: Option<Text>,
    knows_bottleneck: Option<bool>,
}

impl Written {
    pub(super) fn check(&self, names: &mut Names) -> Checked<Defence> {
        let name = names.take(&self.name)?;
        let kind = document::word(&self.kind, &[("none", Kind::None), ("fixed", Kind::Fixed)])?;
        let keys: [(_, _, &[Kind]); 3] = [
            ("rate", self.rate.is_some(), &[Kind::Fixed]),
            ("admission", self.admission.is_some(), &[Kind::Fixed]),
            ("knows_bottleneck", self.knows_bottleneck.is_some(), &[Kind::Fixed]),
        ];
        refuse_idle_keys((&self.kind, kind), &keys)?;
        let pressure = Enforcement::UnderPressure(Trigger::default());
        let (method, admission) = match kind {
            Kind::None => (Method::None, Enforcement::Never),
            Kind::Fixed => (Method::Fixed(self.guess()?), pressure),
        };
        let admissions =
            [("pressure", pressure), ("always", Enforcement::Always), ("off", Enforcement::Never)];
        Ok(Defence {
            name,
            method,
            admission: or(&self.admission, admission, |text| document::word(text, &admissions))?,
            knows_bottleneck: self.knows_bottleneck.unwrap_or(kind == Kind::Fixed),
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
}
