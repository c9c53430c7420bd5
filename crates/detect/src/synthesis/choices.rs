//! The ways to narrow a vector's rule. Each has a risk: the part of the attack that it is expected to miss
//! later, because the attacker can change what it matches, or the sample only happened to show it.

use std::ops::RangeInclusive;

use weir_wire::{Headers, fragment, proto};

use super::prior::{USUAL_PORTS, USUAL_PROTOCOLS};
use super::shape::{Condition, Field, Shape};
use super::signs::is_odd;
use super::yardstick::Yardstick;
use crate::sample::{distinct, tally};
use crate::vector::{ESP, GRE};
use crate::{Drawn, Vector, Volume};

/// Lengths are cut only at these, but for the last resort of a band around one that the attack keeps to.
const LADDER: [u16; 11] = [64, 100, 128, 200, 256, 384, 512, 768, 1024, 1200, 1400];
const BAND: u16 = 32;
/// A value is the attack's own if it has this share, and this many packets.
const HEAVY: (f64, usize) = (0.04, 5);
const MAX_SERVICES: usize = 16;
const MAX_SPARED: usize = 16;
const MAX_SOURCES: usize = 64;

/// Below zero, a condition is added whenever it loses nothing.
const FREE: f64 = -0.001;
const INHERENT: f64 = 0.0015;
const IMPOSSIBLE: f64 = 0.002;
const BROAD: f64 = 0.005;
/// A rule against all unused ports also hits services that are yet to be set up.
const SWEEPING: f64 = 0.01;
const CHOSEN: f64 = 0.02;
const EXACT: f64 = 0.04;
const LISTED: f64 = 0.1;

const KNOWN_PROTOCOLS: [u8; 6] = [proto::ICMP, proto::TCP, proto::UDP, GRE, ESP, proto::ICMPV6];

pub(super) struct Choice {
    pub(super) condition: Condition,
    pub(super) risk: f64,
    /// Whether it was read off the earlier packets, and must prove itself on the later.
    pub(super) is_fitted: bool,
    /// The part of the assumed traffic that it lets a rule drop, where headers cannot tell.
    pub(super) assumed_part: f64,
    pub(super) reason: &'static str,
}

/// The widest rules for a vector. None can drop "too big" messages or neighbour discovery, and there is none for
/// TCP with valid flags: whatever sets a forged segment apart, its sender can change.
pub(super) fn roots(vector: Vector) -> Vec<Shape> {
    let protocol = |proto: u8| Condition::one_of(Field::Proto, [proto.into()]);
    let shapes = match vector {
        Vector::Tcp | Vector::Syn | Vector::SynAck | Vector::Reset => vec![],
        Vector::OddFlags => vec![vec![protocol(proto::TCP), Condition::OddFlags { with_urgent: true }]],
        Vector::Udp => vec![vec![protocol(proto::UDP)]],
        Vector::Fragment => vec![vec![Condition::Fragment(fragment::FIRST | fragment::LATER)]],
        Vector::Icmp => vec![
            vec![protocol(proto::ICMP), Condition::none_of(Field::IcmpType, [3, 4, 5, 11, 12])],
            vec![protocol(proto::ICMPV6), Condition::one_of(Field::IcmpType, [128, 129])],
        ],
        Vector::IcmpError => vec![
            vec![
                protocol(proto::ICMP),
                Condition::one_of(Field::IcmpType, [3, 4, 5, 11, 12]),
                Condition::none_of(Field::IcmpCode, [4]),
            ],
            vec![protocol(proto::ICMPV6), Condition::one_of(Field::IcmpType, [1, 3, 4])],
        ],
        Vector::Gre => vec![vec![protocol(GRE)]],
        Vector::Esp => vec![vec![protocol(ESP)]],
        Vector::OtherProtocol => vec![vec![Condition::none_of(Field::Proto, KNOWN_PROTOCOLS.map(u16::from))]],
        Vector::Amplified(amplifier) => {
            vec![vec![protocol(proto::UDP), Condition::one_of(Field::Sport, [amplifier.port()])]]
        }
    };
    shapes.into_iter().map(Shape::new).collect()
}

/// For each field the alternatives, of which a rule takes one or none. `early` is the attack's earlier half.
pub(super) fn choices(
    vector: Vector,
    root: &Shape,
    early: &[&Drawn],
    normal: &Yardstick,
) -> Vec<Vec<Choice>> {
    let seen: Vec<_> = normal.seen().filter(|headers| root.holds(headers)).collect();
    let own = |field: Field, risk, reason| -> Vec<_> {
        let values = heavy(early, |headers| field.of(headers));
        let all = (!values.is_empty()).then(|| Condition::one_of(field, values.iter().copied()));
        let singles = values.iter().take(3).filter(|_| values.len() > 1);
        let conditions = all.into_iter().chain(singles.map(|&value| Condition::one_of(field, [value])));
        conditions.map(|condition| Choice::fitted(condition, risk, reason)).collect()
    };
    let piece = |bits, risk, reason| Choice::new(Condition::Fragment(bits), risk, reason);
    let mut fields = match vector {
        Vector::Amplified(amplifier) => {
            let services = Condition::span(Field::Dport, 0..=1023, &[amplifier.port()]);
            let mut ports = own(Field::Dport, CHOSEN, "it names the ports that the attack aims at");
            ports.push(Choice::new(services, IMPOSSIBLE, "no client asks from these low ports"));
            vec![ports, vec![piece(fragment::FIRST, IMPOSSIBLE, "honest replies are rarely fragmented")]]
        }
        Vector::Udp => {
            let mut sports = own(Field::Sport, BROAD, "it names the ports that the attack comes from");
            let mut dports = own(Field::Dport, CHOSEN / 2.0, "it names the ports that the attack aims at");
            sports.extend(unused_ports(Field::Sport, &seen));
            dports.extend(unused_ports(Field::Dport, &seen));
            vec![sports, dports]
        }
        Vector::Fragment => vec![
            own(Field::Proto, FREE, ""),
            vec![
                piece(fragment::LATER, FREE, "later pieces show no ports"),
                piece(fragment::FIRST, FREE, ""),
            ],
        ],
        Vector::Icmp | Vector::IcmpError => vec![own(Field::IcmpType, FREE, "")],
        Vector::OddFlags => vec![vec![Choice::new(Condition::OddFlags { with_urgent: false }, FREE, "")]],
        Vector::OtherProtocol => {
            let used = KNOWN_PROTOCOLS.into_iter().chain(USUAL_PROTOCOLS).chain(seen.iter().map(|h| h.proto));
            let unused = Condition::none_of(Field::Proto, used.map(u16::from));
            let mut protocols = own(Field::Proto, FREE, "");
            protocols.push(Choice::new(unused, IMPOSSIBLE, "it leaves out the protocols that are in use"));
            vec![protocols]
        }
        _ => vec![],
    };
    fields.push(spared(&seen).into_iter().chain(sources(vector, early, normal)).collect());
    fields.push(lengths(early));
    fields
}

/// The values that a good part of the packets have, the commonest first.
pub(super) fn heavy(packets: &[&Drawn], value: impl Fn(&Headers) -> Option<u16>) -> Vec<u16> {
    let least = HEAVY.0 * Volume::of(packets.iter().copied()).packets;
    let loads = tally(packets.iter().filter_map(|drawn| Some((value(&drawn.headers)?, drawn.weight.into()))));
    let count = |own| packets.iter().filter(|drawn| value(&drawn.headers) == Some(own)).count();
    let values = loads.into_iter().take_while(|&(_, load)| load >= least).map(|(value, _)| value);
    values.filter(|&value| count(value) >= HEAVY.1).collect()
}

fn unused_ports(field: Field, seen: &[&Headers]) -> [Choice; 3] {
    let is_new = |h: &&&Headers| !USUAL_PORTS.contains(&h.sport) && !USUAL_PORTS.contains(&h.dport);
    let other = if field == Field::Sport { Field::Dport } else { Field::Sport };
    let pairs = seen.iter().filter(is_new).filter_map(|h| Some(((field.of(h)?, other.of(h)?), 1.0)));
    // A service's port meets several others, and a client's only one.
    let peers = tally(tally(pairs).into_iter().map(|((port, _), _)| (port, 1.0)));
    let services = peers.into_iter().filter(|&(_, peers)| peers >= 3.0).take(MAX_SERVICES);
    let used: Vec<_> = services.map(|(port, _)| port).chain(USUAL_PORTS).collect();
    let reason = "it leaves out the ports that are in use";
    [
        Choice::new(Condition::none_of(field, used.iter().copied()), SWEEPING, reason),
        Choice::new(Condition::span(field, 0..=1023, &used), SWEEPING, reason),
        Choice::new(Condition::span(field, 1024..=u16::MAX, &used), SWEEPING, reason),
    ]
}

fn lengths(early: &[&Drawn]) -> Vec<Choice> {
    let span = |span| Condition::span(Field::Length, span, &[]);
    let mut choices = Vec::new();
    // Of cuts that do equally well, the one that leaves the attack least room wins.
    for (step, (&rising, &falling)) in (0u8..).zip(LADDER.iter().zip(LADDER.iter().rev())) {
        let risk = INHERENT + f64::from(step) * 1e-4;
        choices.push(Choice::new(span(rising..=u16::MAX), risk, "it spares shorter packets"));
        choices.push(Choice::new(span(0..=falling - 1), BROAD + risk, "it spares longer packets"));
    }
    let reason = "it keeps to the attack's lengths";
    let mut lengths: Vec<_> = early.iter().filter_map(|drawn| Field::Length.of(&drawn.headers)).collect();
    lengths.sort_unstable();
    if let [shortest, .., longest] = lengths[lengths.len() / 100..lengths.len() - lengths.len() / 100]
        && let Some(&first) = LADDER.iter().rfind(|&&cut| cut <= shortest)
        && let Some(&beyond) = LADDER.iter().find(|&&cut| cut > longest)
    {
        choices.push(Choice::fitted(span(first..=beyond - 1), 2.0 * BROAD, reason));
    }
    let mut bands = heavy(early, |headers| Some(Field::Length.of(headers)? / BAND));
    if (1..=4).contains(&bands.len()) {
        bands.sort_unstable();
        let band =
            |run: &[u16]| -> RangeInclusive<u16> { run[0] * BAND..=run[run.len() - 1] * BAND + (BAND - 1) };
        let within = bands.chunk_by(|a, b| a + 1 == *b).map(band).collect();
        let condition = Condition::Numbers { field: Field::Length, within, except: Vec::new() };
        choices.push(Choice::fitted(condition, EXACT, reason));
    }
    choices
}

/// Lets the victim's usual servers through, if a few send nearly all that is normal.
fn spared(seen: &[&Headers]) -> Option<Choice> {
    let mut usual = tally(seen.iter().map(|headers| (headers.source(), 1.0)));
    usual.retain(|&(_, packets)| packets >= 2.0);
    usual.truncate(MAX_SPARED);
    let others = seen.len() as f64 - usual.iter().map(|(_, packets)| packets).sum::<f64>();
    let assumed_part = (others + 1.0) / (seen.len() as f64 + 1.0);
    let condition = Condition::NotFrom(usual.into_iter().map(|(source, _)| source).collect());
    let reason = "it lets the sources pass that normally send such packets";
    (assumed_part <= 0.1).then(|| Choice { assumed_part, ..Choice::new(condition, EXACT, reason) })
}

/// Never one that normal traffic has shown, since an attacker could forge it to have it blocked.
fn sources(vector: Vector, early: &[&Drawn], normal: &Yardstick) -> Option<Choice> {
    let odd = early.iter().filter(|drawn| vector == Vector::Udp || is_odd(vector, &drawn.headers));
    if distinct(odd.clone().map(|drawn| drawn.headers.source())) > early.len() / 2 {
        return None;
    }
    let (known, loads) = (normal.sources(), tally(odd.map(|drawn| (drawn.headers.source(), 1.0))));
    let least = (HEAVY.1 as f64).max(early.len() as f64 / (4 * MAX_SOURCES) as f64);
    let heavy = loads.into_iter().take_while(|&(_, packets)| packets >= least).map(|(source, _)| source);
    let sources: Vec<_> = heavy.filter(|own| known.binary_search(own).is_err()).take(MAX_SOURCES).collect();
    let reason = "it names the few sources that send most of it";
    (!sources.is_empty())
        .then(|| Choice { assumed_part: 0.01, ..Choice::fitted(Condition::From(sources), LISTED, reason) })
}

impl Choice {
    pub(super) fn names_sources(&self) -> bool {
        matches!(self.condition, Condition::From(_) | Condition::NotFrom(_))
    }

    fn new(condition: Condition, risk: f64, reason: &'static str) -> Self {
        Self { condition, risk, is_fitted: false, assumed_part: 1.0, reason }
    }

    fn fitted(condition: Condition, risk: f64, reason: &'static str) -> Self {
        Self { is_fitted: true, ..Self::new(condition, risk, reason) }
    }
}
