use weir_sim::assayer::{Deployment, Report, Size, play};

const SMALL: Size = Size { networks: 200, attackers: 500, clients: 100 };

fn report(size: Size, seed: u64) -> Report {
    play(size, seed, |_, _, _| {}).unwrap()
}

#[test]
fn gates_drop_the_flood_and_pass_marked_requests_in_one_round_trip() {
    let report = report(SMALL, 1);
    for trial in &report.trials {
        let room = (trial.load.link_bps as f64 / trial.load.flood_bps as f64).min(1.0);
        assert!(
            (0.85..1.03).contains(&(trial.flood_passed / room)),
            "{}: {}",
            trial.load,
            trial.flood_passed
        );
        assert!(trial.requests_passed > 0.99, "{}: {}", trial.load, trial.requests_passed);
    }
    let [none, isp, full] =
        [Deployment::None, Deployment::VictimIsp, Deployment::Full].map(|it| &report.figures[&it]);
    assert!(none.median_s > isp.median_s && isp.median_s >= full.median_s, "{report}");
    let waited = full.median_s.unwrap() - report.tree.median_round_trip_s;
    assert!(full.within_1s == 1.0 && (0.0..0.005).contains(&waited), "{report}");
}

#[test]
fn more_marked_requests_than_the_victims_link_carries_are_lost() {
    let report = report(Size { attackers: 10, clients: 5000, ..SMALL }, 1);
    assert!(report.trials[0].requests_passed < 0.7, "{}", report.trials[0].requests_passed);
}

#[test]
fn the_output_depends_on_the_seed_alone() {
    let json = |seed| serde_json::to_value(report(Size { attackers: 100, ..SMALL }, seed)).unwrap();
    let first = json(7);
    assert!(first == json(7) && first["figures"] != json(8)["figures"]);
    assert_eq!(first["scenario"], "assayer");
    assert_eq!(first["figures"]["victim_isp"]["paper_within_1s"], 0.68);
}

#[test]
fn the_picture_has_three_curves_and_the_papers_points() {
    let svg = report(Size { attackers: 100, ..SMALL }, 1).to_svg().unwrap();
    for label in ["no deployment", "the victim&apos;s ISP", "full deployment", "the paper"] {
        assert!(svg.lines().any(|line| line == label), "{label}");
    }
    assert_eq!(svg.matches("<circle").count(), 3 + 1);
}
