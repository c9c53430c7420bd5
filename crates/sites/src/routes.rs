//! The routes to one AS under the usual policies of BGP.

use crate::Graph;
use crate::graph::Node;

/// Finds the routes of some sources, to one victim after another.
#[derive(Clone)]
pub struct Router<'a> {
    graph: &'a Graph,
    /// The sources and all above them, each after its providers. Nobody else's route from a provider matters.
    needed: Vec<Node>,
    routes: Vec<Route>,
}

/// The better route is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    from: Neighbour,
    length: u32,
    next: Node,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Neighbour {
    Customer,
    Peer,
    Provider,
    None,
}

const NO_ROUTE: Route = Route { from: Neighbour::None, length: 0, next: 0 };

impl<'a> Router<'a> {
    pub fn new(graph: &'a Graph, sources: impl IntoIterator<Item = Node>) -> Self {
        let mut is_needed = vec![false; graph.len()];
        sources.into_iter().for_each(|source| is_needed[source] = true);
        for &node in graph.downhill.iter().rev() {
            if is_needed[node] {
                graph.providers[node].iter().for_each(|&provider| is_needed[provider] = true);
            }
        }
        let needed = graph.downhill.iter().copied().filter(|&node| is_needed[node]).collect();
        Self { graph, needed, routes: vec![NO_ROUTE; graph.len()] }
    }

    pub fn aim_at(&mut self, victim: Node) {
        let (graph, routes) = (self.graph, &mut self.routes);
        routes.fill(NO_ROUTE);
        routes[victim] = Route { from: Neighbour::Customer, length: 0, next: victim };
        // Breadth first, so a node's length is final when its turn comes.
        let (mut uphill, mut turn) = (vec![victim], 0);
        while let Some(&node) = uphill.get(turn) {
            for &provider in &graph.providers[node] {
                uphill.extend((routes[provider] == NO_ROUTE).then_some(provider));
                offer(routes, provider, Neighbour::Customer, node);
            }
            turn += 1;
        }
        for &node in &uphill {
            graph.peers[node].iter().for_each(|&peer| offer(routes, peer, Neighbour::Peer, node));
        }
        for &node in &self.needed {
            graph.providers[node]
                .iter()
                .for_each(|&provider| offer(routes, node, Neighbour::Provider, provider));
        }
    }

    /// The links from one of the sources to the victim, if it has a route.
    pub fn hops(&self, source: Node) -> Option<impl Iterator<Item = (Node, Node)>> {
        let hop = |node: Node| (self.routes[node].length > 0).then(|| (node, self.routes[node].next));
        (self.routes[source] != NO_ROUTE)
            .then(|| std::iter::successors(hop(source), move |&(_, next)| hop(next)))
    }
}

fn offer(routes: &mut [Route], to: Node, from: Neighbour, next: Node) {
    if routes[next] != NO_ROUTE {
        routes[to] = routes[to].min(Route { from, length: routes[next].length + 1, next });
    }
}
