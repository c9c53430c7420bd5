//! No released name is gone. Commands are checked beside their definition, and the API on a running daemon.

use std::fs;
use std::path::Path;

use weir_samples::{kept, places, text};

use crate::desk::Desk;

const KEYS: &str = "v1/surface/keys.txt";

/// What the program says of a file that has only an unknown key, in the place's table. A place is a kind of file, and the
/// headings that lead to the table.
fn complaint(desk: &Desk, place: &str) -> String {
    let mut words = place.split(' ');
    let line = match words.next().unwrap() {
        "node" => "check".into(),
        "party" => "contract status".into(),
        "scenario" => "sim".into(),
        "appraisal" => "attest verify --evidence absent --appraisal".into(),
        role => format!("{role} check"),
    };
    desk.write(
        "file.toml",
        String::from_iter(words.map(|heading| format!("{heading}\n"))) + "absent_key = []",
    );
    desk.weir(&format!("{line} file.toml")).stderr
}

#[test]
fn no_configuration_key_is_gone() {
    let (desk, list) = (Desk::new(), text(KEYS));
    let today = places(&list).map(|(place, _)| {
        let said = complaint(&desk, place);
        let (_, known) = said.split_once("unknown key `absent_key`, expected").expect(&said);
        let known = known.trim_start_matches(" one of").replace(" or ", " ");
        let words = known.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|it| !it.is_empty());
        (place.into(), words.map(String::from).collect())
    });
    kept(KEYS, today);
}

#[test]
fn no_drop_reason_of_a_gate_is_gone() {
    let names = weir_engine::Reason::ALL.iter().map(|reason| reason.name().into());
    kept("v1/surface/reasons.txt", [("gate".into(), names.collect())]);
}

/// No one run shows all of these, so the code must still spell each of them.
#[test]
fn no_metric_and_no_drop_reason_of_an_endpoint_is_gone() {
    fn code(path: &Path) -> String {
        match fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
            Err(_) => fs::read_to_string(path).unwrap_or_default(),
        }
    }
    let (name, crates) = ("v1/surface/names.txt", weir_samples::path(".."));
    let list = text(name);
    let today = places(&list).map(|(place, released)| {
        let owners: &[_] = if place == "metrics" { &["node"] } else { &["hub", "agent", "chain", "inspect"] };
        let code = String::from_iter(owners.iter().map(|owner| code(&crates.join(owner).join("src"))));
        let spelled = released.into_iter().filter(|name| code.contains(&format!("\"{name}\"")));
        (place.into(), spelled.map(String::from).collect())
    });
    kept(name, today);
}
