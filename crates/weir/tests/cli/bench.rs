//! The benchmarks' verdict counts and arguments. Their speed is not tested.

use serde_json::Value;

use crate::desk::Desk;

const RULES: &str = "@198.19.0.0/24\t198.18.0.0/24\t0 : 65535\t80 : 80\t0x06/0xFF\t0x0000/0x0000\t\n\
                     @0.0.0.0/0\t198.18.0.0/15\t53 : 53\t0 : 65535\t0x11/0xFF\t0x0000/0x0000\t\n";

/// From 198.19.0.1 to 198.18.0.1. The last packet matches no rule.
const TRACE: &str = "3323133953\t3323068417\t4000\t80\t6\t0\t0\n\
                     3323133953\t3323068417\t53\t4000\t17\t0\t1\n\
                     3323133953\t3323068417\t4000\t80\t17\t0\t0\n";

fn gate(arguments: &str) -> Value {
    let line = format!("bench gate {arguments} --flows 4096 --rules 200 --packets 50000 --json");
    let report = Desk::new().weir(&line).json();
    let dropped: u64 = report["dropped"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
    assert_eq!(report["packets"], 50_000);
    assert_eq!(report["forwarded"], 50_000 - dropped);
    assert!(report["ns_per_packet"].is_f64());
    report
}

#[test]
fn known_flows_are_forwarded_in_at_most_128_bytes_each() {
    let report = gate("--traffic known");
    assert!(report["forwarded"].as_u64().unwrap() >= 49_500, "{report}");
    assert!(report["bytes_per_flow"].as_f64().unwrap() <= 128.0, "{report}");
    assert!(report["rules_hit"].as_u64().unwrap() > 100, "{report}");
}

#[test]
fn churn_meets_a_full_table_and_overflows_the_request_channel() {
    let report = gate("--traffic churn");
    assert_eq!(report["occupancy"], 1.0);
    assert_eq!(report["dropped"].as_object().unwrap().keys().collect::<Vec<_>>(), ["request_channel"]);
}

#[test]
fn churn_in_peacetime_is_all_forwarded() {
    assert_eq!(gate("--traffic churn --peacetime")["forwarded"], 50_000);
}

#[test]
fn sizes_beyond_the_limits_are_refused() {
    for (wrong, named) in
        [("--flows 0", "--flows"), ("--rules 1000001", "--rules"), ("--traffic odd", "churn")]
    {
        Desk::new().weir(&format!("bench gate {wrong} --json")).refused(&[named]);
    }
}

#[test]
fn classify_counts_the_packets_that_match() {
    let desk = Desk::new();
    desk.write("rules", RULES);
    desk.write("trace", TRACE);
    let report = desk.weir("bench classify --rules rules --trace trace --json").json();
    assert_eq!(["rules", "packets", "matched"].map(|key| report[key].as_u64()), [2, 3, 2].map(Some));
    assert!(report["ns_per_packet"].is_f64() && report["build_ms"].is_f64());
}

#[test]
fn classify_names_the_line_of_a_wrong_file() {
    let desk = Desk::new();
    desk.write("rules", RULES);
    desk.write("trace", format!("{TRACE}1 2 three\n"));
    desk.weir("bench classify --rules rules --trace trace").refused(&["trace:4:"]);
    desk.weir("bench classify --rules trace --trace rules").refused(&["trace:1:"]);
}

#[test]
fn a_churn_of_syns_is_challenged_up_to_the_limit_unless_all_sources_are_treated_alike() {
    let challenged = |arguments| {
        let line = format!(
            "bench gate --traffic churn --syns {arguments} --flows 4096 --rules 200 --packets 500000 --json"
        );
        Desk::new().weir(&line).json()["dropped"]["challenged"].as_u64()
    };
    assert!(challenged("--challenge-rate 20000000") > Some(100_000));
    assert!((Some(100)..Some(120)).contains(&challenged("--challenge-rate 1000")));
    assert_eq!(challenged("--plain"), None);
}

#[test]
fn the_web_program_forwards_web_traffic() {
    assert!(gate("--program web")["forwarded"].as_u64().unwrap() >= 49_500);
    assert!(gate("--program declined")["dropped"]["unwanted"].as_u64().unwrap() >= 49_500);
}

#[test]
fn the_policy_benchmark_declines_the_listed_sources() {
    let report = Desk::new().weir("bench policy --prefixes 100000 --decisions 5000 --json").json();
    let [granted, declined, errors] =
        ["granted", "declined", "errors"].map(|count| report[count].as_u64().unwrap());
    assert_eq!((granted + declined, errors), (5000, 0));
    assert!((20..150).contains(&declined), "{report}");
}

#[test]
fn every_way_across_an_enclaves_boundary_forwards_each_packet() {
    let report = Desk::new().weir("bench enclave --rules 300 --packets 4096 --json").json();
    assert_eq!([&report["packets"], &report["forwarded"]], [4096, 4096]);
    assert_eq!(report["sizes"][5]["frame_bytes"], 1500);
}

#[test]
fn the_police_holds_nearly_every_flow_in_at_most_64_bytes_and_takes_its_tags_back() {
    for way in ["", "--agent"] {
        let report =
            Desk::new().weir(&format!("bench police {way} --flows 50000 --packets 150000 --json")).json();
        let count = |name: &str| report[name].as_u64().unwrap();
        assert_eq!(count("privileged") + count("best_effort"), 150_000);
        assert!(count("held") > 49_500 && count("privileged") > 148_500, "{report}");
        assert!(count("tags") >= count("held") && count("receipts") > count("tags") * 9 / 10, "{report}");
        assert!(report["bytes_per_flow"].as_f64().unwrap() <= 64.0, "{report}");
    }
}

#[test]
fn detection_is_timed_within_the_gate() {
    let report =
        Desk::new().weir("bench gate --detect --flows 1000 --rules 10 --packets 20000 --json").json();
    assert!(report["detect_ns_per_packet"].is_f64() && report["forwarded"] == 20_000, "{report}");
}
