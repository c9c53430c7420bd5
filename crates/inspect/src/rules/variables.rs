//! Variables, and the sets of addresses and ports that they stand for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use weir_text::quote;
use weir_wire::{Address, Family, Prefix};

use super::{Parsed, syntax};

const MAX_DEPTH: usize = 32;
/// Variables that name each other twice would otherwise grow exponentially.
const MAX_ITEMS: usize = 200_000;

/// IPv4 has the place of its mapped addresses, so that one set holds both families.
const V4: (u128, u128) = (0xffff << 32, (1 << 48) - 1);

const HTTP_PORTS: &str = "[80,81,311,383,591,593,901,1220,1414,1741,1830,2301,2381,2809,3037,3128,3702,4343,\
    4848,5250,6988,7000,7001,7144,7145,7510,7777,7779,8000,8008,8014,8028,8080,8085,8088,8090,8118,8123,8180,\
    8181,8243,8280,8300,8800,8888,8899,9000,9060,9080,9090,9091,9443,9999,11371,34443,34444,41080,50002,55555]";

/// Sorted, inclusive ranges that do not overlap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Set(Arc<[(u128, u128)]>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Addresses,
    Ports,
}

pub(super) struct Variables<'a> {
    given: &'a BTreeMap<String, String>,
    defined: HashMap<&'a str, &'a str>,
    resolved: HashMap<(Kind, String), Parsed<Set>>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(given: &'a BTreeMap<String, String>) -> Self {
        Self { given, defined: HashMap::new(), resolved: HashMap::new() }
    }

    pub(super) fn define(&mut self, name: &'a str, value: &'a str) {
        self.defined.insert(name, value);
        self.resolved.clear();
    }

    pub(super) fn set(&mut self, kind: Kind, text: &str) -> Parsed<Set> {
        let key = (kind, text.to_owned());
        if let Some(known) = self.resolved.get(&key) {
            return known.clone();
        }
        let set = self.resolve(kind, text, 0, &mut 0).and_then(|ranges| match ranges.is_empty() {
            true => Err(format!("{} can match nothing", quote(text))),
            false => Ok(Set(ranges.into())),
        });
        self.resolved.insert(key, set.clone());
        set
    }

    pub(super) fn http_port(&mut self) -> u16 {
        let ports = self.set(Kind::Ports, "$HTTP_PORTS").unwrap_or_default();
        ports.0.first().filter(|_| !ports.has_port(80)).map_or(80, |&(first, _)| first as u16)
    }

    /// The value, if the text names a variable.
    fn value(&self, text: &str) -> Parsed<Option<&str>> {
        let Some(name) = text.strip_prefix('$') else { return Ok(None) };
        let is_same = |key: &str| key.strip_prefix('$').unwrap_or(key).eq_ignore_ascii_case(name);
        let in_any_case = || self.given.iter().find(|(key, _)| is_same(key)).map(|(_, value)| value);
        let given = self.given.get(name).or(self.given.get(text)).or_else(in_any_case).map(String::as_str);
        let value = given.or(self.defined.get(name).copied()).or(default(name));
        value.map(|value| Some(value.trim())).ok_or_else(|| format!("{} is not defined", quote(text)))
    }

    fn resolve(&self, kind: Kind, text: &str, depth: usize, items: &mut usize) -> Parsed<Ranges> {
        *items += 1;
        if depth > MAX_DEPTH || *items > MAX_ITEMS {
            return Err("a list or variable is too large, or contains itself".into());
        }
        let all = vec![(0, if kind == Kind::Ports { u16::MAX.into() } else { u128::MAX })];
        let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let members = syntax::split_outside_lists(list.unwrap_or(text), |c| c == ',');
        if list.is_some() || members.len() > 1 || text.starts_with('!') {
            let (mut included, mut excluded) = (None::<Ranges>, Vec::new());
            for (negated, member) in members.iter().copied().map(syntax::negation) {
                let ranges = if negated { &mut excluded } else { included.get_or_insert_default() };
                ranges.extend(self.resolve(kind, member, depth + 1, items)?);
            }
            let included = included.unwrap_or(if members.is_empty() { Vec::new() } else { all });
            Ok(subtract(included, excluded))
        } else if let Some(value) = self.value(text)? {
            self.resolve(kind, value, depth + 1, items)
        } else if text.eq_ignore_ascii_case("any") {
            Ok(all)
        } else if kind == Kind::Ports {
            ports(text)
        } else {
            addresses(text)
        }
    }
}

impl Set {
    pub(crate) fn has_port(&self, port: u16) -> bool {
        self.has(port.into())
    }

    pub(crate) fn has_address(&self, address: Address) -> bool {
        self.has(point(address.family, address.bits))
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = u16> {
        self.0.iter().flat_map(|&(first, last)| first as u16..=last as u16)
    }

    fn has(&self, point: u128) -> bool {
        let at = self.0.partition_point(|&(_, last)| last < point);
        self.0.get(at).is_some_and(|&(first, _)| first <= point)
    }
}

type Ranges = Vec<(u128, u128)>;

fn default(name: &str) -> Option<&'static str> {
    Some(match name {
        "HOME_NET" | "EXTERNAL_NET" | "AIM_SERVERS" => "any",
        "DNS_SERVERS" | "SMTP_SERVERS" | "HTTP_SERVERS" | "SQL_SERVERS" | "TELNET_SERVERS"
        | "SSH_SERVERS" | "FTP_SERVERS" | "SIP_SERVERS" | "SNMP_SERVERS" => "$HOME_NET",
        "HTTP_PORTS" => HTTP_PORTS,
        "FILE_DATA_PORTS" => "[$HTTP_PORTS,110,143]",
        "SHELLCODE_PORTS" => "!80",
        "ORACLE_PORTS" => "1024:",
        "SSH_PORTS" => "22",
        "FTP_PORTS" => "[21,2100,3535]",
        "SIP_PORTS" => "[5060,5061,5600]",
        "GTP_PORTS" => "[2123,2152,3386]",
        _ => return None,
    })
}

fn point(family: Family, bits: u128) -> u128 {
    if family == Family::V4 { V4.0 | bits >> 96 } else { bits }
}

fn addresses(text: &str) -> Parsed<Ranges> {
    let prefix: Prefix = text.parse().map_err(|cause| format!("{}: {cause}", quote(text)))?;
    let range = vec![(point(prefix.family(), prefix.first()), point(prefix.family(), prefix.last()))];
    Ok(if prefix.family() == Family::V4 { range } else { subtract(range, vec![V4]) })
}

fn ports(text: &str) -> Parsed<Ranges> {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    let port = |text: &str, open| if text.is_empty() { Some(open) } else { text.trim().parse::<u16>().ok() };
    match (port(first, 0), port(last, u16::MAX)) {
        (Some(first), Some(last)) if first <= last && !text.is_empty() => {
            Ok(vec![(first.into(), last.into())])
        }
        _ => Err(format!("{} is not a port or a range of ports", quote(text))),
    }
}

fn merge(mut ranges: Ranges) -> Ranges {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
        overlaps
    });
    ranges
}

fn subtract(ranges: Ranges, holes: Ranges) -> Ranges {
    let (holes, mut rest) = (merge(holes), Vec::new());
    for (first, last) in merge(ranges) {
        let mut next = Some(first);
        let inside = &holes[holes.partition_point(|hole| hole.1 < first)..];
        for hole in inside.iter().take_while(|hole| hole.0 <= last) {
            rest.extend(next.filter(|&next| next < hole.0).map(|next| (next, hole.0 - 1)));
            next = hole.1.checked_add(1);
        }
        rest.extend(next.filter(|&next| next <= last).map(|next| (next, last)));
    }
    rest
}
