use std::collections::BTreeMap;

use weir_sites::{Graph, Router};

use crate::{as_rel, input, random_links};

/// Every network tells its neighbours its best path, round after round, until nothing changes.
pub(crate) fn path_vector(links: &[(u32, u32, bool)], victim: u32) -> BTreeMap<u32, Vec<u32>> {
    const CUSTOMER: u8 = 0;
    const PEER: u8 = 1;
    const PROVIDER: u8 = 2;
    let own = BTreeMap::from([(victim, (CUSTOMER, 1, vec![victim]))]);
    let mut best = own.clone();
    loop {
        let mut next = own.clone();
        for &(a, b, sells) in links {
            let kinds = if sells { [CUSTOMER, PROVIDER] } else { [PEER, PEER] };
            for (hearer, teller, kind) in [(a, b, kinds[0]), (b, a, kinds[1])] {
                let Some((learned, _, path)) = best.get(&teller) else { continue };
                if (*learned == CUSTOMER || kind == PROVIDER) && !path.contains(&hearer) {
                    let route = (kind, path.len() + 1, [&[hearer], &path[..]].concat());
                    if next.get(&hearer).is_none_or(|held| route < *held) {
                        next.insert(hearer, route);
                    }
                }
            }
        }
        if next == best {
            return best.into_iter().map(|(asn, route)| (asn, route.2)).collect();
        }
        best = next;
    }
}

fn path(graph: &Graph, router: &Router, source: u32) -> Option<Vec<u32>> {
    let hops = router.hops(graph.node(source).unwrap())?;
    Some([source].into_iter().chain(hops.map(|hop| graph.asn(hop.1))).collect())
}

#[test]
fn routes_agree_with_a_path_vector_model() {
    let (mut routed, mut unrouted) = (0, 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.u32(2..25);
        let links = random_links(&mut random, count);
        let graph = Graph::parse(&as_rel(&links)).unwrap();
        let sources = Vec::from_iter((1..=count).filter(|_| seed % 2 == 0 || random.bool()));
        let mut router = Router::new(&graph, sources.iter().map(|&asn| graph.node(asn).unwrap()));
        for victim in 1..=count {
            router.aim_at(graph.node(victim).unwrap());
            let model = path_vector(&links, victim);
            for source in &sources {
                assert_eq!(path(&graph, &router, *source).as_ref(), model.get(source), "seed {seed}");
                *if model.contains_key(source) { &mut routed } else { &mut unrouted } += 1;
            }
        }
    }
    assert!(routed > 10_000 && unrouted > 1_000, "{routed} {unrouted}");
}

#[test]
fn money_goes_before_length_and_length_before_the_lower_number() {
    for (links, expected) in [
        ("1|2|-1 2|3|-1 3|9|-1 1|9|0", Some(vec![1, 2, 3, 9])),
        ("1|2|0 2|3|-1 3|9|-1 4|1|-1 4|9|-1", Some(vec![1, 2, 3, 9])),
        ("2|1|-1 2|3|-1 3|9|-1 4|1|-1 4|9|-1", Some(vec![1, 4, 9])),
        ("10|1|-1 10|9|-1 4|1|-1 4|9|-1", Some(vec![1, 4, 9])),
        ("1|2|-1 9|2|-1", None),
        ("1|2|0 2|9|0", None),
    ] {
        let graph = Graph::parse(&input(links.replace(' ', "\n"))).unwrap();
        let mut router = Router::new(&graph, graph.node(1));
        router.aim_at(graph.node(9).unwrap());
        assert_eq!(path(&graph, &router, 1), expected, "{links}");
    }
}
