//! The Snort community rules.

use std::path::Path;

use crate::net::parse;

fn community_rules() -> String {
    let data = std::env::var_os("WEIR_TEST_DATA").expect("WEIR_TEST_DATA");
    weir_text::decode(std::fs::read(Path::new(&data).join("ids-rules/community.rules")).unwrap())
}

fn share_that_loads(lines: &[&str]) -> f64 {
    let rules = parse(&lines.join("\n"));
    rules.skipped().iter().for_each(|skipped| println!("{skipped}"));
    println!("{} of {} load", rules.loaded(), lines.len());
    assert_eq!(rules.loaded() + rules.skipped().len(), lines.len());
    rules.loaded() as f64 / lines.len() as f64
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn nearly_all_active_and_disabled_rules_load() {
    let text = community_rules();
    let active: Vec<_> = text.lines().filter(|line| line.starts_with("alert ")).collect();
    let disabled = text.lines().filter_map(|line| line.strip_prefix("# "));
    let disabled: Vec<_> = disabled.filter(|line| line.starts_with("alert ")).collect();
    assert!(share_that_loads(&active) > 0.99);
    assert!(share_that_loads(&disabled) > 0.98);
    assert_eq!(parse(&text).loaded(), parse(&active.join("\n")).loaded());
}
