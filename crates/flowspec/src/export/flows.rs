//! Says in FlowSpec's components what can be said of a region.

use std::collections::{BTreeMap, BTreeSet};

use weir_wire::fragment::{FIRST, LAST, LATER};
use weir_wire::{Prefix, proto};

use crate::bits::{self, FRAGMENT_BITS, Pattern};
use crate::region::{self, Axis, Budget, Region};
use crate::route::{ALL, Component, EQUAL, Flow, GREATER, LESS, NOT, Term};
use crate::set::Set;

/// The most that a length of one byte can state.
const MAX_NLRI_BYTES: usize = 239;
/// What a router takes for the protocol of a packet with an agent's header.
const AGENT: u8 = 253;

/// Returns the flows, and why they leave packets out if they do.
pub(super) fn spell(
    pieces: Vec<Region>,
    most: usize,
    budget: &mut Budget,
) -> Result<(Vec<Flow>, BTreeSet<&'static str>), String> {
    let (mut flows, mut gaps) = (Vec::new(), BTreeSet::new());
    let pieces = pieces.into_iter().filter_map(|piece| visible_part(piece, &mut gaps)).collect();
    for piece in region::join_ports(pieces) {
        budget.spend(piece.condition(Axis::Flags).map_or(1, |_| bits::TCP_BITS as usize))?;
        let (family, components) = (piece.family, components(&piece));
        for dst in piece[Axis::Dst].prefixes(family) {
            for src in piece[Axis::Src].prefixes(family) {
                let src = Some(src).filter(|src| src.length() > 0);
                let flow = Flow { dst, src, components: components.clone() };
                if flow.bytes() > MAX_NLRI_BYTES {
                    return Err(format!(
                        "a route would take {} bytes, of at most {MAX_NLRI_BYTES}",
                        flow.bytes()
                    ));
                }
                if flows.len() == most {
                    return Err(format!("it needs more than {most} routes"));
                }
                budget.spend(flow.bytes())?;
                flows.push(flow);
            }
        }
    }
    Ok((flows, gaps))
}

/// A router has one bucket for each route. Returns a remark if that makes more buckets than the gate has.
pub(super) fn shared_bucket(flows: &[Flow], per_destination: bool) -> Result<Option<String>, &'static str> {
    if per_destination && flows.iter().any(|flow| flow.dst != Prefix::host(flow.dst.address())) {
        return Err("FlowSpec has no limit for each destination of a prefix");
    }
    let buckets = BTreeSet::from_iter(flows.iter().map(|flow| per_destination.then_some(flow.dst)));
    let remark = || format!("exported loosely: each of its {} routes has the whole rate", flows.len());
    Ok((flows.len() > buckets.len()).then(remark))
}

/// Without the packets that a router cannot tell from others.
fn visible_part(mut piece: Region, gaps: &mut BTreeSet<&'static str>) -> Option<Region> {
    if piece.condition(Axis::Ttl).is_some() {
        gaps.insert("FlowSpec cannot match `ttl`");
        return None;
    }
    if piece.condition(Axis::Dst).is_none() {
        gaps.insert("a route needs a destination: give `dst` or --prefix");
        return None;
    }
    for (protocol, is_hidden, gap) in [
        (proto::SCTP, piece.reads_ports(), "FlowSpec has no ports in SCTP"),
        (
            AGENT,
            piece.condition(Axis::Proto).is_some(),
            "a router cannot see behind an agent's header, protocol 253",
        ),
    ] {
        if is_hidden && piece[Axis::Proto].contains(protocol) {
            piece[Axis::Proto] = piece[Axis::Proto].without(&Set::of([protocol]));
            gaps.insert(gap);
        }
    }
    Some(piece).filter(|piece| !piece.is_empty())
}

fn components(piece: &Region) -> BTreeMap<Component, Vec<Term>> {
    let mut all = BTreeMap::new();
    for (component, axis) in [
        (Component::Proto, Axis::Proto),
        (Component::Dport, Axis::Dport),
        (Component::Sport, Axis::Sport),
        (Component::IcmpType, Axis::IcmpType),
        (Component::IcmpCode, Axis::IcmpCode),
        (Component::Length, Axis::Length),
        (Component::Dscp, Axis::Dscp),
    ] {
        all.extend(piece.condition(axis).map(|set| (component, numbers(set))));
    }
    all.extend(piece.port.as_ref().map(|set| (Component::Port, numbers(set))));
    all.extend(piece.condition(Axis::Flags).map(|set| (Component::TcpFlags, flags(set))));
    all.insert(Component::Fragment, fragments(piece));
    all.retain(|_, terms| !terms.is_empty());
    all
}

fn numbers(set: &Set) -> Vec<Term> {
    let term = |and, operator, value| Term { and, operator, value: value as u32 };
    let terms = set.spans().iter().flat_map(|&(low, high)| match low == high {
        true => vec![term(false, EQUAL, low)],
        false => vec![term(false, GREATER | EQUAL, low), term(true, LESS | EQUAL, high)],
    });
    terms.collect()
}

fn flags(set: &Set) -> Vec<Term> {
    let alternative = |Pattern { value, mask }| [(ALL, value), (NOT, mask & !value)];
    alternatives(bits::flag_patterns(set).into_iter().map(alternative))
}

/// The terms also hold for a router that takes "is a fragment" to include the first.
fn fragments(piece: &Region) -> Vec<Term> {
    let wanted = |bits: u32| match bits as u8 & (FIRST | LATER | LAST) == FIRST | LATER {
        true => piece.wants_fragment(bits & !u32::from(LATER)),
        false => piece.wants_fragment(bits),
    };
    let alternative =
        |pattern: Pattern| pattern.bits().map(|(bit, is_set)| (if is_set { ALL } else { NOT }, bit));
    alternatives(bits::cover(FRAGMENT_BITS, wanted).into_iter().map(alternative))
}

fn alternatives(all: impl Iterator<Item = impl IntoIterator<Item = (u8, u32)>>) -> Vec<Term> {
    let terms = all.flat_map(|terms| terms.into_iter().filter(|&(_, value)| value != 0).enumerate());
    terms.map(|(index, (operator, value))| Term { and: index > 0, operator, value }).collect()
}
