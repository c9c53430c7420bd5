//! The page's types are made from the API's, so that `tsc` finds what a change of the API breaks.

use std::net::TcpStream;
use std::path::Path;

use serde_json::Value;

use super::canned::Daemon;
use super::guards::get;

fn typescript(schema: &Value) -> String {
    let each = |choices: &[Value]| choices.iter().map(typescript).collect::<Vec<_>>().join(" | ");
    if let Some(reference) = schema["$ref"].as_str() {
        return reference.rsplit('/').next().unwrap().into();
    }
    if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
        return each(choices);
    }
    if let Some(names) = schema["enum"].as_array().cloned().or(schema.get("const").map(|it| vec![it.clone()]))
    {
        return names.iter().map(Value::to_string).collect::<Vec<_>>().join(" | ");
    }
    let kinds = schema["type"].as_array().cloned().unwrap_or_else(|| vec![schema["type"].clone()]);
    let one = |kind: &Value| match kind.as_str() {
        Some("integer") => "number".into(),
        Some("array") => format!("Array<{}>", typescript(&schema["items"])),
        // An answer has all of its fields, also those that a request may leave out.
        Some("object") => {
            let mut fields: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
            fields.sort_by_key(|(name, _)| *name);
            let lines: Vec<_> =
                fields.iter().map(|(name, it)| format!("  {name}: {};\n", typescript(it))).collect();
            format!("{{\n{}}}", lines.concat())
        }
        other => other.unwrap_or("unknown").into(),
    };
    kinds.iter().map(one).collect::<Vec<String>>().join(" | ")
}

#[test]
fn the_pages_types_are_those_of_the_api() {
    let daemon = Daemon::new();
    let header = format!("Authorization: Bearer {}", daemon.rig.token("wall", None, true));
    let answer = get(TcpStream::connect(daemon.address).unwrap(), "/v1/openapi.json", &header);
    let description: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    let schemas = description["components"]["schemas"].as_object().unwrap();
    let mut types: Vec<_> =
        schemas.iter().map(|(name, it)| format!("export type {name} = {};\n", typescript(it))).collect();
    types.sort();
    let made = format!(
        "// Made from the API's description by tests/control/dashboard/types.rs.\n{}",
        types.concat()
    );

    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("types.d.ts");
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("dashboard/types.d.ts");
    let is_current = std::fs::read_to_string(&kept).is_ok_and(|text| text == made);
    if !is_current {
        std::fs::write(&fresh, &made).unwrap();
    }
    assert!(is_current, "the API has changed: cp {} {}", fresh.display(), kept.display());
}
