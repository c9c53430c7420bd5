//! Random loads, and their exact optimum from the MILP solver CBC.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use weir_place::solve::{Item, Limits, Part};

/// Single rules whose loads add up to `gbps`.
pub(crate) fn log_normal(rng: &mut Rng, count: usize, sigma: f64, gbps: f64) -> Vec<Item> {
    let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    let loads: Vec<f64> = (0..count).map(|_| (sigma * normal()).exp()).collect();
    let all: f64 = loads.iter().sum();
    loads.into_iter().map(|load| Item { gbps: load / all * gbps, rules: 1 }).collect()
}

/// 10 to 15 rules that fill 2 to 4 gates well, with at most two slots a gate to spare.
pub(crate) fn small_case(rng: &mut Rng) -> (Vec<Item>, Vec<Limits>) {
    let (count, gates) = (rng.usize(10..=15), rng.usize(2..=4));
    let (sigma, gbps) = (0.5 + 2.0 * rng.f64(), gates as f64 * (6.0 + 3.5 * rng.f64()));
    let limits = Limits { gbps: 10.0, rules: count.div_ceil(gates) as u32 + rng.u32(0..=2) };
    (log_normal(rng, count, sigma, gbps), vec![limits; gates])
}

/// Ten items of 1 to 20 rules, on three gates that differ.
pub(crate) fn uneven_case(rng: &mut Rng) -> (Vec<Item>, Vec<Limits>) {
    let gates: Vec<Limits> =
        (0..3).map(|_| Limits { gbps: 5.0 + 10.0 * rng.f64(), rules: rng.u32(45..90) }).collect();
    let mut items = log_normal(rng, 10, 1.5, 0.7 * gates.iter().map(|gate| gate.gbps).sum::<f64>());
    items.iter_mut().for_each(|item| item.rules = rng.u32(1..=20));
    (items, gates)
}

/// The largest shares of bandwidth and of rules. Panics unless the placement is complete and keeps the limits.
pub(crate) fn peaks(items: &[Item], gates: &[Limits], placed: &[Vec<Part>]) -> (f64, f64) {
    assert_eq!(placed.len(), gates.len());
    let mut found = vec![None; items.len()];
    let mut peaks = (0.0_f64, 0.0_f64);
    for (parts, gate) in placed.iter().zip(gates) {
        assert!(parts.is_sorted_by(|a, b| a.item < b.item) && parts.iter().all(|part| part.gbps >= 0.0));
        parts.iter().for_each(|part| *found[part.item].get_or_insert(0.0) += part.gbps);
        let gbps: f64 = parts.iter().map(|part| part.gbps).sum();
        let rules: u32 = parts.iter().map(|part| items[part.item].rules).sum();
        assert!(gbps <= gate.gbps && rules <= gate.rules, "{gbps} Gbit/s and {rules} rules on {gate:?}");
        peaks = (peaks.0.max(gbps / gate.gbps), peaks.1.max(f64::from(rules) / f64::from(gate.rules)));
    }
    for (item, gbps) in items.iter().zip(found) {
        assert!(
            gbps.is_some_and(|gbps| (gbps - item.gbps).abs() <= item.gbps * 1e-9),
            "{gbps:?} of {item:?}"
        );
    }
    peaks
}

/// The least sum of the two peaks, or `None` if nothing fits. Where the solver has not finished after so many
/// branches, it is the lower bound proven so far, which can only overstate a placement's distance.
pub(crate) fn optimum(items: &[Item], gates: &[Limits], branches: u32) -> Option<f64> {
    let mut model = String::from("Minimize\n z: b + r\nSubject To\n");
    let mut binaries = String::new();
    for i in 0..items.len() {
        model += &format!(" {} = 1\n", terms(gates.len(), |j| format!("x{i}_{j}")));
        for j in 0..gates.len() {
            model += &format!(" x{i}_{j} - y{i}_{j} <= 0\n");
            binaries += &format!(" y{i}_{j}\n");
        }
    }
    for (j, gate) in gates.iter().enumerate() {
        let gbps = terms(items.len(), |i| format!("{:.12} x{i}_{j}", items[i].gbps));
        let rules = terms(items.len(), |i| format!("{} y{i}_{j}", items[i].rules));
        model +=
            &format!(" {gbps} - {} b <= 0\n {rules} - h{j} <= 0\n h{j} - {} r <= 0\n", gate.gbps, gate.rules);
    }
    // Equal gates may as well have one bound on their rules and an order, which spares most of the branches.
    let i = (0..items.len()).max_by(|&a, &b| items[a].gbps.total_cmp(&items[b].gbps))?;
    for j in (1..gates.len()).filter(|&j| gates[j] == gates[j - 1]) {
        model += &format!(" h{j} - h{0} = 0\n x{i}_{j} - x{i}_{0} <= 0\n y{i}_{j} - y{i}_{0} <= 0\n", j - 1);
    }
    let integers: String = (0..gates.len()).map(|j| format!(" h{j}\n")).collect();
    model += &format!("Bounds\n b <= 1\n r <= 1\nBinaries\n{binaries}Generals\n{integers}End\n");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.lp"), model).unwrap();
    let arguments =
        ["model.lp", "cuts", "off", "maxNodes", &branches.to_string(), "solve", "solution", "solution"];
    let run = Command::new("cbc").args(arguments).current_dir(&folder).output().expect("cbc (coinor-cbc)");
    let solution = fs::read_to_string(folder.path().join("solution")).unwrap_or_else(|_| panic!("{run:?}"));
    let verdict = solution.lines().next().unwrap();
    if verdict.starts_with("Stopped") {
        let log = String::from_utf8_lossy(&run.stdout);
        return Some(
            log.rsplit("best possible ").next().unwrap().split(')').next().unwrap().parse().unwrap(),
        );
    }
    let value = verdict.strip_prefix("Optimal - objective value").map(|value| value.trim().parse().unwrap());
    assert!(value.is_some() || verdict.to_lowercase().contains("infeasible"), "{verdict}");
    value
}

fn terms(count: usize, term: impl Fn(usize) -> String) -> String {
    (0..count).map(term).collect::<Vec<_>>().join(" + ")
}
