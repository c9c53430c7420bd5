//! Dependencies point one way, as `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn each_crate_is_in_the_table_and_uses_only_those_after_it() {
    let rows = weir_manual::Page::read("architecture.md").section("crates").unwrap().rows();
    let table = Vec::from_iter(rows.iter().flat_map(|cells| cells[0].spans()));
    let mut listed = table.clone();
    listed.sort_unstable();
    assert_eq!(listed, Vec::from_iter(entries(Path::new(CRATES)).iter().map(|folder| name(folder))));

    let mut checked = 0;
    for (place, user) in table.iter().enumerate() {
        let (manifest, mut section) = (read(Path::new(CRATES).join(user).join("Cargo.toml")), "");
        for line in manifest.lines() {
            section = if line.starts_with('[') { line } else { section };
            if let Some(rest) = line.strip_prefix("weir-").filter(|_| section != "[dev-dependencies]") {
                let used = rest.split(['.', ' ']).next().unwrap();
                assert!(table[place + 1..].contains(&used), "`{user}` uses `{used}`, which is above it");
                checked += 1;
            }
        }
    }
    assert!(checked > table.len());
}

#[test]
fn no_modules_of_node_use_each_other_in_a_circle() {
    let modules = entries(&Path::new(CRATES).join("node/src"));
    let mut uses: BTreeMap<_, _> =
        modules.iter().map(|path| (name(path), paths_from_root(&source(path)))).collect();
    assert!(uses["daemon"].contains("control") && uses["daemon"].contains("memory"), "{uses:?}");
    loop {
        let is_lowest =
            |own: &&str| uses[own].iter().all(|used| used == own || !uses.contains_key(used.as_str()));
        let Some(lowest) = uses.keys().copied().find(is_lowest) else { break };
        uses.remove(lowest);
    }
    assert!(uses.is_empty(), "some of these are in a circle: {uses:?}");
}

/// The first word of each path that begins with `crate::`, and of each in a group there.
fn paths_from_root(source: &str) -> BTreeSet<String> {
    let first_word =
        |path: &str| path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_word).collect()
}

fn source(path: &Path) -> String {
    if path.is_dir() { entries(path).iter().map(|entry| source(entry)).collect() } else { read(path) }
}

/// In order of their names.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    entries.sort_unstable();
    entries
}

fn name(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}
