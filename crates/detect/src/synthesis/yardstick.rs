//! The traffic that a rule must spare, from all that is known of it.

use serde::Serialize;
use weir_wire::{Address, Headers, fragment};

use super::shape::Shape;
use super::{Evidence, prior};
use crate::sample::tally;
use crate::{Drawn, Volume};

/// With fewer packets, a sample of normal traffic gives no estimate and counts only in part.
const TELLING: f64 = 50.0;
/// With this many to the victim, other hosts' traffic no longer stands in for it.
const AMPLE: f64 = 500.0;
/// A sample shows only what happened to come while it was taken, so the prior never counts for less.
const LEAST_PRIOR: f64 = 0.25;
/// Fragments are about three times as long as the mean packet. At full weight, their bytes would use up the
/// budget long before their number does.
const FRAGMENT_BYTES: f64 = 1.0 / 3.0;

/// What an estimate of the effect on normal traffic rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// A sample of the victim's own normal traffic.
    Victim,
    /// One of traffic to other addresses.
    Neighbours,
    /// A built-in model of what hosts receive, which knows none of the victim's services.
    Assumed,
}

pub(super) struct Yardstick {
    pub(super) items: Vec<Item>,
    pub(super) basis: Basis,
    /// The victim's normal packets a second, or zero if that is not known.
    pub(super) pps: f64,
}

pub(super) struct Item {
    pub(super) headers: Headers,
    /// What dropping it takes from the budget. These overlap, and so add up to more than one.
    pub(super) cost: Volume,
    /// Its share of the basis.
    share: Volume,
    pub(super) is_assumed: bool,
}

impl Yardstick {
    /// `bystanders` are the packets amid the attack that are not of it, and `talks` those of them that are
    /// of a flooded vector.
    pub(super) fn new(evidence: &Evidence, targets: &[u16], bystanders: Volume, talks: &[Drawn]) -> Self {
        let sample = evidence.normal.iter().flat_map(|normal| &normal.sample);
        let counted = sample.filter(|drawn| !evidence.is_allowed(drawn));
        let (own, others): (Vec<Drawn>, Vec<Drawn>) =
            counted.partition(|drawn| evidence.is_for_victim(drawn));
        let (own_count, other_count) = (own.len() as f64, others.len() as f64);
        let basis = match (own_count >= TELLING, other_count >= TELLING) {
            (true, _) => Basis::Victim,
            (false, true) => Basis::Neighbours,
            (false, false) => Basis::Assumed,
        };
        let pps =
            evidence.normal.as_ref().map_or(0.0, |n| n.pps_for_each_weight() * Volume::of(&own).packets);
        let mut yardstick = Self { items: Vec::new(), basis, pps };
        let lack = (1.0 - own_count / AMPLE).max(0.0);
        yardstick.add(&own, (own_count / TELLING).min(1.0), Some(Basis::Victim));
        yardstick.add(&others, lack / 2.0 * (other_count / TELLING).min(1.0), Some(Basis::Neighbours));
        yardstick.add(&prior::ordinary(targets), lack.max(LEAST_PRIOR), Some(Basis::Assumed));
        yardstick.add(talks, Volume::of(talks).share_of(bystanders).packets, None);
        yardstick
    }

    /// The share of normal traffic that the shapes drop.
    pub(super) fn estimate<'a>(&self, shapes: impl Iterator<Item = &'a Shape> + Clone) -> Volume {
        let counted = self.items.iter().filter(|item| item.share.packets > 0.0);
        counted.filter(|item| shapes.clone().any(|s| s.holds(&item.headers))).map(|item| item.share).sum()
    }

    /// Makes what the shape drops free for later ones, and returns its cost.
    pub(super) fn spend(&mut self, shape: &Shape) -> Volume {
        self.write_off_datagrams(shape);
        let dropped = self.items.iter_mut().filter(|item| shape.holds(&item.headers));
        dropped.map(|item| std::mem::take(&mut item.cost)).sum()
    }

    /// Packets that were really seen.
    pub(super) fn seen(&self) -> impl Iterator<Item = &Headers> + Clone {
        self.items.iter().filter(|item| !item.is_assumed).map(|item| &item.headers)
    }

    pub(super) fn sources(&self) -> Vec<Address> {
        let mut sources: Vec<_> = self.seen().map(Headers::source).collect();
        sources.sort_unstable();
        sources
    }

    /// A datagram is lost with any of its pieces, so the bytes of the others are not charged again. They still
    /// count as packets, which keeps the share that the filter drops within the budget. A sample seldom holds
    /// all pieces of a datagram, so this goes by the part of the first, or later, pieces that the shape drops.
    fn write_off_datagrams(&mut self, shape: &Shape) {
        let kind =
            |item: &Item| (item.is_assumed, item.headers.proto, item.headers.fragment & fragment::FIRST != 0);
        let pieces = self.items.iter().filter(|item| is_piece(&item.headers));
        let load = |item: &Item| (kind(item), item.cost.packets);
        let all = tally(pieces.clone().map(load));
        let dropped = tally(pieces.filter(|item| shape.holds(&item.headers)).map(load));
        for item in
            self.items.iter_mut().filter(|item| is_piece(&item.headers) && !shape.holds(&item.headers))
        {
            let (is_assumed, proto, is_first) = kind(item);
            let others = |loads: &[(_, f64)]| {
                loads
                    .iter()
                    .find(|(kind, _)| *kind == (is_assumed, proto, !is_first))
                    .map_or(0.0, |own| own.1)
            };
            item.cost.bytes *= (1.0 - others(&dropped) / others(&all).max(f64::MIN_POSITIVE)).max(0.0);
        }
    }

    fn add(&mut self, packets: &[Drawn], weight: f64, basis: Option<Basis>) {
        let (total, is_basis) = (Volume::of(packets), basis == Some(self.basis));
        self.items.extend(packets.iter().filter(|_| weight > 0.0).map(|drawn| {
            let share = drawn.volume().share_of(total);
            let part = if is_piece(&drawn.headers) { FRAGMENT_BYTES } else { 1.0 };
            Item {
                headers: drawn.headers,
                cost: Volume { bytes: share.bytes * part, ..share } * weight,
                share: if is_basis { share } else { Volume::default() },
                is_assumed: basis == Some(Basis::Assumed),
            }
        }));
    }
}

fn is_piece(headers: &Headers) -> bool {
    headers.fragment & (fragment::FIRST | fragment::LATER) != 0
}
