//! Which sources' paths cross which exchanges.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::graph::Node;
use crate::{Exchanges, Graph, Router, Sources};

/// Follows one set of sources to one victim after another.
#[derive(Clone)]
pub struct Survey<'a> {
    router: Router<'a>,
    sources: Vec<(Option<Node>, f64)>,
    unmapped_weight: f64,
    /// For each node, in rising order.
    memberships: Vec<Vec<usize>>,
    /// Which exchanges the current path has met.
    is_present: Vec<bool>,
}

pub struct Crossings {
    /// The exchanges of a path, in its order, and the share of the routed weight that takes it.
    pub(crate) paths: Vec<(Vec<usize>, f64)>,
    pub(crate) exchanges: usize,
    pub counts: Counts,
}

/// Of the sources outside the victim.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub routed_sources: usize,
    pub routed_weight: f64,
    pub unrouted_sources: usize,
    pub unrouted_weight: f64,
    /// Of addresses in no prefix.
    pub unmapped_weight: f64,
}

impl<'a> Survey<'a> {
    pub fn new(graph: &'a Graph, exchanges: &Exchanges, sources: &Sources) -> Self {
        let unmapped_weight = sources.unmapped;
        let sources = Vec::from_iter(sources.weights.iter().map(|&(asn, weight)| (graph.node(asn), weight)));
        let mut memberships = vec![Vec::new(); graph.len()];
        for (index, exchange) in exchanges.all.iter().enumerate() {
            let nodes = exchange.members.iter().filter_map(|&asn| graph.node(asn));
            nodes.for_each(|node| memberships[node].push(index));
        }
        let router = Router::new(graph, sources.iter().filter_map(|source| source.0));
        Self { router, sources, unmapped_weight, memberships, is_present: vec![false; exchanges.all.len()] }
    }

    pub fn towards(&mut self, victim: Node) -> Crossings {
        self.router.aim_at(victim);
        // Most paths share their last hops.
        let mut shared: Vec<Option<Box<[usize]>>> = vec![None; self.memberships.len()];
        let mut counts = Counts { unmapped_weight: self.unmapped_weight, ..Counts::default() };
        let mut paths = BTreeMap::<_, f64>::new();
        for &(source, weight) in self.sources.iter().filter(|source| source.0 != Some(victim)) {
            let Some(hops) = source.and_then(|source| self.router.hops(source)) else {
                counts.unrouted_sources += 1;
                counts.unrouted_weight += weight;
                continue;
            };
            counts.routed_sources += 1;
            counts.routed_weight += weight;
            let mut path = Vec::new();
            for (from, to) in hops {
                let others = &self.memberships[to];
                let both = shared[from].get_or_insert_with(|| {
                    self.memberships[from]
                        .iter()
                        .copied()
                        .filter(|it| others.binary_search(it).is_ok())
                        .collect()
                });
                path.extend(both.iter().filter(|&&it| !std::mem::replace(&mut self.is_present[it], true)));
            }
            path.iter().for_each(|&it: &usize| self.is_present[it] = false);
            *paths.entry(path).or_default() += weight;
        }
        let paths = paths.into_iter().map(|(path, weight)| (path, weight / counts.routed_weight)).collect();
        Crossings { paths, exchanges: self.is_present.len(), counts }
    }
}

impl Crossings {
    /// The share of the routed weight that crosses any of these.
    pub fn coverage(&self, chosen: &[usize]) -> f64 {
        let places = self.places(chosen);
        let (mut covered, mut all) = (0.0, 0.0);
        for (path, share) in &self.paths {
            all += share;
            covered += if path.iter().any(|&it| places[it].is_some()) { *share } else { 0.0 };
        }
        if all > 0.0 { covered / all } else { 0.0 }
    }

    /// For each of these, the share that meets it before the others.
    pub fn loads(&self, chosen: &[usize]) -> Vec<f64> {
        let places = self.places(chosen);
        self.divide(chosen.len(), |path| path.iter().find_map(|&it| places[it]))
    }

    /// For each of these, what it adds to those before it.
    pub fn gains(&self, chosen: &[usize]) -> Vec<f64> {
        let places = self.places(chosen);
        self.divide(chosen.len(), |path| path.iter().filter_map(|&it| places[it]).min())
    }

    /// For every exchange, what it would add to these.
    pub(crate) fn prospects(&self, chosen: &[usize]) -> Vec<f64> {
        let (places, mut gains) = (self.places(chosen), vec![0.0; self.exchanges]);
        for (path, share) in self.missed_by(&places) {
            path.iter().for_each(|&it| gains[it] += share);
        }
        gains
    }

    pub(crate) fn missed_by(&self, places: &[Option<usize>]) -> impl Iterator<Item = &(Vec<usize>, f64)> {
        self.paths.iter().filter(|(path, _)| path.iter().all(|&it| places[it].is_none()))
    }

    /// For every exchange, where it stands among these.
    pub(crate) fn places(&self, chosen: &[usize]) -> Vec<Option<usize>> {
        let mut places = vec![None; self.exchanges];
        chosen.iter().enumerate().rev().for_each(|(place, &it)| places[it] = Some(place));
        places
    }

    fn divide(&self, count: usize, taker: impl Fn(&[usize]) -> Option<usize>) -> Vec<f64> {
        let mut shares = vec![0.0; count];
        for (path, share) in &self.paths {
            taker(path).into_iter().for_each(|place| shares[place] += share);
        }
        shares
    }
}
