//! Internet exchanges and their members, from CAIDA's files or PeeringDB's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_text::{Diagnostic, printable, quote};

use crate::{Input, some_of};

const MAX_EXCHANGES: usize = 10_000;

pub struct Exchanges {
    /// In the order of their ids. Elsewhere an exchange is its index here.
    pub all: Vec<Exchange>,
    pub warnings: Vec<Diagnostic>,
    file: String,
}

pub struct Exchange {
    pub id: u32,
    pub name: String,
    pub region: Option<Region>,
    pub members: BTreeSet<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Region {
    Europe,
    NorthAmerica,
    SouthAmerica,
    AsiaPacific,
    Africa,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(alias = "id")]
    ix_id: u32,
    name: Option<String>,
    #[serde(alias = "region_continent")]
    region: Option<String>,
    status: Option<String>,
}

#[derive(Deserialize)]
struct Member {
    ix_id: u32,
    asn: u32,
}

#[derive(Deserialize)]
struct Dump {
    ix: Table<Listed>,
    netixlan: Table<Port>,
    ixlan: Option<Table<Lan>>,
}

#[derive(Deserialize)]
struct Table<T> {
    data: Vec<T>,
}

#[derive(Deserialize)]
struct Lan {
    id: u32,
    ix_id: u32,
}

#[derive(Deserialize)]
struct Port {
    ix_id: Option<u32>,
    ixlan_id: Option<u32>,
    asn: u32,
    status: Option<String>,
    operational: Option<bool>,
}

impl Exchanges {
    pub fn of_caida(exchanges: &Input, members: &Input) -> Result<Self, Diagnostic> {
        let listed = json_lines(exchanges)?.into_iter().map(|(line, listed)| (Some(line), listed));
        Self::new(exchanges, listed)?.join(members, json_lines(members)?.into_iter().map(|(_, it)| it))
    }

    pub fn of_peeringdb(input: &Input) -> Result<Self, Diagnostic> {
        let dump: Dump = serde_json::from_str(&input.text).map_err(|error| {
            input.at(error.line() as u32, format!("not a dump of PeeringDB: {}", cause(&error)))
        })?;
        let is_live =
            |status: &Option<String>| status.as_ref().is_none_or(|it| it.eq_ignore_ascii_case("ok"));
        let lans =
            BTreeMap::from_iter(dump.ixlan.iter().flat_map(|it| &it.data).map(|lan| (lan.id, lan.ix_id)));
        let ports =
            dump.netixlan.data.iter().filter(|it| is_live(&it.status) && it.operational != Some(false));
        let members = ports.filter_map(|port| {
            let ix_id = port.ix_id.or(port.ixlan_id.map(|lan| *lans.get(&lan).unwrap_or(&lan)))?;
            Some(Member { ix_id, asn: port.asn })
        });
        let listed = dump.ix.data.into_iter().filter(|it| is_live(&it.status)).map(|it| (None, it));
        Self::new(input, listed)?.join(input, members)
    }

    pub fn index(&self, id: u32) -> Result<usize, String> {
        let found = self.all.binary_search_by_key(&id, |exchange| exchange.id);
        found.map_err(|_| format!("exchange {id} is not in {}", self.file))
    }

    /// Those with the most members in each region. Of equals, the lower id.
    pub fn largest(&self, count: usize) -> Vec<usize> {
        let mut ranked = Vec::from_iter((0..self.all.len()).filter(|&at| !self.all[at].members.is_empty()));
        ranked.sort_by_key(|&at| Reverse(self.all[at].members.len()));
        let of = |region| ranked.iter().filter(move |&&at| self.all[at].region == Some(region)).take(count);
        Region::ALL.into_iter().flat_map(of).copied().collect()
    }

    fn new(input: &Input, listed: impl Iterator<Item = (Option<u32>, Listed)>) -> Result<Self, Diagnostic> {
        let (mut all, mut strange) = (BTreeMap::new(), BTreeSet::new());
        for (line, Listed { ix_id: id, name, region, .. }) in listed {
            let written = region.filter(|it| !it.trim().is_empty());
            let region = written.as_deref().and_then(Region::named);
            strange.extend(written.filter(|_| region.is_none()));
            let name = printable(name.unwrap_or_default());
            if all.insert(id, Exchange { id, name, region, members: BTreeSet::new() }).is_some() {
                return Err(Diagnostic { line, ..input.fault(format!("exchange {id} is listed twice")) });
            }
            if all.len() > MAX_EXCHANGES {
                return Err(input.fault(format!("has more than {MAX_EXCHANGES} exchanges")));
            }
        }
        if all.is_empty() {
            return Err(input.fault("has no exchanges"));
        }
        let names = some_of(strange.iter().map(|name| quote(name)));
        let warning =
            (!strange.is_empty()).then(|| input.fault(format!("unknown regions count as none: {names}")));
        Ok(Self {
            all: all.into_values().collect(),
            warnings: Vec::from_iter(warning),
            file: input.name.clone(),
        })
    }

    fn join(mut self, input: &Input, members: impl Iterator<Item = Member>) -> Result<Self, Diagnostic> {
        let mut unknown = BTreeSet::new();
        for Member { ix_id, asn } in members {
            match self.index(ix_id) {
                Ok(at) => self.all[at].members.insert(asn),
                Err(_) => unknown.insert(ix_id),
            };
        }
        if self.all.iter().all(|exchange| exchange.members.is_empty()) {
            return Err(input.fault(format!("has no member of any exchange in {}", self.file)));
        }
        if !unknown.is_empty() {
            let ids = some_of(unknown.iter().map(u32::to_string));
            self.warnings.push(input.fault(format!("members of unknown exchanges are left out: {ids}")));
        }
        Ok(self)
    }
}

impl Region {
    const ALL: [Self; 5] =
        [Self::Europe, Self::NorthAmerica, Self::SouthAmerica, Self::AsiaPacific, Self::Africa];

    /// CAIDA counts the Middle East with Europe, as the address registries do.
    fn named(text: &str) -> Option<Self> {
        let letters: String = text.chars().filter(char::is_ascii_alphabetic).collect();
        Some(match letters.to_ascii_lowercase().replace("andthe", "").replace("and", "").as_str() {
            "europe" | "middleeast" => Self::Europe,
            "northamerica" => Self::NorthAmerica,
            "southamerica" | "latinamerica" | "latinamericacaribbean" | "latam" => Self::SouthAmerica,
            "asiapacific" | "asia" | "apac" | "australia" | "oceania" => Self::AsiaPacific,
            "africa" => Self::Africa,
            _ => return None,
        })
    }
}

impl From<Region> for &str {
    fn from(region: Region) -> Self {
        ["Europe", "North America", "South America", "Asia Pacific", "Africa"][region as usize]
    }
}

fn json_lines<T: DeserializeOwned>(input: &Input) -> Result<Vec<(u32, T)>, Diagnostic> {
    let mut all = Vec::new();
    input.each_line(|line, text| {
        serde_json::from_str(text).map(|item| all.push((line, item))).map_err(|error| cause(&error))
    })?;
    Ok(all)
}

fn cause(error: &serde_json::Error) -> String {
    printable(error.to_string().replace(&format!(" line {} column", error.line()), " column"))
}
