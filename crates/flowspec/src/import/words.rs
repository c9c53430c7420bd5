//! From a flow to its packets, and from those to the words of a rule.

use weir_wire::proto;

use crate::bits::{self, FRAGMENT_BITS, Pattern, TCP_BITS};
use crate::region::{Axis, Region};
use crate::route::{ALL, Component, EQUAL, FRAGMENT_NAMES, Flow, GREATER, LESS, NOT, Term};
use crate::set::Set;

/// Returns a flow's packets, and why they may be too many if they are.
pub(super) fn regions(flow: &Flow) -> (Vec<Region>, Option<&'static str>) {
    let family = flow.dst.family();
    let (mut region, mut port, mut doubt) = (Region::all(family), None, None);
    region.narrow(Axis::Dst, &Set::of_prefixes(family, [flow.dst]));
    flow.src.inspect(|&src| region.narrow(Axis::Src, &Set::of_prefixes(family, [src])));
    for (component, terms) in &flow.components {
        match component {
            Component::Proto => region.narrow(Axis::Proto, &numbers(terms)),
            Component::Port => port = Some(numbers(terms)),
            Component::Dport => region.narrow(Axis::Dport, &numbers(terms)),
            Component::Sport => region.narrow(Axis::Sport, &numbers(terms)),
            Component::IcmpType => region.narrow(Axis::IcmpType, &numbers(terms)),
            Component::IcmpCode => region.narrow(Axis::IcmpCode, &numbers(terms)),
            Component::Length => region.narrow(Axis::Length, &numbers(terms)),
            Component::Dscp => region.narrow(Axis::Dscp, &numbers(terms)),
            Component::TcpFlags if terms.iter().any(|term| term.value > TCP_BITS) => {
                doubt = Some("its TCP flags reach into the data offset");
            }
            Component::TcpFlags => region.narrow(Axis::Flags, &bits::flag_set(|flags| holds(terms, flags))),
            Component::Fragment => {
                region.narrow(Axis::Fragment, &Set::of((0..=FRAGMENT_BITS).filter(|&it| holds(terms, it))));
            }
            Component::Label => doubt = Some("no rule can express a flow label"),
        }
        if matches!(component, Component::Port | Component::Dport | Component::Sport) {
            region.narrow(Axis::Proto, &Set::of([proto::TCP, proto::UDP]));
        }
    }
    (region.with_port(port), doubt)
}

/// The matches of the rules that together hold for a region.
pub(super) fn matches(region: &Region) -> Vec<String> {
    let mut text = String::new();
    let mut add = |keyword: &str, items: Vec<String>| text += &format!(" {keyword} {}", items.join(","));
    // Without `dst` a rule would hold in both IP versions.
    for (keyword, set) in [("dst", Some(&region[Axis::Dst])), ("src", region.condition(Axis::Src))] {
        set.inspect(|set| add(keyword, set.prefixes(region.family).map(|it| it.to_string()).collect()));
    }
    for (keyword, set) in [
        ("proto", region.condition(Axis::Proto)),
        ("port", region.port.as_ref()),
        ("sport", region.condition(Axis::Sport)),
        ("dport", region.condition(Axis::Dport)),
        ("icmp-type", region.condition(Axis::IcmpType)),
        ("icmp-code", region.condition(Axis::IcmpCode)),
        ("length", region.condition(Axis::Length)),
        ("dscp", region.condition(Axis::Dscp)),
    ] {
        let span = |&(low, high): &_| if low == high { format!("{low}") } else { format!("{low}-{high}") };
        set.inspect(|set| add(keyword, set.spans().iter().map(span).collect()));
    }
    if let Some(set) = region.condition(Axis::Flags) {
        let pattern = |Pattern { value, mask }| format!("{value:#x}/{mask:#x}");
        add("tcp-flags", bits::flag_patterns(set).into_iter().map(pattern).collect());
    }
    fragments(region).into_iter().map(|fragment| format!("{text}{fragment}")).collect()
}

/// An item that only negates would restrict the others in its list, so it gets a rule of its own.
fn fragments(region: &Region) -> Vec<String> {
    let patterns = bits::cover(FRAGMENT_BITS, |bits| region.wants_fragment(bits));
    if patterns.iter().any(|pattern| pattern.mask == 0) {
        return vec![String::new()];
    }
    let name = |(bit, is_set): (u32, bool)| {
        format!("{}{}", if is_set { "" } else { "!" }, FRAGMENT_NAMES[bit.ilog2() as usize].replace('_', "-"))
    };
    let lists = patterns.chunk_by(|one, next| one.value != 0 && next.value != 0).map(|list| {
        Vec::from_iter(list.iter().map(|pattern| Vec::from_iter(pattern.bits().map(name)).join("+")))
            .join(",")
    });
    lists.map(|list| format!(" fragment {list}")).collect()
}

fn alternatives(terms: &[Term]) -> impl Iterator<Item = &[Term]> {
    terms.chunk_by(|_, next| next.and)
}

fn numbers(terms: &[Term]) -> Set {
    let all = || Set::up_to(u128::MAX);
    let set = |term: &Term| {
        let value = u128::from(term.value);
        let below = value.checked_sub(1).map(|high| (LESS, (0, high)));
        let spans = below.into_iter().chain([(EQUAL, (value, value)), (GREATER, (value + 1, u128::MAX))]);
        Set::new(spans.filter(|(bit, _)| term.operator & bit != 0).map(|(_, span)| span))
    };
    let sets = alternatives(terms).map(|terms| terms.iter().fold(all(), |both, term| both.and(&set(term))));
    sets.fold(Set::new([]), |either, set| either.or(&set))
}

fn holds(terms: &[Term], bits: u32) -> bool {
    let holds = |&Term { operator, value, .. }: &Term| {
        let found = if operator & ALL == 0 { bits & value != 0 } else { bits & value == value };
        found == (operator & NOT == 0)
    };
    alternatives(terms).any(|terms| terms.iter().all(holds))
}
