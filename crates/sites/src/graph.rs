//! Who is whose provider or peer, from CAIDA's AS relationships.

use std::cmp::Ordering;

use weir_text::{Diagnostic, quote};

use crate::Input;

const MAX_LINKS: usize = 20_000_000;

/// The place of an AS in the graph. Nodes are in the order of their AS numbers.
pub(crate) type Node = usize;

/// It has no loop of providers.
pub struct Graph {
    asns: Vec<u32>,
    pub(crate) providers: Vec<Vec<Node>>,
    pub(crate) customers: Vec<Vec<Node>>,
    pub(crate) peers: Vec<Vec<Node>>,
    /// Every node, after all its providers.
    pub(crate) downhill: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    /// The lower number first.
    ends: [u32; 2],
    line: u32,
    /// The first end's rank beside the second's. A provider's is greater.
    rank: Ordering,
}

/// Reads `64500` or `AS64500`.
pub fn asn(text: &str) -> Result<u32, String> {
    let text = text.trim();
    let digits = text.split_at_checked(2).filter(|(start, _)| start.eq_ignore_ascii_case("as"));
    let digits = digits.map_or(text, |(_, rest)| rest.trim_start());
    digits.parse().map_err(|_| format!("{} is not an AS number", quote(text)))
}

impl Graph {
    pub fn parse(input: &Input) -> Result<Self, Diagnostic> {
        let links = links(input)?;
        let mut asns = Vec::from_iter(links.iter().flat_map(|link| link.ends));
        asns.sort_unstable();
        asns.dedup();
        let [mut providers, mut customers, mut peers] = [(); 3].map(|()| vec![Vec::new(); asns.len()]);
        for link in &links {
            let [a, b] = link.ends.map(|asn| asns.partition_point(|&other| other < asn));
            if link.rank.is_eq() {
                peers[a].push(b);
                peers[b].push(a);
            } else {
                let (provider, customer) = if link.rank.is_gt() { (a, b) } else { (b, a) };
                providers[customer].push(provider);
                customers[provider].push(customer);
            }
        }
        let mut graph = Self { asns, providers, customers, peers, downhill: Vec::new() };
        graph.downhill = graph.sort().map_err(|ring| {
            let ends = [graph.asn(ring[0].min(ring[1])), graph.asn(ring[0].max(ring[1]))];
            let line = links[links.partition_point(|link| link.ends < ends)].line;
            let names = Vec::from_iter(ring.iter().take(50).map(|&node| format!("AS{}", graph.asn(node))));
            input.at(line, format!("a loop of providers, each a customer of the next: {}", names.join(", ")))
        })?;
        Ok(graph)
    }

    pub fn node(&self, asn: u32) -> Option<Node> {
        self.asns.binary_search(&asn).ok()
    }

    pub fn asn(&self, node: Node) -> u32 {
        self.asns[node]
    }

    pub(crate) fn len(&self) -> usize {
        self.asns.len()
    }

    /// Fails with a loop, which ends as it begins.
    fn sort(&self) -> Result<Vec<Node>, Vec<Node>> {
        let mut waiting = Vec::from_iter(self.providers.iter().map(Vec::len));
        let mut ready = Vec::from_iter((0..self.len()).filter(|&node| waiting[node] == 0));
        let mut order = Vec::new();
        while let Some(node) = ready.pop() {
            order.push(node);
            for &customer in &self.customers[node] {
                waiting[customer] -= 1;
                ready.extend((waiting[customer] == 0).then_some(customer));
            }
        }
        // Whoever still waits has a provider that does too.
        let (mut walk, mut steps) = (Vec::new(), vec![None; self.len()]);
        let mut next = waiting.iter().position(|&count| count > 0);
        while let Some(node) = next {
            walk.push(node);
            if let Some(start) = steps[node].replace(walk.len() - 1) {
                return Err(walk.split_off(start));
            }
            next = self.providers[node].iter().copied().find(|&provider| waiting[provider] > 0);
        }
        Ok(order)
    }
}

/// Sorted, and one for each pair.
fn links(input: &Input) -> Result<Vec<Link>, Diagnostic> {
    let mut links = Vec::new();
    input.each_line(|line, text| {
        if links.len() == MAX_LINKS {
            return Err(format!("more than {MAX_LINKS} links"));
        }
        link(line, text).map(|link| links.push(link))
    })?;
    links.sort_unstable();
    links.dedup_by_key(|link| (link.ends, link.rank));
    if let Some(pair) = links.windows(2).find(|pair| pair[0].ends == pair[1].ends) {
        let Link { ends: [a, b], line, .. } = pair[0];
        let is_loop = pair[0].rank == pair[1].rank.reverse();
        let what = if is_loop { "form a loop of providers with" } else { "have another relationship on" };
        return Err(input.at(pair[1].line, format!("AS{a} and AS{b} {what} line {line}")));
    }
    if links.is_empty() { Err(input.fault("has no AS relationships")) } else { Ok(links) }
}

fn link(line: u32, text: &str) -> Result<Link, String> {
    let mut fields = text.split_once('#').map_or(text, |(before, _)| before).split('|');
    let (Some(a), Some(b), Some(kind)) = (fields.next(), fields.next(), fields.next()) else {
        return Err(format!("{} is neither `provider|customer|-1` nor `peer|peer|0`", quote(text)));
    };
    let (a, b) = (asn(a)?, asn(b)?);
    let rank = match kind.trim() {
        "-1" => Ordering::Greater,
        "0" => Ordering::Equal,
        other => return Err(format!("the relationship {} is neither -1 nor 0", quote(other))),
    };
    match a.cmp(&b) {
        Ordering::Less => Ok(Link { ends: [a, b], line, rank }),
        Ordering::Greater => Ok(Link { ends: [b, a], line, rank: rank.reverse() }),
        Ordering::Equal => Err(format!("AS{a} has a loop to itself")),
    }
}
