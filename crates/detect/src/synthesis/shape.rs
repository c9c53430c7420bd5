//! The conditions that a proposed rule can have, with their meaning and their text.

use std::fmt;
use std::ops::RangeInclusive;

use weir_wire::{Address, Headers, Prefix, Transport, fragment, proto, tcp};

use crate::vector::{ESP, GRE, INVALID_FLAGS};

/// A rule without its destination. It has at most one condition of a kind, in the order of their places.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Shape(Vec<Condition>);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Condition {
    /// Any number if `within` is empty.
    Numbers {
        field: Field,
        within: Vec<RangeInclusive<u16>>,
        except: Vec<u16>,
    },
    OddFlags {
        with_urgent: bool,
    },
    /// Holds if any of these bits from [`fragment`] is set.
    Fragment(u8),
    From(Vec<Address>),
    /// The language cannot negate an address, so this becomes an `allow` rule ahead.
    NotFrom(Vec<Address>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Proto,
    Sport,
    Dport,
    IcmpType,
    IcmpCode,
    Length,
}

impl Shape {
    pub(super) fn new(conditions: impl IntoIterator<Item = Condition>) -> Self {
        let mut shape = Self::default();
        conditions.into_iter().for_each(|condition| shape.set(condition));
        shape
    }

    /// Replaces any condition of the same kind.
    pub(super) fn set(&mut self, condition: Condition) {
        match self.0.binary_search_by_key(&condition.place(), Condition::place) {
            Ok(index) => self.0[index] = condition,
            Err(index) => self.0.insert(index, condition),
        }
    }

    pub(super) fn holds(&self, headers: &Headers) -> bool {
        self.0.iter().all(|condition| condition.holds(headers))
    }

    pub(super) fn reads(&self, field: Field) -> bool {
        self.0.iter().any(|own| matches!(own, Condition::Numbers { field: own, .. } if *own == field))
    }

    /// Takes in a shape that differs only in the source ports that it names.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        let (Some(mut ports), Some(more)) = (self.source_ports(), other.source_ports()) else { return false };
        ports.extend(more);
        let (mut own, mut other) = (self.clone(), other.clone());
        own.set(Condition::one_of(Field::Sport, ports.iter().copied()));
        other.set(Condition::one_of(Field::Sport, ports));
        (own == other).then(|| *self = own).is_some()
    }

    /// The lines that it takes in a rules file.
    pub(super) fn lines(&self) -> usize {
        1 + usize::from(matches!(self.0.first(), Some(Condition::NotFrom(_))))
    }

    /// Any `allow` rule, and the `drop` rule.
    pub(super) fn rules(&self, victim: &[Prefix]) -> (Option<String>, String) {
        let rule = |action, conditions: &[Condition]| {
            let words: String = conditions.iter().map(|condition| format!(" {condition}")).collect();
            format!("{action} dst {}{words}", list(victim))
        };
        match &self.0[..] {
            [Condition::NotFrom(_), rest @ ..] => (Some(rule("allow", &self.0)), rule("drop", rest)),
            all => (None, rule("drop", all)),
        }
    }

    fn source_ports(&self) -> Option<Vec<u16>> {
        self.0.iter().find_map(|condition| match condition {
            Condition::Numbers { field: Field::Sport, within, except } if except.is_empty() => {
                within.iter().map(|span| (span.start() == span.end()).then_some(*span.start())).collect()
            }
            _ => None,
        })
    }
}

impl Condition {
    pub(super) fn one_of(field: Field, values: impl IntoIterator<Item = u16>) -> Self {
        let within = sorted(values).into_iter().map(|value| value..=value).collect();
        Self::Numbers { field, within, except: Vec::new() }
    }

    pub(super) fn none_of(field: Field, values: impl IntoIterator<Item = u16>) -> Self {
        Self::Numbers { field, within: Vec::new(), except: sorted(values) }
    }

    pub(super) fn span(field: Field, span: RangeInclusive<u16>, except: &[u16]) -> Self {
        let except = sorted(except.iter().copied().filter(|value| span.contains(value)));
        Self::Numbers { field, within: vec![span], except }
    }

    pub(super) fn holds(&self, headers: &Headers) -> bool {
        match self {
            Self::Numbers { field, within, except } => field.of(headers).is_some_and(|value| {
                (within.is_empty() || within.iter().any(|span| span.contains(&value)))
                    && !except.contains(&value)
            }),
            Self::OddFlags { with_urgent } => {
                let flags = headers.tcp_flags;
                headers.transport == Transport::Tcp
                    && (INVALID_FLAGS.iter().any(|&(value, mask)| flags & mask == value)
                        || (*with_urgent && flags & tcp::URG != 0))
            }
            Self::Fragment(bits) => headers.fragment & bits != 0,
            Self::From(sources) => sources.contains(&headers.source()),
            Self::NotFrom(sources) => !sources.contains(&headers.source()),
        }
    }

    fn place(&self) -> u8 {
        match self {
            Self::From(_) | Self::NotFrom(_) => 0,
            Self::Numbers { field, .. } => 1 + *field as u8,
            Self::OddFlags { .. } => 10,
            Self::Fragment(_) => 11,
        }
    }
}

impl Field {
    pub(super) fn of(self, headers: &Headers) -> Option<u16> {
        let is_icmp = headers.transport == Transport::Icmp;
        match self {
            Self::Proto => Some(headers.proto.into()),
            Self::Sport => headers.has_ports().then_some(headers.sport),
            Self::Dport => headers.has_ports().then_some(headers.dport),
            Self::IcmpType => is_icmp.then_some(headers.icmp_type.into()),
            Self::IcmpCode => is_icmp.then_some(headers.icmp_code.into()),
            Self::Length => Some(headers.length.try_into().unwrap_or(u16::MAX)),
        }
    }

    fn keyword(self) -> &'static str {
        ["proto", "sport", "dport", "icmp-type", "icmp-code", "length"][self as usize]
    }

    fn text(self, value: u16) -> String {
        match (self, u8::try_from(value)) {
            (Self::Proto, Ok(proto::ICMP)) => "icmp".into(),
            (Self::Proto, Ok(proto::TCP)) => "tcp".into(),
            (Self::Proto, Ok(proto::UDP)) => "udp".into(),
            (Self::Proto, Ok(GRE)) => "gre".into(),
            (Self::Proto, Ok(ESP)) => "esp".into(),
            (Self::Proto, Ok(proto::ICMPV6)) => "icmpv6".into(),
            _ => value.to_string(),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbers { field, within, except } => {
                let within = within.iter().map(|span| match (*span.start(), *span.end()) {
                    (first, last) if first == last => field.text(first),
                    (first, u16::MAX) => format!(">={first}"),
                    (0, last) => format!("<{}", last + 1),
                    (first, last) => format!("{first}-{last}"),
                });
                let except = except.iter().map(|&value| format!("!{}", field.text(value)));
                write!(f, "{} {}", field.keyword(), list(within.chain(except)))
            }
            Self::OddFlags { with_urgent } => {
                let urgent = if *with_urgent { ",urg" } else { "" };
                write!(f, "tcp-flags 0x00/0x16,syn+fin,syn+rst,fin+rst{urgent}")
            }
            Self::Fragment(fragment::FIRST) => f.write_str("fragment first-fragment"),
            Self::Fragment(fragment::LATER) => f.write_str("fragment later-fragment"),
            Self::Fragment(_) => f.write_str("fragment any-fragment"),
            Self::From(sources) | Self::NotFrom(sources) => write!(f, "src {}", list(sources)),
        }
    }
}

pub(super) fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn sorted(values: impl IntoIterator<Item = u16>) -> Vec<u16> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    values.dedup();
    values
}
