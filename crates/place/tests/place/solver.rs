use std::ops::Range;

use fastrand::Rng;
use weir_place::solve::{Broken, Item, Limits, gates_needed, gates_with_spares, solve};

use crate::oracle::{log_normal, optimum, peaks, small_case, uneven_case};

fn plain(loads: &[f64]) -> Vec<Item> {
    loads.iter().map(|&gbps| Item { gbps, rules: 1 }).collect()
}

/// How far above the optimum the solver is on average. It must place whatever can be placed.
fn mean_gap(seeds: Range<u64>, case: fn(&mut Rng) -> (Vec<Item>, Vec<Limits>)) -> f64 {
    let gaps = seeds.clone().filter_map(|seed| {
        let (items, gates) = case(&mut Rng::with_seed(seed));
        let (placed, optimum) = (solve(&items, &gates), optimum(&items, &gates, 2000));
        assert_eq!(placed.is_ok(), optimum.is_some(), "seed {seed}");
        let (bandwidth, rules) = peaks(&items, &gates, &placed.ok()?);
        Some((bandwidth + rules) / optimum? - 1.0)
    });
    let gaps: Vec<f64> = gaps.collect();
    assert!(gaps.len() > seeds.count() / 2 && gaps.iter().all(|&gap| gap > -1e-4), "{gaps:?}");
    gaps.iter().sum::<f64>() / gaps.len() as f64
}

#[test]
fn small_cases_come_near_the_optimum() {
    // CBC takes seconds to settle some of the seeds before these.
    let gap = mean_gap(15..31, small_case);
    assert!(gap < 0.01, "{gap}");
}

#[test]
fn unequal_items_on_unequal_gates_come_near_the_optimum() {
    let gap = mean_gap(0..6, uneven_case);
    assert!(gap < 0.01, "{gap}");
}

#[test]
fn many_rules_come_within_a_percent_of_both_bounds_whatever_the_tail() {
    for (sigma, rules) in [(0.0, 3000), (1.0, 3000), (3.0, 3000), (6.0, 3000), (3.0, 2728)] {
        let items = log_normal(&mut Rng::with_seed(1), 150_000, sigma, 500.0);
        let gates = [Limits { gbps: 10.0, rules }; 55];
        let (bandwidth, share) = peaks(&items, &gates, &solve(&items, &gates).unwrap());
        assert!(bandwidth * 10.0 < 1.01 * 500.0 / 55.0, "{sigma}: {bandwidth}");
        assert!(share * f64::from(rules) < 1.01 * 150_000.0 / 55.0, "{sigma}: {share}");
    }
}

#[test]
fn many_unequal_items_fill_unequal_gates_evenly() {
    let rng = &mut Rng::with_seed(2);
    let mut items = log_normal(rng, 3000, 2.5, 250.0);
    items.iter_mut().for_each(|item| item.rules = rng.u32(1..40));
    let gates = [Limits { gbps: 10.0, rules: 8000 }, Limits { gbps: 40.0, rules: 4000 }].repeat(6);
    let (bandwidth, rules) = peaks(&items, &gates, &solve(&items, &gates).unwrap());
    let all: u32 = items.iter().map(|item| item.rules).sum();
    assert!(
        bandwidth < 1.01 * 250.0 / 300.0 && rules < 1.01 * f64::from(all) / 72_000.0,
        "{bandwidth} {rules}"
    );
}

#[test]
fn the_gates_that_would_do_do_and_no_others_are_refused_in_their_name() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let limits = Limits { gbps: 1.0, rules: rng.u32(1..6) };
        let load = |rng: &mut Rng| match rng.u8(..4) {
            0 => 0.0,
            1 => f64::from(rng.u8(..40)) / 10.0,
            _ => rng.f64().powi(4),
        };
        let count = if seed % 10 == 0 { rng.usize(33..200) } else { rng.usize(..13) };
        let loads: Vec<f64> = (0..count).map(|_| load(rng)).collect();
        let (items, given) = (plain(&loads), rng.usize(1..count + 3));
        let needed = gates_needed(&loads, limits, given as u64) as usize;
        for gates in [given, needed].map(|gates| vec![limits; gates]) {
            let placed = solve(&items, &gates).map(|placed| peaks(&items, &gates, &placed));
            assert_eq!(placed.is_ok(), gates.len() >= needed, "seed {seed}");
        }
    }
}

#[test]
fn gates_that_are_exactly_full_are_not_overfilled_by_rounding() {
    for (items, gates) in [
        (plain(&[0.1; 3]), vec![Limits { gbps: 0.3, rules: 3 }]),
        (plain(&[0.1; 700]), vec![Limits { gbps: 10.0, rules: 100 }; 7]),
        (log_normal(&mut Rng::with_seed(3), 20_000, 2.0, 550.0), vec![Limits { gbps: 10.0, rules: 400 }; 55]),
    ] {
        peaks(&items, &gates, &solve(&items, &gates).unwrap());
    }
}

#[test]
fn a_refusal_names_the_limit() {
    let on_two = |loads: &[f64]| solve(&plain(loads), &[Limits { gbps: 10.0, rules: 2 }; 2]).unwrap_err();
    assert_eq!(on_two(&[21.0]), Broken::Bandwidth);
    assert_eq!(on_two(&[1.0; 5]), Broken::Rules);
    assert_eq!(on_two(&[5.0; 5]), Broken::Both);
    assert_eq!(on_two(&[15.0, 1.0, 1.0, 1.0]), Broken::Together);
}

#[test]
fn spares_are_a_margin_on_the_fuller_limit() {
    let limits = Limits { gbps: 10.0, rules: 3000 };
    assert_eq!(gates_with_spares(500.0, 150_000, limits, 0.1), 55);
    assert_eq!(gates_with_spares(1.0, 30_001, limits, 0.0), 11);
}
