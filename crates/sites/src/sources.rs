//! The networks that an attack comes from.

use weir_text::{Diagnostic, quote};
use weir_wire::Prefix;

use crate::columns::{self, Names};
use crate::{Graph, Input, Origins, Tally, asn, some_of};

const COLUMNS: Names = Names {
    keys: &[
        "asn",
        "as",
        "asnumber",
        "sourceas",
        "srcas",
        "originas",
        "network",
        "address",
        "ip",
        "ipaddress",
        "sourceip",
    ],
    amounts: &["weight", "count", "bytes", "packets", "resolvers", "bots", "share", "hosts"],
};

#[derive(Debug, PartialEq)]
pub struct Sources {
    pub name: String,
    /// In the order of the AS numbers, and all above zero.
    pub weights: Vec<(u32, f64)>,
    /// The weight of addresses that nobody announces.
    pub unmapped: f64,
    /// The weights are from a column of this name, which may mean something else.
    pub guessed_column: Option<String>,
}

impl Sources {
    /// Reads rows of an AS or an address, with weights or without.
    pub fn parse(input: &Input, origins: Option<&Origins>) -> Result<Self, Diagnostic> {
        let mut tally = Tally::default();
        let guessed_column = columns::read(input, &COLUMNS, |key, weight| {
            let weight = weight.unwrap_or(1.0);
            match (asn(key), key.parse::<Prefix>(), origins) {
                (Ok(asn), ..) => tally.add(asn, weight),
                (_, Ok(prefix), Some(origins)) => tally.add_address(origins, prefix.address(), weight),
                (_, Ok(_), None) => Err(format!("{} is an address, which needs --prefix-to-as", quote(key))),
                _ => Err(format!("{} is neither an AS number nor an address", quote(key))),
            }
        })?;
        Ok(Self { guessed_column, ..tally.finish(&input.name)? })
    }

    /// Those that hold for every victim.
    pub fn warnings(&self, graph: &Graph) -> Vec<Diagnostic> {
        let total = self.weights.iter().map(|source| source.1).sum::<f64>() + self.unmapped;
        let unknown = Vec::from_iter(self.weights.iter().filter(|source| graph.node(source.0).is_none()));
        let names = some_of(unknown.iter().map(|source| format!("AS{}", source.0)));
        let parts = [
            (self.unmapped, "is from addresses in no prefix, and is left out".into()),
            (
                unknown.iter().map(|it| it.1).sum(),
                format!("has no route, as it is from unknown networks: {names}"),
            ),
        ];
        let warn = |(weight, what): (f64, String)| {
            Diagnostic::of_file(&self.name, format!("{:.2}% of the weight {what}", 100.0 * weight / total))
        };
        let guess = self.guessed_column.as_ref().map(|name| {
            Diagnostic::of_file(&self.name, format!("the column {} is taken for the weight", quote(name)))
        });
        guess.into_iter().chain(parts.into_iter().filter(|part| part.0 > 0.0).map(warn)).collect()
    }
}
