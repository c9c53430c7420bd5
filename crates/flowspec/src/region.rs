//! Sets of packets, with one set of values on each axis.
//!
//! Every packet counts as having ports, flags, a type and a code. A region that restricts one of those also
//! restricts the protocol and the fragments to where it exists, and subtraction keeps that so.

use std::ops::{Index, IndexMut};

use weir_filter::{Field, Match, Side};
use weir_wire::{Family, fragment, proto};

use crate::bits::{self, TCP_BITS};
use crate::set::Set;

pub(crate) const FAMILIES: [Family; 2] = [Family::V4, Family::V6];
/// Of one rule or route, while others are taken out of it.
const MAX_PIECES: usize = 256;
/// Comparisons of regions, and spans that are made, for one set of rules or routes.
const MAX_STEPS: usize = 20_000_000;

/// In the order of subtraction. `Ttl` is last, so that as little as possible depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Dst,
    Src,
    Proto,
    Fragment,
    Dport,
    Sport,
    IcmpType,
    IcmpCode,
    Flags,
    Length,
    Dscp,
    Ttl,
}
use Axis::*;
const AXES: [Axis; 12] =
    [Dst, Src, Proto, Fragment, Dport, Sport, IcmpType, IcmpCode, Flags, Length, Dscp, Ttl];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub family: Family,
    sets: [Set; AXES.len()],
    /// Only after [`join_ports`]: one of the two ports is among these.
    pub port: Option<Set>,
}

/// The steps that are left.
pub(crate) struct Budget(usize);

impl Axis {
    pub(crate) fn all(self, family: Family) -> Set {
        Set::up_to(match self {
            Dst | Src => u128::MAX,
            Fragment => return Set::of(bits::fragment_states(family)),
            Dport | Sport | Length => 65_535,
            Proto | IcmpType | IcmpCode | Ttl => 255,
            Flags => TCP_BITS.into(),
            Dscp => 63,
        })
    }
}

impl Region {
    pub(crate) fn all(family: Family) -> Self {
        Self { family, sets: AXES.map(|axis| axis.all(family)), port: None }
    }

    /// The packets of a rule that go to `scope`.
    pub(crate) fn of_match(matches: &Match, family: Family, scope: &Set) -> Vec<Self> {
        let mut region = Self::all(family);
        region[Dst] = scope.clone();
        for (axis, side) in [(Dst, Side::Destination), (Src, Side::Source)] {
            if let Some(prefixes) = matches.prefixes(side) {
                region.narrow(axis, &Set::of_prefixes(family, prefixes));
            }
        }
        let set = |field| {
            Some(Set::new(matches.ranges(field)?.map(|it| ((*it.start()).into(), (*it.end()).into()))))
        };
        for (axis, field) in [
            (Proto, Field::Proto),
            (Dport, Field::Dport),
            (Sport, Field::Sport),
            (IcmpType, Field::IcmpType),
            (IcmpCode, Field::IcmpCode),
            (Length, Field::Length),
            (Dscp, Field::Dscp),
            (Ttl, Field::Ttl),
        ] {
            set(field).inspect(|set| region.narrow(axis, set));
        }
        if let Some(patterns) = matches.tcp_flags().map(Vec::from_iter) {
            let holds = |flags| patterns.iter().any(|(value, mask)| flags & mask == *value);
            region.narrow(Flags, &bits::flag_set(holds));
        }
        let states = bits::fragment_states(family).filter(|&bits| matches.allows_fragment(bits));
        region.narrow(Fragment, &Set::of(states));
        region.with_port(set(Field::Port))
    }

    /// Adds a condition, with what it implies.
    pub(crate) fn narrow(&mut self, axis: Axis, set: &Set) {
        self[axis] = self[axis].and(set);
        let protocols: &[u8] = match axis {
            Dport | Sport => &[proto::TCP, proto::UDP, proto::SCTP],
            IcmpType | IcmpCode if self.family == Family::V4 => &[proto::ICMP],
            IcmpType | IcmpCode => &[proto::ICMPV6],
            Flags => &[proto::TCP],
            _ => return,
        };
        self.narrow(Proto, &Set::of(protocols.iter().copied()));
        self.narrow(Fragment, &Set::of((0..16u8).filter(|bits| bits & fragment::LATER == 0)));
    }

    /// Adds any condition on either port. No region that it returns is empty.
    pub(crate) fn with_port(self, port: Option<Set>) -> Vec<Self> {
        let mut regions = vec![self.clone()];
        if let Some(port) = port {
            regions[0].narrow(Dport, &port);
            regions.push(self);
            regions[1].narrow(Dport, &Dport.all(Family::V4).without(&port));
            regions[1].narrow(Sport, &port);
        }
        regions.retain(|region| !region.is_empty());
        regions
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sets.iter().any(Set::is_empty)
    }

    /// The values on an axis, unless they are all.
    pub(crate) fn condition(&self, axis: Axis) -> Option<&Set> {
        Some(&self[axis]).filter(|set| **set != axis.all(self.family))
    }

    pub(crate) fn reads_ports(&self) -> bool {
        self.port.is_some() || self.condition(Dport).or(self.condition(Sport)).is_some()
    }

    /// Whether a packet with these fragment bits is wanted. `None` if no packet has them, or another condition
    /// keeps it out anyway.
    pub(crate) fn wants_fragment(&self, bits: u32) -> Option<bool> {
        let bits = bits::fragment_states(self.family).find(|&state| u32::from(state) == bits)?;
        let reads_transport = || {
            self.reads_ports() || [IcmpType, IcmpCode, Flags].iter().any(|&it| self.condition(it).is_some())
        };
        (bits & fragment::LATER == 0 || !reads_transport()).then(|| self[Fragment].contains(bits))
    }

    pub(crate) fn spans(&self) -> usize {
        self.sets.iter().map(|set| set.spans().len()).sum()
    }

    fn meets(&self, other: &Self) -> bool {
        self.family == other.family && AXES.iter().all(|&axis| self[axis].meets(&other[axis]))
    }

    fn without(mut self, other: &Self) -> Vec<Self> {
        let mut pieces = Vec::new();
        for axis in AXES {
            let outside = self[axis].without(&other[axis]);
            if !outside.is_empty() {
                let mut piece = self.clone();
                piece[axis] = outside;
                pieces.push(piece);
                self[axis] = self[axis].and(&other[axis]);
            }
        }
        pieces
    }

    fn joined(&self, other_half: &Self) -> Option<Self> {
        if self.port.is_some() || [Dst, Src, Proto].iter().any(|&axis| self[axis] != other_half[axis]) {
            return None;
        }
        let mut whole = self.clone();
        whole[Dport] = Dport.all(self.family);
        let halves = whole.clone().with_port(Some(self[Dport].clone()));
        whole.port = Some(self[Dport].clone());
        (halves.get(1) == Some(other_half)).then_some(whole)
    }

    /// Takes in a region that differs on one axis only.
    fn absorb(&mut self, other: &Self) -> bool {
        let mut differing = AXES.into_iter().filter(|&axis| self[axis] != other[axis]);
        let (true, Some(axis), None) = (self.family == other.family, differing.next(), differing.next())
        else {
            return false;
        };
        self[axis] = self[axis].or(&other[axis]);
        true
    }
}

/// Takes `hole` out of disjoint pieces, and says whether that changed them.
pub(crate) fn subtract(pieces: &mut Vec<Region>, hole: &Region, budget: &mut Budget) -> Result<bool, String> {
    budget.spend(1 + pieces.len() * (1 + hole.spans() / 64))?;
    let cut = Vec::from_iter(pieces.extract_if(.., |piece| piece.meets(hole)));
    let has_changed = !cut.is_empty();
    for piece in cut.into_iter().flat_map(|piece| piece.without(hole)) {
        budget.spend(piece.spans() + pieces.len())?;
        if !pieces.iter_mut().any(|other| other.absorb(&piece)) {
            pieces.push(piece);
        }
        if pieces.len() > MAX_PIECES {
            return Err(format!("what comes before it cuts it into more than {MAX_PIECES} pieces"));
        }
    }
    Ok(has_changed)
}

/// Undoes [`Region::with_port`] where both halves are left, so that a limit keeps one bucket.
pub(crate) fn join_ports(pieces: Vec<Region>) -> Vec<Region> {
    let mut joined: Vec<Region> = Vec::new();
    for piece in pieces {
        match joined.iter_mut().find_map(|half| Some((half.joined(&piece)?, half))) {
            Some((whole, half)) => *half = whole,
            None => joined.push(piece),
        }
    }
    joined
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self(MAX_STEPS)
    }

    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.saturating_sub(steps);
        if self.0 == 0 { Err(format!("the limit of {MAX_STEPS} steps of work is reached")) } else { Ok(()) }
    }
}

impl Index<Axis> for Region {
    type Output = Set;

    fn index(&self, axis: Axis) -> &Set {
        &self.sets[axis as usize]
    }
}

impl IndexMut<Axis> for Region {
    fn index_mut(&mut self, axis: Axis) -> &mut Set {
        &mut self.sets[axis as usize]
    }
}
