//! The Grafana dashboard against the manual and Prometheus's parser.

use std::process::Command;

use serde_json::{Value, json};

const DASHBOARD: &str = include_str!("../../../../packaging/grafana/weir.json");
const MANUAL: &str = include_str!("../../../../docs/visibility.md");

#[test]
fn grafanas_dashboard_names_only_metrics_that_the_manual_has() {
    let words = DASHBOARD.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let metrics: Vec<_> = words.filter(|word| word.starts_with("weir_")).collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        assert!(MANUAL.contains(&format!("`{metric}`")), "{metric}");
    }
}

#[test]
fn prometheus_parses_each_of_its_expressions() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let rule = |target: &Value| {
        let expression =
            target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$__range", "1h");
        json!({ "record": "checked", "expr": expression })
    };
    let rules: Vec<_> = panels.flat_map(|panel| panel["targets"].as_array().unwrap()).map(rule).collect();
    assert!(!rules.is_empty());

    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &json!({ "groups": [{ "name": "weir", "rules": rules }] })).unwrap();
    let checked = Command::new("promtool").args(["check", "rules", "--lint=none"]).arg(file.path()).output();
    let checked = checked.expect("promtool is missing: run scripts/install-deps.sh test");
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}
