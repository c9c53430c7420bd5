use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use serde_json::json;

use super::*;

/// Each set, with the SHA-256 of its `SHA256SUMS`. A released set's line never changes.
const SETS: [(&str, &str); 1] = [("v1", "7dd85c94364352e0e856a7f736e3f54f3250fa422e819d5e97bd228cd23a8b96")];

fn sum(file: &Path) -> String {
    hex(digest(&SHA256, &fs::read(file).unwrap()).as_ref())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn no_frozen_sample_is_edited_deleted_or_added() {
    for (set, sum_of_sums) in SETS {
        let (folder, list) = (path(set), text(&format!("{set}/SHA256SUMS")));
        let named = |file: &PathBuf| (file.strip_prefix(&folder).unwrap().display().to_string(), sum(file));
        let mut found = BTreeMap::from_iter(files(&folder).iter().map(named));
        let lines = list.lines().map(|line| line.split_once("  ").unwrap());
        for (sum, name) in lines.chain([(sum_of_sums, "SHA256SUMS")]) {
            assert_eq!(
                found.remove(name).as_deref(),
                Some(sum),
                "{set}/{name} is frozen: see docs/formats.md"
            );
        }
        assert!(found.is_empty(), "new samples belong in a new set: {:?}", found.keys());
    }
}

#[test]
fn the_manual_names_only_samples_that_exist() {
    let rows = weir_manual::Page::read("formats.md").section("the-formats").unwrap().rows();
    let (names, all) = (Vec::from_iter(rows.iter().flat_map(|cells| cells[3].spans())), files(&path("v1")));
    assert!(names.len() > 40);
    for name in names {
        let start = path("v1").join(name.trim_end_matches('*')).display().to_string();
        assert!(all.iter().any(|file| file.to_str().unwrap().starts_with(&start)), "{name}");
    }
}

#[test]
fn a_lost_name_or_place_is_found_and_a_new_one_is_not() {
    assert_eq!(gone("a: x y\nb:\n", "a: x z\nc:\n"), ["a: y", "b"]);
}

#[test]
fn a_lost_or_changed_field_is_found_and_a_new_one_is_not() {
    let frozen = json!({ "a": [{ "b": 1, "c": null }], "d": [1] });
    assert_eq!(
        differences(&frozen, &json!({ "a": [{ "b": 2, "new": 0 }], "d": [] }), ""),
        ["/a/0/b was 1, and is 2", "/a/0/c is gone", "/d was [1], and is []"]
    );
}
