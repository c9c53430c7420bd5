use weir_sim::Scenario;
use weir_sim::scenario::BUILT_IN;

use crate::{SMALL, edited, parse};

/// What is replaced, by what, the line that is blamed, and a part of the cause.
const MISTAKES: &[(&str, &str, u32, &str)] = &[
    ("duration", "durration", 2, "unknown key `durration`"),
    ("duration", "version = 2\nduration", 2, "2 is not from 1 to 1"),
    (r#""25s""#, "25", 2, "expected text in quotes"),
    ("25s", "25", 2, "`25` is not a duration"),
    ("25s", "2h", 2, "is not from 1s to 1h"),
    ("25s", "24.5s", 2, "not a whole number of seconds"),
    ("25s", "11s", 2, "leaves nothing to measure"),
    ("onset", "Warm-Up", 4, "given twice"),
    (r#""remote""#, r#""remote"#, 7, "string"),
    (r#""remote""#, r#""../remote""#, 7, "is not a name"),
    (r#", senders = 2, attackers = 10"#, "", 7, "from 1 to 1000 senders, not 0"),
    ("1gbit", "100gbit", 7, "over 512 MB"),
    ("1gbit", "0bit", 9, "is not from 100kbit to 100gbit"),
    (r#", rate = "1gbit""#, "", 9, "missing key `rate`"),
    (r#"after = "own""#, r#"after = "far""#, 10, "`far` is not the name of an earlier link: own"),
    (r#""far""#, r#""OWN""#, 10, "name of an earlier one"),
    ("senders = 2", "senders = -1", 10, "-1 is not from 0 to 1000"),
    ("senders = 2, ", "", 10, "needs senders"),
    (r#"load = "50%""#, r#"round_trip = ["10ms"]"#, 14, "below the 20ms"),
    ("steady", "bulk", 15, "not one of: steady, transfers"),
    (r#"load = "50%""#, r#"size = "1MB""#, 15, "`steady` takes no `size`"),
    (r#"load = "50%""#, r#"round_trip = ["90ms", "40ms"]"#, 16, "the least and the most"),
    (r#"load = "50%""#, r#"start = "25s""#, 16, "not before the run's end"),
    (r#"load = "50%""#, r#"attacks = ["flod"]"#, 16, "not the name of an attack: flood"),
    ("flood", "peace", 19, "kept for the runs without an attack"),
    (r#"{ strategy = "flat", load = "200%" }"#, "", 19, "from 1 to 16 groups"),
    ("flat", "shrew", 20, "not one of: flat, adaptive"),
    (r#"load = "200%""#, r#"on = "1s""#, 20, "`flat` takes no `on`"),
    (r#"load = "200%""#, r#"stop = "3s""#, 20, "not after the group's start"),
    (r#""200%" }"#, r#""200%" }, { strategy = "exact" }"#, 20, "add up to over 100%"),
    (r#"period = "2s""#, r#"quiet_loss = "90%""#, 23, "`quiet_loss` is above"),
    (r#"parameters = { period = "2s" }"#, "topologies = []", 23, "needs a topology"),
    (r#"kind = "police""#, r#"kind = "none""#, 24, "`none` takes no `parameters`"),
    ("period", "periode", 25, "`periode` is not one of"),
    (r#"period = "2s""#, "tags = 0", 25, "`0` is not from"),
    (r#"period = "2s""#, "period = 1.5", 25, "text in quotes or a whole number"),
    (r#"kind = "none""#, r#"kind = "fixed""#, 29, "need a `rate`"),
    (r#"load = "50%""#, "attacks = []", 32, "a figure needs an attack"),
    (r#"workload = "web""#, r#"workload = "mail""#, 33, "not the name of a workload: web"),
    ("of_fair_share", "transfer_time", 34, "a workload of the kind transfers"),
    ("0.8", "nan", 35, "a target is a number"),
];

fn names(scenario: &Scenario) -> Vec<String> {
    scenario.runs().iter().map(ToString::to_string).collect()
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for &(from, to, line, cause) in MISTAKES {
        let error = parse(&edited(&[(from, to)])).err().unwrap_or_else(|| panic!("{to} passes")).to_string();
        assert!(error.starts_with(&format!("small.toml:{line}: ")) && error.contains(cause), "{to}: {error}");
    }
}

#[test]
fn a_scenario_that_is_empty_or_too_large_is_refused() {
    let many =
        |table: &str, count| -> String { (0..count).map(|n| table.replace('N', &n.to_string())).collect() };
    let attacks = |count| many("[[attack]]\nname = 'aN'\ngroup = [{ strategy = 'flat' }]\n", count);
    let defences = |count| many("[[defence]]\nname = 'dN'\nkind = 'none'\n", count);
    for (text, cause) in [
        (String::new(), "from 1 to 64 [[topology]] tables, not 0"),
        ("#".repeat(Scenario::MAX_BYTES + 1), "at most 1 MiB"),
        (SMALL.to_owned() + &attacks(64), "from 0 to 64 [[attack]] tables, not 65"),
        (SMALL.to_owned() + &attacks(48) + &defences(48), "2500 runs"),
        (edited(&[("25s", "1h")]) + &attacks(28) + &defences(28), "3240000 s over all grantors"),
        (edited(&[("25s", "1h"), ("5mbit", "5gbit")]), "over 10^9 packets"),
    ] {
        let error = parse(&text).err().unwrap().to_string();
        assert!(error.starts_with("small.toml: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_reads_the_same_in_capitals_and_as_windows_saves_it() {
    let saved = format!("\u{feff}{}", SMALL.to_uppercase().replace('\n', "\r\n"));
    let expected =
        ["peace/police", "peace/none", "flood/police", "flood/none"].map(|run| format!("remote/web/{run}"));
    assert_eq!(names(&parse(&saved).unwrap()), expected);
}

#[test]
fn flowpolice_keeps_the_proportions_of_the_thesis() {
    let scenario = parse(BUILT_IN[0].1).unwrap();
    assert_eq!(scenario.defences[0].topologies.len(), 3);
    let mut sites = scenario.topologies.iter().flat_map(|topology| topology.sites());
    assert!(sites.all(|(_, link)| link.attackers == 10 * link.senders));
    assert!(scenario.workloads.iter().all(|workload| workload.load == 0.5));
    for attack in &scenario.attacks {
        assert!(attack.groups.iter().map(|group| group.load).sum::<f64>() >= 2.0, "{}", attack.name);
    }
}
