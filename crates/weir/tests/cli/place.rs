//! `weir place`.

use serde_json::json;

use crate::desk::Desk;

#[test]
fn a_heavy_rule_is_split_and_an_idle_one_is_placed() {
    let desk = Desk::new();
    desk.write("loads.csv", "\u{feff}gbps,rule\r\n12,1\r\n4,2\r\n0,3\r\n");
    let placed =
        desk.weir("place loads.csv --gates 2 --gate-gbps 10 --gate-rules 2 --spare 50% --json").json();
    let part = |rule: u32, gbps: f64| json!({ "rule": rule, "gbps": gbps });
    assert_eq!(placed["gates"], json!([[part(1, 8.0), part(3, 0.0)], [part(1, 4.0), part(2, 4.0)]]));
    assert!(placed["solve_ms"].is_f64());
    assert_eq!((&placed["gates_needed"], &placed["gates_with_spares"]), (&json!(2), &json!(3)));
}

#[test]
fn rules_are_text_unless_all_are_plain_numbers() {
    let desk = Desk::new();
    desk.write("loads.csv", "1,1\n007,2\n");
    let placed =
        desk.weir_with_stdin("place - --gates 1 --gate-gbps 10 --gate-rules 2 --json", "loads.csv").json();
    assert_eq!(placed["gates"], json!([[{ "rule": "1", "gbps": 1.0 }, { "rule": "007", "gbps": 2.0 }]]));
}

#[test]
fn a_load_that_cannot_fit_names_the_limit_and_the_gates_that_would_do() {
    let desk = Desk::new();
    desk.write("loads.csv", "rule,gbps\na,15\nb,1\nc,1\nd,1\n");
    for (limits, cause, enough) in [
        ("--gate-gbps 4 --gate-rules 9", "18 Gbit/s break the bandwidth limit of 2 x 4", 5),
        ("--gate-gbps 20 --gate-rules 1", "4 rules break the rule limit of 2 x 1", 4),
        ("--gate-gbps 10 --gate-rules 2", "the splits that keep the bandwidth limit", 3),
    ] {
        let run = desk.weir(&format!("place loads.csv --gates 2 {limits} --json"));
        assert_eq!(run.status, Some(1), "{run:?}");
        assert!(
            run.stderr.contains(cause) && run.stderr.contains(&format!("{enough} gates would do")),
            "{run:?}"
        );
        assert_eq!(serde_json::from_str::<serde_json::Value>(&run.stdout).unwrap()["gates_needed"], enough);
        desk.weir(&format!("place loads.csv --gates {enough} {limits}")).succeeded();
    }
}

#[test]
fn bad_input_is_named() {
    let desk = Desk::new();
    desk.write("loads.csv", "rule,gbps\na,1\nb,-1\n");
    for (arguments, cause) in [
        ("loads.csv --gates 1 --gate-gbps 1", "loads.csv:3: `gbps` must be from 0"),
        ("missing.csv --gates 1 --gate-gbps 1", "cannot read missing.csv"),
        ("loads.csv --gates 0 --gate-gbps 1", "--gates"),
        ("loads.csv --gates 1 --gate-gbps nan", "--gate-gbps"),
    ] {
        let run = desk.weir(&format!("place {arguments} --gate-rules 9 --json"));
        assert!(run.status == Some(2) && run.stderr.contains(cause) && run.stdout.is_empty(), "{run:?}");
    }
}
