//! A router that applies FlowSpec one term and one packet at a time.

use std::cmp::Ordering;

use weir_flowspec::route::{Component, Flow, Term, Treatment};
use weir_wire::{Family, Headers, Prefix, Transport};

/// As [`crate::filtered`]. A route without a treatment accepts.
pub(crate) fn routed(routes: &[(Flow, Option<Treatment>)], packet: &Headers) -> Option<u64> {
    let matching = routes.iter().filter(|(flow, _)| matches(flow, packet));
    Some(match matching.min_by(|a, b| precedence(&a.0, &b.0))?.1? {
        Treatment::Discard => 0,
        Treatment::BytesPerSecond(rate) => rate as u64 * 8,
        Treatment::PacketsPerSecond(rate) => rate as u64,
    })
}

fn matches(flow: &Flow, packet: &Headers) -> bool {
    let seen = if packet.shimmed { 253 } else { packet.proto };
    let has_header = packet.transport != Transport::None;
    let has_ports = has_header && [6, 17].contains(&seen);
    let is_icmp = has_header && seen == if packet.family == Family::V4 { 1 } else { 58 };
    let component = |(component, terms): (&Component, &Vec<Term>)| {
        let number = |own: u32| {
            evaluate(terms, |Term { operator, value, .. }| {
                (operator & 4 != 0 && own < value)
                    || (operator & 2 != 0 && own > value)
                    || (operator & 1 != 0 && own == value)
            })
        };
        let bits = |own: u32| {
            evaluate(terms, |Term { operator, value, .. }| {
                (operator & 2 != 0) ^ if operator & 1 != 0 { own & value == value } else { own & value != 0 }
            })
        };
        match component {
            Component::Proto => number(seen.into()),
            Component::Port => has_ports && (number(packet.sport.into()) || number(packet.dport.into())),
            Component::Dport => has_ports && number(packet.dport.into()),
            Component::Sport => has_ports && number(packet.sport.into()),
            Component::IcmpType => is_icmp && number(packet.icmp_type.into()),
            Component::IcmpCode => is_icmp && number(packet.icmp_code.into()),
            Component::TcpFlags => has_header && seen == 6 && bits(packet.tcp_flags.into()),
            Component::Length => number(packet.length),
            Component::Dscp => number(packet.dscp().into()),
            Component::Fragment => bits(packet.fragment.into()),
            Component::Label => number(0),
        }
    };
    flow.dst.contains(packet.destination())
        && flow.src.is_none_or(|src| src.contains(packet.source()))
        && flow.components.iter().all(component)
}

fn evaluate(terms: &[Term], holds: impl Fn(Term) -> bool) -> bool {
    let (mut earlier, mut current) = (false, false);
    for &term in terms {
        if term.and {
            current &= holds(term);
        } else {
            (earlier, current) = (earlier || current, holds(term));
        }
    }
    earlier || current
}

/// Of two flows that match one packet, so that their prefixes overlap.
fn precedence(a: &Flow, b: &Flow) -> Ordering {
    let length = |prefix: Option<Prefix>| prefix.map(|prefix| prefix.length());
    let order = (b.dst.length(), length(b.src)).cmp(&(a.dst.length(), length(a.src)));
    let pairs = a.components.iter().zip(&b.components);
    let order = pairs.fold(order, |order, (a, b)| order.then(a.0.cmp(b.0)).then(bytes(a.1).cmp(&bytes(b.1))));
    order.then(b.components.len().cmp(&a.components.len()))
}

fn bytes(terms: &[Term]) -> Vec<u8> {
    let term = |(index, term): (usize, &Term)| {
        let head =
            term.operator + if term.and { 0x40 } else { 0 } + if index == terms.len() - 1 { 0x80 } else { 0 };
        match (term.value as u16).to_be_bytes() {
            [0, low] => vec![head, low],
            [high, low] => vec![head + 0x10, high, low],
        }
    };
    terms.iter().enumerate().flat_map(term).collect()
}
