//! Measures the solver and the planner. Needs `cbc` for the optimum of small cases.

#[path = "../tests/place/oracle.rs"]
mod oracle;

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use weir_filter::Rules;
use weir_filter::synthetic::Workload;
use weir_place::solve::{Item, Limits, solve};
use weir_place::{Cell, Declined, Gate, Input, Planner, TenantInput, within};

const RULES: usize = 150_000;
const GATES: usize = 55;
const LIMITS: Limits = Limits { gbps: 10.0, rules: 3000 };

fn main() {
    [0.5, 1.0, 2.0, 4.0, 6.0].into_iter().for_each(large);
    site();
    small("single rules on equal gates", 50, oracle::small_case);
    small("unequal items on unequal gates", 50, oracle::uneven_case);
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e3)
}

fn large(sigma: f64) {
    let (mut times, mut bandwidth, mut rules) = (Vec::new(), 0.0_f64, 0.0_f64);
    for seed in 0..9 {
        let items = oracle::log_normal(&mut Rng::with_seed(seed), RULES, sigma, 500.0);
        let (placed, ms) = timed(|| solve(&items, &[LIMITS; GATES]));
        let peaks = oracle::peaks(&items, &[LIMITS; GATES], &placed.expect("it fits"));
        times.push(ms);
        (bandwidth, rules) =
            (bandwidth.max(peaks.0 * LIMITS.gbps), rules.max(peaks.1 * f64::from(LIMITS.rules)));
    }
    times.sort_by(f64::total_cmp);
    let above = |peak: f64, all: f64| (peak * GATES as f64 / all - 1.0) * 100.0;
    let (bandwidth, rules) = (above(bandwidth, 500.0), above(rules, RULES as f64));
    let [least, median, most] = [times[0], times[4], times[8]];
    println!(
        "sigma {sigma}: {median:.0} ms ({least:.0}-{most:.0}); bandwidth +{bandwidth:.3}%, rules +{rules:.3}%"
    );
}

fn small(name: &str, cases: u64, case: fn(&mut Rng) -> (Vec<Item>, Vec<Limits>)) {
    let (mut gaps, mut missed) = (Vec::new(), 0);
    for (items, gates) in (0..cases).map(|seed| case(&mut Rng::with_seed(seed))) {
        let Some(optimum) = oracle::optimum(&items, &gates, 5000) else { continue };
        match solve(&items, &gates).map(|placed| oracle::peaks(&items, &gates, &placed)) {
            Ok((bandwidth, rules)) => gaps.push(((bandwidth + rules) / optimum - 1.0) * 100.0),
            Err(_) => missed += 1,
        }
    }
    let (mean, worst) =
        (gaps.iter().sum::<f64>() / gaps.len() as f64, gaps.iter().copied().fold(0.0, f64::max));
    println!(
        "{name}: {} placed, {missed} missed; above the optimum {mean:.3}%, at worst {worst:.3}%",
        gaps.len()
    );
}

fn site() {
    let prefix = "198.18.0.0/15".parse().expect("a prefix");
    let rules = Rules::parse("rules", Workload::new(RULES, prefix, 1).text(), &mut |name| Err(name.into()));
    let tenants =
        [TenantInput { name: "web".into(), prefixes: vec![prefix], rules: Arc::new(rules.expect("rules")) }];
    let gate =
        |index| Gate { name: format!("{index}"), rules: 10_000, gbps: LIMITS.gbps, next_hops: Vec::new() };
    let gates: Vec<Gate> = (0..GATES).map(gate).collect();
    let (mut planner, input) = (
        Planner::default(),
        Input { tenants: &tenants, gates: &gates, declined: &Declined::new(), measured: &[], current: None },
    );
    let (first, first_ms) = timed(|| planner.next(&input).expect("a first placement"));
    let input = Input { current: Some(&first), ..input };
    planner.next(&input);
    let (_, calm_ms) = timed(|| planner.next(&input));
    let (next, loss_ms) = timed(|| planner.next(&Input { gates: &gates[1..], ..input }));
    let cells: Vec<Cell> = first.tenants["web"].iter().map(|placed| placed.cell).collect();
    let (_, within_ms) = timed(|| within(&tenants[0].rules, &cells));
    println!(
        "planner: {} cells in {first_ms:.0} ms, no change {calm_ms:.2} ms, a lost gate {loss_ms:.0} ms, \
         the rules of all cells {within_ms:.0} ms; problems: {:?}",
        cells.len(),
        [first.problem, next.and_then(|next| next.problem)],
    );
}
