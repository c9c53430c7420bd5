//! A FlowSpec route as it is on the wire, its precedence, and BIRD's way of writing it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use weir_wire::{Family, Prefix};

/// The bits of [`Term::operator`] for numbers.
pub const EQUAL: u8 = 1;
pub const GREATER: u8 = 2;
pub const LESS: u8 = 4;
/// The bits of [`Term::operator`] for flags and fragments. Without `ALL`, any of the value's bits will do.
pub const ALL: u8 = 1;
pub const NOT: u8 = 2;

/// The upper halves of extended communities. The lower half is a rate as a float, and zero discards.
pub(crate) const BYTE_RATE: u32 = 0x8006_0000;
pub(crate) const PACKET_RATE: u32 = 0x800c_0000;

/// By the value of the operator.
pub(crate) const COMPARISONS: [&str; 8] = ["false", "=", ">", ">=", "<", "<=", "!=", "true"];
/// From the lowest bit.
pub(crate) const FRAGMENT_NAMES: [&str; 4] =
    ["dont_fragment", "is_fragment", "first_fragment", "last_fragment"];

/// Sorts by precedence: the first that matches a packet applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    pub dst: Prefix,
    pub src: Option<Prefix>,
    pub components: BTreeMap<Component, Vec<Term>>,
}

/// In the order of their type numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Proto,
    Port,
    Dport,
    Sport,
    IcmpType,
    IcmpCode,
    TcpFlags,
    Length,
    Dscp,
    Fragment,
    Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// Whether it is joined to the term before it by "and", which binds tighter than "or".
    pub and: bool,
    pub operator: u8,
    pub value: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Discard,
    BytesPerSecond(f32),
    PacketsPerSecond(f32),
}

impl Component {
    pub(crate) const ALL: [Self; 11] = {
        use Component::*;
        [Proto, Port, Dport, Sport, IcmpType, IcmpCode, TcpFlags, Length, Dscp, Fragment, Label]
    };

    pub(crate) fn keyword(self, family: Family) -> &'static str {
        match self {
            Self::Proto if family == Family::V4 => "proto",
            Self::Proto => "next header",
            Self::Port => "port",
            Self::Dport => "dport",
            Self::Sport => "sport",
            Self::IcmpType => "icmp type",
            Self::IcmpCode => "icmp code",
            Self::TcpFlags => "tcp flags",
            Self::Length => "length",
            Self::Dscp => "dscp",
            Self::Fragment => "fragment",
            Self::Label => "label",
        }
    }
}

impl Flow {
    /// The length of the NLRI, without the field that states it.
    pub(crate) fn bytes(&self) -> usize {
        let head = if self.dst.family() == Family::V4 { 2 } else { 3 };
        let prefixes =
            self.src.iter().chain([&self.dst]).map(|it| head + usize::from(it.length().div_ceil(8)));
        prefixes.chain(self.components.values().map(|terms| 1 + encode(terms).len())).sum()
    }
}

/// RFC 8955, section 5.1.
impl Ord for Flow {
    fn cmp(&self, other: &Self) -> Ordering {
        // By its end, a prefix comes after those below it and those within it.
        let rank = |prefix: Prefix| (prefix.family(), prefix.last(), u8::MAX - prefix.length());
        let addresses = |flow: &Self| (rank(flow.dst), flow.src.is_none(), flow.src.map(rank));
        // The mark on its last term keeps one encoding from being the start of another.
        let bytes = |flow: &Self, component| {
            let terms = flow.components.get(&component);
            (terms.is_none(), terms.map(|terms| encode(terms)))
        };
        addresses(self).cmp(&addresses(other)).then_with(|| {
            Component::ALL.map(|it| bytes(self, it)).cmp(&Component::ALL.map(|it| bytes(other, it)))
        })
    }
}

impl PartialOrd for Flow {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let family = self.dst.family();
        write!(f, "flow{} {{ dst {};", version(family), self.dst)?;
        self.src.iter().try_for_each(|src| write!(f, " src {src};"))?;
        for (&component, terms) in &self.components {
            write!(f, " {}", component.keyword(family))?;
            for (index, &Term { and, operator, value }) in terms.iter().enumerate() {
                f.write_str(match (index, and) {
                    (0, _) => " ",
                    (_, true) => " && ",
                    (_, false) => " || ",
                })?;
                let not = |is_negated| if is_negated { "!" } else { "" };
                match component {
                    Component::Fragment if value.is_power_of_two() && value < 16 => {
                        write!(f, "{}{}", not(operator & NOT != 0), FRAGMENT_NAMES[value.ilog2() as usize])?;
                    }
                    Component::Fragment | Component::TcpFlags => {
                        let set = if operator & ALL == 0 { 0 } else { value };
                        write!(f, "{}{set:#x}/{value:#x}", not(operator != ALL && operator != NOT))?;
                    }
                    _ => write!(f, "{} {value}", COMPARISONS[usize::from(operator & 7)])?,
                }
            }
            f.write_str(";")?;
        }
        f.write_str(" }")
    }
}

/// As an extended community.
impl fmt::Display for Treatment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (kind, rate) = match *self {
            Self::Discard => (BYTE_RATE, 0.0),
            Self::BytesPerSecond(rate) => (BYTE_RATE, rate),
            Self::PacketsPerSecond(rate) => (PACKET_RATE, rate),
        };
        write!(f, "(generic, {kind:#x}, {:#x})", rate.to_bits())
    }
}

pub(crate) fn version(family: Family) -> u8 {
    if family == Family::V4 { 4 } else { 6 }
}

/// With each value in the fewest bytes.
fn encode(terms: &[Term]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (index, term) in terms.iter().enumerate() {
        let size = u8::from(term.value > 0xff) + u8::from(term.value > 0xffff);
        let is_last = index + 1 == terms.len();
        bytes.push(u8::from(is_last) << 7 | u8::from(term.and) << 6 | size << 4 | term.operator);
        bytes.extend(&term.value.to_be_bytes()[4 - (1 << size)..]);
    }
    bytes
}
