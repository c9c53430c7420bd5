use std::collections::BTreeMap;

use weir_sites::{Crossings, Exchanges, Graph, Plan, Prices, Sources, Survey, Wishes};

use crate::routing::path_vector;
use crate::{as_rel, input, random_links};

const NETWORKS: u32 = 30;
const EXCHANGES: usize = 9;
const GBIT: u64 = 1_000_000_000;
const PAPERS: Prices = Prices {
    site_month: 5000.0,
    site_bps: 100 * GBIT,
    port_bps: 10 * GBIT,
    gate: 2000.0,
    gate_bps: 10 * GBIT,
    shared_by: 1,
};

/// AS1 is the victim, and every AS a source that weighs its number.
fn world(random: &mut fastrand::Rng) -> (Crossings, Exchanges, BTreeMap<u32, Vec<u32>>) {
    let links = random_links(random, NETWORKS);
    let listed = String::from_iter((0..EXCHANGES).map(|id| format!("{{\"ix_id\":{id}}}\n")));
    let members = (0..EXCHANGES * 11)
        .map(|n| format!("{{\"ix_id\":{},\"asn\":{}}}\n", n / 11, random.u32(1..=NETWORKS)));
    let exchanges = Exchanges::of_caida(&input(listed), &input(String::from_iter(members))).unwrap();
    let weights = (1..=NETWORKS).map(|asn| (asn, asn.into())).collect();
    let (graph, sources) = (
        Graph::parse(&as_rel(&links)).unwrap(),
        Sources { name: "".into(), weights, unmapped: 0.0, guessed_column: None },
    );
    let crossings = Survey::new(&graph, &exchanges, &sources).towards(graph.node(1).unwrap());
    (crossings, exchanges, path_vector(&links, 1))
}

fn subsets() -> impl Iterator<Item = Vec<usize>> {
    (0..1 << EXCHANGES).map(|bits: u32| (0..EXCHANGES).filter(|at| bits >> at & 1 == 1).collect())
}

fn random_wishes(random: &mut fastrand::Rng) -> Wishes {
    Wishes {
        count: random.usize(1..7),
        budget: random.bool().then(|| 12_000.0 * f64::from(random.u8(..15))),
        held: Vec::from_iter(random.bool().then_some(0)),
        excluded: Vec::from_iter(random.bool().then_some(1)),
        attack_bps: None,
        prices: PAPERS,
        own_prices: (0..EXCHANGES).map(|at| (at, 1000.0 * f64::from(random.u8(..7)))).collect(),
    }
}

#[test]
fn coverage_and_loads_follow_their_definitions() {
    for seed in 0..20 {
        let (crossings, exchanges, mut paths) = world(&mut fastrand::Rng::with_seed(seed));
        paths.remove(&1);
        assert_eq!(crossings.counts.unrouted_sources, NETWORKS as usize - 1 - paths.len());
        let routed = f64::from(paths.keys().sum::<u32>());
        for chosen in subsets() {
            let mut loads = vec![0.0; chosen.len()];
            for (&source, path) in &paths {
                let holds =
                    |at: usize, hop: &[u32]| hop.iter().all(|asn| exchanges.all[at].members.contains(asn));
                if let Some(first) =
                    path.windows(2).find_map(|hop| chosen.iter().position(|&at| holds(at, hop)))
                {
                    loads[first] += f64::from(source) / routed;
                }
            }
            assert!((crossings.coverage(&chosen) - loads.iter().sum::<f64>()).abs() < 1e-9);
            assert!(crossings.loads(&chosen).iter().zip(loads).all(|(a, b)| (a - b).abs() < 1e-9));
        }
    }
}

#[test]
fn a_plan_is_as_good_as_the_best_of_all_choices() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ((crossings, exchanges, _), wishes) = (world(&mut random), random_wishes(&mut random));
        let is_allowed = |added: &Vec<usize>| {
            let cost: f64 = added.iter().map(|at| 12.0 * wishes.own_prices[at]).sum();
            added.len() <= wishes.count
                && wishes.budget.is_none_or(|budget| cost <= budget)
                && added.iter().all(|at| !wishes.excluded.contains(at))
        };
        let coverages = subsets()
            .filter(is_allowed)
            .map(|added| crossings.coverage(&[added, wishes.held.clone()].concat()));
        let (best, plan) = (coverages.fold(0.0, f64::max), Plan::new(&crossings, &exchanges, &wishes));
        assert!(plan.optimal && (plan.coverage - best).abs() < 1e-8, "seed {seed}: {best}\n{plan}");
        assert!(is_allowed(
            &plan.sites.iter().filter(|it| !it.existing).map(|it| it.ix_id as usize).collect()
        ));
        let ids = Vec::from_iter(plan.sites.iter().map(|site| site.ix_id as usize));
        for at in wishes.held.len()..ids.len() {
            assert!(crossings.coverage(&[&ids[..at], &ids[at + 1..]].concat()) < plan.coverage, "{plan}");
        }
        assert!((plan.sites.iter().map(|site| site.gain).sum::<f64>() - best).abs() < 1e-8);
    }
}

#[test]
fn sites_that_are_sized_for_an_attack_take_their_load_and_keep_the_budget() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (crossings, exchanges, _) = world(&mut random);
        let wishes = Wishes { attack_bps: Some(300 * GBIT), ..random_wishes(&mut random) };
        let plan = Plan::new(&crossings, &exchanges, &wishes);
        assert!(wishes.budget.is_none_or(|budget| plan.bill.yearly_cost <= budget + 1e-6), "seed {seed}");
        assert!(plan.sites.len() <= wishes.count + wishes.held.len());
        for site in &plan.sites {
            let spare = site.bill.gbps - 300.0 * site.load;
            assert!(
                (-1e-6..=10.0).contains(&spare) && site.bill.gates as f64 == site.bill.gbps / 10.0,
                "{plan}"
            );
        }
    }
}

#[test]
fn the_papers_costs_come_out() {
    let bill = |prices: Prices, gbps: f64| prices.bill(gbps * 1e9);
    assert_eq!(bill(PAPERS, 2300.0).yearly_cost, 1_380_000.0);
    assert_eq!(bill(Prices { shared_by: 20, ..PAPERS }, 2300.0).yearly_cost, 69_000.0);
    assert_eq!(bill(PAPERS, 20.0).yearly_cost, 12_000.0);
    assert_eq!(Prices { site_bps: 25 * GBIT, ..PAPERS }.whole_sites(1).yearly_cost, 60_000.0);
    assert_eq!(
        bill(PAPERS, 500.0).to_string(),
        "500 Gbit/s cost 300,000 a year, and 100,000 once for 50 gates"
    );
}
