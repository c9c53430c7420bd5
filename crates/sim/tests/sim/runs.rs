use weir_sim::{Outcome, Report, Site, play_all};

use crate::{edited, parse};

const TRANSFERS: [(&str, &str); 2] =
    [(r#""steady""#, "\"transfers\"\ncount = 2"), ("of_fair_share", "transfer_time")];

fn report(edits: &[(&str, &str)], pattern: &str, seed: u64, threads: usize) -> Report {
    let scenario = parse(&edited(edits)).unwrap();
    let mut runs = scenario.runs();
    runs.retain(|run| run.matches(pattern));
    Report::new("small", &scenario, seed, play_all(&runs, seed, threads, |_, _| {}).unwrap())
}

fn outcome(edits: &[(&str, &str)], pattern: &str) -> Outcome {
    report(edits, pattern, 1, 1).runs.remove(0)
}

fn site(edits: &[(&str, &str)], pattern: &str) -> Site {
    outcome(edits, pattern).links.remove(0)
}

#[test]
fn the_output_depends_on_the_seed_and_not_on_the_threads() {
    let json = |seed, threads| serde_json::to_string(&report(&[], "flood", seed, threads).runs).unwrap();
    let first = json(7, 1);
    assert!(first == json(7, 2) && first != json(8, 1));
}

#[test]
fn tcp_fills_an_idle_link_and_no_more() {
    let site = site(&[(r#""50%""#, r#""200%""#)], "peace/none");
    assert!((0.47..=0.502).contains(&site.of_demand), "{}", site.of_demand);
    assert!(site.seconds.iter().any(|second| second.real_best_effort.lost > 0));
}

#[test]
fn a_transfer_repairs_the_overshoot_of_slow_start_without_a_timeout() {
    let alone = [
        ("5mbit", "50mbit"),
        ("senders = 2", "senders = 1"),
        (r#""50%""#, "\"10%\"\nleast_timeout = \"1s\"\nwindow = \"1MB\""),
    ];
    let site = site(&[&TRANSFERS[..], &alone].concat(), "peace/none");
    let lost: u32 = site.seconds.iter().map(|second| second.real_best_effort.lost).sum();
    let transfers = site.transfers.unwrap();
    // 2 MB take 0.34 s of the link, and slow start takes about eight round trips of 40 ms.
    assert!(lost > 100 && transfers.completed == 2, "{lost}");
    assert!((0.5..0.9).contains(&transfers.mean_s.unwrap()), "{:?}", transfers.mean_s);
}

#[test]
fn a_lost_syn_does_not_end_slow_start() {
    // The flood drops nearly every SYN, and ends before the second repeat.
    let flood = (r#"load = "200%""#, r#"load = "5000%", start = "0s", stop = "2.9s""#);
    let sender =
        [("5mbit", "20mbit"), ("senders = 2", "senders = 1"), (r#""50%""#, "\"200%\"\nstart = \"0.5s\"")];
    let site = site(&[&[flood], &sender[..]].concat(), "flood/none");
    let rates: Vec<_> = site.seconds.iter().map(|second| second.goodput_bps()).collect();
    assert!(rates[2] == 0.0 && rates[5] > 15e6, "{rates:?}");
}

#[test]
fn the_police_limits_nobody_in_peace() {
    let outcome = outcome(&[], "peace/police");
    assert!(outcome.links[0].of_demand > 0.99 && outcome.dropped.is_empty());
}

#[test]
fn under_a_flood_the_police_beats_no_defence() {
    let report = report(&[], "flood", 1, 1);
    assert!(report.figures["share"] > 0.5 && report.baselines["none"]["share"] < 0.2, "{report}");
    assert!(report.runs.iter().all(|run| (run.links[0].attack_load - 2.0).abs() < 0.02));
}

#[test]
fn a_fixed_rate_holds_attackers_to_it() {
    let outcome = outcome(&[(r#"kind = "none""#, "kind = \"fixed\"\nrate = \"fair\"")], "flood/none");
    let share = outcome.links[0].attack_of_fair_share;
    assert!((share - 1.0).abs() < 0.03 && outcome.dropped["over_budget"] > 1000, "{share}");
}

#[test]
fn exact_and_adaptive_attackers_stay_near_what_gets_through() {
    let exact = site(&[("flat", "exact")], "flood/none").attack_load;
    assert!((exact - 10.0 / 12.0).abs() < 0.01, "{exact}");
    // One that minds 1% of loss yields to TCP, by as much as chance has it. So only their sum is certain.
    for (strategy, least) in [("adaptive\"", 0.45), ("adaptive\", tolerates = \"10%\"", 0.85)] {
        for seed in 1..=3 {
            let site = report(&[("flat\"", strategy)], "flood/none", seed, 1).runs.remove(0).links.remove(0);
            let (sent, arrived, real) = (site.attack_load, site.attack_of_link, site.of_demand / 2.0);
            assert!(arrived > least && arrived + real > 0.95, "{strategy} {seed}: {arrived} {real}");
            assert!(sent < 1.15 * arrived, "{strategy} {seed}: {sent} {arrived}");
        }
    }
}

#[test]
fn a_flood_on_one_link_spares_the_tenant_of_another() {
    let second = [(
        "attackers = 10 },",
        "attackers = 10 },\n{ name = \"calm\", after = \"own\", rate = \"2mbit\", senders = 1 },",
    )];
    let shares: Vec<_> = outcome(&second, "flood/none").links.iter().map(|site| site.of_demand).collect();
    assert!(shares[0] < 0.1 && shares[1] > 0.99, "{shares:?}");
}

#[test]
fn transfers_that_never_end_give_a_lower_bound_which_meets_no_target() {
    let edits =
        [&TRANSFERS[..], &[("target = 0.8", "target = 1000"), ("count = 2", "count = 1\nstart = \"4s\"")]]
            .concat();
    let report = report(&edits, "none", 1, 1);
    let worst = &report.worst[0];
    assert!(worst.is_lower_bound && worst.value > 1.5 && worst.meets_target == Some(false), "{report}");
}

#[test]
fn there_is_a_plot_for_each_figure_and_for_each_attack_that_was_played() {
    let plots = report(&[], "flood", 1, 1).plots(&parse(crate::SMALL).unwrap()).unwrap();
    assert_eq!(plots.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["share.svg", "remote.web.flood.svg"]);
    assert!(
        plots
            .iter()
            .all(|(_, svg)| ["police", "none"].iter().all(|&label| svg.lines().any(|line| line == label)))
    );
}

#[test]
fn a_figure_is_left_out_unless_all_its_runs_were_played() {
    let report = report(&[], "peace/none", 1, 1);
    assert!(report.figures.is_empty() && report.baselines.is_empty());
    assert_eq!(report.unmet(&parse(crate::SMALL).unwrap()), ["share"]);
}
